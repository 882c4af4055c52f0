//! Kubernetes controllers on client-go's machinery: shared informers, rate-limited work queues and workers.
//!
//! Data flows one way. An [`Informer`] caches the objects of a kind. A [`Controller`] maps its events to
//! keys, and queues them. A worker takes a key and calls your *sync*, which reads the caches, works out
//! what should be, and writes the difference through its [`Cx`]. A [`Manager`] runs the controllers,
//! with metrics, probes, leader election and a graceful stop.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use watchkeep::{Controller, Manager, Next};
//!
//! # async fn example() -> watchkeep::Result<()> {
//! let mut manager = Manager::from_args("stamp").await?;
//! let maps = manager.informer::<ConfigMap>();
//! manager.add(Controller::named("stamp").reconciles(&maps).sync_object(async |map, cx| {
//!     cx.update(&map, |map| {
//!         map.metadata.labels.get_or_insert_default().insert("seen".into(), "yes".into());
//!     })
//!     .await?;
//!     Ok(Next::Done)
//! }));
//! manager.run().await?;
//! # Ok(())
//! # }
//! ```
//!
//! A sync is told *which* object or key needs attention, never why: one call may follow many changes, or none. So decide from the
//! current state alone. No two workers ever sync the same key at once.
//!
//! Each program can print the [`manifests`] that install it, and [`plan`] an upgrade. The cargo feature `webhooks` adds the module `webhook`.
//!
//! The queue and the informers can also be used on their own: see [`workqueue`] and [`informer`].
//!
//! Your program also depends on `kube`, and on `k8s-openapi` with a version feature such as `v1_34`:
//! this crate picks none. `watchkeep new` writes a whole operator with its test, and `docs/authors/guide.md` explains it.

mod caches;
mod cluster;
pub mod conditions;
mod config;
mod controller;
mod crd;
mod cx;
mod edit;
mod election;
mod error;
mod events;
mod explain;
mod lease;
mod manager;
pub mod manifests;
mod partitions;
pub mod plan;
mod scope;
mod server;
pub mod status;
#[cfg(feature = "webhooks")]
pub mod webhook;

pub use cluster::{Cluster, Connector};
pub use config::{LogFormat, Logging, Settings, flags, kubeconfig};
pub use controller::{
    Controller, Feed, Next, ObjectController, ObjectCx, Primary, QueueKey, Retry, Runnable, Step,
    Syncer, Versions, Watch,
};
pub use cx::{
    Action, Addressable, Children, CleanUp, ConflictRetry, Cx, NotOwned, Outcome, RecordedEvent,
    SentWrite, Writable,
};
pub use error::{Error, Result, RunError, SetupError, StdError};
pub use events::Severity;
pub use lease::Leadership;
pub use manager::{Addresses, Manager, ManagerBuilder, ManagerHandle, StepError, Stepper};
pub use scope::{Items, Scope};
#[doc(inline)]
pub use watchkeep_client::kinds;
#[doc(no_inline)]
pub use watchkeep_informer::prometheus;
#[doc(inline)]
pub use watchkeep_informer::{
    ApiError, CacheError, Event, Index, Informer, Key, Listing, Query, Selector, StatusCause,
    predicate,
};
#[doc(inline)]
pub use watchkeep_workqueue as workqueue;

/// Shared, indexed caches of Kubernetes objects, kept current by list and watch.
///
/// A [`Manager`] has a factory of them, [`Informers`](informer::Informers). Without a manager, make your own:
///
/// ```no_run
/// # use {k8s_openapi::api::core::v1::Pod, watchkeep::informer::Informers};
/// # async fn example(client: kube::Client) {
/// let pods = Informers::new(client).of::<Pod>().start();
/// pods.synced().await;
/// println!("{} Pods", pods.list().readable().len());
/// # }
/// ```
pub mod informer {
    #[doc(inline)]
    pub use watchkeep_informer::{
        AsObject, EventType, InformerBuilder, InformerMetrics, Informers, NamespacedInformer,
        Object, Options, Registration, SelectorError, Source, Status, Subscription, Unreadable,
    };

    #[doc(no_inline)]
    pub use crate::{
        ApiError, CacheError, Event, Index, Informer, Key, Listing, Query, Selector, predicate,
    };
}
