use std::{fmt::Display, panic::Location, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use crate::{
    Error, Result,
    error::{BoxError, describe},
};

/// How long this crate waits for anything, unless told otherwise.
pub const DEADLINE: Duration = Duration::from_secs(60);

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The outcome of one look at a condition. `?` works on any error, and on strings.
pub type Check<T = ()> = Result<T, BoxError>;

/// Fails a [`Check`] unless the condition holds. Takes an optional message, as `assert!` does.
#[macro_export]
macro_rules! ensure {
    ($condition:expr $(,)?) => {
        $crate::ensure!($condition, "not true: {}", ::std::stringify!($condition))
    };
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return ::std::result::Result::Err(::std::format!($($message)+).into()),
        }
    };
}

/// Fails a [`Check`] unless the two values are equal, and shows both.
#[macro_export]
macro_rules! ensure_eq {
    ($actual:expr, $expected:expr $(,)?) => {
        match (&$actual, &$expected) {
            (actual, expected) => {
                $crate::ensure!(
                    *actual == *expected,
                    "{} is {:?}, not {:?}",
                    ::std::stringify!($actual),
                    actual,
                    expected
                )
            }
        }
    };
}

/// Repeats `check` until it passes, and returns its value.
///
/// # Panics
///
/// After [`DEADLINE`], with the last failure.
#[track_caller]
pub fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Check<T>) -> impl Future<Output = T> {
    eventually_within(DEADLINE, what, check)
}

/// [`eventually`] with a deadline of your own.
#[track_caller]
pub fn eventually_within<T>(
    deadline: Duration,
    what: &str,
    check: impl AsyncFnMut() -> Check<T>,
) -> impl Future<Output = T> {
    let caller = Location::caller();
    async move {
        wait_for(deadline, what, check).await.unwrap_or_else(|error| panic!("{caller}: {error}"))
    }
}

/// [`eventually_within`] that returns [`Error::Timeout`] in place of a panic.
///
/// A check that is still running at the deadline is cancelled.
pub async fn wait_for<T>(
    deadline: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Check<T>,
) -> Result<T> {
    let mut poll = Poll::within(deadline, what);
    let mut last = String::from("the check never returned");
    loop {
        match timeout(deadline.saturating_sub(poll.started.elapsed()), check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(failure)) => last = describe(&*failure),
            Err(_) => return Err(poll.expired(last)),
        }
        poll.again(&last).await?;
    }
}

/// Repeats `check` for all of `duration`, and once more at its end.
///
/// # Panics
///
/// At the first failure, or if one check takes longer than [`DEADLINE`].
#[track_caller]
pub fn consistently(
    duration: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Check,
) -> impl Future<Output = ()> {
    let caller = Location::caller();
    async move {
        let started = Instant::now();
        loop {
            let elapsed = started.elapsed();
            if let Err(failure) =
                timeout(DEADLINE, check()).await.unwrap_or_else(|late| Err(late.into()))
            {
                let failure = describe(&*failure);
                panic!("{caller}: stopped being true after {elapsed:?}: {what}; seen: {failure}");
            }
            if elapsed >= duration {
                return;
            }
            sleep(LONGEST_PAUSE.min(duration - elapsed)).await;
        }
    }
}

/// Paces a polling loop. Unlike an async closure, it keeps the caller's future `Send`.
pub(crate) struct Poll {
    what: String,
    started: Instant,
    deadline: Duration,
    pause: Duration,
}

impl Poll {
    pub(crate) fn new(what: impl Display) -> Self {
        Self::within(DEADLINE, what)
    }

    pub(crate) fn within(deadline: Duration, what: impl Display) -> Self {
        Self { what: what.to_string(), started: Instant::now(), deadline, pause: FIRST_PAUSE }
    }

    /// Pauses before the next look, or fails with what was `seen` if time is up.
    pub(crate) async fn again(&mut self, seen: impl Display) -> Result<()> {
        if self.started.elapsed() >= self.deadline {
            return Err(self.expired(seen));
        }
        sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(())
    }

    fn expired(&self, seen: impl Display) -> Error {
        Error::Timeout { what: self.what.clone(), after: self.deadline, last: seen.to_string() }
    }
}
