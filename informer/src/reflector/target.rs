//! Where a reflector reads, and where it writes.

use std::time::Duration;

use watchkeep_client::{Client, Collection, Encoding, Item, Key, Kind, Query};

/// What a reflector keeps equal to the server.
pub(crate) trait Sink: Send + Sync {
    /// A listed object that waits for the last page.
    type Staged: Send;

    /// With `reuse`, an object that is already held at this version need not be decoded.
    fn stage(&self, item: &Item, reuse: bool) -> (Key, Self::Staged);

    fn replace(&self, listed: Vec<(Key, Self::Staged)>) -> impl Future<Output = ()> + Send;

    fn put(&self, item: &Item);

    fn remove(&self, item: &Item);

    fn is_empty(&self) -> bool;
}

/// What to list and watch, and where.
#[derive(Clone)]
pub(crate) struct Target {
    pub client: Client,
    pub cluster: String,
    pub kind: Kind,
    pub query: Query,
    pub encoding: Encoding,
    pub streaming_lists: bool,
    pub max_delay: Duration,
}

impl Target {
    pub(super) fn objects(&self) -> Collection<'_> {
        Collection { kind: &self.kind, query: &self.query, encoding: self.encoding }
    }
}
