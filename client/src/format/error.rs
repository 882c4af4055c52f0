//! Why an object could not be decoded. It never holds a value, which may be a Secret's.

use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};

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

    /// For a failure whose own message may quote the value.
    pub fn invalid() -> Self {
        Self::new("not a valid value")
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

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { path, problem } = &*self.0;
        let path = if path.is_empty() { "." } else { path.strip_prefix('.').unwrap_or(path) };
        write!(f, "{path:.200}: {problem}")
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: Display>(_: T) -> Self {
        Self::invalid()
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

    fn duplicate_field(name: &'static str) -> Self {
        Self::new(format!("duplicate field `{name}`"))
    }
}
