//! A hash map whose entries have stable ids, so that a key is hashed only once, when it is added. Entries can also be
//! linked into a list, and removed from the middle of it in constant time.
//!
//! A plain `HashMap` would hash each key several times under the queue's lock, and lose to client-go under contention.

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use slab::Slab;

/// When the map becomes empty, it frees its memory if it has room for more keys than this.
const RETAINED: usize = 1024;

/// Identifies an entry until it is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Id(NonZeroU32);

impl Id {
    fn new(index: usize) -> Self {
        let id = u32::try_from(index + 1).ok().and_then(NonZeroU32::new);
        Self(id.expect("memory runs out before a queue has four billion keys"))
    }

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A first-in-first-out list of entries. An entry can be in only one list at a time.
#[derive(Default)]
pub(crate) struct List {
    front: Option<Id>,
    back: Option<Id>,
    len: usize,
}

impl List {
    pub fn front(&self) -> Option<Id> {
        self.front
    }

    pub fn len(&self) -> usize {
        self.len
    }
}

struct Node<K, V> {
    key: K,
    hash: u64,
    value: V,
    prev: Option<Id>,
    next: Option<Id>,
}

pub(crate) struct Keys<K, V> {
    ids: HashTable<Id>,
    nodes: Slab<Node<K, V>>,
}

impl<K, V> Keys<K, V> {
    pub fn new() -> Self {
        Self { ids: HashTable::new(), nodes: Slab::new() }
    }

    pub fn find(&self, key: &K, hash: u64) -> Option<Id>
    where
        K: Eq,
    {
        self.ids.find(hash, |id| self.key(*id) == key).copied()
    }

    pub fn find_or_insert(&mut self, key: K, hash: u64) -> Id
    where
        K: Eq,
        V: Default,
    {
        self.find(&key, hash).unwrap_or_else(|| {
            let node = Node { key, hash, value: V::default(), prev: None, next: None };
            let id = Id::new(self.nodes.insert(node));
            self.ids.insert_unique(hash, id, |id| self.nodes[id.index()].hash);
            id
        })
    }

    /// The entry must not be in a list.
    pub fn remove(&mut self, id: Id) {
        let node = self.nodes.remove(id.index());
        if let Ok(entry) = self.ids.find_entry(node.hash, |other| *other == id) {
            entry.remove();
        }
        if self.nodes.is_empty() && self.nodes.capacity() > RETAINED {
            *self = Self::new();
        }
    }

    pub fn key(&self, id: Id) -> &K {
        &self.nodes[id.index()].key
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.nodes.iter().map(|(_, node)| (&node.key, &node.value))
    }

    pub fn values_in(&self, list: &List) -> impl Iterator<Item = &V> {
        std::iter::successors(list.front, |id| self.nodes[id.index()].next).map(|id| &self[id])
    }

    pub fn push_back(&mut self, list: &mut List, id: Id) {
        let prev = list.back.replace(id);
        self.nodes[id.index()].prev = prev;
        match prev {
            Some(prev) => self.nodes[prev.index()].next = Some(id),
            None => list.front = Some(id),
        }
        list.len += 1;
    }

    pub fn unlink(&mut self, list: &mut List, id: Id) {
        let node = &mut self.nodes[id.index()];
        let (prev, next) = (node.prev.take(), node.next.take());
        match prev {
            Some(prev) => self.nodes[prev.index()].next = next,
            None => list.front = next,
        }
        match next {
            Some(next) => self.nodes[next.index()].prev = prev,
            None => list.back = prev,
        }
        list.len -= 1;
    }
}

impl<K, V> Index<Id> for Keys<K, V> {
    type Output = V;

    fn index(&self, id: Id) -> &V {
        &self.nodes[id.index()].value
    }
}

impl<K, V> IndexMut<Id> for Keys<K, V> {
    fn index_mut(&mut self, id: Id) -> &mut V {
        &mut self.nodes[id.index()].value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colliding_keys_stay_distinct() {
        let mut keys = Keys::<&str, ()>::new();
        let (a, b) = (keys.find_or_insert("a", 7), keys.find_or_insert("b", 7));
        assert_ne!(a, b);
        keys.remove(a);
        assert_eq!(keys.find_or_insert("b", 7), b);
    }

    #[test]
    fn a_large_map_agrees_with_a_model_while_keys_come_and_go() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut keys, mut model) = (Keys::<u64, ()>::new(), std::collections::HashMap::new());
        // Keys collide in pairs.
        let hash = |key: u64| (key / 2).wrapping_mul(0x9e37_79b9);
        for step in 0..200_000 {
            // A few keys come and go all the time. The rest grow the map, then shrink it.
            let key = if rng.bool() { rng.u64(..8) } else { rng.u64(..10_000) };
            assert_eq!(keys.find(&key, hash(key)), model.get(&key).copied());
            if rng.u8(..10) < if step < 100_000 { 7 } else { 2 } {
                let id = keys.find_or_insert(key, hash(key));
                assert_eq!(*model.entry(key).or_insert(id), id);
            } else if let Some(id) = model.remove(&key) {
                keys.remove(id);
            }
            assert_eq!(keys.nodes.len(), model.len());
        }
    }

    #[test]
    fn memory_is_returned_after_a_burst() {
        let mut keys = Keys::<u64, ()>::new();
        let ids: Vec<_> = (0..5000).map(|key| keys.find_or_insert(key, key)).collect();
        ids.into_iter().for_each(|id| keys.remove(id));
        assert!(keys.nodes.capacity() <= RETAINED && keys.ids.capacity() <= RETAINED);
    }
}
