//! Notices another writer that keeps undoing an apply, and slows the repairs.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::Instant;
use watchkeep_client::{ApiError, layers::changed_fields};

use super::{Current, Wanted, drift::Drift, field_set::Entry};
use crate::{
    cx::{Cx, Writable, json::manifest},
    events::reference_to,
    status::Health,
};

/// A field that has been repaired this often, each time soon after the last, is fought over.
const REPAIRS_IN_A_FIGHT: u32 = 7;
const SOON: Duration = Duration::from_secs(10);
const BETWEEN_REPAIRS: Duration = Duration::from_secs(3);
/// One that only removes a field leaves no entry in `managedFields`.
const UNKNOWN_RIVAL: &str = "unknown";

/// One repair in a fight.
pub(crate) struct Fight {
    pub object: ObjectReference,
    pub field: String,
    pub rival: String,
    /// How many repairs this fight has had, from 1.
    pub round: u32,
}

/// The latest changes to one object.
#[derive(Default)]
pub(super) struct Repairs {
    /// The hash of the manifest that was applied last. A Secret's digest would not do, as it leaves the values out.
    manifest: Option<u64>,
    /// For each field, how many repairs it has had in a row, and when the last was.
    fields: BTreeMap<String, (u32, Instant)>,
    /// The field and the rival of the last repair in a fight.
    named: Option<(String, String)>,
}

#[derive(Debug, PartialEq)]
enum Turn {
    Free,
    Round(u32),
    Wait(Duration),
}

impl Repairs {
    /// Whether to apply a manifest now, where these fields have drifted.
    fn turn(&mut self, manifest: u64, drifted: &[String]) -> Turn {
        self.fields.retain(|_, (_, at)| at.elapsed() < SOON);
        if self.manifest != Some(manifest) {
            return Turn::Free;
        }
        // The field with the fewest repairs decides, so that an edit of another field is undone at once.
        let streaks = drifted.iter().map(|field| self.fields.get(field).copied());
        match streaks.min().flatten().filter(|(count, _)| *count >= REPAIRS_IN_A_FIGHT) {
            Some((_, at)) if at.elapsed() < BETWEEN_REPAIRS => {
                Turn::Wait(BETWEEN_REPAIRS.saturating_sub(at.elapsed()))
            }
            Some((count, _)) => Turn::Round(count - REPAIRS_IN_A_FIGHT + 1),
            None => Turn::Free,
        }
    }

    fn applied(&mut self, manifest: u64, drifted: Vec<String>) {
        if self.manifest.replace(manifest) == Some(manifest) {
            for field in drifted {
                let count = self.fields.get(&field).map_or(0, |(count, _)| *count);
                self.fields.insert(field, (count.saturating_add(1), Instant::now()));
            }
        }
    }
}

