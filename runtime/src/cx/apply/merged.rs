//! The object that an apply would leave, worked out here so that a dry run can try it without some of others' fields.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::{Map, Value};

use super::field_set::{Entry, FieldSet, Path, key_names, key_of, pair};

/// What to leave out, or to leave alone.
#[derive(Clone, Default)]
pub(super) struct Variant {
    pub without: BTreeSet<Path>,
    /// Leaves out all that only other field managers own.
    pub without_additions: bool,
    /// Keeps the stored value of each field that another manager has taken from us.
    pub leaves_edits: bool,
}

/// A part of the object that the manifest does not have, and that an apply would leave.
pub(super) struct Extra {
    pub path: Path,
    /// Its path as a refusal would give it, in [`steps`].
    pub shown_as: Vec<String>,
    /// False for a default, which nobody owns.
    pub is_owned: bool,
    pub is_in_another_extra: bool,
    pub is_in_a_list_entry_of_anothers: bool,
}

/// Splits a path such as `spec.ports[0].name`.
pub(super) fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split(['.', '[', ']']).filter(|step| !step.is_empty())
}

pub(super) struct Merged {
    pub object: Value,
    pub extras: Vec<Extra>,
    /// What was left out of a map that is owned as a whole. If it was empty when applied, only a claim removes them.
    pub replaced: Vec<Path>,
}

/// A place in the object, and who owns what in it.
#[derive(Clone)]
struct Place<'a> {
    ours: Option<&'a FieldSet>,
    theirs: Option<&'a FieldSet>,
    path: Path,
    shown_as: String,
    is_in_extra: bool,
    is_in_extra_entry: bool,
}

impl<'a> Place<'a> {
    fn enter(&self, name: String, shown_as: &str) -> Self {
        let (ours, theirs) = (
            self.ours.and_then(|set| set.child(&name)),
            self.theirs.and_then(|set| set.child(&name)),
        );
        let (path, shown_as) =
            ([&self.path[..], &[name]].concat(), format!("{}.{shown_as}", self.shown_as));
        Self { ours, theirs, path, shown_as, ..*self }
    }

    fn owners(&self) -> impl Iterator<Item = &'a FieldSet> {
        self.ours.into_iter().chain(self.theirs)
    }

    fn is_owned_whole(&self) -> bool {
        self.owners().next().is_some() && self.owners().all(FieldSet::is_leaf)
    }
}

struct Merger<'a> {
    variant: &'a Variant,
    extras: Vec<Extra>,
    replaced: Vec<Path>,
}

impl Merged {
    pub fn of(
        manifest: &Value,
        stored: &Value,
        entries: &[Entry],
        manager: &str,
        variant: &Variant,
    ) -> Self {
        let [mut ours, mut theirs] = <[FieldSet; 2]>::default();
        for entry in entries {
            (if entry.is_apply_by(manager) { &mut ours } else { &mut theirs })
                .add(entry.fields.clone());
        }
        let (path, shown_as) = Default::default();
        let root = Place {
            ours: Some(&ours),
            theirs: Some(&theirs),
            path,
            shown_as,
            is_in_extra: false,
            is_in_extra_entry: false,
        };
        let mut merger = Merger { variant, extras: Vec::new(), replaced: Vec::new() };
        let mut object = stored.clone();
        // No conflict is ever in these, and others' labels and finalizers are not ours to remove.
        let is_merged =
            |name: &&String| !["apiVersion", "kind", "metadata", "status"].contains(&name.as_str());
        let names = [stored, manifest].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        for name in BTreeSet::from_iter(names.filter(is_merged)) {
            let place = root.enter(format!("f:{name}"), name);
            object[name] = merger.value(&place, &manifest[name], &stored[name]).unwrap_or_default();
        }
        Self { object, extras: merger.extras, replaced: merger.replaced }
    }
}

