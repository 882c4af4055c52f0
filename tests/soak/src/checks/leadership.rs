//! Finds writes by a replica that does not lead, from the audit logs alone.
//!
//! A standby writes the Lease only to take it, so whoever last wrote it with success leads.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use jiff::Timestamp;

/// More than the workers of all controllers together, each of which has one write under way at most.
const MOST_IN_FLIGHT: usize = 24;

/// Replicas are known by their User-Agent.
#[derive(Default)]
pub struct Leadership {
    /// Since when, and who. Several may lead if the log lacks the answer to a claim.
    terms: Vec<(Timestamp, HashSet<String>)>,
    /// What each former leader wrote after its term.
    late: HashMap<String, HashSet<String>>,
}

impl Leadership {
    /// Notes a write of the Lease. Call it in the order of the log.
    pub fn claim(&mut self, replica: &str, at: Timestamp, code: Option<u16>) {
        let current = self.terms.last().map(|(_, leaders)| leaders);
        let mut leaders = match code {
            Some(200..300) => HashSet::new(),
            Some(400..500) => return,
            _ => current.cloned().unwrap_or_default(),
        };
        leaders.insert(replica.into());
        if current != Some(&leaders) {
            self.terms.push((at, leaders));
        }
    }

    /// Judges any other write.
    pub fn write(&mut self, replica: &str, at: Timestamp, what: String) -> Result<()> {
        let mut terms = self.terms.iter().rev().skip_while(|(since, _)| *since > at);
        match terms.position(|(_, leaders)| leaders.contains(replica)) {
            Some(0) => {}
            None => anyhow::bail!("{replica} has never led, but sent {what}"),
            // A freeze or a silence can hold up what was on its way, but that is never sent twice.
            Some(_) => {
                let late = self.late.entry(replica.into()).or_default();
                let in_flight = late.insert(what.clone()) && late.len() <= MOST_IN_FLIGHT;
                ensure!(in_flight, "{replica} no longer leads, but goes on to send {what}");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_to_take_the_lease_may_write() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut leadership = Leadership::default();
        leadership.claim("a", at(1), Some(201));
        leadership.claim("b", at(2), Some(409));
        leadership.claim("b", at(5), Some(200));
        leadership.claim("c", at(8), None);
        let mut allowed =
            |replica, second| leadership.write(replica, at(second), "PUT".into()).is_ok();
        assert!(allowed("a", 3) && allowed("a", 4) && allowed("b", 6));
        assert!(!allowed("b", 3), "a standby");
        assert!(allowed("a", 6), "in flight");
        assert!(!allowed("a", 7), "sent again");
        assert!(allowed("b", 9) && allowed("b", 9) && allowed("c", 9), "either may have the Lease");
    }
}
