//! The values of flags, and their parsers.

use std::{
    fmt,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
    time::Duration,
};

use clap::{Args, FromArgMatches};
use tokio::net::TcpListener;
use watchkeep_client::name::is_dns_subdomain;

use crate::SetupError;

/// Longer than any sensible setting, and short enough that adding it to a clock cannot overflow.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Why a flag's value was refused. It says what was expected, and does not quote the value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidValue(&'static str);

/// The defaults of a group of flags, for its `Default` implementation.
///
/// # Panics
/// If one of the flags is required.
pub fn defaults<T: Args + FromArgMatches>() -> T {
    let matches =
        T::augment_args(clap::Command::new("defaults")).try_get_matches_from(["defaults"]);
    matches.and_then(|matches| T::from_arg_matches(&matches)).expect("every flag has a default")
}

/// A duration as Go writes it: `1m30s`, `500ms`, `1.5h` or `0`.
pub fn duration(text: &str) -> Result<Duration, InvalidValue> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err(InvalidValue("must be under ten years")),
        Err(_) => Err(InvalidValue("expected a duration such as 500ms, 30s or 1m30s")),
    }
}

/// A [`duration`] that is not zero.
pub fn period(text: &str) -> Result<Duration, InvalidValue> {
    Some(duration(text)?).filter(|d| !d.is_zero()).ok_or(InvalidValue("must be more than zero"))
}

/// A number of events per second: finite and above zero.
pub(super) fn rate(text: &str) -> Result<f64, InvalidValue> {
    let rate = text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or(InvalidValue("expected a number above zero"))
}

/// Checks that `text` is a valid object name.
pub fn name(text: &str) -> Result<String, InvalidValue> {
    let rule = "must be lower-case letters, digits, '-' and '.'";
    is_dns_subdomain(text).then(|| text.into()).ok_or(InvalidValue(rule))
}

/// Checks that `text` is a valid namespace name, which is stricter than an object name.
pub fn namespace(text: &str) -> Result<String, InvalidValue> {
    let rule = "a namespace is at most 63 lower-case letters, digits and '-'";
    name(text).ok().filter(|name| name.len() <= 63 && !name.contains('.')).ok_or(InvalidValue(rule))
}

/// Where an endpoint listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// `0`: nowhere.
    Off,
    /// `:8080`: this port on all interfaces.
    Port(u16),
    /// `127.0.0.1:8080`, `localhost:8080` or `[::1]:8080`.
    Socket(SocketAddr),
}

impl Address {
    /// The port, if other Pods can reach it.
    pub(crate) fn exposed_port(self) -> Option<u16> {
        match self {
            Self::Port(port) => Some(port),
            Self::Socket(address) if !address.ip().is_loopback() => Some(address.port()),
            _ => None,
        }
        .filter(|port| *port != 0)
    }

    pub(crate) async fn bind(self, flag: &'static str) -> Result<Option<TcpListener>, SetupError> {
        match self {
            Self::Off => return Ok(None),
            Self::Socket(address) => TcpListener::bind(address).await,
            // The IPv6 wildcard serves IPv4 too, but not every host has IPv6.
            Self::Port(port) => match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
                Err(error) if error.kind() != std::io::ErrorKind::AddrInUse => {
                    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await
                }
                other => other,
            },
        }
        .map(Some)
        .map_err(|source| SetupError::Listen { flag, address: self.to_string(), source })
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Socket(address)
    }
}

impl FromStr for Address {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let address = match text.split_once(':') {
            None if text == "0" => Some(Self::Off),
            Some(("", port)) => port.parse().ok().map(Self::Port),
            Some(("localhost", port)) => {
                port.parse().ok().map(|port| Self::Socket((Ipv4Addr::LOCALHOST, port).into()))
            }
            _ => text.parse().ok().map(Self::Socket),
        };
        address.ok_or(InvalidValue("expected :8080, 127.0.0.1:8080, or 0 for none"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("0"),
            Self::Port(port) => write!(f, ":{port}"),
            Self::Socket(address) => address.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_written_as_in_go() {
        for (text, millis) in [("1m30s", 90_000), ("500ms", 500), ("1.5s", 1500), ("0", 0)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "5", "-1s", "soon", "99999999999h"] {
            assert!(duration(text).is_err(), "{text}");
        }
        assert!(period("0s").is_err());
    }

    #[test]
    fn addresses_read_back() {
        for text in ["0", ":8080", "127.0.0.1:0", "[::1]:9"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        for text in ["", "8080", ":http", ":70000", "host"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
