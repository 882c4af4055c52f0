use std::{fmt, iter::successors, time::Duration};

use watchkeep_client::{ApiError, ConfigError, describe_chain};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The result of a sync.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a sync failed. `?` converts any error, or a string, into one. `Display` and `Debug` both print all its causes,
/// so `main` may return it.
///
/// Like `anyhow::Error`, it cannot implement `std::error::Error` and still convert from every error. Use
/// [`find`](Self::find) to inspect the causes, and [`into_std`](Self::into_std) to pass it to `anyhow` or `thiserror`.
#[derive(derive_more::Debug)]
#[debug("{}", self)]
pub struct Error {
    inner: BoxError,
    then: RetryPolicy,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RetryPolicy {
    BackOff,
    RetryAfter(Duration),
    GiveUp,
}

/// An [`Error`] as a `std::error::Error`. Converting it back, as a sync's `?` does, loses nothing.
///
/// That holds inside an `anyhow::Error` or an error type of your own too. To that end, an error that is terminal,
/// has a delay or is a conflict gets one more `source`, which says so.
#[derive(Debug)]
pub struct StdError(Handling);

/// How an error is to be handled. `#[error(transparent)]` and `anyhow` hide a [`StdError`], but not its source.
#[derive(Debug)]
struct Handling(Error);

impl fmt::Display for StdError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.0.inner.fmt(f)
    }
}

impl std::error::Error for StdError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let Handling(error) = &self.0;
        let is_plain = error.then == RetryPolicy::BackOff && !error.is_conflict();
        if is_plain { error.inner.source() } else { Some(&self.0) }
    }
}

impl fmt::Display for Handling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.then {
            RetryPolicy::GiveUp => f.write_str("not to be retried"),
            RetryPolicy::RetryAfter(delay) => write!(f, "to be retried after {delay:?}"),
            RetryPolicy::BackOff => f.write_str("a conflict"),
        }
    }
}

impl std::error::Error for Handling {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.inner.source()
    }
}

/// The [`Error`] that a link in a chain of sources was made from.
fn original<'a>(link: &'a (dyn std::error::Error + 'static)) -> Option<&'a Error> {
    let handling = link.downcast_ref().or(link.downcast_ref().map(|StdError(handling)| handling));
    handling.map(|Handling(error)| error)
}

/// A sync panicked, with this message.
#[derive(Debug, thiserror::Error)]
#[error("panic: {0} [recovered]")]
pub(crate) struct Panic(pub String);

#[derive(Debug, thiserror::Error)]
#[error("{what}")]
struct Context {
    what: String,
    source: BoxError,
}

impl Error {
    /// An error that retrying cannot fix, such as an invalid spec. The key waits for its next trigger.
    pub fn terminal(error: impl Into<Self>) -> Self {
        Self { then: RetryPolicy::GiveUp, ..error.into() }
    }

    /// An error whose retry waits `delay` in place of the backoff. It counts as a retry like any other.
    pub fn retry_after(delay: Duration, error: impl Into<Self>) -> Self {
        Self { then: RetryPolicy::RetryAfter(delay), ..error.into() }
    }

    /// Puts `what` in front of the message, keeping the error as the cause.
    pub fn context(self, what: impl Into<String>) -> Self {
        Self { inner: Box::new(Context { what: what.into(), source: self.inner }), ..self }
    }

    /// Whether it was made by [`terminal`](Self::terminal).
    pub fn is_terminal(&self) -> bool {
        self.then == RetryPolicy::GiveUp
    }

    pub(crate) fn then(&self) -> RetryPolicy {
        self.then
    }

    /// The outermost error of type `E` among this one and its causes.
    ///
    /// It cannot see the outermost error inside an `anyhow::Error`, so add a `context` to that first.
    pub fn find<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.chain().find_map(|link| link.downcast_ref().or_else(|| original(link)?.find()))
    }

    fn chain(&self) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
        let first: &dyn std::error::Error = &*self.inner;
        successors(Some(first), |&link| link.source())
    }

    /// Whether a write lost a race, through a [`Cx`](crate::Cx) or a `kube::Api`: see [`ApiError::is_conflict`].
    pub fn is_conflict(&self) -> bool {
        self.api_error().is_some_and(|error| error.is_conflict())
    }

    /// The server's answer behind this error, whether it came through a `Cx` or a `kube::Api`.
    pub(crate) fn api_error(&self) -> Option<ApiError> {
        self.find().cloned().or_else(|| match self.find()? {
            kube::Error::Api(status) => Some(kube::Error::Api(status.clone()).into()),
            _ => None,
        })
    }

    /// Converts it for a function that has its own error type: `result.map_err(Error::into_std)?`.
    pub fn into_std(self) -> StdError {
        StdError(Handling(self))
    }
}

