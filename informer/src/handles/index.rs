use std::{
    any::Any,
    borrow::Borrow,
    collections::{BTreeSet, HashMap},
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use kube::core::ObjectMeta;

use super::{
    informer::Informer,
    running::{Running, next_id},
    shared::Shared,
};
use crate::{
    CacheError, Key, Listing, Object,
    store::{AnyObject, Cache, Found, IndexFunction, IndexId, IndexValues, Indexer},
};

type ValuesOf<K, V> = Box<dyn Fn(&K) -> Vec<V> + Send + Sync>;

/// Finds an informer's objects by a value computed from each. Made by [`Informer::index`].
///
/// It changes atomically with the cache, and is removed when its last clone is dropped.
#[derive(derive_more::Debug)]
#[debug("Index({:?})", registered.running)]
pub struct Index<K, V> {
    registered: Arc<Registered>,
    types: std::marker::PhantomData<fn(V) -> K>,
}

struct Registered {
    running: Arc<Running>,
    id: IndexId,
}

impl Drop for Registered {
    fn drop(&mut self) {
        // Bound to a name, so that the user's closure is dropped only after the lock is released.
        let _table = self.running.shared.store.cache.write().indexes.remove(&self.id);
    }
}

struct Table<V> {
    function: IndexFunction,
    keys: HashMap<V, Keys>,
    /// Stored rather than recomputed, so that an impure index function cannot leave stale entries.
    values: HashMap<Key, Vec<V>>,
}

/// The keys under one value, in order. Most values have one, for which a tree's node would take 280 bytes.
enum Keys {
    One(Key),
    Many(BTreeSet<Key>),
}

impl Keys {
    fn iter(&self) -> impl Iterator<Item = &Key> {
        let (one, many) = match self {
            Self::One(key) => (Some(key), None),
            Self::Many(keys) => (None, Some(keys)),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    fn insert(&mut self, key: &Key) {
        match self {
            Self::One(first) => *self = Self::Many([first.clone(), key.clone()].into()),
            Self::Many(keys) => _ = keys.insert(key.clone()),
        }
    }

    /// Returns whether no other key is left.
    fn remove(&mut self, key: &Key) -> bool {
        match self {
            Self::One(only) => only == key,
            Self::Many(keys) => keys.remove(key) && keys.is_empty(),
        }
    }
}

impl<V: Clone + Eq + Hash + Send + Sync + 'static> Indexer for Table<V> {
    fn function(&self) -> IndexFunction {
        self.function.clone()
    }

    fn set_values(&mut self, key: &Key, values: Option<IndexValues>) {
        for value in self.values.remove(key).into_iter().flatten() {
            if self.keys.get_mut(&value).is_some_and(|keys| keys.remove(key)) {
                self.keys.remove(&value);
            }
        }
        let Some(Ok(values)) = values.map(|values| values.downcast::<Vec<V>>()) else { return };
        for value in values.iter() {
            let keys = self.keys.entry(value.clone()).and_modify(|keys| keys.insert(key));
            keys.or_insert_with(|| Keys::One(key.clone()));
        }
        self.values.insert(key.clone(), *values);
    }
}

/// Builds an index, which stays until its id is removed from the cache.
fn install<K: Object, V: Clone + Eq + Hash + Send + Sync + 'static>(
    shared: &Shared,
    values_of: ValuesOf<K, V>,
) -> IndexId {
    let (id, panics) = (next_id(), shared.counters.panics.clone());
    let function: IndexFunction = Arc::new(move |key: &Key, object: &AnyObject| {
        let object = object.downcast_ref()?;
        let Ok(values) = catch_unwind(AssertUnwindSafe(|| values_of(object))) else {
            panics.inc();
            tracing::error!(?key, "an index function panicked");
            return None;
        };
        (!values.is_empty()).then(|| Box::new(values) as IndexValues)
    });
    let mut table =
        Table::<V> { function: function.clone(), keys: HashMap::new(), values: HashMap::new() };
    // `broadcast` blocks changes to the cache while the index is built. The cache itself stays readable.
    shared.dispatcher.broadcast(|_| {
        let cache = shared.store.cache.read();
        let all = Vec::from_iter(cache.readable(None).map(|(k, o)| (k.clone(), o.clone())));
        drop(cache);
        for (key, version) in all {
            let object = shared.store.open::<K>(&version).ok();
            table.set_values(&key, object.and_then(|object| function(&key, &*object)));
        }
        shared.store.cache.write().indexes.insert(id, Box::new(table));
    });
    id
}

fn table<V: 'static>(cache: &Cache, id: IndexId) -> &Table<V> {
    let table: &dyn Any = &*cache.indexes[&id];
    table.downcast_ref().expect("an index has the table that it made")
}

