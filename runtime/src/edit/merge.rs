//! The three-way merge of stored JSON, its view, and that view after an edit.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value};

use super::{
    compare::{agrees, hides, is_empty, is_equivalent, is_within, normalised},
    pairing::{Pairing, identity},
};

/// An edit that cannot be carried over without a guess. It names fields, and quotes no value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unclear {
    #[error(
        "it is not clear which entries of {0} were edited and which replaced, and they hold values that the edit could not see; \
         add or remove entries in a write of their own, or model those values"
    )]
    Entries(String),
    #[error(
        "the type reads {0} in another shape than is stored, so values could be lost; send a patch instead"
    )]
    Shape(String),
    #[error(
        "the result would not read back as the edit left it; check that the type reads what it writes"
    )]
    ReadsBack,
    #[error(
        "too many values have to be traced through the type; edit fewer at once, or send a patch"
    )]
    TooLarge,
}

type Result<T> = std::result::Result<T, Unclear>;
type Fields = Map<String, Value>;

/// Gives the view of a place if this were stored there: `null` if it has none, and `None` if the object could not be read.
type Read<'a> = &'a dyn Fn(Option<Value>) -> Result<Option<Value>>;

/// A place in the object.
pub(super) struct Place<'a> {
    path: String,
    /// `None` if a transform made the view, as that cannot be run again.
    read: Option<Read<'a>>,
}

fn set(fields: &mut Fields, name: &str, value: Option<Value>) {
    match value {
        Some(value) => fields.insert(name.into(), value),
        None => fields.remove(name),
    };
}

impl<'a> Place<'a> {
    pub fn root(read: Option<Read<'a>>) -> Self {
        Self { path: String::new(), read }
    }

    pub fn merge_whole(&self, stored: &Value, before: &Value, after: &Value) -> Result<Value> {
        Ok(self.merge(Some(stored), Some(before), Some(after))?.unwrap_or_default())
    }

    /// `None` is an absent field.
    fn merge(
        &self,
        stored: Option<&Value>,
        before: Option<&Value>,
        after: Option<&Value>,
    ) -> Result<Option<Value>> {
        if before == after {
            return Ok(stored.cloned());
        }
        if stored == before {
            return Ok(after.cloned());
        }
        let (no_fields, null) = (Map::new(), Value::Null);
        let [kept, seen, wanted] = [stored, before, after].map(|value| value.unwrap_or(&null));
        let seen_fields = seen.as_object().unwrap_or(&no_fields);
        let seen_entries = seen.as_array().map_or(&[][..], Vec::as_slice);
        Ok(match (kept, seen, wanted) {
            (Value::Null, Value::Object(_), Value::Object(fields)) if self.read.is_some() => {
                // The type has filled it in. Its other defaults stay absent if the type allows.
                let least = Value::from(self.merge_fields(&no_fields, seen_fields, fields)?);
                Some(if self.reads_as(Some(&least), wanted)? { least } else { wanted.clone() })
            }
            (Value::Null, ..) => after.cloned(),
            (_, Value::Null, Value::Null) => stored.cloned(),
            (Value::Object(kept), Value::Object(_) | Value::Null, Value::Object(wanted)) => {
                Some(self.merge_fields(kept, seen_fields, wanted)?.into())
            }
            (Value::Array(kept), Value::Array(_) | Value::Null, Value::Array(wanted)) => {
                Some(self.merge_entries(kept, seen_entries, wanted)?.into())
            }
            (Value::Object(kept), Value::Object(_), Value::Null) => {
                self.clear(self.merge_fields(kept, seen_fields, &no_fields)?.into(), after)?
            }
            (Value::Array(kept), Value::Array(_), Value::Null) => {
                self.clear(self.merge_entries(kept, seen_entries, &[])?.into(), after)?
            }
            (Value::Object(_), Value::Object(_), _)
            | (Value::Array(_), Value::Array(_), _)
            | (_, Value::Null, _) => after.cloned(),
            (Value::Object(_) | Value::Array(_), ..) => {
                return Err(Unclear::Shape(self.path.clone()));
            }
            _ => after.cloned(),
        })
    }

    /// A map or a list has left the view. If that is only because it looks empty, what the edit could not see stays.
    fn clear(&self, unseen: Value, after: Option<&Value>) -> Result<Option<Value>> {
        let stays = !is_empty(&unseen)
            && (self.read.is_none() || self.reads_as(Some(&unseen), &Value::Null)?);
        Ok(if stays { Some(unseen) } else { after.cloned() })
    }

    fn view_of(&self, stored: Option<Value>) -> Result<Option<Value>> {
        self.read.map_or(Ok(None), |read| read(stored))
    }