impl Merger<'_> {
    /// `null` in `wanted` or `stored`, like `None` in the result, is an absent value.
    fn value(&mut self, place: &Place, wanted: &Value, stored: &Value) -> Option<Value> {
        match (wanted, stored) {
            (Value::Null, Value::Null) => None,
            (Value::Null, _) => self.extra(place, stored),
            (Value::Object(_), Value::Object(_)) if !place.is_owned_whole() => {
                Some(self.fields(place, wanted, stored))
            }
            (Value::Array(wanted), Value::Array(stored))
                if let Some(entries) = self.entries(place, wanted, stored) =>
            {
                Some(entries)
            }
            _ if self.variant.leaves_edits && place.theirs.is_some() && place.ours.is_none() => {
                Some(stored.clone())
            }
            (Value::Object(wanted), Value::Object(fields))
                if wanted.is_empty() && !fields.is_empty() =>
            {
                Some(stored.clone())
            }
            _ => {
                let gone = stored
                    .as_object()
                    .into_iter()
                    .flat_map(Map::keys)
                    .filter(|name| wanted[name].is_null());
                self.replaced.extend(gone.map(|name| place.enter(format!("f:{name}"), name).path));
                Some(wanted.clone())
            }
        }
    }

    fn extra(&mut self, place: &Place, stored: &Value) -> Option<Value> {
        let is_dropped = place.ours.is_some() && place.theirs.is_none();
        let is_addition = place.ours.is_none() && place.theirs.is_some();
        if is_dropped
            || (is_addition && self.variant.without_additions)
            || self.variant.without.contains(&place.path)
        {
            return None;
        }
        self.extras.push(Extra {
            path: place.path.clone(),
            shown_as: steps(&place.shown_as).map(Into::into).collect(),
            is_owned: place.theirs.is_some(),
            is_in_another_extra: place.is_in_extra,
            is_in_a_list_entry_of_anothers: place.is_in_extra_entry,
        });
        let is_entry = place.path.last().is_some_and(|name| !name.starts_with("f:"));
        let place = Place {
            is_in_extra: true,
            is_in_extra_entry: place.is_in_extra_entry || is_entry,
            ..place.clone()
        };
        Some(match stored {
            Value::Object(_) if !place.is_owned_whole() => {
                self.fields(&place, &Value::Null, stored)
            }
            Value::Array(entries) if let Some(entries) = self.entries(&place, &[], entries) => {
                entries
            }
            _ => stored.clone(),
        })
    }

    fn fields(&mut self, place: &Place, wanted: &Value, stored: &Value) -> Value {
        let names = [stored, wanted].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        let merge = |name: &String| {
            let place = place.enter(format!("f:{name}"), name);
            Some((name.clone(), self.value(&place, &wanted[name], &stored[name])?))
        };
        Map::from_iter(BTreeSet::from_iter(names).into_iter().filter_map(merge)).into()
    }

    /// `None` if the list is owned as a whole. Otherwise `managedFields` shows which fields identify an entry.
    fn entries(&mut self, place: &Place, wanted: &[Value], stored: &[Value]) -> Option<Value> {
        let items = Vec::from_iter(place.owners().flat_map(FieldSet::named_items));
        items.first()?;
        let names = key_names(items.iter().map(|(key, _)| key));
        let item_names = HashMap::<_, _>::from_iter(
            items.iter().map(|(key, name)| (key_of(key, &names), *name)),
        );
        let stored = Vec::from_iter(stored.iter().cloned().zip(0..));
        let mut ours = Vec::from_iter(wanted.iter().zip(pair(wanted, &stored, &names)));
        let our_keys = HashSet::<_>::from_iter(
            ours.iter().filter_map(|(_, twin)| Some(key_of(&(*twin)?.0, &names))),
        );
        let our_places =
            HashSet::<usize>::from_iter(ours.iter().filter_map(|(_, twin)| Some((*twin)?.1)));
        // Ours take their stored places in the manifest's order, and new ones follow.
        ours.sort_by_key(|(_, twin)| twin.is_none());
        let (mut ours, mut merged) = (ours.into_iter(), Vec::new());
        for (entry, at) in &stored {
            let (wanted, entry) = match our_places.contains(at) {
                true => ours.next().and_then(|(wanted, twin)| Some((wanted, &twin?.0)))?,
                false if our_keys.contains(&key_of(entry, &names)) => continue,
                false => (&Value::Null, entry),
            };
            let name = item_names
                .get(&key_of(entry, &names))
                .map_or_else(|| FieldSet::item_name(entry, &names), |name| (*name).into());
            let mut place = place.enter(name, &merged.len().to_string());
            // Owning a field in an entry does not hold the entry.
            place
                .theirs
                .take_if(|theirs| wanted.is_null() && place.ours.is_some() && !theirs.is_member());
            merged.extend(self.value(&place, wanted, entry));
        }
        merged.extend(ours.map(|(wanted, _)| wanted.clone()));
        Some(merged.into())
    }
}
