//! Changes one object's spec and children, and checks what holds for any operator.
//!
//! `search` plays the steps that `plan` chooses from `schema`'s changes, each run of them in a `trial`. A trial drives
//! the `operator`, keeps track of its `objects`, and hands back each `state`, which `search` compares and shrinks.

mod fields;
mod objects;
mod operator;
mod outcome;
mod panics;
mod plan;
mod schema;
mod search;
mod state;
mod step;
mod trial;
mod values;

use std::{collections::BTreeMap, fmt};

use serde::Serialize;
use serde_json::Value;

pub use self::outcome::{ChangeFailure, ChangeReport, Property};
use self::{operator::Closures, search::Search, state::Kept};
use crate::{Check, Error, Installation, Result, error::BoxError};

const DEFAULT_STEPS: usize = 100;

type StatusOf<'a> = Box<dyn Fn(&Value) -> Value + 'a>;
type IsReady<'a> = Box<dyn Fn(&Value) -> Option<bool> + 'a>;

/// Finds bugs in an operator by changing one object, with no assertion to write.
///
/// It creates `sample`, changes its spec as the CRD's schema allows, edits and deletes its children, restores it from a
/// backup, restarts the operator and deletes it. All the while it checks each [`Property`]. It finishes rollouts and
/// collects garbage itself. A change that the server or a webhook refuses is no failure.
///
/// The sample is typed or JSON, and goes in the installation's namespace unless it names another. All other objects of
/// its kind are purged, so [lease](crate::Pool::lease) the control plane. Nothing happens until [`ChangeSweep::run`].
///
/// ```no_run
/// # use {serde_json::json, watchkeep_testkit::*};
/// # struct Stepper;
/// # impl Stepper { async fn come_to_rest(&mut self) -> Check<Vec<String>> { Ok(Vec::new()) } }
/// # async fn stepped_operator(_: &Installation) -> Check<Stepper> { Ok(Stepper) }
/// # async fn example(installation: Installation) -> Result<()> {
/// let site = json!({
///     "apiVersion": "example.com/v1", "kind": "Site",
///     "metadata": {"name": "shop"}, "spec": {"image": "nginx:1.27", "storage": "1Gi"},
/// });
/// let report = change_sweep(&installation, &site)
///     .keeps("PersistentVolumeClaim", "")
///     .run(async || stepped_operator(&installation).await, Stepper::come_to_rest)
///     .await?;
/// println!("{report}");
/// # Ok(())
/// # }
/// ```
pub fn change_sweep<'a>(
    installation: &'a Installation,
    sample: &impl Serialize,
) -> ChangeSweep<'a> {
    let mut sweep = ChangeSweep {
        installation,
        sample: Value::Null,
        beside: Vec::new(),
        values: BTreeMap::new(),
        kept: Vec::new(),
        skipped: Vec::new(),
        statuses: BTreeMap::new(),
        is_ready: Box::new(state::ready_condition),
        seed: 0,
        steps: DEFAULT_STEPS,
        replay: None,
        mistake: None,
    };
    sweep.sample = sweep.placed("sample", sample);
    sweep
}

/// The settings of a [`change_sweep()`]. A field is named by a JSON pointer, in which `*` stands for any index or key.
#[must_use = "it does nothing until `run`"]
pub struct ChangeSweep<'a> {
    installation: &'a Installation,
    sample: Value,
    beside: Vec<Value>,
    /// A field that has none is never changed.
    values: BTreeMap<String, Vec<Value>>,
    kept: Vec<Kept>,
    skipped: Vec<Property>,
    statuses: BTreeMap<String, StatusOf<'a>>,
    /// `None` for an object that does not say.
    is_ready: IsReady<'a>,
    seed: u64,
    steps: usize,
    replay: Option<String>,
    /// The first bad argument, which `run` reports.
    mistake: Option<Error>,
}

impl<'a> ChangeSweep<'a> {
    /// Chooses other steps. The default is 0, so a test does the same each time.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many steps to take. The default is 100. The [report](ChangeReport) names the fields that they did not reach.
    pub fn steps(self, steps: usize) -> Self {
        Self { steps, ..self }
    }

    /// Takes these steps, as a failure has printed them, and no others.
    pub fn replay(self, steps: &str) -> Self {
        Self { replay: Some(steps.into()), ..self }
    }

