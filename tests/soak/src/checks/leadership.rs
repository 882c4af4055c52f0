//! Finds writes by a replica that does not lead, by the history of the Lease.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::LeaseSpec;

/// More than the workers of all controllers together, each of which has one write under way at most.
const MOST_IN_FLIGHT: usize = 24;

/// Each term is dated by its leader's clock, which on one machine is the audit log's too.
#[derive(Default)]
pub struct Leadership {
    /// Since when, and who. Nobody leads after a release.
    terms: Vec<(Timestamp, String)>,
    /// The terms are known up to this time.
    pub known_until: Timestamp,
    /// What each former leader wrote after its term.
    late: HashMap<String, HashSet<String>>,
}

impl Leadership {
    /// Call it with the Lease's versions in order. It may miss some, as each says when its term began.
    pub fn lease(&mut self, spec: &LeaseSpec) {
        let (Some(acquired), Some(renewed)) = (&spec.acquire_time, &spec.renew_time) else {
            return;
        };
        let holder = spec.holder_identity.clone().unwrap_or_default();
        if self.terms.last().is_none_or(|(_, leader)| *leader != holder) {
            self.terms.push((acquired.0, holder));
        }
        self.known_until = renewed.0;
    }

    pub fn write(&mut self, replica: &str, at: Timestamp, what: String) -> Result<()> {
        let mut terms = self.terms.iter().rev().skip_while(|(since, _)| *since > at);
        match terms.position(|(_, leader)| leader == replica) {
            Some(0) => {}
            None => anyhow::bail!("{replica} has never led, but sent {what}"),
            // A freeze or a silence can hold up what was on its way, but that is never sent twice.
            Some(_) => {
                let late = self.late.entry(replica.into()).or_default();
                let in_flight = late.insert(what.clone()) && late.len() <= MOST_IN_FLIGHT;
                ensure!(in_flight, "{replica} no longer leads, but goes on to send {what} at {at}");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_holder_of_the_lease_may_write() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut leadership = Leadership::default();
        for (holder, acquired, renewed) in [("a", 1, 1), ("a", 1, 3), ("b", 5, 8), ("", 10, 10)] {
            let spec = json!({"holderIdentity": holder, "acquireTime": at(acquired), "renewTime": at(renewed)});
            leadership.lease(&serde_json::from_value(spec).unwrap());
        }
        let mut allowed =
            |replica, second| leadership.write(replica, at(second), "PUT".into()).is_ok();
        assert!(allowed("a", 3) && allowed("a", 4) && allowed("b", 6) && allowed("b", 6));
        assert!(!allowed("b", 3), "a standby");
        assert!(allowed("a", 6), "in flight");
        assert!(!allowed("a", 7), "sent again");
        assert!(allowed("b", 11) && !allowed("b", 11), "released");
    }
}
