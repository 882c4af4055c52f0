//! Finds out why the server refuses an apply to an object that exists. Only dry runs are sent, until the answer is known.
//!
//! An apply keeps what others have added, and the result may be invalid: two ports with one name, or a probe with two
//! handlers. Only the server knows each kind's rules, so we ask it which of those additions must go.

use std::{cmp::Reverse, collections::BTreeSet};

use serde_json::{Value, json};
use watchkeep_client::{ApiError, Call, CallVerb, StatusCause};

use super::{
    Wanted,
    field_set::Path,
    merged::{Extra, Merged, Variant, steps},
    ownership::Stored,
};
use crate::cx::Cx;

const MOST_DRY_RUNS: usize = 48;

/// A manifest that the server has refused, and the object that it was applied to.
pub(super) struct Refused<'a, D> {
    pub cx: &'a Cx<D>,
    pub wanted: &'a Wanted,
    pub manifest: &'a Value,
    pub stored: &'a Stored,
    pub refusal: &'a ApiError,
}

/// The variant of an apply's result that the server accepts.
pub(super) struct Accepted {
    /// What is to be removed from the stored object.
    pub removed: Vec<Path>,
    /// A JSON patch that gives that result.
    pub patch: Value,
}

/// A cause without its list positions, which move when an entry goes.
fn unnumbered(cause: &StatusCause) -> (&str, Vec<&str>) {
    (&cause.type_, steps(&cause.field).filter(|step| step.parse::<usize>().is_err()).collect())
}

fn count_like(cause: &StatusCause, causes: &[StatusCause]) -> usize {
    causes.iter().filter(|other| unnumbered(other) == unnumbered(cause)).count()
}

/// The extras that may be behind `cause`: the nearest first, and of those the smallest.
fn suspects<'a>(extras: &'a [Extra], cause: &StatusCause) -> Vec<&'a Extra> {
    let field = Vec::from_iter(steps(&cause.field));
    let shared = |extra: &Extra| {
        extra.shown_as.iter().zip(&field).take_while(|(one, other)| one == *other).count()
    };
    let mut suspects = Vec::from_iter(extras.iter().filter(|extra| {
        let (shared, length) = (shared(extra), extra.shown_as.len());
        let is_adjacent = length <= shared + 1 && field.len() <= shared + 1;
        // A list entry goes whole, as half of one is nobody's intent.
        let is_part_of_an_entry = extra.is_in_a_list_entry_of_anothers
            && extra.path.last().is_some_and(|name| name.starts_with("f:"));
        !is_part_of_an_entry
            && (shared == length || (!extra.is_in_another_extra && (extra.is_owned || is_adjacent)))
    }));
    suspects.sort_by_key(|extra| (Reverse(shared(extra)), extra.shown_as.len(), !extra.is_owned));
    suspects
}

