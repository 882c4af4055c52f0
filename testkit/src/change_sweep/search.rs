//! Plays runs of steps, compares each state with what it should be, and shrinks a run that fails.

use std::{
    collections::{BTreeSet, HashMap},
    iter::successors,
    time::Duration,
};

use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::{
    ChangeFailure, ChangeReport, ChangeSweep,
    operator::Operator,
    outcome::{Halt, Violation},
    plan::Plan,
    schema::Schema,
    state::{Difference, State, What, kind_in},
    step::Step,
    trial::{Taken, Trial},
};
use crate::{Error, Result};

/// Each run starts from the sample again, which keeps a failure quick to shrink.
const STEPS_IN_A_RUN: usize = 15;
/// Refused steps are not counted, so this bounds them.
const TRIES_IN_A_RUN: usize = 4 * STEPS_IN_A_RUN;
/// After this time a failure is reported with the fewest steps found so far.
const SHRINKING_TIME: Duration = Duration::from_secs(120);
/// Two creations must be this far apart for their timestamps to differ.
const CLOCK_TICK: Duration = Duration::from_secs(1);

/// Where a run's steps come from.
enum Script<'s, 'a> {
    Planned(&'s mut Plan<'a>, usize),
    Given(&'s [Step]),
}

/// A step that was taken, and the states around it.
struct Record {
    step: Step,
    pattern: Option<String>,
    before: State,
    after: State,
}

struct Failure {
    violation: Violation,
    steps: Vec<Step>,
}

/// What creating the sample with one spec ends in.
struct Creation {
    state: Taken,
    ended: Instant,
    was_repeated: bool,
}

pub(super) struct Search<'a> {
    sweep: &'a ChangeSweep<'a>,
    operator: &'a mut dyn Operator,
    creations: HashMap<Value, Creation>,
    /// The kinds and fields that have differed between two creations of one spec. The field `""` is the name.
    random: BTreeSet<(String, String)>,
    report: ChangeReport,
}

/// The next run to try in place of one that fails: its last few steps, then all but ever smaller parts, then each step alone.
fn shorter<T: Clone + PartialEq>(steps: &[T], tried: &[Vec<T>]) -> Option<Vec<T>> {
    let all = steps.len();
    let ends = (0..all.min(3)).map(move |count| steps[all - count..].to_vec());
    let sizes = successors(Some(all / 2), |size| Some(size / 2)).take_while(|size| *size > 0);
    let parts = sizes.flat_map(move |size| (0..all).step_by(size).map(move |at| (at, at + size)));
    let rests = parts.map(move |(from, to)| [&steps[..from], &steps[to.min(all)..]].concat());
    let mut runs = ends.chain(rests).chain(steps.chunks(1).map(<[T]>::to_vec));
    runs.find(|run| run.len() < all && !tried.contains(run))
}

impl<'a> Search<'a> {
    pub async fn run(
        sweep: &'a ChangeSweep<'a>,
        operator: &'a mut dyn Operator,
    ) -> Result<ChangeReport> {
        let replay = sweep.replay.as_deref().map(Step::parse_all).transpose()?;
        let mut plan = Plan::new(sweep, Schema::of(sweep).await?);
        let text = |field| sweep.sample[field].as_str().unwrap_or_default();
        sweep.plane().ensure_namespace(sweep.namespace()).await?;
        sweep.plane().purge((text("apiVersion"), text("kind"))).await?;
        let (creations, random, report) = Default::default();
        let mut search = Self { sweep, operator, creations, random, report };
        let failure = match &replay {
            Some(steps) => search.play(Script::Given(steps)).await?,
            None => search.explore(&mut plan).await?,
        };
        if let Some(Failure { violation: Violation { property, cause }, steps }) = failure {
            let steps = steps.iter().map(Step::to_string).collect();
            let failure = ChangeFailure { property, cause, seed: sweep.seed, steps };
            return Err(Error::Change(Box::new(failure)));
        }
        let unchanged = &plan.offered - &search.report.changed;
        Ok(ChangeReport { unchanged, ..search.report })
    }