fn look_up<K: Object, V: Borrow<Q> + Eq + Hash + 'static, Q: Eq + Hash + ?Sized>(
    running: &Running,
    id: IndexId,
    values: &[&Q],
) -> Listing<K> {
    let (shared, is_strict) = (&running.shared, running.read(true));
    let cache = shared.store.cache.read();
    let table = table::<V>(&cache, id);
    let keys = values.iter().filter_map(|&value| table.keys.get(value)).flat_map(Keys::iter);
    let found = BTreeSet::from_iter(keys).into_iter().filter_map(|key| cache.get(key).ok()?);
    let (found, gaps) = (found.map(Found::of).collect(), shared.gaps(&cache, None, is_strict));
    drop(cache);
    shared.store.listing(found, gaps)
}

/// The name of an index, and the function that gives an object's values.
type MetadataIndex = (&'static str, fn(&ObjectMeta) -> Vec<String>);

/// The objects that have `value` in an index of their metadata. The first call builds that index, which then stays.
///
/// An unreadable object is a gap only if it has the value too.
pub fn by_metadata<K: Object>(
    informer: &Informer<K>,
    (name, values): MetadataIndex,
    value: &str,
) -> Listing<K> {
    let running @ Running { shared, named_indexes, .. } = &*informer.running;
    let known = named_indexes.lock().get(name).copied();
    // Built without the lock: building waits for the handlers, and a handler may be calling this.
    let id = known.unwrap_or_else(|| {
        let built = install(shared, Box::new(move |object: &K| values(object.meta())));
        let first = *named_indexes.lock().entry(name).or_insert(built);
        if first != built {
            shared.store.cache.write().indexes.remove(&built);
        }
        first
    });
    look_up::<K, String, str>(running, id, &[value]).retain_gaps(|gap| match gap {
        CacheError::Unreadable(object) => values(object.metadata()).iter().any(|of| of == value),
        _ => true,
    })
}

impl<K: Object> Informer<K> {
    /// Indexes every object, present and future, under the values that `values` returns for it.
    ///
    /// `values` runs on the informer's task when an object changes. It may read any cache, but is not run
    /// again when that other cache changes. If it panics, that object is left out of the index.
    ///
    /// ```no_run
    /// # use {k8s_openapi::api::core::v1::Pod, watchkeep_informer::Informer};
    /// # fn example(pods: Informer<Pod>) {
    /// let by_node = pods.index(|pod| pod.spec.as_ref()?.node_name.clone());
    /// let on_first = by_node.get("node-1").readable();
    /// # }
    /// ```
    pub fn index<V, I>(&self, values: impl Fn(&K) -> I + Send + Sync + 'static) -> Index<K, V>
    where
        V: Clone + Eq + Hash + Send + Sync + 'static,
        I: IntoIterator<Item = V>,
    {
        let id = install(self.shared(), Box::new(move |object| Vec::from_iter(values(object))));
        let registered = Arc::new(Registered { running: self.running.clone(), id });
        Index { registered, types: Default::default() }
    }
}

impl<K: Object, V: Clone + Eq + Hash + Send + Sync + 'static> Index<K, V> {
    /// For the reads whose result cannot say that the cache is incomplete.
    fn read<T>(&self, read: impl FnOnce(&Table<V>) -> T) -> T {
        let Registered { running, id } = &*self.registered;
        running.read(false);
        read(table(&running.shared.store.cache.read(), *id))
    }

    /// The objects indexed under `value`. Any unreadable object makes the listing incomplete, as it might match.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Listing<K>
    where
        V: Borrow<Q>,
    {
        self.get_any([value])
    }

    /// The objects indexed under any of `values`, each once.
    pub fn get_any<'a, Q: Eq + Hash + ?Sized + 'a>(
        &self,
        values: impl IntoIterator<Item = &'a Q>,
    ) -> Listing<K>
    where
        V: Borrow<Q>,
    {
        let Registered { running, id } = &*self.registered;
        look_up::<K, V, Q>(running, *id, &Vec::from_iter(values))
    }

    /// The keys of the objects indexed under `value`, sorted. A controller's mapper can return them as they are.
    pub fn keys<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Vec<Key>
    where
        V: Borrow<Q>,
    {
        self.read(|table| table.keys.get(value).into_iter().flat_map(Keys::iter).cloned().collect())
    }

    /// Every value under which an object is indexed, in no particular order.
    pub fn values(&self) -> Vec<V> {
        self.read(|table| table.keys.keys().cloned().collect())
    }
}

impl<K, V> Clone for Index<K, V> {
    fn clone(&self) -> Self {
        Self { registered: self.registered.clone(), types: self.types }
    }
}
