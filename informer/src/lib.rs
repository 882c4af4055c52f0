//! Shared, indexed caches of Kubernetes objects, kept current by list and watch.
//!
//! An [`Informers`] factory starts an [`Informer`] per kind and [`Query`]. Read it with
//! [`get`](Informer::get), [`list`](Informer::list) or an [`Index`]. Follow it with a function
//! ([`on_event`](Informer::on_event)) or a stream ([`subscribe`](Informer::subscribe)).
//!
//! - Once events stop, the cache and each subscriber's view equal a live list, deletes missed during a
//!   disconnect included. A late subscriber gets the cache, then every change.
//! - A name that comes back with a new UID is a delete and then an add.
//! - An object that cannot be decoded is reported as [`Unreadable`], never as absent, and stops nothing else.
//! - An informer retries failed lists and watches until it is dropped. Its [`Status`] shows the latest error.
//!
//! The cache may lag the server, and changes made and undone during a disconnect are never seen.
//!
//! ```no_run
//! use futures::StreamExt;
//! use k8s_openapi::api::core::v1::Pod;
//! use watchkeep_informer::{Event, Informers, Query};
//!
//! # async fn example(client: kube::Client) {
//! let pods = Informers::new(client).of::<Pod>().matching(Query::all().namespace("web")).start();
//! let mut events = pods.subscribe();
//! while let Some(event) = events.next().await {
//!     if let Event::Deleted { .. } = event {
//!         println!("{} is gone", event.key());
//!     }
//! }
//! # }
//! ```

pub mod diagnostics;
mod event;
mod handles;
mod listing;
pub mod predicate;
mod reflector;
mod store;
mod subscribe;

#[doc(inline)]
pub use diagnostics::{InformerMetrics, Status};
pub use event::{Event, EventType};
pub use handles::{
    Index, Informer, InformerBuilder, Informers, NamespacedInformer, Options, Registration, Source,
    Subscription,
};
pub use listing::{CacheError, Listing};
#[doc(no_inline)]
pub use prometheus;
#[doc(inline)]
pub use watchkeep_client::{
    ApiError, AsObject, Key, Object, Query, Selector, SelectorError, StatusCause, Unreadable,
};

/// For a framework that is built on these informers, and handles them without knowing their types.
pub mod untyped {
    pub use crate::{
        handles::{
            AnyInformer, Cached, Factory, Hooks, OnRead, Read, Watched, WeakInformer, by_metadata,
        },
        store::{Attach, Attachment, Packed, Packer, VersionId},
    };
}
