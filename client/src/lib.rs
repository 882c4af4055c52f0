//! A client for one Kubernetes API server: the only part of watchkeep that builds a request or parses a reply.
//!
//! A [`Client`] makes [calls](Client::call) about one object, [lists](Client::list) and [watches](Client::watch).
//! It repeats a request only if the server cannot have processed it, and reads each reply within [`Limits`]. A listed or watched object arrives as an
//! [`Item`], whose identity is known before it is decoded. No error quotes a body, as that may be a Secret.
//!
//! It knows nothing of caches, queues or leaders. Most programs use it through the `watchkeep` crate.

mod api;
mod config;
mod error;
mod format;
mod key;
pub mod kinds;
pub mod layers;
pub mod name;
mod object;
mod query;
mod reply;
mod resource;
mod selector;
mod service;
pub mod text;
mod transport;
mod unreadable;

pub use api::{
    Call, CallVerb, Client, ClientBuilder, Collection, DISCOVERY_PERIOD, ListOptions, Listed,
    OpenWatch, Received, User, WatchEvent,
};
pub use config::{ConfigError, Limits, kubeconfig};
pub use error::{ApiError, StatusCause, describe, describe_chain};
#[cfg(fuzzing)]
pub use format::invariants;
pub use format::{Encoded, Encoding, Item, Schema};
pub use key::Key;
pub use object::{AsObject, Object};
pub use query::Query;
pub use resource::Kind;
pub use selector::{Selector, SelectorError};
pub use unreadable::Unreadable;
