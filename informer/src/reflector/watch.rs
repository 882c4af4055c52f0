//! One watch: opening it, following it, and judging whether it worked.

use std::{future::pending, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};
use watchkeep_client::{ApiError, OpenWatch, WatchEvent};

use super::{
    catch_up::{self, Goal, WatchEnd},
    state::{MOST_MISSES, Reflector, Step},
    target::Sink,
    timing::{Opened, Timing},
};

/// A watch that ends sooner did not work, unless it brought a change.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// After so many watches that did not get the cache to catch up, a list does it.
const MOST_ROUNDS: u32 = 5;

/// What one watch has delivered.
#[derive(Default)]
struct Delivered {
    /// A bookmark counts.
    anything: bool,
    /// An event about an object, with a version that is new to us.
    a_change: bool,
    /// Events of another kind since the last of ours.
    strays: u32,
}

impl<S: Sink> Reflector<S> {
    /// Runs one watch to its end. `Ok` is the step that can follow at once.
    pub(super) async fn watch(&mut self) -> Result<Step, ApiError> {
        let goal = self.goal.take().filter(|goal| !goal.is_met(&self.scope));
        let wanted = self.scope.progress.lock().freshness.wanted();
        let next = self.watch_once(goal).await?;
        let is_stuck =
            wanted.is_some_and(|at| !self.scope.progress.lock().freshness.has_reached(at));
        self.rounds = if is_stuck { self.rounds + 1 } else { 0 };
        Ok(if self.rounds < MOST_ROUNDS { next } else { Step::List })
    }

    async fn watch_once(&mut self, goal: Option<Goal>) -> Result<Step, ApiError> {
        let Opened { mut watch, timing } = match self.open(goal).await {
            Ok(opened) => opened,
            Err(WatchEnd::Closed(Err(error)))
                if goal.is_some() && self.pinged && error.is_timeout() =>
            {
                return Ok(self.after(WatchEnd::Overdue));
            }
            Err(WatchEnd::Closed(Err(error))) => {
                self.misses += u32::from(!error.is_connection_failure());
                if error.code() != Some(429) {
                    self.unconfirmed.get_or_insert_with(|| self.position.clone());
                }
                // The connection answers pings, so a proxy is holding the headers of a quiet watch back.
                if self.pinged && error.is_timeout() {
                    return Ok(Step::Watch);
                }
                self.scope.suspect();
                return Err(error);
            }
            Err(end) => return Ok(self.after(end)),
        };
        let Timing { started, planned, grace } = timing;
        self.scope.progress.lock().last_contact = Instant::now();
        if self.misses < MOST_MISSES {
            self.scope.set_watching();
        }
        self.backoff.note_success();
        let expected_pings = std::mem::replace(&mut self.pinged, watch.is_pinged());
        if expected_pings && !self.pinged {
            return Ok(Step::Watch);
        }

        let opened = Instant::now();
        let mut delivered = Delivered::default();
        // A short watch may spend most of its time connecting.
        let deadline = if goal.is_some() { opened } else { started } + planned + grace;
        let end = self.follow(&mut watch, deadline, goal, &mut delivered).await;
        let short = opened.elapsed() < SHORTEST_WATCH && started.elapsed() < planned;
        let overdue = matches!(end, WatchEnd::Overdue) && !delivered.anything;
        let outcome = match end {
            WatchEnd::Closed(Ok(())) if goal.is_some() && started.elapsed() >= planned => {
                let is_proof =
                    catch_up::ended_on_time(&self.scope, !delivered.anything, started + planned);
                (self.goal, self.misses) = (goal.filter(|_| !is_proof), 0);
                return Ok(Step::Watch);
            }
            WatchEnd::Closed(outcome) => outcome,
            WatchEnd::Overdue if goal.is_none() => Ok(()),
            end => return Ok(self.after(end)),
        };
        self.counters.watch_restarts.inc();
        let refused = outcome.as_ref().is_err_and(|error| !error.is_connection_failure());
        let missed = short || overdue || refused || watch.is_within_an_event();
        self.misses = if missed && !delivered.a_change { self.misses + 1 } else { 0 };
        self.short_watches = if short { self.short_watches + 1 } else { 0 };
        // Only a server that ends a watch on time is surely the one that began it, and has held nothing back.
        if outcome.is_err() || overdue || started.elapsed() < planned {
            self.unconfirmed.get_or_insert_with(|| self.position.clone());
            self.scope.suspect();
        }

        let is_empty = short && !delivered.anything;
        match outcome {
            Err(error) if refused || is_empty => return Err(error),
            Ok(()) if is_empty => {
                return Err(ApiError::bad_reply("the watch ended as soon as it began"));
            }
            _ if self.misses >= MOST_MISSES => {
                return Err(ApiError::bad_reply("one watch after another brings nothing"));
            }
            Err(error) => tracing::debug!(error = error.to_string(), "the watch broke; resuming"),
            Ok(()) => {}
        }
        if self.short_watches >= MOST_MISSES {
            sleep_until(opened + SHORTEST_WATCH).await;
        }
        // A watch from no version would replay the objects and miss the deletes.
        let resumable = !self.scope.progress.lock().resource_version.is_empty();
        Ok(if resumable { Step::Watch } else { Step::List })
    }

