use std::{fmt::Display, io, path::PathBuf, process::ExitStatus, time::Duration};

/// The result of this crate's fallible operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong. Each message is complete: it includes its cause.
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
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Io { action: String, cause: io::Error },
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
    #[error("{request} failed: {cause}")]
    #[non_exhaustive]
    Transport { request: String, cause: String },
    /// The API server does not serve this kind.
    #[error("the API server has no kind {kind} in {api_version}; is its CRD installed?")]
    #[non_exhaustive]
    UnknownKind { api_version: String, kind: String },
    /// A run of a crash sweep went wrong.
    #[error("after a crash at write {number} ({write}): {cause}")]
    #[non_exhaustive]
    Crash { number: usize, write: String, cause: String },
    /// An argument, file or answer cannot be used.
    #[error("invalid {what}: {cause}")]
    #[non_exhaustive]
    Invalid { what: String, cause: String },
}

impl Error {
    /// The HTTP status code, if a server answered with a failure.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(crate) fn invalid(what: impl Display, cause: impl Display) -> Self {
        Self::Invalid { what: what.to_string(), cause: cause.to_string() }
    }

    /// hyper's own messages say little, so this adds the innermost cause.
    pub(crate) fn transport(request: impl Display, error: impl Into<BoxError>) -> Self {
        let error = error.into();
        let cause = match std::iter::successors(error.source(), |error| error.source()).last() {
            Some(root) => format!("{error}: {root}"),
            None => error.to_string(),
        };
        Self::Transport { request: request.to_string(), cause }
    }
}

pub(crate) trait IoContext<T> {
    fn doing(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn doing(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.to_string(), cause: cause.into() })
    }
}
