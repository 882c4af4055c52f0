//! What an administrator gives a controller to start with, and the error if that cannot be used.

use std::{ffi::OsStr, io, path::Path};

/// A flag, variable or file that a controller cannot start with. It prints as one line that names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{setting}: {problem}")]
pub struct BadSetting {
    pub(crate) setting: String,
    problem: String,
    source: Option<io::Error>,
}

impl BadSetting {
    pub(crate) fn new(setting: &str, problem: impl ToString) -> Self {
        Self { setting: setting.into(), problem: problem.to_string(), source: None }
    }

    pub(crate) fn file(setting: &str, path: &Path, error: io::Error) -> Self {
        Self { setting: setting.into(), problem: format!("{path:?}: {error}"), source: Some(error) }
    }
}

/// The first character that keeps a text from being a version or an image.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("unexpected {0:?}; give the bare value, as one line of ASCII text")]
pub struct Unexpected(char);

/// The version in `text`, which is empty if there is only white space.
pub fn version(text: &str) -> Result<&str, Unexpected> {
    word(text, "=[]")
}

/// The image in `text`, which is empty if there is only white space.
pub fn image(text: &str) -> Result<&str, Unexpected> {
    // Only before the path and the tag is an `=` sure to follow a variable's name.
    match text.chars().find(|c| "=/:".contains(*c)) {
        Some('=') => Err(Unexpected('=')),
        _ => word(text, ""),
    }
}

/// What `read` finds in the value of the variable `name`.
pub fn variable(
    name: &str,
    value: &OsStr,
    read: fn(&str) -> Result<&str, Unexpected>,
) -> Result<String, BadSetting> {
    read(&value.to_string_lossy()).map(Into::into).map_err(|error| BadSetting::new(name, error))
}

fn word<'a>(text: &'a str, also_refused: &str) -> Result<&'a str, Unexpected> {
    /// These show that quotes, a comment, a placeholder or a list came along with the value.
    const SYNTAX: &str = "\"'`#$%{}<>\\,;|*()";
    let (text, is_word) = (text.trim(), text.contains(char::is_alphanumeric));
    let fits = |c: char| c.is_ascii_graphic() && !SYNTAX.contains(c) && !also_refused.contains(c);
    text.chars().find(|&c| !is_word || !fits(c)).map_or(Ok(text), |c| Err(Unexpected(c)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_values_pass_and_lose_only_the_white_space_around_them() {
        for real in ["4.7.0", "v4.16.0-0.nightly-2024-01-02-030405", "1.0.0+b_2", "1:2~rc1", ""] {
            assert_eq!(version(&format!("\t\u{a0}{real} \r\n")), Ok(real));
        }
        for real in ["nova", "r.test:5000/a/nova_api:1@sha256:0f", "[::1]:5000/n", "r/i:t?a=b"] {
            assert_eq!(image(&format!(" {real}\n")), Ok(real));
        }
    }

    #[test]
    fn each_mistake_is_named_in_a_version_and_in_an_image() {
        for (text, first) in [
            ("'r.test/nova:1'", '\''),
            ("\"4.7.0\"", '"'),
            ("“4.7.0”", '“'),
            ("r.test/nova:1 # pinned", ' '),
            ("r.test/nova:1#pinned", '#'),
            ("${REGISTRY}/nova:1", '$'),
            ("{{ .Version }}", '{'),
            ("<version>", '<'),
            ("RELEASE_VERSION=4.7.0", '='),
            ("IMAGE=r.test/nova:1", '='),
            ("version: 4.7.0", ' '),
            ("4.7\n.0", '\n'),
            ("4.7.0\u{200b}", '\u{200b}'),
            ("\u{feff}4.7.0", '\u{feff}'),
            ("4.7.0\u{1b}", '\u{1b}'),
            ("4.7.0\u{2013}rc", '\u{2013}'),
            ("4.7.0\\n", '\\'),
            ("4.7.0,", ','),
            ("---", '-'),
        ] {
            assert_eq!(version(text), Err(Unexpected(first)), "{text:?}");
            assert_eq!(image(text), Err(Unexpected(first)), "{text:?}");
        }
        assert_eq!(version("4.7.0/a=b"), Err(Unexpected('=')));
        assert_eq!(version("[4.7.0]"), Err(Unexpected('[')));
    }
}
