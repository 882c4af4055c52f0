//! One life of the sample under a newly started operator, and the properties that can be checked as it goes.

use std::{net::TcpListener, time::Duration};

use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{
    ChangeSweep, Property,
    objects::Objects,
    operator::Operator,
    outcome::Halt,
    panics::Panics,
    state::{Difference, Role, State, is_current},
    step::{Step, with_field},
};
use crate::{DEADLINE, Error, Request, Result, error::describe, plane::missing_rights, wait::Poll};

/// How often the operator and the cluster may answer each other after one step.
const MOST_TURNS: usize = 100;
/// How often a clean-up may ask for more time, with nothing left for it to wait for.
const CLEAN_UP_TURNS: usize = 10;
/// Most turns of the operator are over before the first look.
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

/// The state after a step, or the message with which the server or a webhook has refused it.
pub(super) type Taken = Result<State, String>;

pub(super) struct Trial<'a> {
    sweep: &'a ChangeSweep<'a>,
    operator: &'a mut dyn Operator,
    panics: Panics,
    objects: Objects<'a>,
    /// Before the sample was created.
    empty: Option<State>,
    /// The operator's writes to the trial's objects since the last step began.
    writes: Vec<Request>,
    is_content: bool,
}

/// The message of a refusal. Any other failure, such as an unreachable webhook, is an error.
fn refusal(result: Result<()>) -> Result<Option<String>> {
    match result {
        Err(Error::Refused { code, message, .. })
            if (code < 500 && code != 409) || message.contains("denied the request") =>
        {
            Ok(Some(message))
        }
        other => other.map(|()| None),
    }
}

/// A sync that replaces a child waits for the old one to go. This ends only with an error.
async fn keep_finalizing(objects: &mut Objects<'_>) -> Result<()> {
    loop {
        sleep(BETWEEN_LOOKS).await;
        objects.read().await?;
        objects.finalize().await?;
    }
}

impl<'a> Trial<'a> {
    /// Runs `script` on a new trial, and then removes all that it has left.
    pub async fn run<T>(
        sweep: &'a ChangeSweep<'a>,
        operator: &'a mut dyn Operator,
        script: impl AsyncFnOnce(&mut Self) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        let mut trial = Self {
            sweep,
            operator,
            panics: Panics::watch(),
            objects: Objects::new(sweep).await?,
            empty: None,
            writes: Vec::new(),
            is_content: false,
        };
        let outcome = match trial.begin().await {
            Ok(()) => script(&mut trial).await,
            Err(halt) => Err(halt),
        };
        // A panic or a missing right explains whatever else went wrong.
        let outcome = trial.check_operator().await.and(outcome);
        let removed = trial.objects.remove_all().await;
        trial.operator.stop();
        outcome.and_then(|value| Ok(removed.map(|()| value)?))
    }

    async fn begin(&mut self) -> Result<(), Halt> {
        self.start().await?;
        for object in &self.sweep.beside {
            self.objects.create(Role::Beside, object).await?;
        }
        self.let_operator_rest().await?;
        self.check_operator().await?;
        self.objects.read().await?;
        self.empty = Some(self.objects.state());
        Ok(())
    }

    async fn start(&mut self) -> Result<()> {
        let webhooks = &self.sweep.installation.webhooks;
        self.operator.stop();
        let mut poll = Poll::new("the stopped operator has closed its webhooks' port");
        while let Err(error) = TcpListener::bind(webhooks.addr) {
            poll.again(error).await?;
        }
        let started = timeout(2 * DEADLINE, self.operator.start()).await;
        let started = started.unwrap_or_else(|late| Err(late.into()));
        started.map_err(|error| Error::invalid("start of the operator", error))?;
        webhooks.wait_until_in_force().await
    }

    async fn check_operator(&mut self) -> Result<(), Halt> {
        let requests = self.sweep.installation.identity().take_requests().await?;
        let missing = missing_rights(&requests);
        // What it creates before there is a sample, such as a certificate, is no child.
        if self.empty.is_some() {
            self.writes.extend(self.objects.follow(requests).await?);
        }
        self.sweep.check(Property::NeverPanics, self.panics.take())?;
        self.sweep.check(Property::HasRights, missing)
    }

    async fn let_operator_rest(&mut self) -> Result<Vec<String>, Halt> {
        let rested = tokio::select! {
            rested = timeout(2 * DEADLINE, self.operator.rest()) => rested,
            Err(error) = keep_finalizing(&mut self.objects) => return Err(error.into()),
        };
        let cause = match rested {
            Ok(Ok(errors)) => return Ok(errors),
            Ok(Err(error)) => describe(&*error),
            Err(_) => format!("it was still syncing after {:?}", 2 * DEADLINE),
        };
        self.sweep.check(Property::ComesToRest, Some(cause)).map(|()| Vec::new())
    }

    /// Lets the operator and the cluster take turns until neither has anything to do.
    async fn rest(&mut self) -> Result<State, Halt> {
        for _ in 0..MOST_TURNS {
            let (before, earlier) = (self.objects.sample().cloned(), self.writes.len());
            let errors = self.let_operator_rest().await?;
            self.check_operator().await?;
            self.objects.read().await?;
            if self.objects.collect_garbage().await? {
                continue;
            }
            let rollouts = self.objects.rollouts();
            if let Some(child) = rollouts.iter().find_map(|progress| progress.rolling.as_ref())
                && self.has_claimed_ready(before, self.writes.len() - earlier).await?
            {
                let cause = format!("it says that it is ready before {child} has rolled out");
                self.sweep.check(Property::ReadyIsTrue, Some(cause))?;
            }
            if rollouts.is_empty() {
                return self.state(errors);
            }
            for progress in rollouts {
                self.objects.advance(progress).await?;
            }
        }
        let cause = format!("its last write is {:?}", self.writes.last());
        self.sweep.check(Property::ComesToRest, Some(cause))?;
        self.state(Vec::new())
    }

