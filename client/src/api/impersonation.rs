//! Whom a request is made as.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{ApiError, transport::IMPERSONATE_USER};

const IMPERSONATE_GROUP: HeaderName = HeaderName::from_static("impersonate-group");
/// A header map panics when it overflows.
const MOST_GROUPS: usize = 1024;

/// A user and their groups. See [`Client::impersonating`](super::Client::impersonating).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct User {
    name: HeaderValue,
    groups: Vec<HeaderValue>,
}

impl User {
    /// Fails on a name that would not reach the server as it is. The server takes an empty one for no impersonation.
    pub fn new(name: &str, groups: &[&str]) -> Result<Self, ApiError> {
        let value = |name: &str| {
            let value = HeaderValue::from_bytes(name.as_bytes()).ok();
            value.filter(|_| !name.is_empty() && name.trim() == name).ok_or_else(|| {
                ApiError::not_sent(format!("{name:?} cannot be the name of a user or a group"))
            })
        };
        if groups.len() > MOST_GROUPS {
            return Err(ApiError::not_sent(format!("{name:?} has over {MOST_GROUPS} groups")));
        }
        let groups = groups.iter().copied().map(value).collect::<Result<_, _>>()?;
        Ok(Self { name: value(name)?, groups })
    }

    pub(super) fn add_to(&self, headers: &mut HeaderMap) {
        headers.insert(IMPERSONATE_USER, self.name.clone());
        self.groups.iter().for_each(|group| _ = headers.append(IMPERSONATE_GROUP, group.clone()));
    }
}

impl std::fmt::Display for User {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&String::from_utf8_lossy(self.name.as_bytes()))
    }
}
