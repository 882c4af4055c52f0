//! The headers that a `Config` adds to every request: its own, and those of impersonation.
//!
//! kube's layer refuses a user's name that is not ASCII.

use http::{HeaderName, HeaderValue};
use kube::Config;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::config::field::given;

pub(crate) const IMPERSONATE_USER: HeaderName = HeaderName::from_static("impersonate-user");
const MOST_HEADERS: usize = 4096;
const ESCAPED_IN_KEYS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(super) fn of(config: &Config) -> Result<Vec<(HeaderName, HeaderValue)>, String> {
    let (user, mut all) = (&config.auth_info, config.headers.clone());
    let mut add = |field: &str, name: &str, value: &str| {
        let name = HeaderName::try_from(format!("impersonate-{name}")).ok();
        let header = name.zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        all.push(
            header.ok_or_else(|| format!("{field} holds a control character or is too long"))?,
        );
        Ok::<_, String>(())
    };
    if let Some(name) = given(user.impersonate.as_deref()) {
        add("as", "user", name)?;
    }
    if let Some(uid) = given(user.impersonate_uid.as_deref()) {
        add("as-uid", "uid", uid)?;
    }
    for group in user.impersonate_groups.iter().flatten() {
        add("as-groups", "group", group)?;
    }
    for (key, values) in user.impersonate_user_extra.iter().flatten() {
        let name = format!("extra-{}", utf8_percent_encode(key, ESCAPED_IN_KEYS));
        values.iter().try_for_each(|value| add("as-user-extra", &name, value))?;
    }
    // A header map panics when it overflows.
    if all.len() > MOST_HEADERS {
        return Err(format!("it adds more than {MOST_HEADERS} headers to each request"));
    }
    Ok(all)
}
