use std::{fmt, iter::successors, time::Duration};

use watchkeep_informer::{ApiError, internal::describe};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The result of a sync.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a sync failed. `?` converts any error, or a string, into one. It prints with all its causes.
///
/// That goes for `Debug` too, so `main` may return it. Like `anyhow::Error` it is no `std::error::Error`,
/// or `?` could not convert them all. [`find`](Self::find) gets at the causes, and [`into_std`](Self::into_std)
/// makes one that `anyhow` and `thiserror` accept.
pub struct Error {
    inner: BoxError,
    then: Then,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Then {
    BackOff,
    RetryAfter(Duration),
    GiveUp,
}

/// An [`Error`] as a `std::error::Error`. Converting it back, as a sync's `?` does, loses nothing.
///
/// That needs it to be the `source` of whatever wraps it. `#[error(transparent)]` and an `anyhow::Error`
/// without a `context` hide it, and the error then no longer counts as terminal or as a conflict.
#[derive(Debug)]
pub struct StdError(Error);

impl fmt::Display for StdError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.inner.fmt(f)
    }
}

impl std::error::Error for StdError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.inner.source()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{what}")]
struct Context {
    what: String,
    source: BoxError,
}

impl Error {
    /// An error that retrying cannot mend, such as an invalid spec. The key waits for its next trigger.
    pub fn terminal(error: impl Into<Self>) -> Self {
        Self { then: Then::GiveUp, ..error.into() }
    }

    /// An error whose retry waits `delay` in place of the backoff. It counts as a retry like any other.
    pub fn retry_after(delay: Duration, error: impl Into<Self>) -> Self {
        Self { then: Then::RetryAfter(delay), ..error.into() }
    }

    /// Puts `what` in front of the message, keeping the error as the cause.
    pub fn context(self, what: impl Into<String>) -> Self {
        Self { inner: Box::new(Context { what: what.into(), source: self.inner }), ..self }
    }

    /// Whether it was made by [`terminal`](Self::terminal).
    pub fn is_terminal(&self) -> bool {
        self.then == Then::GiveUp
    }

    pub(crate) fn then(&self) -> Then {
        self.then
    }

    /// The outermost error of type `E` among this one and its causes.
    ///
    /// An `anyhow::Error` hides its own outermost error from this, so give it a `context` first.
    pub fn find<E: std::error::Error + 'static>(&self) -> Option<&E> {
        let first: &dyn std::error::Error = &*self.inner;
        successors(Some(first), |&error| error.source()).find_map(|error| {
            error.downcast_ref().or_else(|| error.downcast_ref::<StdError>()?.0.find())
        })
    }

    /// Whether a write lost a race, through a [`Cx`](crate::Cx) or a `kube::Api`: see [`ApiError::is_conflict`].
    pub fn is_conflict(&self) -> bool {
        self.find().is_some_and(ApiError::is_conflict)
            || self
                .kube_status()
                .is_some_and(|status| status.code == 409 && !status.is_already_exists())
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.find().is_some_and(ApiError::is_not_found)
            || self.kube_status().is_some_and(kube::core::Status::is_not_found)
    }

    fn kube_status(&self) -> Option<&kube::core::Status> {
        match self.find()? {
            kube::Error::Api(status) => Some(status),
            _ => None,
        }
    }

    /// For a function with an error type of its own: `result.map_err(Error::into_std)?`.
    pub fn into_std(self) -> StdError {
        StdError(self)
    }
}

impl<E: Into<BoxError>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = Self { inner: error.into(), then: Then::BackOff };
        Self { then: error.find().map_or(error.then, |StdError(first)| first.then), ..error }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe(&*self.inner))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Why a manager or a connection could not be set up. It prints as one line that names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// A setting has a value that cannot work.
    #[error("{flag}: {problem}")]
    #[non_exhaustive]
    Setting {
        /// The setting, as its flag.
        flag: &'static str,
        /// What is wrong.
        problem: String,
    },
    /// The kubeconfig is missing or unusable. The text never quotes its credentials.
    #[error("{0}")]
    Kubeconfig(String),
    /// An endpoint's address could not be bound.
    #[error("{flag}: cannot listen on {address}: {source}")]
    #[non_exhaustive]
    Listen {
        /// The setting, as its flag.
        flag: &'static str,
        /// The address.
        address: String,
        /// The system's answer.
        source: std::io::Error,
    },
    /// The registry already has a metric of ours.
    #[error("cannot register the metrics: {0}")]
    Metrics(#[from] prometheus::Error),
}

/// Why a manager stopped without being asked to.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The Lease could not be renewed in time. Exit, and let the restarted process stand again.
    #[error("leader election lost")]
    LeadershipLost,
    /// Two controllers have this name, so their metrics and logs could not be told apart.
    #[error("two controllers are named {0:?}")]
    DuplicateName(String),
    /// A controller's trigger stream or a background task panicked.
    #[error("a task failed: {0}")]
    Task(#[source] tokio::task::JoinError),
    /// The signal handlers could not be installed.
    #[error("cannot listen for signals: {0}")]
    Signals(#[source] std::io::Error),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_cause_and_the_kind() {
        let conflict = ApiError::foreseen(409, "Conflict", "stale".into());
        let error = Error::terminal(conflict).context("failed to write");
        assert_eq!(error.to_string(), "failed to write: stale");
        assert!(error.is_conflict() && error.is_terminal());
    }

    #[test]
    fn a_trip_through_an_error_type_of_the_users_loses_nothing() {
        #[derive(Debug, thiserror::Error)]
        #[error("failed to publish")]
        struct Theirs(#[from] StdError);

        let conflict = ApiError::foreseen(409, "Conflict", "stale".into());
        let error = Error::from(Theirs::from(Error::terminal(conflict).into_std()));
        assert_eq!(error.to_string(), "failed to publish: stale");
        assert!(error.is_conflict() && error.is_terminal());
    }
}
