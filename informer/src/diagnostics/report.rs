//! An informer's state, for metrics and debug pages.

use std::fmt;

use watchkeep_client::Unreadable;

use super::status::ScopeReport;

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

/// A running informer of any type.
pub(crate) trait Reporting: fmt::Debug + Send + Sync {
    fn report(&self) -> Report;
}