    async fn explore(&mut self, plan: &mut Plan<'_>) -> Result<Option<Failure>> {
        loop {
            let done = self.report.steps;
            let length = STEPS_IN_A_RUN.min(self.sweep.steps - done);
            if let Some(failure) = self.play(Script::Planned(plan, length)).await? {
                return Ok(Some(self.shrink(failure).await));
            }
            if [done, self.sweep.steps].contains(&self.report.steps) {
                return Ok(None);
            }
        }
    }

    async fn shrink(&mut self, mut failure: Failure) -> Failure {
        let deadline = Instant::now() + SHRINKING_TIME;
        let mut tried = Vec::new();
        while let Some(next) = shorter(&failure.steps, &tried).filter(|_| Instant::now() < deadline)
        {
            // An error must not hide the bug that has been found.
            failure = self.play(Script::Given(&next)).await.ok().flatten().unwrap_or(failure);
            tried.push(next);
        }
        failure
    }

    /// Creates the sample, takes the steps and deletes it. The comparisons come last, as they need its name.
    async fn play(&mut self, mut script: Script<'_, '_>) -> Result<Option<Failure>> {
        let (sweep, report) = (self.sweep, &mut self.report);
        let (mut records, mut last) = (Vec::<Record>::new(), None);
        let ended = Trial::run(sweep, self.operator, async |trial| {
            let mut state = match trial.create(&sweep.sample["spec"]).await? {
                Ok(state @ State { rejection: None, .. }) => state,
                Ok(State { rejection: Some(why), .. }) | Err(why) => {
                    return Err(Error::invalid("sample", why).into());
                }
            };
            for tries in 0.. {
                let (step, pattern) = match &mut script {
                    Script::Given(steps) if tries < steps.len() => (steps[tries].clone(), None),
                    Script::Planned(plan, length)
                        if records.len() < *length && tries < TRIES_IN_A_RUN =>
                    {
                        plan.next(&state)
                    }
                    _ => break,
                };
                last = Some(step.clone());
                match trial.take(&step).await? {
                    Some(Ok(after)) => {
                        let before = std::mem::replace(&mut state, after.clone());
                        records.push(Record { step, pattern, before, after });
                    }
                    Some(Err(why)) if matches!(step, Step::Set { .. }) => {
                        report.rejected.insert(step.to_string(), why);
                        if let Script::Planned(plan, _) = &mut script {
                            plan.refused();
                        }
                    }
                    Some(Err(_)) | None => {}
                }
                last = None;
            }
            trial.delete().await.map(drop)
        });
        let mut outcome = Box::pin(ended).await;
        self.report.steps += records.len();
        // What the delete has left may have gone wrong at any step, and a comparison finds which.
        let has_ended = last.is_none() && !matches!(outcome, Err(Halt::Error(_)));
        let mut steps = Vec::from_iter(records.iter().map(|it| it.step.clone()).chain(last));
        for (count, record) in (1..).zip(&records).filter(|_| has_ended) {
            if let Err(halt) = self.judge(record).await {
                steps.truncate(count);
                outcome = Err(halt);
                break;
            }
        }
        match outcome {
            Ok(()) => Ok(None),
            Err(Halt::Bug(violation)) => Ok(Some(Failure { violation, steps })),
            Err(Halt::Error(error)) => Err(error),
        }
    }

