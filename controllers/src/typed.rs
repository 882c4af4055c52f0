//! Versions and images as an administrator types them into a variable or a file.

use std::ffi::OsStr;

use crate::BadSetting;

/// Why a text cannot be a version or an image.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Mistake {
    #[error("it has a quote; give the value without quotes")]
    Quote,
    #[error("it has '#'; a comment cannot follow the value")]
    Comment,
    #[error("it has {0:?}, as a placeholder that was not expanded does")]
    Placeholder(char),
    #[error("it has '='; give the value without a name")]
    Assignment,
    #[error("it has white space inside")]
    Space,
    #[error("it has U+{:04X}, which is invisible or not ASCII", u32::from(*.0))]
    Hidden(char),
    #[error("it has {0:?}, which cannot be part of it")]
    Stray(char),
    #[error("it has no letter or digit")]
    NoWord,
}

/// The version in `text`, which is empty if there is only white space.
pub fn version(text: &str) -> Result<&str, Mistake> {
    let text = word(text)?;
    match text.chars().find(|c| "=[]".contains(*c)) {
        Some('=') => Err(Mistake::Assignment),
        Some(bracket) => Err(Mistake::Stray(bracket)),
        None => Ok(text),
    }
}

/// The image in `text`, which is empty if there is only white space.
pub fn image(text: &str) -> Result<&str, Mistake> {
    let text = word(text)?;
    // Only before the path and the tag is an `=` sure to follow a variable's name.
    match text.chars().find(|c| "=/:".contains(*c)) {
        Some('=') => Err(Mistake::Assignment),
        _ => Ok(text),
    }
}

/// What `read` finds in the value of the variable `name`.
pub fn variable(
    name: &str,
    value: &OsStr,
    read: fn(&str) -> Result<&str, Mistake>,
) -> Result<String, BadSetting> {
    let text = value.to_str().ok_or_else(|| BadSetting::new(name, "is not valid UTF-8"))?;
    read(text).map(Into::into).map_err(|mistake| BadSetting::new(name, &mistake.to_string()))
}

fn word(text: &str) -> Result<&str, Mistake> {
    let text = text.trim();
    let mistake = |c| match c {
        '"' | '\'' | '`' | '‘' | '’' | '“' | '”' => Some(Mistake::Quote),
        '#' => Some(Mistake::Comment),
        '$' | '%' | '{' | '}' | '<' | '>' => Some(Mistake::Placeholder(c)),
        '\\' | ',' | ';' | '|' | '*' | '(' | ')' => Some(Mistake::Stray(c)),
        _ => (!c.is_ascii_graphic() && !c.is_whitespace()).then_some(Mistake::Hidden(c)),
    };
    // White space is looked for last, as the `#` or `=` beside it is the better clue.
    match text.chars().find_map(mistake) {
        Some(mistake) => Err(mistake),
        None if text.contains(char::is_whitespace) => Err(Mistake::Space),
        None if text.is_empty() || text.contains(char::is_alphanumeric) => Ok(text),
        None => Err(Mistake::NoWord),
    }
}

#[cfg(test)]
mod tests {
    use super::{Mistake::*, *};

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
        for (text, mistake) in [
            ("'r.test/nova:1'", Quote),
            ("\"4.7.0\"", Quote),
            ("“4.7.0”", Quote),
            ("r.test/nova:1 # pinned", Comment),
            ("${REGISTRY}/nova:1", Placeholder('$')),
            ("{{ .Version }}", Placeholder('{')),
            ("<version>", Placeholder('<')),
            ("RELEASE_VERSION=4.7.0", Assignment),
            ("IMAGE=r.test/nova:1", Assignment),
            ("version: 4.7.0", Space),
            ("4.7\n.0", Space),
            ("4.7.0\u{200b}", Hidden('\u{200b}')),
            ("\u{feff}4.7.0", Hidden('\u{feff}')),
            ("4.7.0\u{1b}", Hidden('\u{1b}')),
            ("4.7.0\u{2013}rc", Hidden('\u{2013}')),
            ("4.7.0\\n", Stray('\\')),
            ("4.7.0,", Stray(',')),
            ("---", NoWord),
        ] {
            assert_eq!((version(text), image(text)), (Err(mistake), Err(mistake)), "{text:?}");
        }
        assert_eq!(version("4.7.0/a=b"), Err(Assignment));
        assert_eq!(version("[4.7.0]"), Err(Stray('[')));
    }
}
