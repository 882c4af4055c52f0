//! A map from keys to values whose entries have stable ids and can stand in a list.
//!
//! Ids let a key be hashed once, when it is added. Links let it leave the middle of a list in constant time.

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use hashbrown::hash_table::{Entry, HashTable};
use slab::Slab;

/// An empty map keeps room for this many keys and returns the rest of a burst's memory.
const RETAINED: usize = 1024;

/// Names an entry until it is removed.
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

/// Half of a key's hash. The table has it beside the id, so that growing it touches no entry.
#[derive(Clone, Copy)]
struct ShortHash(u32);

impl ShortHash {
    /// The table reads both ends of a hash.
    fn widened(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}

/// A first-in-first-out list of entries. An entry is in at most one.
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
    hash: ShortHash,
    value: V,
    prev: Option<Id>,
    next: Option<Id>,
}

pub(crate) struct Keys<K, V> {
    ids: HashTable<(Id, ShortHash)>,
    nodes: Slab<Node<K, V>>,
}

impl<K, V> Keys<K, V> {
    pub fn new() -> Self {
        Self { ids: HashTable::new(), nodes: Slab::new() }
    }

    pub fn find_or_insert(&mut self, key: K, hash: u64) -> Id
    where
        K: Eq,
        V: Default,
    {
        let Self { ids, nodes } = self;
        let hash = ShortHash(hash as u32);
        let is_key =
            |(id, other): &(Id, ShortHash)| other.0 == hash.0 && nodes[id.index()].key == key;
        match ids.entry(hash.widened(), is_key, |(_, hash)| hash.widened()) {
            Entry::Occupied(found) => found.get().0,
            Entry::Vacant(free) => {
                let node = Node { key, hash, value: V::default(), prev: None, next: None };
                free.insert((Id::new(nodes.insert(node)), hash)).get().0
            }
        }
    }

    /// Removes an entry that is in no list.
    pub fn remove(&mut self, id: Id) {
        let node = self.nodes.remove(id.index());
        if let Ok(entry) = self.ids.find_entry(node.hash.widened(), |(other, _)| *other == id) {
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

    /// Takes an entry out of the list that it is in.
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
    fn memory_is_returned_after_a_burst() {
        let mut keys = Keys::<u64, ()>::new();
        let ids: Vec<_> = (0..5000).map(|key| keys.find_or_insert(key, key)).collect();
        ids.into_iter().for_each(|id| keys.remove(id));
        assert!(keys.nodes.capacity() <= RETAINED && keys.ids.capacity() <= RETAINED);
    }
}
