//! The certificate authorities that replicas share through a Secret, and the steps of a rotation.
//!
//! A new authority is first trusted, then used. The old one stays trusted for a while, for a replica that is behind.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    server::tls::{Authority, self_signed_part},
};

const FORMAT: u32 = 1;
/// Time for every API server to see a changed `caBundle`.
const LONGEST_SETTLING: Duration = Duration::from_secs(60);
const RETIRED_FOR: SignedDuration = SignedDuration::from_hours(1);
const MOST_RETIRED: usize = 3;
const DAY: Duration = Duration::from_secs(24 * 3600);

/// This is a stored format.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Authorities {
    format: u32,
    retired: Vec<Retired>,
    /// The one that signs.
    pub current: Authority,
    next: Option<Authority>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Retired {
    certificate: String,
    until: Timestamp,
}

pub(super) enum Step {
    Store(Box<Authorities>),
    Wait(Duration),
}

fn new_authority(now: Timestamp, period: Duration) -> Result<Authority> {
    Authority::new(now, period.saturating_mul(2).saturating_add(DAY))
}

impl Authorities {
    /// The authorities in the PEM `trusted` are retired, since other replicas may still serve under them.
    pub fn new(now: Timestamp, period: Duration, trusted: &str) -> Result<Self> {
        let until = now.checked_add(RETIRED_FOR)?;
        let starts = trusted.rmatch_indices("-----BEGIN").map(|(start, _)| start);
        let blocks = starts
            .scan(trusted.len(), |end, start| Some(&trusted[start..std::mem::replace(end, start)]));
        let intact = blocks.filter(|block| self_signed_part(block).is_some()).take(MOST_RETIRED);
        let mut retired =
            Vec::from_iter(intact.map(|block| Retired { certificate: block.into(), until }));
        retired.reverse();
        Ok(Self { format: FORMAT, retired, current: new_authority(now, period)?, next: None })
    }

    /// The error never quotes `json`, which holds keys.
    pub fn read(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        const DAMAGED: &str = "it is damaged; delete it, and a new one is made";
        let Header { format } = serde_json::from_slice(json).map_err(|_| DAMAGED)?;
        if format != FORMAT {
            return Err(format!("it has the format {format}, from a later release").into());
        }
        Ok(serde_json::from_slice(json).ok().filter(Self::are_intact).ok_or(DAMAGED)?)
    }

    /// The API server accepts any bytes as a `caBundle`, and then fails every call.
    fn are_intact(&self) -> bool {
        self.current.is_intact()
            && self.next.iter().all(Authority::is_intact)
            && self.retired.iter().all(|retired| self_signed_part(&retired.certificate).is_some())
    }

    /// What the API server must trust, as PEM.
    pub fn bundle(&self) -> String {
        let retired = self.retired.iter().map(|retired| &*retired.certificate);
        retired
            .chain(
                [&self.current]
                    .into_iter()
                    .chain(&self.next)
                    .map(|authority| &*authority.certificate),
            )
            .collect()
    }

    /// The same, with a rotation begun.
    pub fn with_next(mut self, now: Timestamp, period: Duration) -> Result<Self> {
        self.next = Some(self.next.map_or_else(|| new_authority(now, period), Ok)?);
        Ok(self)
    }