    /// The step after a watch that we ended ourselves.
    fn after(&mut self, end: WatchEnd) -> Step {
        match end {
            WatchEnd::Replaced(goal) => {
                self.goal = goal;
                return Step::Watch;
            }
            WatchEnd::RolledBack => {
                let problem = "the server is behind the cache, as after a restore of etcd";
                self.counters.rollbacks.inc();
                self.fail(ApiError::bad_reply(problem));
                tracing::warn!("{problem}; listing again");
                self.rolled_back = true;
            }
            _ => tracing::warn!("a watch of one second did not end; listing again to catch up"),
        }
        Step::List
    }

    async fn open(&mut self, goal: Option<Goal>) -> Result<Opened, WatchEnd> {
        if let Some(streamed) = self.streamed.take() {
            return Ok(streamed);
        }
        let Self { target, scope, position, unconfirmed, .. } = self;
        let timing = match goal {
            Some(_) => Timing::short(),
            None if self.pinged => Timing::pinged(),
            None => Timing::unpinged(target.client.limits()),
        };
        let version = scope.progress.lock().resource_version.clone();
        // A refusal comes at once. Headers that do not come are held back by a proxy until the first event.
        let presume_open = async {
            if goal.is_some() {
                return pending().await;
            }
            sleep(SHORTEST_WATCH).await;
            scope.progress.lock().last_contact = Instant::now();
            scope.set_watching();
            catch_up::check(target, scope, None, position, unconfirmed).await
        };
        tokio::select! {
            // An idle connection that is not pinged could go silent unnoticed, so it is not kept.
            watch = target.client.watch(target.objects(), &version, timing.planned, self.pinged) => {
                Ok(Opened { watch: watch.map_err(|error| WatchEnd::Closed(Err(error)))?, timing })
            }
            end = presume_open => Err(end),
        }
    }

    /// Applies the events, and meanwhile checks the cache against the server whenever that is due.
    async fn follow(
        &mut self,
        watch: &mut OpenWatch,
        deadline: Instant,
        goal: Option<Goal>,
        delivered: &mut Delivered,
    ) -> WatchEnd {
        let (target, scope) = (self.target.clone(), self.scope.clone());
        let (position, mut unconfirmed) = (self.position.clone(), self.unconfirmed.take());
        // After a run of misses, opening proves nothing: the watch has to last.
        let recover = async {
            sleep(SHORTEST_WATCH).await;
            scope.set_watching();
            sleep_until(deadline).await;
        };
        let end = tokio::select! {
            outcome = watch.follow(|event| self.apply(event, delivered)) => WatchEnd::Closed(outcome),
            end = catch_up::check(&target, &scope, goal, &position, &mut unconfirmed) => end,
            () = recover => WatchEnd::Overdue,
        };
        self.unconfirmed = unconfirmed;
        end
    }

    fn apply(&mut self, event: WatchEvent, delivered: &mut Delivered) -> Result<(), ApiError> {
        let (WatchEvent::Changed(item) | WatchEvent::Deleted(item) | WatchEvent::Bookmark(item)) =
            &event;
        let (kind, listed) = (&self.target.kind, self.listed_kind.as_deref().unwrap_or_default());
        if ![kind.served_as(), &kind.resource.kind, listed, ""].contains(&item.kind()) {
            tracing::warn!(kind = item.kind(), "skipped a watch event of another kind");
            delivered.strays += 1;
            return match delivered.strays < MOST_MISSES {
                true => Ok(()),
                false => Err(ApiError::bad_reply("the watch brings events of another kind")),
            };
        }
        match event {
            WatchEvent::Changed(_) => self.sink.put(item.named()?),
            WatchEvent::Deleted(_) => self.sink.remove(item.named()?),
            WatchEvent::Bookmark(_) => {}
        }
        let version = item.resource_version();
        if !matches!(event, WatchEvent::Bookmark(_)) {
            let numbers = version.parse::<u64>().ok().zip(self.position.version);
            delivered.a_change |= numbers.is_none_or(|(new, old)| new > old);
            self.position.saw(item);
        }
        if !version.is_empty() {
            self.reached(version);
        }
        (delivered.anything, delivered.strays) = (true, 0);
        Ok(())
    }
}