    /// Declares a field that the operator keeps as it finds it, such as `("StatefulSet", "/spec/replicas")`.
    ///
    /// The field, with all below it, may depend on earlier specs and is never edited. `objects` is a kind, or `Kind/name`,
    /// and may be the sample's. The field `""` is the whole object, which may then also stay, or stay away, after a delete.
    pub fn keeps(mut self, objects: &str, field: &str) -> Self {
        if !(field.is_empty() || field.starts_with('/')) {
            self.note(format_args!("field {field:?}"), "write it as in /spec/replicas");
        }
        self.kept.push(Kept { objects: objects.into(), field: field.into() });
        self
    }

    /// Gives the values to try for a field of the spec, in place of invented ones. Use it for references and patterns.
    pub fn values(mut self, field: &str, values: impl IntoIterator<Item = impl Serialize>) -> Self {
        let values = values.into_iter().map(|value| self.json(field, &value)).collect();
        self.values.insert(field.into(), values);
        self
    }

    /// Never changes this field of the spec.
    pub fn fixed(self, field: &str) -> Self {
        self.values(field, [(); 0])
    }

    /// Creates an object that the operator reads, or shares with others, before the sample.
    ///
    /// It is compared as the children are, but never edited, and must be as before once the sample is deleted.
    pub fn beside(mut self, object: &impl Serialize) -> Self {
        let object = self.placed("object beside the sample", object);
        self.beside.push(object);
        self
    }

    /// Gives each child of this kind the status that its own controller would. Built-in workloads need none.
    pub fn status_of(mut self, kind: &str, status: impl Fn(&Value) -> Value + 'a) -> Self {
        self.statuses.insert(kind.into(), Box::new(status));
        self
    }

    /// Tells whether the object says that it is ready, if it does not by a condition named `Ready`.
    pub fn ready_when(self, is_ready: impl Fn(&Value) -> bool + 'a) -> Self {
        Self { is_ready: Box::new(move |object| Some(is_ready(object))), ..self }
    }

    /// Does not check this property.
    pub fn skip(mut self, property: Property) -> Self {
        self.skipped.push(property);
        self
    }

    /// Runs the sweep, and then unregisters the installation's webhooks.
    ///
    /// `start` returns a new operator that syncs only when told to, and that stops when it is dropped. `rest` has it
    /// sync until it has nothing more to do, and returns the errors of the syncs that still fail. For a watchkeep
    /// operator, those are `Manager::stepped` and `Stepper::come_to_rest`.
    ///
    /// Fails with [`Error::Change`] for a bug. Any panic in the current tokio runtime counts as the operator's.
    /// Cancelling leaves the objects and the webhooks.
    pub async fn run<C, E: Into<BoxError>>(
        mut self,
        start: impl AsyncFnMut() -> Check<C>,
        rest: impl AsyncFnMut(&mut C) -> Result<Vec<String>, E>,
    ) -> Result<ChangeReport> {
        let mut operator = Closures { start, rest, running: None };
        let outcome = match self.mistake.take() {
            Some(mistake) => Err(mistake),
            // A debug build would copy the state on the stack until that overflows.
            None => Box::pin(Search::run(&self, &mut operator)).await,
        };
        let unregistered = self.installation.webhooks.unregister().await;
        outcome.and_then(|report| unregistered.map(|()| report))
    }

    fn note(&mut self, what: impl fmt::Display, cause: impl Into<BoxError>) {
        self.mistake.get_or_insert(Error::invalid(what, cause));
    }

    fn json(&mut self, what: &str, value: &impl Serialize) -> Value {
        serde_json::to_value(value).map_err(|error| self.note(what, error)).unwrap_or_default()
    }

    /// The server ignores the namespace of a cluster-scoped object.
    fn placed(&mut self, what: &str, object: &impl Serialize) -> Value {
        let mut object = self.json(what, object);
        let names = [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]];
        if !names.iter().all(|name| name.is_string()) {
            self.note(what, "it needs an apiVersion, a kind and a name");
        } else if object["metadata"]["namespace"].is_null() {
            let namespace = self.sample["metadata"]["namespace"].as_str();
            object["metadata"]["namespace"] =
                namespace.unwrap_or(&self.installation.namespace).into();
        }
        object
    }

    fn plane(&self) -> &'a crate::ControlPlane {
        &self.installation.webhooks.plane
    }

    fn namespace(&self) -> &str {
        self.sample["metadata"]["namespace"].as_str().unwrap_or_default()
    }
}

impl fmt::Debug for ChangeSweep<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChangeSweep").field("seed", &self.seed).finish_non_exhaustive()
    }
}
