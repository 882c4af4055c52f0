//! Which server to talk to, and within which bounds.

pub(crate) mod conflicts;
mod document;
pub(crate) mod field;
pub mod kubeconfig;
pub(crate) mod proxy;
mod selection;

use std::time::Duration;

/// Why a client cannot be set up. The text never quotes credentials.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The kubeconfig is missing or unusable.
    #[error("{0}")]
    Kubeconfig(String),
    /// This context was asked for, but there is no kubeconfig.
    #[error("there is no kubeconfig to find {0:?} in")]
    ContextWithoutKubeconfig(String),
}

impl ConfigError {
    pub(crate) fn unusable(problem: String) -> Self {
        Self::Kubeconfig(format!("the kubeconfig is unusable: {problem}"))
    }
}

/// The bounds on a client's waits and replies. Start from the default.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// A connection that goes silent is replaced within this time. Default: 25 s.
    pub silence_timeout: Duration,
    /// Objects in each page of a list. Default: 500.
    pub page_size: u32,
    /// The most bytes in one object or watch event. Default: 16 MiB.
    pub max_object_size: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { silence_timeout: Duration::from_secs(25), page_size: 500, max_object_size: 16 << 20 }
    }
}

impl Limits {
    /// How long to wait for bytes that are due. The rest of the silence timeout is for reconnecting.
    pub fn response_timeout(&self) -> Duration {
        self.silence_timeout.mul_f64(0.8)
    }
}