    /// What to do, given for how long every `caBundle` has been this [`bundle`](Self::bundle).
    pub fn step(&self, now: Timestamp, trusted_for: Duration, period: Duration) -> Result<Step> {
        let until =
            |time: Timestamp| Duration::try_from(time.duration_since(now)).unwrap_or_default();
        let Authority { created_at, expires_at, .. } = self.current;
        let lifetime =
            Duration::try_from(expires_at.duration_since(created_at)).unwrap_or_default();
        let due = match self.next {
            // An authority that has expired serves nobody, so there is nothing to wait for.
            Some(_) => (period / 2)
                .min(LONGEST_SETTLING)
                .saturating_sub(trusted_for)
                .min(until(expires_at)),
            None => until(created_at.checked_add(period.min(lifetime / 2))?),
        };
        let wait = self.retired.iter().map(|retired| until(retired.until)).fold(due, Duration::min);
        if !wait.is_zero() {
            return Ok(Step::Wait(wait));
        }
        let mut changed = self.clone();
        changed.retired.retain(|retired| retired.until > now);
        if due.is_zero() {
            match changed.next.take() {
                Some(next) => {
                    let certificate = std::mem::replace(&mut changed.current, next).certificate;
                    changed
                        .retired
                        .push(Retired { certificate, until: now.checked_add(RETIRED_FOR)? });
                    changed.retired.drain(..changed.retired.len().saturating_sub(MOST_RETIRED));
                }
                None => changed = changed.with_next(now, period)?,
            }
        }
        Ok(Step::Store(Box::new(changed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_secs(90 * 24 * 3600);

    /// Takes each step at its time. Returns the time, and the number of trusted certificates, after each write.
    fn run(
        authorities: &mut Authorities,
        mut now: Timestamp,
        writes: usize,
    ) -> Vec<(Duration, usize)> {
        let (began, mut trusted_for, mut seen) = (now, Duration::ZERO, Vec::new());
        while seen.len() < writes {
            match authorities.step(now, trusted_for, PERIOD).unwrap() {
                Step::Wait(wait) => (now, trusted_for) = (now + wait, trusted_for + wait),
                Step::Store(changed) => {
                    assert!(
                        authorities.bundle().contains(&changed.current.certificate),
                        "used before it is trusted"
                    );
                    assert!(
                        changed.bundle().contains(&authorities.current.certificate),
                        "distrusted while in use"
                    );
                    *authorities =
                        Authorities::read(&serde_json::to_vec(&changed).unwrap()).unwrap();
                    trusted_for = Duration::ZERO;
                    seen.push((
                        now.duration_since(began).unsigned_abs(),
                        authorities.bundle().matches("BEGIN").count(),
                    ));
                }
            }
        }
        seen
    }

    #[test]
    fn a_new_authority_is_trusted_a_minute_before_its_use_and_the_old_one_an_hour_after() {
        let now = Timestamp::now();
        let after = |seconds| PERIOD + Duration::from_secs(seconds);
        let seen = run(&mut Authorities::new(now, PERIOD, "").unwrap(), now, 4);
        assert_eq!(seen, [(after(0), 2), (after(60), 2), (after(3660), 1), (PERIOD * 2, 2)]);
    }

    #[test]
    fn an_authority_that_expired_while_nothing_ran_is_replaced_at_once() {
        let now = Timestamp::now();
        let mut authorities = Authorities::new(now - PERIOD * 3, PERIOD, "").unwrap();
        assert_eq!(run(&mut authorities, now, 2), [(Duration::ZERO, 2); 2]);
        assert!(authorities.current.expires_at > now + PERIOD);
    }

    #[test]
    fn damage_to_any_part_of_any_authority_is_noticed() {
        let now = Timestamp::now();
        let first = Authorities::new(now, PERIOD, "").unwrap();
        let all = Authorities::new(now, PERIOD, &first.bundle()).unwrap();
        let all = all.with_next(now, PERIOD).unwrap();
        let (whole, other) = (serde_json::json!(all), serde_json::json!(first.current));
        let read = |pointer: &str, text: String| {
            let mut json = whole.clone();
            *json.pointer_mut(pointer).unwrap() = text.into();
            Authorities::read(json.to_string().as_bytes())
        };
        for holder in ["/retired/0", "/current", "/next"] {
            let pointer = format!("{holder}/certificate");
            let pem = whole.pointer(&pointer).unwrap().as_str().unwrap();
            assert!(read(&pointer, pem.into()).is_ok());
            for line in pem.split_inclusive('\n') {
                assert!(read(&pointer, pem.replacen(line, "", 1)).is_err(), "without {line}");
            }
            assert!(read(&pointer, pem.trim_end().into()).is_err());
            // The last digit of base64 may have bits that mean nothing.
            let end = pem.find("\n-----END").unwrap() - 4;
            for at in (0..end).step_by(31) {
                let wrong = if &pem[at..=at] == "A" { "B" } else { "A" };
                let damaged = format!("{}{wrong}{}", &pem[..at], &pem[at + 1..]);
                assert!(read(&pointer, damaged).is_err(), "{holder} at {at}");
            }
        }
        for holder in ["current", "next"] {
            let [name, key, certificate] =
                ["name", "key", "certificate"].map(|field| (field, other[field].as_str().unwrap()));
            let times = ["createdAt", "expiresAt"].into_iter().flat_map(|field| {
                ["2090-01-01T00:00:00Z", "-009000-01-01T00:00:00Z"].map(|time| (field, time))
            });
            for (field, text) in [name, ("name", ""), key, certificate].into_iter().chain(times) {
                assert!(read(&format!("/{holder}/{field}"), text.into()).is_err(), "{field}");
            }
        }
    }

    #[test]
    fn a_later_format_or_damage_is_named_and_not_quoted() {
        for (json, cause) in [
            (r#"{"format": 2}"#, "later release"),
            (r#"{"format": 1, "current": "hunter2"}"#, "damaged"),
        ] {
            let error = Authorities::read(json.as_bytes()).err().unwrap().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
