//! One watch: opening it, following it, and judging whether it worked.

use std::{future::pending, ops::RangeInclusive, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};
use watchkeep_client::{ApiError, Limits, Watch, WatchEvent};

use super::{MOST_MISSES, Reflector, Sink, Step};
use crate::diagnostics::Status;

/// A watch that ends sooner did not work, unless it brought a change.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// In seconds.
const LONGEST_WATCH: u64 = 600;

/// When a watch was asked for, for how long, and how much longer to wait for the server to end it.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    started: Instant,
    pub planned: Duration,
    grace: Duration,
}

impl Timing {
    pub fn pinged() -> Self {
        Self::from_now(LONGEST_WATCH / 2..=LONGEST_WATCH - 1, Duration::from_secs(5))
    }

    /// Without pings, the end of a watch is its only sign of life, so it must come within the silence timeout.
    fn unpinged(limits: &Limits) -> Self {
        let silence = limits.silence_timeout.min(Duration::from_secs(LONGEST_WATCH));
        let longest = limits.response_timeout().as_secs().clamp(1, LONGEST_WATCH);
        Self::from_now((longest * 3 / 4).max(1)..=longest, silence.mul_f64(0.16))
    }

    fn from_now(seconds: RangeInclusive<u64>, grace: Duration) -> Self {
        Self {
            started: Instant::now(),
            planned: Duration::from_secs(fastrand::u64(seconds)),
            grace,
        }
    }
}

pub(super) struct Opened {
    pub watch: Watch,
    pub timing: Timing,
}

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

enum WatchEnd {
    /// The server closed it, or the connection or a reply failed.
    Closed(Result<(), ApiError>),
    /// The server let it run past the time that was asked for.
    Overdue,
    RolledBack,
}

impl<S: Sink> Reflector<S> {
    /// Runs one watch to its end. `Ok` is the step that can follow at once.
    pub(super) async fn watch(&mut self) -> Result<Step, ApiError> {
        let Opened { mut watch, timing: Timing { started, planned, grace } } =
            match self.open().await {
                Ok(Some(opened)) => opened,
                Ok(None) => return Ok(self.roll_back()),
                Err(error) => {
                    self.misses += u32::from(!error.is_connection_failure());
                    if error.code() != Some(429) {
                        self.unconfirmed.get_or_insert_with(|| self.position.clone());
                    }
                    // The connection answers pings, so a proxy is holding the headers of a quiet watch back.
                    return if self.pinged && error.is_timeout() {
                        Ok(Step::Watch)
                    } else {
                        Err(error)
                    };
                }
            };
        self.scope.progress.lock().last_contact = Instant::now();
        if self.misses < MOST_MISSES {
            self.scope.set_status(Status::Synced);
        }
        self.backoff.note_success();
        let expected_pings = std::mem::replace(&mut self.pinged, watch.is_pinged());
        if expected_pings && !self.pinged {
            return Ok(Step::Watch);
        }

        let opened = Instant::now();
        let mut delivered = Delivered::default();
        let end = self.follow(&mut watch, started + planned + grace, &mut delivered).await;
        self.counters.watch_restarts.inc();

        let short = opened.elapsed() < SHORTEST_WATCH && started.elapsed() < planned;
        let overdue = matches!(end, WatchEnd::Overdue) && !delivered.anything;
        let outcome = match end {
            WatchEnd::Closed(outcome) => outcome,
            WatchEnd::Overdue => Ok(()),
            WatchEnd::RolledBack => return Ok(self.roll_back()),
        };
        let refused = outcome.as_ref().is_err_and(|error| !error.is_connection_failure());
        let missed = short || overdue || refused || watch.is_within_an_event();
        self.misses = if missed && !delivered.a_change { self.misses + 1 } else { 0 };
        self.short_watches = if short { self.short_watches + 1 } else { 0 };
        // Only a server that ends a watch on time is surely the one that began it.
        if outcome.is_err() || overdue || started.elapsed() < planned {
            self.unconfirmed.get_or_insert_with(|| self.position.clone());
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

    fn roll_back(&mut self) -> Step {
        let problem = "the server is behind the cache, as after a restore of etcd";
        self.counters.rollbacks.inc();
        self.fail(ApiError::bad_reply(problem));
        tracing::warn!("{problem}; listing again");
        self.rolled_back = true;
        Step::List
    }

    /// `None` if the server turns out to have been rolled back.
    async fn open(&mut self) -> Result<Option<Opened>, ApiError> {
        if let Some(streamed) = self.streamed.take() {
            return Ok(Some(streamed));
        }
        let (client, objects) = (&self.target.client, self.target.objects());
        let timing = if self.pinged { Timing::pinged() } else { Timing::unpinged(client.limits()) };
        let version = self.scope.progress.lock().resource_version.clone();
        // A refusal comes at once. Headers that do not come are held back by a proxy until the first event.
        let presume_open = async {
            sleep(SHORTEST_WATCH).await;
            if let Some(position) = &self.unconfirmed
                && position.is_ahead(&self.target).await?
            {
                return Ok(None);
            }
            self.unconfirmed = None;
            self.scope.progress.lock().last_contact = Instant::now();
            self.scope.set_status(Status::Synced);
            pending().await
        };
        tokio::select! {
            // An idle connection that is not pinged could go silent unnoticed, so it is not kept.
            watch = client.watch(objects, &version, timing.planned, self.pinged) => {
                Ok(Some(Opened { watch: watch?, timing }))
            }
            outcome = presume_open => outcome,
        }
    }

    /// Applies the events, and meanwhile checks for a rollback if that is due.
    async fn follow(
        &mut self,
        watch: &mut Watch,
        deadline: Instant,
        delivered: &mut Delivered,
    ) -> WatchEnd {
        let (target, scope) = (self.target.clone(), self.scope.clone());
        let mut unconfirmed = self.unconfirmed.take();
        let check = async {
            if let Some(position) = &unconfirmed {
                match position.is_ahead(&target).await {
                    Ok(true) => return WatchEnd::RolledBack,
                    Ok(false) => unconfirmed = None,
                    Err(error) => return WatchEnd::Closed(Err(error)),
                }
            }
            pending().await
        };
        // After a run of misses, opening proves nothing: the watch has to last.
        let recover = async {
            sleep(SHORTEST_WATCH).await;
            scope.set_status(Status::Synced);
            sleep_until(deadline).await;
        };
        let end = tokio::select! {
            outcome = watch.follow(|event| self.apply(event, delivered)) => WatchEnd::Closed(outcome),
            end = check => end,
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
