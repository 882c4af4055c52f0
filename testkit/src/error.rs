use std::{fmt::Display, io, iter::successors, path::PathBuf, process::ExitStatus, time::Duration};

use crate::ChangeFailure;

/// The result of this crate's fallible operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong.
///
/// The `cause` of [`Io`](Self::Io), [`Transport`](Self::Transport) and [`Invalid`](Self::Invalid) is
/// the error's [`source`](std::error::Error::source), and is not repeated in its message.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what the fields mean")]
pub enum Error {
    /// The server binaries are not there and could not be fetched.
    #[error(
        "cannot get etcd and kube-apiserver: {cause}. Set KUBEBUILDER_ASSETS to a folder that holds both, \
         or unset it and put micromamba, mamba or conda on PATH to have them fetched"
    )]
    #[non_exhaustive]
    NoBinaries { cause: String },
    /// A further binary is not beside the server's.
    #[error(
        "{} holds no {name}. Set KUBEBUILDER_ASSETS to a folder that does, such as the bin folder made by \
         `micromamba create -p DIR -c conda-forge kubernetes-server kubernetes-client etcd`",
        folder.display()
    )]
    #[non_exhaustive]
    NoBinary { name: String, folder: PathBuf },
    /// A file, socket or process operation failed.
    #[error("cannot {action}")]
    #[non_exhaustive]
    Io {
        action: String,
        #[source]
        cause: io::Error,
    },
    /// A program ended when it should have run.
    #[error("{program} ended ({status}); its last output:\n{output}")]
    #[non_exhaustive]
    Exited { program: String, status: ExitStatus, output: String },
    /// A wait ran out.
    #[error("waited {after:?} for: {what}; last seen: {last}")]
    #[non_exhaustive]
    Timeout { what: String, after: Duration, last: String },
    /// A server answered with a failure.
    #[error("{request} was answered with {code}: {message}")]
    #[non_exhaustive]
    Refused { request: String, code: u16, message: String },
    /// A request got no answer.
    #[error("{request} failed")]
    #[non_exhaustive]
    Transport {
        request: String,
        #[source]
        cause: BoxError,
    },
    /// The API server does not serve this kind.
    #[error("the API server has no kind {kind} in {api_version}; is its CRD installed?")]
    #[non_exhaustive]
    UnknownKind { api_version: String, kind: String },
    /// A run of a crash sweep went wrong.
    #[error("after a crash at write {number} ({write}): {cause}")]
    #[non_exhaustive]
    Crash { number: usize, write: String, cause: String },
    /// A run of a lag sweep went wrong.
    #[error("with the cache of {resource} behind: {cause}")]
    #[non_exhaustive]
    Lag { resource: String, cause: String },
    /// A change sweep has found a bug.
    #[error(transparent)]
    Change(Box<ChangeFailure>),
    /// An argument, file or answer cannot be used.
    #[error("invalid {what}")]
    #[non_exhaustive]
    Invalid {
        what: String,
        #[source]
        cause: BoxError,
    },
}

impl Error {
    /// The HTTP status code, if a server answered with a failure.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(crate) fn invalid(what: impl Display, cause: impl Into<BoxError>) -> Self {
        Self::Invalid { what: what.to_string(), cause: cause.into() }
    }

    pub(crate) fn transport(request: impl Display, cause: impl Into<BoxError>) -> Self {
        Self::Transport { request: request.to_string(), cause: cause.into() }
    }
}

/// An error and its sources on one line, without those that an earlier message already quotes.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for source in successors(error.source(), |&error| error.source()) {
        let text = source.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
    }
    line
}

pub(crate) trait IoContext<T> {
    fn doing(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn doing(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.to_string(), cause: cause.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_has_each_cause_once() {
        let inner = Err::<(), _>(io::Error::other("disk full")).doing("write").unwrap_err();
        assert_eq!(
            describe(&Error::invalid("file", inner)),
            "invalid file: cannot write: disk full"
        );
        assert_eq!(describe(&Error::invalid("empty file", "empty")), "invalid empty file");
    }
}
