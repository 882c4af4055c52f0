//! The state of informers, for probes, metrics and debug pages.

mod freshness;
mod metrics;
mod status;

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use watchkeep_client::Unreadable;

pub(crate) use self::{
    metrics::Counters,
    status::{Scope, Scopes},
};
pub use self::{metrics::InformerMetrics, status::Status};

/// An informer's state at one moment.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    /// The cluster's name.
    pub cluster: String,
    /// The resource, as `plural.group`.
    pub resource: String,
    /// Its label and field selectors.
    pub selector: String,
    /// Objects cached, readable or not.
    pub objects: usize,
    /// How many of them are unreadable.
    pub unreadable: usize,
    /// The first hundred of those.
    pub first_unreadable: Vec<Unreadable>,
    /// Handlers and streams.
    pub subscribers: usize,
    /// Keys with changes that streams have not taken yet.
    pub backlog: usize,
    /// The state of each watch.
    pub scopes: Vec<ScopeReport>,
}

/// The state of one watch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScopeReport {
    /// The kind and namespace, as text for messages.
    pub what: String,
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    /// The watch's status.
    pub status: Status,
    /// The resource version from which the watch would resume.
    pub resource_version: String,
    /// The time since it last received anything from the server.
    pub since_contact: Duration,
    /// The format that its last list came in, `json` or `protobuf`. `None` before the first.
    pub format: Option<&'static str>,
    /// Whether its last list was streamed, rather than paged.
    pub streamed: bool,
}

/// A running informer of any type.
pub(crate) trait Reporting: fmt::Debug + Send + Sync {
    fn report(&self) -> Report;
}

/// Runs `log` and ignores a panic in it. The panic being logged may have come from the log subscriber itself.
pub(crate) fn ignore_panic(log: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(log));
}
