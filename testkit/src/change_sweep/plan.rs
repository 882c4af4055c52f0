//! Chooses the next step: by chance among those that have been tried least.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, engine::general_purpose::STANDARD};
use fastrand::Rng;
use json_patch::jsonptr::Pointer;
use serde_json::{Value, json};

use super::{
    ChangeSweep,
    fields::{Field, Fields, flatten},
    schema::{Change, Schema},
    state::{State, kind_in},
    step::Step,
    values::variant,
};

/// A step that was refused or rejected counts as tried this many times more.
const REJECTION_WEIGHT: usize = 3;

pub(super) struct Plan<'a> {
    sweep: &'a ChangeSweep<'a>,
    schema: Schema<'a>,
    random: Rng,
    tries: BTreeMap<String, usize>,
    /// The last step, if it changed the spec, and the value that it replaced.
    last: Option<(Change, Value)>,
    /// The patterns of all the fields that could have been changed.
    pub offered: BTreeSet<String>,
}

fn key_of(change: &Change) -> String {
    format!("{} {}", change.pattern, change.label)
}

impl<'a> Plan<'a> {
    pub fn new(sweep: &'a ChangeSweep<'a>, schema: Schema<'a>) -> Self {
        let (random, tries) = (Rng::with_seed(sweep.seed), BTreeMap::new());
        Self { sweep, schema, random, tries, last: None, offered: BTreeSet::new() }
    }

    /// The next step, and the pattern of the field if it tests a change of the spec.
    pub fn next(&mut self, state: &State) -> (Step, Option<String>) {
        let last = self.last.take();
        if state.rejection.is_some()
            && let Some((change, old)) = last
        {
            // Going back tests the recovery, and no later change could be compared without it.
            *self.tries.entry(key_of(&change)).or_default() += REJECTION_WEIGHT;
            return (Step::Set { field: change.field, to: old }, None);
        }
        let changes = self.schema.changes(&state.sample);
        self.offered.extend(changes.iter().map(|change| change.pattern.clone()));
        // New disturbances get four steps in ten, and old ones three in ten once the changes repeat too.
        let is_due = self.random.u8(..10) < 4;
        if let Some(step) = is_due.then(|| self.new_disturbance(state)).flatten() {
            return (step, None);
        }
        let Some(change) = self.change(changes, last.as_ref().map(|(change, _)| change)) else {
            return (self.disturbance(state), None);
        };
        if self.tries(&key_of(&change)) > 0 && self.random.u8(..10) < 3 {
            return (self.disturbance(state), None);
        }
        *self.tries.entry(key_of(&change)).or_default() += 1;
        let old = state.sample.pointer(change.field.as_str()).cloned().unwrap_or_default();
        let (field, to, pattern) =
            (change.field.clone(), change.to.clone(), change.pattern.clone());
        self.last = Some((change, old));
        (Step::Set { field, to }, Some(pattern))
    }

    /// Notes that the server has refused the last step.
    pub fn refused(&mut self) {
        if let Some((change, _)) = self.last.take() {
            *self.tries.entry(key_of(&change)).or_default() += REJECTION_WEIGHT;
        }
    }

    fn tries(&self, key: &str) -> usize {
        self.tries.get(key).copied().unwrap_or(0)
    }

    fn least<T, K: Ord>(&mut self, mut all: Vec<T>, rank: impl Fn(&Self, &T) -> K) -> Option<T> {
        self.random.shuffle(&mut all);
        all.into_iter().min_by_key(|one| rank(self, one))
    }

    /// It stays with one field of the spec while that has new changes, as adding a field is what makes its others possible.
    fn change(&mut self, changes: Vec<Change>, last: Option<&Change>) -> Option<Change> {
        let top = |change: &Change| change.pattern.split('/').nth(2).map(String::from);
        let stays = self.random.u8(..10) < 9;
        self.least(changes, |plan, change| {
            let tries = plan.tries(&key_of(change));
            let is_near = stays && tries == 0 && last.is_some_and(|last| top(last) == top(change));
            (tries, !is_near, is_near && change.removes)
        })
    }

    /// One that covers something for the first time.
    fn new_disturbance(&mut self, state: &State) -> Option<Step> {
        let mut all = self.disturbances(state);
        all.retain(|(_, keys)| keys.iter().any(|key| self.tries(key) == 0));
        self.pick(all)
    }

    fn disturbance(&mut self, state: &State) -> Step {
        self.pick(self.disturbances(state)).unwrap_or(Step::Restart)
    }

    fn pick(&mut self, all: Vec<(Step, Vec<String>)>) -> Option<Step> {
        let (step, keys) = self.least(all, |plan, (_, keys)| {
            // A step that tests all the children at once goes first.
            (keys.iter().map(|key| plan.tries(key)).min(), keys.len() == 1)
        })?;
        keys.into_iter().for_each(|key| *self.tries.entry(key).or_default() += 1);
        Some(step)
    }

    /// The steps that leave the spec alone, each with what it would cover.
    fn disturbances(&self, state: &State) -> Vec<(Step, Vec<String>)> {
        let kinds = BTreeSet::from_iter(state.objects.keys().map(|name| kind_in(name)));
        let mut all = Vec::from_iter([Step::Restart, Step::Restore, Step::Recreate].map(|step| {
            let keys = kinds.iter().map(|kind| format!("{step} {kind}")).collect();
            (step, keys)
        }));
        let spec = flatten(&state.sample["spec"], &Value::Null);
        let mut random = self.random.clone();
        for (child, fields) in state.children().filter(|(name, _)| !self.sweep.is_kept(name, "")) {
            let kind = kind_in(child);
            all.push((Step::Delete { child: child.clone() }, vec![format!("delete {kind}")]));
            let editable = fields.iter().filter(|(at, field)| {
                is_wanted(at, field, &spec) && !self.sweep.is_kept(child, at.as_str())
            });
            for (field, Field { value, .. }) in editable {
                let to = match kind {
                    _ if random.u8(..4) == 0 => Value::Null,
                    "Secret" => json!(STANDARD.encode("edited")),
                    _ => variant(value).unwrap_or_default(),
                };
                let step = Step::Edit { child: child.clone(), field: field.clone(), to };
                all.push((step, vec![format!("edit {kind} {field}")]));
            }
        }
        all
    }
}

/// Whether the operator surely wants this field of a child as it is. A plain create also claims the server's defaults.
///
/// The metadata and the keys of lists say which object or entry it is, so an edit would make it someone else's.
fn is_wanted(at: &Pointer, field: &Field, spec: &Fields) -> bool {
    let top = at.first().map(|top| top.to_string()).unwrap_or_default();
    let is_copied = spec.iter().any(|(source, Field { value, .. })| {
        *value == field.value && (value.is_string() || source.last() == at.last())
    });
    !field.is_key
        && !["apiVersion", "kind", "metadata"].contains(&&*top)
        && (field.is_applied || is_copied || top == "data")
}