    fn claims_ready(&self, sample: &Value) -> bool {
        (self.sweep.is_ready)(sample) == Some(true)
            && is_current(sample) != Some(false)
            && sample["metadata"]["deletionTimestamp"].is_null()
    }

    /// Whether the sample is ready now, or has turned ready for a moment in the operator's last turn.
    async fn has_claimed_ready(&self, before: Option<Value>, writes: usize) -> Result<bool> {
        if self.objects.sample().is_some_and(|sample| self.claims_ready(sample)) {
            return Ok(true);
        }
        let Some(before) = before.filter(|before| writes > 1 && !self.claims_ready(before)) else {
            return Ok(false);
        };
        Ok(self.objects.history(&before).await?.iter().any(|sample| self.claims_ready(sample)))
    }

    fn state(&mut self, errors: Vec<String>) -> Result<State, Halt> {
        let mut state = self.objects.state();
        state.rejection = errors.into_iter().min();
        let error = state.rejection.as_ref().filter(|_| self.claims_ready(&state.sample));
        let cause = error.map(|error| format!("it says that it is ready while {error}"));
        self.sweep.check(Property::ReadyIsTrue, cause)?;
        let answers = [(self.sweep.is_ready)(&state.sample), is_current(&state.sample)];
        if state.rejection.is_none() && answers.contains(&Some(false)) {
            state.rejection = Some(format!(
                "it is not ready at generation {}: {}",
                state.sample["metadata"]["generation"], state.sample["status"]
            ));
        }
        self.is_content = state.rejection.is_none();
        Ok(state)
    }

    async fn rest_unless_refused(&mut self, write: Result<()>) -> Result<Taken, Halt> {
        match refusal(write)? {
            Some(message) => self.check_operator().await.map(|()| Err(message)),
            None => self.rest().await.map(Ok),
        }
    }

    /// Creates the sample with this spec.
    pub async fn create(&mut self, spec: &Value) -> Result<Taken, Halt> {
        let mut sample = self.sweep.sample.clone();
        sample["spec"] = spec.clone();
        let created = self.objects.create(Role::Sample, &sample).await;
        self.rest_unless_refused(created).await
    }

    /// `None` if the step does not apply to the objects as they are.
    pub async fn take(&mut self, step: &Step) -> Result<Option<Taken>, Halt> {
        self.writes.clear();
        let Some(sample) = self.objects.sample().cloned() else { return Ok(None) };
        let path = self.objects.sample_path.clone();
        let write = match step {
            Step::Set { field, to } => match with_field(&sample, field, to) {
                Some(changed) => self.objects.replace(&path, &changed).await,
                None => return Ok(None),
            },
            // An operator that rejects the spec owes its children nothing.
            _ if !self.is_content => return Ok(None),
            Step::Edit { child, field, to } => {
                // Without the step that made the field, this would be an addition, which may stay.
                let edit = |(path, child): (String, Value)| {
                    child.pointer(field.as_str())?;
                    Some((path, with_field(&child, field, to)?))
                };
                match self.objects.child(child).and_then(edit) {
                    Some((path, changed)) => self.objects.replace(&path, &changed).await,
                    None => return Ok(None),
                }
            }
            Step::Delete { child } => match self.objects.child(child) {
                Some((path, _)) => self.objects.delete(&path).await,
                None => return Ok(None),
            },
            Step::Restart => return self.restart().await.map(Some),
            Step::Restore => match refusal(self.objects.delete(&path).await)? {
                Some(message) => return Ok(Some(Err(message))),
                None => Ok(self.objects.restore().await?),
            },
            Step::Recreate => match self.delete().await? {
                Some(message) => return Ok(Some(Err(message))),
                None => return self.create(&sample["spec"]).await.map(Some),
            },
        };
        let taken = self.rest_unless_refused(write).await?;
        // Whether a new spec should work shows only when it is created.
        if let (Ok(state), false) = (&taken, matches!(step, Step::Set { .. })) {
            self.sweep.check(step.property(), state.rejection.clone())?;
        }
        Ok(Some(taken))
    }

    async fn restart(&mut self) -> Result<Taken, Halt> {
        self.start().await?;
        let state = self.rest().await?;
        let cause = self.writes.first().map(|write| format!("after a restart it sent {write:?}"));
        self.sweep.check(Property::RestartsQuietly, cause).map(|()| Ok(state))
    }

    /// Deletes the sample, unless that is refused with the message that this returns.
    pub async fn delete(&mut self) -> Result<Option<String>, Halt> {
        if let Some(message) = refusal(self.objects.delete(&self.objects.sample_path).await)? {
            return Ok(Some(message));
        }
        let mut state = self.rest().await?;
        for _ in 1..CLEAN_UP_TURNS {
            if !state.sample.is_null() {
                state = self.rest().await?;
            }
        }
        let cause = if state.sample.is_null() {
            let mut left = Vec::from_iter(self.empty.iter().flat_map(|it| state.differences(it)));
            left.retain(|it| !self.sweep.is_kept(&it.object, it.field()));
            Difference::describe(&left, "after the delete")
        } else {
            let finalizers = &state.sample["metadata"]["finalizers"];
            let why = state.rejection.map(|why| format!("; {why}")).unwrap_or_default();
            Some(format!("the delete still waits for the finalizers {finalizers}{why}"))
        };
        self.sweep.check(Property::DeletesCleanly, cause)?;
        Ok((!state.sample.is_null()).then(|| "the delete hangs".into()))
    }
}
