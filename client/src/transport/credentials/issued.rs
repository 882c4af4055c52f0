//! Credentials, and when to renew them.

use std::time::Duration;

use http::HeaderValue;
use jiff::Timestamp;

use crate::transport::tls::Identity;

/// Credentials are renewed this long before they expire, or halfway there if that is later.
const MARGIN: Duration = Duration::from_secs(60);
/// Keeps a plugin that returns expired credentials from running for every request.
const SHORTEST_USE: Duration = Duration::from_secs(1);

#[derive(Clone, Default, PartialEq)]
pub(in crate::transport) struct Credentials {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Identity>,
}

/// Credentials, and for how long they are good.
pub(in crate::transport) struct Issued {
    pub credentials: Credentials,
    pub renew_in: Option<Duration>,
    pub expires_in: Option<Duration>,
}

impl Issued {
    pub(super) fn until(credentials: Credentials, expiry: Option<Timestamp>) -> Self {
        let expires_in = expiry.map(|expiry| {
            let left = Duration::try_from(expiry.duration_since(Timestamp::now()));
            left.unwrap_or_default().max(SHORTEST_USE)
        });
        let renew_in = expires_in.map(|left| (left - MARGIN.min(left / 2)).max(SHORTEST_USE));
        Self { credentials, renew_in, expires_in }
    }
}
