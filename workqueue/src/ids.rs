//! The hash table that leads from a key's hash to its id.
//!
//! A large table does not fit in the processor's cache, and the queue's lock keeps one call's cache miss from
//! overlapping the next one's. So changes to a large table are made in batches, within which the misses do overlap.

use hashbrown::HashTable;

use crate::keys::Id;

/// From this many ids on, changes are batched.
const LARGE: usize = 4096;
const BATCH: usize = 64;

/// Half of a key's hash. The table stores it beside the id, so that it can grow without reading any entry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ShortHash(u32);

impl ShortHash {
    pub fn of(hash: u64) -> Self {
        Self(hash as u32)
    }

    /// Repeats the bits, because the table uses both the high and the low bits of a hash.
    fn widened(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}

type Pair = (Id, ShortHash);

#[derive(Default)]
pub(crate) struct Ids {
    /// Holds a pair twice if it was inserted again before its removal took effect.
    table: HashTable<Pair>,
    inserted: Vec<Pair>,
    removed: Vec<Pair>,
}

impl Ids {
    /// `is_key` may be offered an id that has been removed, and perhaps reused.
    pub fn find(&self, hash: ShortHash, is_key: impl Fn(Id) -> bool) -> Option<Id> {
        let matches = |(id, other): &Pair| *other == hash && is_key(*id);
        let found = self.table.find(hash.widened(), matches);
        found.or_else(|| self.inserted.iter().find(|pair| matches(pair))).map(|(id, _)| *id)
    }

    #[inline]
    pub fn insert(&mut self, id: Id, hash: ShortHash) {
        if self.table.len() < LARGE {
            return insert(&mut self.table, (id, hash));
        }
        self.inserted.push((id, hash));
        self.flush_if_full();
    }

    #[inline]
    pub fn remove(&mut self, id: Id, hash: ShortHash) {
        if self.table.len() < LARGE {
            return remove(&mut self.table, (id, hash));
        }
        self.removed.push((id, hash));
        self.flush_if_full();
    }

    /// Only this can make a large table small, so a small one has no changes waiting.
    fn flush_if_full(&mut self) {
        if self.inserted.len() + self.removed.len() == BATCH {
            // Insertions first, as a removal may undo one of them.
            self.inserted.drain(..).for_each(|pair| insert(&mut self.table, pair));
            self.removed.drain(..).for_each(|pair| remove(&mut self.table, pair));
        }
    }

    #[cfg(test)]
    pub fn capacity(&self) -> usize {
        self.table.capacity()
    }
}

#[inline]
fn insert(table: &mut HashTable<Pair>, pair: Pair) {
    table.insert_unique(pair.1.widened(), pair, |(_, hash)| hash.widened());
}

#[inline]
fn remove(table: &mut HashTable<Pair>, pair: Pair) {
    if let Ok(entry) = table.find_entry(pair.1.widened(), |other| *other == pair) {
        entry.remove();
    }
}
