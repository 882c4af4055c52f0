//! Why a message could not be decoded. It never holds a value, which may be a Secret's.

use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};

use super::wire::Malformed;

/// Boxed, as every step of a decoding returns a `Result` with room for it.
#[derive(Debug)]
pub(super) struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    /// As in `.spec.containers[0]`.
    path: String,
    problem: String,
}

impl Error {
    #[cold]
    pub fn new(problem: impl Into<String>) -> Self {
        Self(Box::new(Details { path: String::new(), problem: problem.into() }))
    }

    #[cold]
    pub fn expected(expected: &dyn Expected) -> Self {
        Self::new(format!("expected {expected}"))
    }

    #[cold]
    pub fn in_field(mut self, name: &str) -> Self {
        self.0.path = format!(".{name}{}", self.0.path);
        self
    }

    #[cold]
    pub fn in_item(mut self, index: usize) -> Self {
        self.0.path = format!("[{index}]{}", self.0.path);
        self
    }
}

impl From<Malformed> for Error {
    #[cold]
    fn from(_: Malformed) -> Self {
        Self::new("not valid protobuf")
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.0.path.strip_prefix('.').unwrap_or(".");
        write!(f, "{path:.200}: {}", self.0.problem)
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: Display>(_: T) -> Self {
        Self::new("not a valid value")
    }

    fn invalid_type(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::expected(expected)
    }

    fn invalid_value(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::expected(expected)
    }

    fn invalid_length(_: usize, expected: &dyn Expected) -> Self {
        Self::expected(expected)
    }

    fn unknown_variant(_: &str, variants: &'static [&'static str]) -> Self {
        Self::new(format!("expected one of `{}`", variants.join("`, `")))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(format!("missing field `{name}`"))
    }
}
