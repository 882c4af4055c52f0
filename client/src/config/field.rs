//! The values in a kubeconfig, and the files that it names. No error quotes either.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, uri::Authority};
use percent_encoding::percent_decode_str;

use crate::text;

const LARGEST_FILE: u64 = 16 << 20;

pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(io::Error::other("it is larger than 16 MiB"));
    }
    Ok(bytes)
}

/// The text in the file that the field `name` points to.
pub(crate) fn read_text(name: &str, path: &str) -> Result<String, String> {
    let bytes =
        read(path.as_ref()).map_err(|error| format!("cannot read {name} {path:?}: {error}"))?;
    Ok(text::decode(&bytes).ok_or_else(|| format!("{name} {path:?} is not UTF-8 text"))?.into())
}

/// To kubectl, an empty field is an absent one.
pub(crate) fn given(value: Option<&str>) -> Option<&str> {
    value.filter(|value| !value.trim().is_empty())
}

/// Base64 that may have been wrapped over lines, on one line.
pub(crate) fn unwrapped(base64: &str) -> String {
    base64.split_whitespace().collect()
}

/// PEM in the field `{name}-data`, or else in the file that the field `name` points to.
#[derive(Clone)]
pub(crate) enum Pem {
    Data(String),
    File { name: &'static str, path: String },
}

impl Pem {
    pub fn new(
        name: &'static str,
        data: Option<&str>,
        path: Option<&str>,
    ) -> Result<Option<Self>, String> {
        let Some(data) = given(data) else {
            return Ok(given(path).map(|path| Self::File { name, path: path.into() }));
        };
        let bytes =
            STANDARD.decode(unwrapped(data)).map_err(|_| format!("{name}-data is not base64"))?;
        let text = text::decode(&bytes).ok_or_else(|| format!("{name}-data does not hold PEM"))?;
        Ok(Some(Self::Data(text.into())))
    }

    pub fn read(&self) -> Result<String, String> {
        match self {
            Self::Data(text) => Ok(text.clone()),
            Self::File { name, path } => read_text(name, path),
        }
    }
}

/// The `Authorization` header for a token. `origin` says where that is from.
pub(crate) fn bearer(token: &str, origin: &str) -> Result<HeaderValue, String> {
    let token = given(Some(token)).ok_or_else(|| format!("{origin} is empty"))?;
    authorization(format!("Bearer {}", token.trim())).ok_or_else(|| {
        format!("{origin} holds a line break, or a character that is not printable ASCII")
    })
}

/// A username and a password.
#[derive(Clone)]
pub(crate) struct Login(pub [Vec<u8>; 2]);

impl Login {
    /// The header for basic authentication.
    pub fn basic(&self) -> Option<HeaderValue> {
        authorization(format!("Basic {}", STANDARD.encode(self.0.join(&b':'))))
    }
}

/// The parts of `[username[:password]@]host[:port][/path]`, without the path. `None` for a bad host or port.
pub(crate) fn login_and_host(text: &str) -> Option<(Option<Login>, Authority)> {
    // At the last `@`, so that no part of an unescaped password is taken for the host, which is logged.
    let (login, rest) = text.rsplit_once('@').unwrap_or(("", text));
    let host: Authority = rest.split(['/', '?', '#']).next()?.parse().ok()?;
    let port = host.as_str().strip_prefix(host.host())?;
    if host.host().is_empty() || (port.len() > 1 && host.port().is_none()) {
        return None;
    }
    let login = match login.split_once(':').unwrap_or((login, "")) {
        ("", "") => None,
        (name, password) => {
            Some(Login([name, password].map(|it| percent_decode_str(it).collect())))
        }
    };
    Some((login, host))
}

fn authorization(value: String) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(value).ok()?;
    header.set_sensitive(true);
    Some(header)
}
