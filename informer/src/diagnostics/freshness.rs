//! How current each watch's part of a cache is, and how current it has to become.

use tokio::time::Instant;

#[derive(Default)]
pub(crate) struct Freshness {
    /// The cache is known to hold all that the server had at this time.
    pub(super) as_of: Option<Instant>,
    /// The reflector works to get `as_of` this far.
    pub(super) wanted: Option<Instant>,
    /// Until `as_of` gets this far, the cache counts as behind.
    pub(super) doubted: Option<Instant>,
    /// A version that the server is known to have reached. A quiet watch proves nothing while the cache lacks it.
    pub(super) owed: Option<u64>,
}

impl Freshness {
    pub fn is_behind(&self) -> bool {
        self.as_of < self.doubted
    }

    pub fn has_reached(&self, time: Instant) -> bool {
        self.as_of >= Some(time)
    }

    /// The time that the cache has yet to catch up with.
    pub fn wanted(&self) -> Option<Instant> {
        self.wanted.filter(|wanted| !self.has_reached(*wanted))
    }

    pub fn owed(&self) -> Option<u64> {
        self.owed
    }
}