    async fn judge(
        &mut self,
        Record { step, pattern, before, after }: &Record,
    ) -> Result<(), Halt> {
        let (spec, property) = (&after.sample["spec"], step.property());
        let (heading, expected) = match step {
            Step::Restart => return Ok(()),
            Step::Edit { .. } | Step::Delete { .. } => {
                ("the child has not come back", before.clone())
            }
            Step::Restore => ("after the restore", before.clone()),
            Step::Set { .. } | Step::Recreate => match self.creation(spec).await?.state.clone() {
                Ok(State { rejection: Some(why), .. }) | Err(why) => {
                    self.report.rejected.insert(step.to_string(), why);
                    return Ok(());
                }
                Ok(created) => {
                    self.report.changed.extend(pattern.clone());
                    ("compared with a new object of the same spec", created)
                }
            },
        };
        if self.sweep.skipped.contains(&property) {
            return Ok(());
        }
        if let Some(why) = &after.rejection {
            return self.sweep.check(property, Some(why.clone()));
        }
        let mut differences = self.differences(step, after, &expected);
        if !differences.is_empty() {
            self.learn_what_is_random(&expected.sample["spec"]).await?;
            differences = self.differences(step, after, &expected);
        }
        self.sweep.check(property, Difference::describe(&differences, heading))
    }

    fn differences(&self, step: &Step, actual: &State, expected: &State) -> Vec<Difference> {
        let mut all = actual.differences(expected);
        all.retain(|difference| {
            let (kind, field) = (kind_in(&difference.object), difference.field());
            let may_vary = match difference.what {
                What::Extra | What::Missing => {
                    let of_kind = |state: &State| {
                        state.objects.keys().filter(|it| kind_in(it) == kind).count()
                    };
                    of_kind(actual) == of_kind(expected)
                }
                // A password must survive a restore, but a time in the status or a digest of a UID cannot.
                What::Field { .. } => {
                    *step != Step::Restore
                        || ["/status/", "/metadata/annotations/"]
                            .iter()
                            .any(|it| field.starts_with(it))
                }
            };
            let is_random = may_vary && self.random.contains(&(kind.into(), field.into()));
            !is_random && !self.sweep.is_kept(&difference.object, field)
        });
        all
    }

    async fn creation(&mut self, spec: &Value) -> Result<&Creation, Halt> {
        if !self.creations.contains_key(spec) {
            let state = self.create(spec).await?;
            let creation = Creation { state, ended: Instant::now(), was_repeated: false };
            self.creations.insert(spec.clone(), creation);
        }
        Ok(&self.creations[spec])
    }

    /// Creates the same spec a second time. What differs, such as a password or an address, is no bug elsewhere.
    async fn learn_what_is_random(&mut self, spec: &Value) -> Result<(), Halt> {
        let Creation { state: Ok(first), ended, was_repeated: false } = self.creation(spec).await?
        else {
            return Ok(());
        };
        let first = first.clone();
        sleep_until(*ended + CLOCK_TICK).await;
        let second = self.create(spec).await?;
        let differences = second.iter().flat_map(|second| second.differences(&first));
        self.random.extend(differences.map(|it| (kind_in(&it.object).into(), it.field().into())));
        self.creations.entry(spec.clone()).and_modify(|creation| creation.was_repeated = true);
        Ok(())
    }

    async fn create(&mut self, spec: &Value) -> Result<Taken, Halt> {
        let created = Trial::run(self.sweep, self.operator, async |trial| {
            let state = trial.create(spec).await?;
            trial.delete().await.map(|_| state)
        });
        Box::pin(created).await.map_err(|halt| match halt {
            Halt::Bug(Violation { property, cause }) => {
                let cause = format!("with a new object of the spec {spec}, {cause}");
                Halt::Bug(Violation { property, cause })
            }
            error => error,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrinking_finds_any_two_steps_of_a_run_without_trying_every_pair() {
        for second in 1..STEPS_IN_A_RUN {
            for first in 0..second {
                let (mut steps, mut tried) = (Vec::from_iter(0..STEPS_IN_A_RUN), Vec::new());
                while let Some(next) = shorter(&steps, &tried) {
                    if next.contains(&first) && next.contains(&second) {
                        steps = next.clone();
                    }
                    tried.push(next);
                }
                assert_eq!(steps, [first, second]);
                assert!(tried.len() <= 4 * STEPS_IN_A_RUN, "{tried:?}");
            }
        }
    }
}