    fn reads_as(&self, stored: Option<&Value>, wanted: &Value) -> Result<bool> {
        Ok(self.view_of(stored.cloned())?.is_some_and(|view| is_equivalent(&view, wanted)))
    }

    /// Runs `work` at a field that is stored as `name` and viewed as `viewed_as`.
    fn at_field<T>(
        &self,
        stored: &Fields,
        name: &str,
        viewed_as: &str,
        work: impl FnOnce(Place) -> T,
    ) -> T {
        let read = |value: Option<Value>| {
            let others = stored.iter().filter(|(other, _)| *other != name);
            let mut fields =
                Map::from_iter(others.map(|(name, value)| (name.clone(), value.clone())));
            set(&mut fields, name, value);
            let view = self.view_of(Some(fields.into()))?;
            Ok(view.map(|mut view| view.get_mut(viewed_as).map(Value::take).unwrap_or_default()))
        };
        work(Place {
            path: format!("{}.{name}", self.path),
            read: self.read.map(|_| &read as Read),
        })
    }

    /// Runs `work` at an entry, which is read as the only one in its list.
    fn at_entry<T>(&self, work: impl FnOnce(Place) -> T) -> T {
        let read = |entry: Option<Value>| {
            let view = self.view_of(Some(Value::from_iter(entry)))?;
            Ok(view.map(|mut view| view.get_mut(0).map(Value::take).unwrap_or_default()))
        };
        work(Place { path: format!("{}[]", self.path), read: self.read.map(|_| &read as Read) })
    }