impl<D: Clone> Cx<D> {
    /// As [`change`](Self::change). In a fight it may leave the object as it is, and have the key synced again later.
    pub(in crate::cx) async fn change_unless_fought_over<K: Writable>(
        &self,
        wanted: &Wanted,
        current: &Current<K>,
    ) -> Result<Option<Current<K>>, ApiError> {
        let (Wanted { kind, key, marked, .. }, meta) = (wanted, current.object.meta());
        let before = manifest(kind, &current.object)?;
        let drifted = Drift::between(kind, &marked.manifest, &before, &current.owned).fields;
        let mut hasher = DefaultHasher::new();
        marked.manifest.hash(&mut hasher);
        let (hash, applies, manager) = (hasher.finish(), &self.sync.applies, &self.field_manager);

        let turn = match self.can_come_back() {
            true => applies.repairs(manager, meta, |repairs| repairs.turn(hash, &drifted)),
            false => Turn::Free,
        };
        let entries_before = match turn {
            Turn::Wait(time) => {
                let why = match applies.repairs(manager, meta, |repairs| repairs.named.clone()) {
                    Some((field, rival)) => format!("the manager {rival} keeps changing {field}"),
                    None => "another writer keeps changing it".into(),
                };
                self.note_health(kind, meta, || Health::InProgress(why));
                self.pending().look_again_in(time);
                return Ok(None);
            }
            // A cache keeps no entry but ours.
            Turn::Round(_) => Entry::all_of(&self.fetch(kind, key).await?),
            Turn::Free => Vec::new(),
        };
        let changed = self.change(wanted, current).await?;
        let mut fields = changed_fields(&before, &manifest(kind, &changed.object)?);
        let of_status = Vec::from_iter(fields.extract_if(.., |path| path.starts_with("status.")));
        if let Turn::Round(round) = turn {
            let field = fields.iter().chain(&of_status).chain(&drifted).next().cloned();
            let (field, rival) =
                (field.unwrap_or_default(), self.rival(wanted, entries_before, &changed));
            let named = Some((field.clone(), rival.clone()));
            applies.repairs(manager, meta, |repairs| repairs.named = named);
            let object = reference_to(kind, meta);
            self.pending().fights.push(Fight { object, field, rival, round });
        }
        applies.repairs(manager, meta, |repairs| repairs.applied(hash, drifted));
        self.note_fields(kind, key, fields);
        Ok(Some(changed))
    }

    /// A repair can be put off only where a later sync will make it.
    fn can_come_back(&self) -> bool {
        let is_stepped = self.sync.journal.lock().is_whole();
        !(is_stepped || self.stores_nothing() || self.pending().is_outside_a_sync)
    }

    /// The managers from which a forced apply has just taken fields.
    fn rival<K: Writable>(&self, wanted: &Wanted, before: Vec<Entry>, now: &Current<K>) -> String {
        let version = now.object.meta().resource_version.as_deref().unwrap_or_default();
        let reply =
            self.pending().reply(&self.id(&wanted.kind, &wanted.key), &wanted.kind, version);
        let after = reply.as_ref().map_or_else(|| before.clone(), Entry::all_of);
        let losers = before.iter().filter(|entry| {
            let is_whole = |now: &Entry| now.manager == entry.manager && now.fields == entry.fields;
            entry.subresource != "status"
                && !entry.is_apply_by(&self.field_manager)
                && !after.iter().any(is_whole)
        });
        let names = Vec::from_iter(BTreeSet::from_iter(losers.map(|entry| &*entry.manager)));
        if names.is_empty() { UNKNOWN_RIVAL.into() } else { names.join(", ") }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn repair(repairs: &mut Repairs, manifest: u64, fields: &[&str]) -> Turn {
        let fields = Vec::from_iter(fields.iter().map(|field| field.to_string()));
        let turn = repairs.turn(manifest, &fields);
        if !matches!(turn, Turn::Wait(_)) {
            repairs.applied(manifest, fields);
        }
        turn
    }

    #[tokio::test(start_paused = true)]
    async fn only_repairs_of_the_same_field_in_quick_succession_are_slowed() {
        let mut repairs = Repairs::default();
        for _ in 0..100 {
            assert_eq!(repair(&mut repairs, 1, &["a"]), Turn::Free);
            advance(SOON).await;
        }
        assert!((0..REPAIRS_IN_A_FIGHT).all(|_| repair(&mut repairs, 1, &["a"]) == Turn::Free));
        assert_eq!(repair(&mut repairs, 1, &["a"]), Turn::Wait(BETWEEN_REPAIRS));
        advance(BETWEEN_REPAIRS).await;
        assert_eq!(repair(&mut repairs, 1, &["a"]), Turn::Round(1));

        assert_eq!(repair(&mut repairs, 1, &["a", "b"]), Turn::Free);
        assert_eq!(repair(&mut repairs, 2, &["a"]), Turn::Free);
        assert_eq!(repair(&mut repairs, 2, &["a"]), Turn::Wait(BETWEEN_REPAIRS));
        advance(SOON).await;
        assert_eq!(repair(&mut repairs, 2, &["a"]), Turn::Free);
    }
}
