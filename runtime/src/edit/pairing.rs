//! Works out which entry of an edited list is which entry of the original. Only their values show it.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    hash::Hash,
};

use serde_json::Value;

/// The fields that identify a list entry even when its other fields have changed.
const IDENTITIES: [&str; 2] = ["name", "type"];

pub(super) fn identity(entry: &Value) -> Option<(&'static str, &str)> {
    IDENTITIES.iter().find_map(|field| Some((*field, entry[field].as_str()?)))
}

pub(super) struct Pairing<'a> {
    before: &'a [Value],
    after: &'a [Value],
    /// For each entry of `after`, its position in `before`. `None` if it is new.
    pub origins: Vec<Option<usize>>,
    is_kept: Vec<bool>,
    /// Entries that count as removed, but may have been edited into one that counts as new.
    pub perhaps_edited: Vec<usize>,
}

impl<'a> Pairing<'a> {
    /// Each step is less sure than the one before, and takes only what that has left.
    pub fn of(before: &'a [Value], after: &'a [Value]) -> Self {
        let (origins, is_kept) = (vec![None; after.len()], vec![false; before.len()]);
        let mut pairing = Self { before, after, origins, is_kept, perhaps_edited: Vec::new() };
        pairing.by_content();
        pairing.by_identity();
        pairing.by_resemblance();
        pairing.by_position();
        pairing
    }

    fn pair(&mut self, old: usize, new: usize) {
        (self.origins[new], self.is_kept[old]) = (Some(old), true);
    }

    pub fn removed(&self) -> Vec<usize> {
        (0..self.before.len()).filter(|old| !self.is_kept[*old]).collect()
    }

    pub fn added(&self) -> Vec<usize> {
        (0..self.after.len()).filter(|new| self.origins[*new].is_none()).collect()
    }

    /// Each removed entry that equals a kept one, with that one. The edit may have removed either.
    pub fn twins(&self) -> Vec<(usize, usize)> {
        let kept = HashMap::<_, _>::from_iter(
            self.origins.iter().flatten().map(|old| (&self.before[*old], *old)),
        );
        self.removed()
            .into_iter()
            .filter_map(|old| Some((old, *kept.get(&self.before[old])?)))
            .collect()
    }

    fn by_content(&mut self) {
        let (before, after) = (self.before, self.after);
        if before.len() == after.len() {
            (0..before.len())
                .filter(|at| before[*at] == after[*at])
                .for_each(|at| self.pair(at, at));
        }
        let mut places = HashMap::<_, VecDeque<_>>::new();
        self.removed()
            .into_iter()
            .for_each(|old| places.entry(&before[old]).or_default().push_back(old));
        for new in self.added() {
            if let Some(old) = places.get_mut(&after[new]).and_then(VecDeque::pop_front) {
                self.pair(old, new);
            }
        }
    }

    fn by_identity(&mut self) {
        self.sharing(identity).into_iter().for_each(|(old, new)| self.pair(old, new));
    }

    /// Pairs two entries if they alone share some fields, and neither shares as many with another.
    fn by_resemblance(&mut self) {
        let mut shared = HashMap::<_, usize>::new();
        for pair in self.sharing(|entry| entry.as_object().into_iter().flatten()) {
            *shared.entry(pair).or_default() += 1;
        }
        let (mut of_old, mut of_new) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (&(old, new), &count) in &shared {
            of_old.entry(old).or_default().push(count);
            of_new.entry(new).or_default().push(count);
        }
        for ((old, new), count) in shared {
            let is_best =
                |counts: &[usize]| counts.iter().filter(|other| **other >= count).count() == 1;
            if !is_best(&of_old[&old]) || !is_best(&of_new[&new]) {
                continue;
            }
            let (equal, all) = self.likeness(old, new);
            if self.are_named_apart(old, new) {
                self.perhaps_edited.extend((2 * equal >= all).then_some(old));
            } else if old == new || 2 * equal > all {
                self.pair(old, new);
            }
        }
    }

    /// If nothing has moved, what is left was edited where it stands.
    fn by_position(&mut self) {
        let has_moved = |(new, old): (usize, &Option<usize>)| old.is_some_and(|old| old != new);
        let is_in_place = self.before.len() == self.after.len()
            && !self.origins.iter().enumerate().any(has_moved);
        for at in self.removed().into_iter().filter(|at| *at < self.after.len()) {
            if self.origins[at].is_none() && self.are_named_apart(at, at) {
                let (equal, all) = self.likeness(at, at);
                self.perhaps_edited.extend((2 * equal >= all).then_some(at));
            } else if is_in_place {
                self.pair(at, at);
            }
        }
        let added =
            HashSet::<_>::from_iter(self.added().into_iter().map(|new| identity(&self.after[new])));
        for old in self.removed() {
            let name = identity(&self.before[old]);
            if added.contains(&None)
                || added.contains(&name)
                || (name.is_none() && !added.is_empty())
            {
                self.perhaps_edited.push(old);
            }
        }
    }

    fn are_named_apart(&self, old: usize, new: usize) -> bool {
        identity(&self.before[old])
            .zip(identity(&self.after[new]))
            .is_some_and(|(old, new)| old != new)
    }

    /// How many fields two entries have in common, and how many they have in all. Their names do not count.
    fn likeness(&self, old: usize, new: usize) -> (usize, usize) {
        let (old, new) = (&self.before[old], &self.after[new]);
        let named_by = identity(old).map(|(field, _)| field);
        let fields = [old, new].into_iter().filter_map(Value::as_object).flatten();
        let set =
            fields.filter(|(name, value)| !value.is_null() && Some(name.as_str()) != named_by);
        let names = HashSet::<_>::from_iter(set.map(|(name, _)| name));
        (names.iter().filter(|name| old[name] == new[name]).count(), names.len())
    }

    /// An unpaired entry of each list, for each of the `marks` that those two alone have.
    fn sharing<M: IntoIterator<Item: Hash + Eq>>(
        &self,
        marks: impl Fn(&'a Value) -> M,
    ) -> Vec<(usize, usize)> {
        let mut holders = HashMap::<_, [Vec<usize>; 2]>::new();
        let sides = [(self.before, self.removed()), (self.after, self.added())];
        for (side, (entries, unpaired)) in sides.into_iter().enumerate() {
            for at in unpaired {
                marks(&entries[at])
                    .into_iter()
                    .for_each(|mark| holders.entry(mark).or_default()[side].push(at));
            }
        }
        let alone = holders.into_values().filter(|[old, new]| old.len() == 1 && new.len() == 1);
        alone.map(|[old, new]| (old[0], new[0])).collect()
    }
}
