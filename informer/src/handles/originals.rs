//! Keeps the JSON of objects that are likely to be updated soon, so that an update need not read its object first.
//!
//! A cache holds only what its type models. An informer keeps nothing more until one of its objects is asked for here.
//! From then on it keeps its latest changes and, when many other objects are asked for, reads those with one list.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use kube::core::DynamicObject;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use watchkeep_client::{Call, CallVerb, Client, Collection, Encoded, Encoding, Item, Kind};

use super::running::Running;
use crate::{ApiError, Key, Query, diagnostics::Scope, store::Decoder};

/// The bytes that one informer keeps of its latest changes, and of a list.
const WATCHED_BYTES: usize = 1 << 20;
const LISTED_BYTES: usize = 4 << 20;
/// Roughly what a buffer's entry takes beside the JSON.
const ENTRY_BYTES: usize = 200;
/// What is left of a list is freed after this time.
const LISTED_FOR: Duration = Duration::from_secs(300);

/// Misses further apart than this are no backlog.
const BACKLOG_GAP: Duration = Duration::from_secs(1);
/// A list needs this many misses in a backlog, and one for each `OBJECTS_PER_MISS` that it would read.
const LEAST_MISSES: usize = 8;
const OBJECTS_PER_MISS: usize = 100;
/// A list was wasted if it read more objects than this for each GET that it saved.
const OBJECTS_PER_HIT: usize = 20;

struct Original {
    version: String,
    json: Encoded<'static>,
}

impl Original {
    fn size(&self) -> usize {
        self.json.bytes.len() + ENTRY_BYTES
    }
}

/// Originals from one source, oldest first.
struct Buffer {
    originals: LruCache<Key, Original>,
    bytes: usize,
    limit: usize,
    /// Whether the source gives what a GET gives, once that is known. An aggregated API may list abridged objects.
    is_whole: Option<bool>,
}

impl Buffer {
    fn new(limit: usize) -> Self {
        Self { originals: LruCache::unbounded(), bytes: 0, limit, is_whole: None }
    }

    /// Returns false if there is no room, because the oldest original may not be evicted.
    fn keep(&mut self, item: &Item, may_evict: impl Fn(&Key) -> bool) -> bool {
        let Encoded { encoding, bytes } = item.body(false);
        // Other formats cannot be written back with the fields that we do not know.
        let is_usable = matches!(encoding, Encoding::Json) && self.is_whole != Some(false);
        if !is_usable || bytes.len() > self.limit / 4 {
            return true;
        }
        let json = Encoded { encoding, bytes: bytes.into_owned().into() };
        let (key, original) =
            (item.key(), Original { version: item.resource_version().into(), json });
        self.remove(&key);
        while self.bytes + original.size() > self.limit {
            match self.originals.peek_lru().map(|(oldest, _)| oldest.clone()) {
                Some(oldest) if may_evict(&oldest) => self.remove(&oldest),
                _ => return false,
            };
        }
        self.bytes += original.size();
        self.originals.push(key, original);
        true
    }

    fn remove(&mut self, key: &Key) -> Option<Original> {
        self.originals.pop(key).inspect(|original| self.bytes -= original.size())
    }

    fn take(&mut self, key: &Key, version: &str) -> Option<Encoded<'static>> {
        let original = self.remove(key).filter(|original| original.version == version)?;
        (self.is_whole != Some(false)).then_some(original.json)
    }

    fn clear(&mut self) {
        (self.originals, self.bytes) = (LruCache::unbounded(), 0);
    }
}

/// Decides when a list is likely to be cheaper than the GETs that it saves.
#[derive(Default)]
struct Demand {
    misses: usize,
    last_miss: Option<Instant>,
    is_listing: bool,
    /// How many lists were started.
    lists: u64,
    /// The objects that the last list read, and those of them that were used.
    read: usize,
    hits: usize,
    /// How many lists in a row before the last were wasted. Each doubles the misses that the next one needs.
    wasted: u32,
}

impl Demand {
    /// Counts a miss among this many objects, and tells whether to list them now.
    fn miss(&mut self, objects: usize, now: Instant) -> bool {
        let follows = self.last_miss.replace(now).is_some_and(|last| now - last <= BACKLOG_GAP);
        self.misses = if follows && !self.is_listing { self.misses + 1 } else { 1 };
        let paid_off = self.lists == 0 || self.hits * OBJECTS_PER_HIT > self.read;
        let wasted = if paid_off { 0 } else { self.wasted.saturating_add(1) };
        let needed =
            LEAST_MISSES.max(objects / OBJECTS_PER_MISS).saturating_mul(1 << wasted.min(16));
        let is_due = self.misses >= needed && objects >= 2 * LEAST_MISSES;
        if is_due {
            *self = Self { is_listing: true, lists: self.lists + 1, wasted, ..Self::default() };
        }
        is_due
    }
}

/// The originals of one informer's objects.
pub(super) struct Originals {
    is_wanted: AtomicBool,
    watched: Mutex<Buffer>,
    listed: Mutex<Buffer>,
    demand: Mutex<Demand>,
}

impl Originals {
    /// Also returns the decoder to use, which owns the originals and shows them each object.
    pub fn behind(decoder: Decoder) -> (Weak<Self>, Decoder) {
        let originals = Arc::new(Self {
            is_wanted: AtomicBool::new(false),
            watched: Mutex::new(Buffer::new(WATCHED_BYTES)),
            listed: Mutex::new(Buffer::new(LISTED_BYTES)),
            demand: Mutex::default(),
        });
        let weak = Arc::downgrade(&originals);
        let decoder: Decoder = Box::new(move |encoded| {
            if originals.is_wanted.load(Relaxed) && matches!(encoded.encoding, Encoding::Json) {
                let item = encoded.identify();
                originals.watched.lock().keep(&item, |_| true);
            }
            decoder(encoded)
        });
        (weak, decoder)
    }