impl<E: Into<BoxError>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = Self { inner: error.into(), then: RetryPolicy::BackOff };
        let then = error.chain().find_map(original).map_or(error.then, |first| first.then);
        Self { then, ..error }
    }
}

/// With `Send + Sync` as well, this would make `Error` convert from itself. Use [`Error::into_std`] for that.
impl From<Error> for Box<dyn std::error::Error> {
    fn from(error: Error) -> Self {
        Box::new(error.into_std())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The error that a `Handling` stands for has the causes that follow it.
        let links = self.chain().map(|link| match link.downcast_ref() {
            Some(Handling(error)) => &*error.inner,
            None => link,
        });
        f.write_str(&describe_chain(links))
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
        /// The operating system's error.
        source: std::io::Error,
    },
    /// The registry already has a metric of ours.
    #[error("cannot register the metrics: {0}")]
    Metrics(#[from] prometheus::Error),
}

impl From<ConfigError> for SetupError {
    fn from(error: ConfigError) -> Self {
        match error {
            ConfigError::ContextWithoutKubeconfig(_) => {
                Self::Setting { flag: "--context", problem: error.to_string() }
            }
            _ => Self::Kubeconfig(error.to_string()),
        }
    }
}

/// Why a manager stopped without being asked to.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The Lease was not renewed in time, or another replica took it. Exit, so that the restarted process can campaign.
    #[error("leader election lost")]
    LeadershipLost,
    /// Two controllers have this name, so their metrics and logs could not be told apart.
    #[error("two controllers are named {0:?}")]
    DuplicateName(String),
    /// A controller's worker or trigger stream, or a background task, panicked.
    #[error("a task failed: {0}")]
    Task(#[source] tokio::task::JoinError),
    /// A [leader task](crate::Manager::add_leader_task) returned an error.
    #[error("the task {name} failed: {source}")]
    #[non_exhaustive]
    LeaderTask {
        /// The task's name.
        name: String,
        /// Its error.
        source: StdError,
    },
    /// The webhooks could not be started, or the manifests not be made.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// `plan` or `detach-crds` could not do its work.
    #[error("{0}")]
    Subcommand(#[source] StdError),
    /// A subcommand could not write to standard output.
    #[error("cannot print: {0}")]
    Print(#[source] std::io::Error),
    /// The signal handlers could not be installed.
    #[error("cannot listen for signals: {0}")]
    Signals(#[source] std::io::Error),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_cause_and_the_kind() {
        let conflict = ApiError::conflict("stale");
        let error = Error::terminal(conflict).context("failed to write");
        assert_eq!(error.to_string(), "failed to write: stale");
        assert!(error.is_conflict() && error.is_terminal());
    }

    #[test]
    fn a_question_mark_converts_it_into_a_boxed_error() {
        let main = || -> Result<(), Box<dyn std::error::Error>> { Err(Error::terminal("bad"))? };
        assert_eq!(main().unwrap_err().to_string(), "bad");
    }

    #[test]
    fn a_trip_through_an_error_type_of_the_users_loses_nothing() {
        #[derive(Debug, thiserror::Error)]
        #[error("failed to publish")]
        struct Theirs(#[from] StdError);

        let conflict = ApiError::conflict("stale");
        let error = Error::from(Theirs::from(Error::terminal(conflict).into_std()));
        assert_eq!(error.to_string(), "failed to publish: stale");
        assert!(error.is_conflict() && error.is_terminal());
    }

    #[test]
    fn a_trip_through_a_transparent_error_or_anyhow_loses_nothing() {
        #[derive(Debug, thiserror::Error)]
        #[error(transparent)]
        struct Theirs(#[from] StdError);

        let trips: [fn(StdError) -> Error; 2] =
            [|error| Theirs::from(error).into(), |error| anyhow::Error::from(error).into()];
        let delay = Duration::from_secs(3);
        for trip in trips {
            let terminal = trip(Error::terminal("bad spec").context("cannot plan").into_std());
            assert!(terminal.is_terminal());
            assert_eq!(terminal.to_string(), "cannot plan: bad spec");
            let delayed = trip(Error::retry_after(delay, "busy").into_std());
            assert!(delayed.then() == RetryPolicy::RetryAfter(delay));
            assert_eq!(delayed.to_string(), "busy");
            assert!(trip(Error::from(ApiError::conflict("stale")).into_std()).is_conflict());
        }
    }
}
