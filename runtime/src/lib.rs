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
//! manager.add(Controller::named("stamp").reconciles(&maps).sync(async move |key, cx| {
//!     let Some(map) = maps.get(&key)? else { return Ok(Next::Done) };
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
//! A sync is told *which* key needs attention, never why: many changes may lie behind one call, and it may
//! be called when nothing changed. So decide from the state alone. No two workers ever hold the same key.
//!
//! The layers below also stand alone: see [`workqueue`] and [`informer`].
//!
//! Your program also depends on `kube`, and on `k8s-openapi` with a version feature such as `v1_34`:
//! this crate picks none. `docs/guide.md` has a whole `Cargo.toml`, and shows how to test a controller.

mod child;
mod client;
mod command_line;
pub mod conditions;
mod controller;
mod cx;
mod election;
mod error;
mod events;
pub mod flags;
pub mod kubeconfig;
mod logging;
mod manager;
mod settings;
mod versions;

pub use child::child_of;
pub use client::{Cluster, Connector};
pub use controller::{Controller, Feed, Next, Primary, QueueKey, Retry, Runnable, Syncer, Watch};
pub use cx::{Addressable, ConflictRetry, Cx, Writable};
pub use error::{Error, Result, RunError, SetupError, StdError};
pub use events::Severity;
pub use logging::{LogFormat, Logging};
pub use manager::{Addresses, Manager, ManagerBuilder, ManagerHandle};
pub use settings::Settings;
pub use versions::Versions;
pub use watchkeep_informer as informer;
#[doc(no_inline)]
pub use watchkeep_informer::prometheus;
#[doc(inline)]
pub use watchkeep_informer::{
    ApiError, CacheError, Event, Index, Informer, Key, Listing, Query, Selector, predicate,
};
pub use watchkeep_workqueue as workqueue;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/guide.md")]
struct Guide;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether `name` is a DNS subdomain, as the names of most kinds must be.
fn is_object_name(name: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(edge)
            && label.ends_with(edge)
            && label.chars().all(|c| edge(c) || c == '-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}
