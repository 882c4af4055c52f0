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
//! - An informer retries for as long as it has an owner. Its [`Status`] says how that is going.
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

mod backoff;
mod builder;
mod cache;
mod codec;
mod compress;
mod decode;
mod dispatch;
mod error;
mod event;
mod exact;
mod factory;
mod hub;
mod index;
mod informer;
mod key;
mod kind;
mod list;
mod listing;
mod metrics;
#[cfg(test)]
mod model;
mod object;
mod own_writes;
pub mod predicate;
mod query;
mod reflector;
mod scope;
mod selector;
mod sieve;
mod source;
mod split;
mod subscription;
mod wire;

pub use builder::InformerBuilder;
pub use error::ApiError;
pub use event::Event;
pub use factory::{Informers, Options};
pub use index::Index;
pub use informer::{Informer, NamespacedInformer};
pub use key::Key;
pub use listing::{CacheError, Listing, Unreadable};
pub use metrics::InformerMetrics;
pub use object::{AsObject, Object};
#[doc(no_inline)]
pub use prometheus;
pub use query::Query;
pub use scope::Status;
pub use selector::{Selector, SelectorError};
pub use source::{Registration, Source};
pub use subscription::Subscription;

/// What the `watchkeep` crate shares with this one. Not a stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::decode::{decode, metadata};
    pub use crate::error::describe;
    pub use crate::hub::{Monitor, Report};
    pub use crate::kind::Kind;
    pub use crate::own_writes::{Outcome, Write};
    pub use crate::wire::{Pinged, Reply, Throttle, is_watch};
}
