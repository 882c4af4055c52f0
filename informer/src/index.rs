use std::{
    any::Any,
    borrow::Borrow,
    collections::{BTreeSet, HashMap},
    fmt,
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::RwLockUpgradableReadGuard;
use prometheus::IntCounter;

use crate::{
    Informer, Key, Listing, Object,
    cache::{AnyObject, Cache, Indexer},
    hub::Owner,
};

type ValuesOf<K, V> = Box<dyn Fn(&K) -> Vec<V> + Send + Sync>;

/// Finds an informer's objects by a value computed from each. Made by [`Informer::index`].
///
/// It changes atomically with the cache, and is removed when its last clone is dropped.
pub struct Index<K, V> {
    slot: Arc<Slot>,
    types: std::marker::PhantomData<fn(V) -> K>,
}

struct Slot {
    owner: Arc<Owner>,
    id: u64,
}

impl Drop for Slot {
    fn drop(&mut self) {
        // Bound first, so that the user's closure is dropped after the lock is released.
        let _table = self.owner.0.cache.write().indexes.remove(&self.id);
    }
}

struct Table<K, V> {
    values_of: ValuesOf<K, V>,
    keys: HashMap<V, BTreeSet<Key>>,
    /// Remembered rather than recomputed, so that an impure function cannot leave entries behind.
    values: HashMap<Key, Vec<V>>,
    panics: IntCounter,
}

impl<K: Object, V: Clone + Eq + Hash + Send + Sync + 'static> Indexer for Table<K, V> {
    fn file(&mut self, key: &Key, object: Option<&AnyObject>) {
        for value in self.values.remove(key).into_iter().flatten() {
            if let Some(keys) = self.keys.get_mut(&value) {
                keys.remove(key);
                if keys.is_empty() {
                    self.keys.remove(&value);
                }
            }
        }
        let Some(object) = object.and_then(|object| object.downcast_ref()) else { return };
        let Ok(values) = catch_unwind(AssertUnwindSafe(|| (self.values_of)(object))) else {
            self.panics.inc();
            return tracing::error!(?key, "an index function panicked");
        };
        for value in &values {
            self.keys.entry(value.clone()).or_default().insert(key.clone());
        }
        if !values.is_empty() {
            self.values.insert(key.clone(), values);
        }
    }
}

impl<K: Object, V: Clone + Eq + Hash + Send + Sync + 'static> Index<K, V> {
    pub(crate) fn new(informer: Informer<K>, values_of: ValuesOf<K, V>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let panics = informer.hub().counters.panics.clone();
        let mut table = Table { values_of, keys: HashMap::new(), values: HashMap::new(), panics };
        // Readers go on meanwhile, as a compact cache takes a while to decode.
        let cache = informer.hub().cache.upgradable_read();
        for (key, kept) in cache.readable(None) {
            let object = informer.hub().codec.open::<K>(kept).ok();
            table.file(key, object.as_deref().map(|object| object as &AnyObject));
        }
        RwLockUpgradableReadGuard::upgrade(cache).indexes.insert(id, Box::new(table));
        Self { slot: Arc::new(Slot { owner: informer.owner, id }), types: Default::default() }
    }

    fn read<T>(&self, read: impl FnOnce(&Cache, &Table<K, V>) -> T) -> T {
        let cache = self.slot.owner.0.cache.read();
        let table: &dyn Any = &*cache.indexes[&self.slot.id];
        read(&cache, table.downcast_ref().expect("a slot holds the table that made it"))
    }

    /// The objects filed under `value`. Any unreadable object is a gap, as it might belong here.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Listing<K>
    where
        V: Borrow<Q>,
    {
        self.get_any([value])
    }

    /// The objects filed under any of `values`, each once.
    pub fn get_any<'a, Q: Eq + Hash + ?Sized + 'a>(
        &self,
        values: impl IntoIterator<Item = &'a Q>,
    ) -> Listing<K>
    where
        V: Borrow<Q>,
    {
        let (hub, values) = (&self.slot.owner.0, Vec::from_iter(values));
        let (kept, gaps) = self.read(|cache, table| {
            let keys = values.into_iter().filter_map(|value| table.keys.get(value)).flatten();
            let kept = BTreeSet::from_iter(keys).into_iter().filter_map(|k| cache.get(k).ok()?);
            (kept.cloned().collect(), hub.gaps(cache, None))
        });
        hub.listing(kept, gaps)
    }

    /// The keys filed under `value`, sorted: what a mapper needs.
    pub fn keys<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Vec<Key>
    where
        V: Borrow<Q>,
    {
        self.read(|_, table| table.keys.get(value).into_iter().flatten().cloned().collect())
    }

    /// Every value that has an object, in no set order.
    pub fn values(&self) -> Vec<V> {
        self.read(|_, table| table.keys.keys().cloned().collect())
    }
}

impl<K, V> Clone for Index<K, V> {
    fn clone(&self) -> Self {
        Self { slot: self.slot.clone(), types: self.types }
    }
}

impl<K, V> fmt::Debug for Index<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Index").field(&self.slot.owner.0.subject.kind.to_string()).finish()
    }
}