    fn merge_fields(&self, stored: &Fields, before: &Fields, after: &Fields) -> Result<Fields> {
        let is_set =
            |fields: &Fields, name: &str| fields.get(name).is_some_and(|value| !value.is_null());
        let gone = before.iter().filter(|(name, value)| {
            !is_set(after, name) && (value.is_object() || value.is_array())
        });
        let moved = HashMap::<_, _>::from_iter(
            gone.filter_map(|(name, value)| Some((value, stored.get(name)?))),
        );
        let mut merged = stored.clone();
        for field in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let (seen, wanted) = (before.get(field), after.get(field));
            if seen == wanted {
                continue;
            }
            // A value that has moved to another field takes along what the edit could not see in it.
            if let Some(kept) =
                wanted.filter(|_| !is_set(stored, field)).and_then(|wanted| moved.get(wanted))
            {
                set(&mut merged, field, Some(Value::clone(kept)));
                continue;
            }
            let name = match is_set(before, field) && !stored.contains_key(field) {
                true => self.stored_name(stored, before, field, wanted)?,
                false => field,
            };
            let value = self.at_field(stored, name, field, |place| {
                place.merge(stored.get(name), seen, wanted)
            })?;
            set(&mut merged, name, value);
        }
        Ok(merged)
    }

    /// A field that the view has and the JSON lacks is a default, or is stored under an alias.
    fn stored_name<'n>(
        &self,
        stored: &'n Fields,
        before: &Fields,
        field: &'n str,
        wanted: Option<&Value>,
    ) -> Result<&'n str> {
        let mut unseen =
            stored.keys().filter(|name| !before.contains_key(*name)).map(String::as_str).peekable();
        if self.read.is_some() && unseen.peek().is_some() {
            for name in [field].into_iter().chain(unseen) {
                let view = wanted.unwrap_or(&Value::Null);
                if self.at_field(stored, name, field, |place| place.reads_as(wanted, view))? {
                    return Ok(name);
                }
            }
        }
        Ok(field)
    }

    fn merge_entries(
        &self,
        stored: &[Value],
        before: &[Value],
        after: &[Value],
    ) -> Result<Vec<Value>> {
        let (sources, pairing) = (self.sources(stored, before)?, Pairing::of(before, after));
        let stored_as = |old: usize| sources[old].iter().map(|at| &stored[*at]);
        let has_unseen =
            |old: &usize| stored_as(*old).any(|entry| hides(entry, &before[*old], is_empty));
        let differ = |(one, other): &(usize, usize)| {
            !stored_as(*one).eq(stored_as(*other)) && [one, other].into_iter().any(has_unseen)
        };
        if pairing.perhaps_edited.iter().any(has_unseen) || pairing.twins().iter().any(differ) {
            return Err(Unclear::Entries(self.path.clone()));
        }

        let mut unseen = BTreeSet::from_iter(0..stored.len());
        sources.iter().flatten().for_each(|at| _ = unseen.remove(at));
        let same_entry = |entry| identity(entry).ok_or(entry);
        let mut filtered_out =
            HashMap::<_, _>::from_iter(unseen.iter().map(|at| (same_entry(&stored[*at]), *at)));
        let mut merged = Vec::new();
        for (wanted, origin) in after.iter().zip(&pairing.origins) {
            let seen = origin.map(|old| &before[old]);
            let places = match origin {
                Some(old) => sources[*old].clone(),
                // The edit may add an entry that was there all along.
                None => Vec::from_iter(
                    filtered_out.remove(&same_entry(wanted)).filter(|at| unseen.remove(at)),
                ),
            };
            if places.is_empty() && seen != Some(wanted) {
                merged.push((None, wanted.clone()));
            }
            for at in places {
                let entry =
                    self.at_entry(|place| place.merge(Some(&stored[at]), seen, Some(wanted)))?;
                merged.push((Some(at), entry.unwrap_or_default()));
            }
        }
        // The order of a view that sorts is not the edit's, unless the edit has changed what a transform sorted.
        let view_sorts = !sources.iter().flatten().is_sorted();
        if view_sorts && (self.read.is_some() || pairing.origins.iter().flatten().is_sorted()) {
            merged.sort_by_key(|(at, _)| at.unwrap_or(usize::MAX));
        }
        Ok(with_unseen(merged, unseen, stored))
    }

    /// For each entry of a view, the positions of the stored entries that it shows. A set shows equal entries as one.
    fn sources(&self, stored: &[Value], view: &[Value]) -> Result<Vec<Vec<usize>>> {
        let unclear = || Unclear::Entries(self.path.clone());
        if self.read.is_none() {
            let pairing = Pairing::of(stored, view);
            let is_clear = pairing.added().is_empty() || pairing.removed().is_empty();
            return is_clear
                .then(|| pairing.origins.into_iter().map(Vec::from_iter).collect())
                .ok_or_else(unclear);
        }
        if self.keeps_order(stored, view)? {
            return Ok((0..view.len()).map(|at| vec![at]).collect());
        }
        let mut shown_at = HashMap::<_, Vec<_>>::new();
        view.iter()
            .enumerate()
            .rev()
            .for_each(|(at, entry)| shown_at.entry(normalised(entry)).or_default().push(at));
        let mut sources = vec![Vec::new(); view.len()];
        for (at, entry) in stored.iter().enumerate() {
            let mut alone = normalised(entry);
            if !shown_at.contains_key(&alone) {
                let read = self.at_entry(|place| place.view_of(Some(entry.clone())))?;
                alone = normalised(&read.ok_or_else(unclear)?);
            }
            match shown_at.get_mut(&alone) {
                Some(places) if places.len() == 1 => sources[places[0]].push(at),
                Some(places) => places.pop().into_iter().for_each(|place| sources[place].push(at)),
                // The type filters it out.
                None if alone.is_null() => {}
                None => return Err(unclear()),
            }
        }
        Ok(sources)
    }

    fn keeps_order(&self, stored: &[Value], view: &[Value]) -> Result<bool> {
        let pairs = || stored.iter().zip(view);
        if stored.len() != view.len() {
            return Ok(false);
        }
        if view.len() < 2 || pairs().all(|(stored, view)| is_within(view, stored)) {
            return Ok(true);
        }
        let rotated = |entries: &[Value]| Value::from([&entries[1..], &entries[..1]].concat());
        let follows = |read: Value| {
            let expected = view[1..].iter().chain(&view[..1]);
            read.as_array().is_some_and(|read| {
                read.len() == view.len()
                    && read
                        .iter()
                        .zip(expected)
                        .all(|(read, expected)| is_equivalent(read, expected))
            })
        };
        // A `HashSet` can follow a rotation by chance, and a tuple cannot be read in another order at all.
        Ok(pairs().all(|(stored, view)| agrees(stored, view))
            && self.view_of(Some(rotated(stored)))?.is_none_or(follows))
    }
}

/// Puts each entry that the view lacked back before the first one that followed it, and before those that were appended.
fn with_unseen(
    merged: Vec<(Option<usize>, Value)>,
    unseen: BTreeSet<usize>,
    stored: &[Value],
) -> Vec<Value> {
    let appended_from = merged.iter().rposition(|(at, _)| at.is_some()).map_or(0, |last| last + 1);
    let (mut unseen, mut entries) = (unseen.into_iter().peekable(), Vec::new());
    for (position, (origin, entry)) in merged.into_iter().enumerate() {
        let comes_first =
            |at: &usize| position >= appended_from || origin.is_some_and(|origin| *at < origin);
        while let Some(at) = unseen.next_if(comes_first) {
            entries.push(stored[at].clone());
        }
        entries.push(entry);
    }
    entries.extend(unseen.map(|at| stored[at].clone()));
    entries
}
