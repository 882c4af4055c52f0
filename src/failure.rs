/// Why the process ends badly. The text is one line.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// A bad flag or setting: exit 2.
    #[error("{0}")]
    Usage(String),
    /// Anything else: exit 1.
    #[error("{0}")]
    Other(String),
}

impl Failure {
    pub fn usage(error: impl ToString) -> Self {
        Self::Usage(error.to_string())
    }

    pub fn other(error: impl ToString) -> Self {
        Self::Other(error.to_string())
    }
}
