//! Judges each write in the audit log by the history of the Leases. It shares no code with the protocol.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde::Deserialize;
use sha2::{Digest, Sha256};

#[derive(Deserialize)]
struct Note {
    holder: Option<String>,
    count: u64,
    #[serde(default)]
    claims: Vec<u64>,
}

/// Each change is dated by its writer's clock, which on one machine is the audit log's too.
#[derive(Default)]
pub struct History {
    /// Who led without partitions, from when.
    single: Vec<(Timestamp, Option<String>)>,
    members: HashMap<String, Vec<(Timestamp, Note)>>,
    /// For each key, its latest writer and the time.
    writers: HashMap<String, (String, Timestamp)>,
    pub handovers: u64,
    /// The time of the latest change.
    pub latest: Timestamp,
}

fn at<T>(changes: &[(Timestamp, T)], time: Timestamp) -> Option<&T> {
    changes.iter().rev().find(|(since, _)| *since <= time).map(|(_, state)| state)
}

impl History {
    pub fn lease(&mut self, lease: &Lease, is_the_leaders: bool) {
        let spec = lease.spec.clone().unwrap_or_default();
        let (Some(holder), Some(time)) = (spec.holder_identity, spec.renew_time) else { return };
        self.latest = self.latest.max(time.0);
        let note =
            lease.metadata.annotations.as_ref().and_then(|all| all.get("watchkeep/partitions"));
        let note = note.and_then(|note| serde_json::from_str::<Note>(note).ok());
        if is_the_leaders {
            let is_single =
                !holder.is_empty() && note.is_none_or(|note| note.holder.as_ref() != Some(&holder));
            self.single.push((time.0, is_single.then_some(holder)));
        } else {
            self.members.entry(holder).or_default().extend(note.map(|note| (time.0, note)));
        }
    }

    /// A leader without partitions takes every key from the members.
    fn has(&self, replica: &str, key: &str, time: Timestamp) -> bool {
        if let Some(Some(single)) = at(&self.single, time) {
            return single == replica;
        }
        let hash =
            u64::from_str_radix(&hex::encode(Sha256::digest(key))[..16], 16).unwrap_or_default();
        let note = self.members.get(replica).and_then(|changes| at(changes, time));
        note.is_some_and(|note| note.claims.contains(&(hash % note.count)))
    }

    /// When the replica had the key, for a message.
    fn claims_of(&self, replica: &str, key: &str) -> String {
        let times = self.members.get(replica).into_iter().flatten().map(|(time, _)| *time);
        let mut states = Vec::from_iter(times.map(|time| (time, self.has(replica, key, time))));
        states.dedup_by_key(|state| state.1);
        let words = |(time, has)| format!("{} {time}", if has { "from" } else { "not from" });
        Vec::from_iter(states.into_iter().map(words)).join(", ")
    }

    /// Call it in the order of the log.
    pub fn write(&mut self, replica: &str, key: &str, time: Timestamp) -> Result<()> {
        ensure!(
            self.has(replica, key, time),
            "{replica} wrote {key} at {time} without a claim on it; it had one {}",
            self.claims_of(replica, key)
        );
        if let Some((former, since)) = self
            .writers
            .insert(key.into(), (replica.into(), time))
            .filter(|(former, _)| former != replica)
        {
            let own = self.members.get(&former).into_iter().flatten().map(|(time, _)| *time);
            let mut between = own
                .chain(self.single.iter().map(|(time, _)| *time))
                .filter(|change| (since..=time).contains(change));
            ensure!(
                between.any(|change| !self.has(&former, key, change)),
                "{replica} wrote {key} at {time}, while {former} still had it"
            );
            self.handovers += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_write_needs_a_claim_that_the_last_writer_has_given_up() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut history = History::default();
        for (holder, second, claims) in [("a", 1, &[0][..]), ("b", 3, &[0]), ("a", 5, &[])] {
            let annotations =
                json!({"watchkeep/partitions": json!({"count": 1, "claims": claims}).to_string()});
            let spec = json!({"holderIdentity": holder, "renewTime": at(second)});
            history.lease(
                &serde_json::from_value(
                    json!({"metadata": {"annotations": annotations}, "spec": spec}),
                )
                .unwrap(),
                false,
            );
        }
        let mut allowed = |replica, key, second| history.write(replica, key, at(second)).is_ok();
        assert!(allowed("a", "x", 2) && allowed("a", "y", 2));
        assert!(!allowed("b", "z", 2), "no claim yet");
        assert!(!allowed("b", "x", 4), "both claim it");
        assert!(allowed("b", "y", 6));
        assert!(!allowed("a", "y", 7), "given up");
    }
}