impl<D: Clone> Refused<'_, D> {
    fn merged(&self, variant: &Variant) -> Merged {
        let Stored { object, entries } = self.stored;
        Merged::of(self.manifest, object, entries, &self.cx.field_manager, variant)
    }

    /// It keeps the stored resource version, so it conflicts if the object has changed.
    fn patch(&self, merged: &Merged) -> Value {
        let sections = merged.object.as_object().into_iter().flatten();
        let set = |(name, value): (&String, _)| json!({"op": "add", "path": format!("/{}", name.replace('~', "~0").replace('/', "~1")), "value": value});
        sections.map(set).collect()
    }

    /// Why the kind's validation would refuse this variant: empty if it would not. `None` if the dry run got no verdict.
    async fn causes(&self, variant: &Variant) -> Result<Option<Vec<StatusCause>>, ApiError> {
        let patch = self.patch(&self.merged(variant));
        let call = Call::new(&self.wanted.kind, &self.wanted.key, CallVerb::JsonPatch(&patch));
        match self.cx.dry_run().write(call).await {
            Ok(_) => Ok(Some(Vec::new())),
            Err(error) if error.is_invalid() => Ok(Some(error.causes().into())),
            Err(error)
                if Wanted::lost_a_race(&error)
                    || error.is_ambiguous()
                    || error.retry_after().is_some() =>
            {
                Err(error)
            }
            // Admission has denied it, or the kind has no dry runs.
            Err(_) => Ok(None),
        }
    }

    /// The server validates an object before it finds the name taken.
    async fn as_new(&self) -> Result<(), ApiError> {
        let Wanted { kind, key, .. } = self.wanted;
        let new = self.wanted.initial.as_ref().map_or(self.manifest, |initial| &initial.manifest);
        let mut new = new.clone();
        new["metadata"]["resourceVersion"] = Value::Null;
        match self.cx.dry_run().write(Call::new(kind, key, CallVerb::Create(&new))).await {
            Err(error) if !error.is_already_exists() => Err(error),
            _ => Ok(()),
        }
    }

    /// Looks for the least that must go from the stored object for the manifest to be valid.
    pub async fn resolve(&self) -> Result<Option<Accepted>, ApiError> {
        let is_in = |error: ApiError| {
            self.refusal.causes().iter().all(|cause| count_like(cause, error.causes()) > 0)
        };
        if self.as_new().await.is_err_and(is_in) {
            return Ok(None);
        }
        let (mut variant, mut dry_runs) = (Variant::default(), 0..MOST_DRY_RUNS);
        let Some(mut causes) = self.causes(&variant).await? else { return Ok(None) };
        while !causes.is_empty() {
            let Some(better) = self.improve(&variant, &causes, &mut dry_runs).await? else {
                return Ok(None);
            };
            (variant, causes) = better;
        }
        let merged = self.merged(&variant);
        let patch = self.patch(&merged);
        let removed = Vec::from_iter(variant.without.into_iter().chain(merged.replaced));
        Ok((!removed.is_empty()).then_some(Accepted { removed, patch }))
    }

    /// Leaves out one more extra, so that one of the `causes` goes.
    async fn improve(
        &self,
        variant: &Variant,
        causes: &[StatusCause],
        dry_runs: &mut impl Iterator,
    ) -> Result<Option<(Variant, Vec<StatusCause>)>, ApiError> {
        let (extras, mut tried) = (self.merged(variant).extras, BTreeSet::new());
        let without = |extra: &Extra| {
            let mut variant = variant.clone();
            variant.without.insert(extra.path.clone());
            variant
        };
        // What goes may leave others' references to it dangling. That is progress too, but a second choice.
        let mut sideways = None;
        for cause in causes {
            for suspect in suspects(&extras, cause) {
                if !tried.insert(&suspect.path) || dry_runs.next().is_none() {
                    continue;
                }
                let Some(left) = self.causes(&without(suspect)).await? else { continue };
                if left.len() >= causes.len() {
                    let has_gone = count_like(cause, &left) < count_like(cause, causes);
                    sideways = sideways.or(has_gone.then(|| (without(suspect), left)));
                    continue;
                }
                // One field of it may be enough, such as one of several limits.
                let is_part = |extra: &&Extra| {
                    extra.is_owned
                        && !extra.is_in_a_list_entry_of_anothers
                        && extra
                            .path
                            .split_last()
                            .is_some_and(|(_, parent)| *parent == suspect.path)
                };
                let parts = Vec::from_iter(extras.iter().filter(is_part));
                for part in parts.iter().filter(|_| parts.len() > 1 && dry_runs.next().is_some()) {
                    if self.causes(&without(part)).await?.as_ref() == Some(&left) {
                        return Ok(Some((without(part), left)));
                    }
                }
                return Ok(Some((without(suspect), left)));
            }
        }
        Ok(sideways)
    }

    /// Whether our own manifest has changed a field that no update may change, and is valid for a new object.
    pub async fn is_for_an_immutable_field(&self) -> Result<bool, ApiError> {
        if self.as_new().await.is_err() {
            return Ok(false);
        }
        let mut causes = Vec::from(self.refusal.causes());
        // A cause that goes with others' edits, or with their additions, is not our doing.
        for without_additions in [false, true] {
            let left = self
                .causes(&Variant { leaves_edits: true, without_additions, ..Variant::default() })
                .await?;
            causes.retain(|cause| count_like(cause, left.as_deref().unwrap_or_default()) > 0);
        }
        Ok(!causes.is_empty())
    }
}