    /// Finds the object among those that `informer` has kept, which must have this version in its cache.
    pub async fn find(
        self: Arc<Self>,
        client: &Client,
        informer: &Running,
        (kind, key, version): (&Kind, &Key, &str),
    ) -> Result<Option<Encoded<'static>>, ApiError> {
        self.is_wanted.store(true, Relaxed);
        let listed = self.listed.lock().take(key, version).map(|json| (&self.listed, json));
        let watched = self.watched.lock().take(key, version).map(|json| (&self.watched, json));
        self.demand.lock().hits += usize::from(listed.is_some() && watched.is_none());
        let Some((source, json)) = watched.or(listed) else {
            self.note_miss(client, informer, kind, key);
            return Ok(None);
        };
        if source.lock().is_whole == Some(true) {
            return Ok(Some(json));
        }
        let read: DynamicObject =
            client.call(Call::new(kind, key, CallVerb::Get)).await?.decode()?;
        if read.metadata.resource_version.as_deref() != Some(version) {
            return Ok(None);
        }
        let kept = json.identify().decode::<DynamicObject>(kind);
        let is_whole =
            kept.is_ok_and(|kept| (kept.metadata, kept.data) == (read.metadata, read.data));
        let mut source = source.lock();
        source.is_whole = Some(is_whole && source.is_whole != Some(false));
        Ok(is_whole.then_some(json))
    }

    fn note_miss(self: &Arc<Self>, client: &Client, informer: &Running, kind: &Kind, key: &Key) {
        let scope = informer.shared.scopes.of(key.namespace());
        let Some(scope) = scope.filter(|_| self.listed.lock().is_whole != Some(false)) else {
            return;
        };
        let cache = informer.shared.store.cache.read();
        let objects = match informer.spec.query.only_namespace() == scope.namespace.as_deref() {
            true => cache.len(),
            false => cache.keys(scope.namespace.as_deref()).count(),
        };
        drop(cache);
        if self.demand.lock().miss(objects, Instant::now()) {
            // The informer's own query, so that the list needs no further right.
            let query = informer.query_of(&scope);
            let (originals, client, kind, from) =
                (self.clone(), client.clone(), kind.clone(), key.clone());
            informer.runtime.spawn(async move {
                scope
                    .stop
                    .run_until_cancelled(originals.list(&client, (&kind, &query), &from))
                    .await;
                originals.expire_list(&scope).await;
            });
        }
    }

    /// Keeps as much as fits, and prefers the objects after `from`, as a backlog is mostly in the order of its keys.
    async fn list(&self, client: &Client, (kind, query): (&Kind, &Query), from: &Key) {
        self.listed.lock().clear();
        let mut take = |item: &Item| {
            self.demand.lock().read += 1;
            match self.listed.lock().keep(item, |oldest| oldest <= from) {
                true => Ok((item.key(), ())),
                false => Err(ApiError::abandoned("no more objects can be kept")),
            }
        };
        if let Err(error) = client
            .list(
                Collection { kind, query, encoding: Encoding::Json },
                Default::default(),
                &mut take,
            )
            .await
        {
            tracing::debug!(%kind, error = error.to_string(), "a list ahead of updates ended early");
        }
    }

    /// Notes that the list has ended, and later frees what is left of it, unless another has taken its place.
    async fn expire_list(&self, scope: &Scope) {
        let lists = self.demand.lock().lists;
        self.demand.lock().is_listing = false;
        scope.stop.run_until_cancelled(sleep(LISTED_FOR)).await;
        if self.demand.lock().lists == lists {
            self.listed.lock().clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn keep(buffer: &mut Buffer, n: usize, may_evict: impl Fn(&Key) -> bool) -> bool {
        let object = json!({"metadata": {"name": format!("{n:03}"), "resourceVersion": "1"}});
        let bytes = object.to_string().into_bytes().into();
        buffer.keep(&Encoded { encoding: Encoding::Json, bytes }.identify(), may_evict)
    }

    #[test]
    fn a_full_buffer_evicts_only_what_it_may() {
        let (mut buffer, from) = (Buffer::new(10_000), Key::named("100"));
        let refused = (0..1000).find(|n| !keep(&mut buffer, *n, |oldest| *oldest <= from));
        assert_eq!(refused, Some(101 + buffer.originals.len()));
        assert!((9_000..=10_000).contains(&buffer.bytes));
        assert!(buffer.take(&from, "1").is_none());
        assert!(buffer.take(&Key::named("101"), "1").is_some());
        assert!(buffer.take(&Key::named("102"), "2").is_none(), "another version");
    }

    /// The misses up to the next list, of which `hits` objects are then used.
    fn misses_until_list(demand: &mut Demand, gap: Duration, hits: usize) -> Option<u32> {
        let start = Instant::now();
        let misses = (1..1000).find(|n| demand.miss(2000, start + gap * *n))?;
        (demand.is_listing, demand.read, demand.hits) = (false, 2000, hits);
        Some(misses)
    }

    #[test]
    fn lists_that_save_little_become_rarer_until_one_pays_off() {
        let mut demand = Demand::default();
        let misses =
            [0, 50, 500, 0].map(|hits| misses_until_list(&mut demand, Duration::ZERO, hits));
        assert_eq!(misses, [20, 40, 80, 20].map(Some));
    }

    #[test]
    fn occasional_updates_cause_no_list() {
        assert_eq!(misses_until_list(&mut Demand::default(), 2 * BACKLOG_GAP, 0), None);
    }
}
