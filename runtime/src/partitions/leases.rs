//! The protocol's records as Leases. Their names and their annotation are a stored format.

use std::{sync::Arc, time::Duration};

use kube::core::params::{DeleteParams, Preconditions};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use sha2::{Digest, Sha256};
use watchkeep_client::{ApiError, CallVerb, Key, Query};
use watchkeep_informer::{Informer, Informers};

use super::protocol::{Member, Outcome, Stored, View, Write};
use crate::lease::{
    Candidate, Identity, Leader, LeaderLease, Lease, LeaseClient, Scheme, Spec, Swap, Swapped,
    Term, Version,
};

const ANNOTATION: &str = "watchkeep/partitions";
const FORMAT: u32 = 1;
/// With the suffix of a member, a name must fit in 253 characters.
const LONGEST_PREFIX: usize = 200;

/// The JSON in the annotation.
#[derive(Deserialize, Serialize)]
struct Note<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct LeaderNote {
    /// A program without partitions keeps the annotation when it takes over. This shows that it is stale.
    holder: Identity,
    #[serde(flatten)]
    scheme: Scheme,
    duration_seconds: u32,
    vacant: bool,
}

/// `None` unless the Lease has the annotation, in our format.
fn note<T: DeserializeOwned>(lease: &Lease) -> Option<T> {
    let Note { format, content } = lease.annotation(ANNOTATION)?;
    (format == FORMAT).then_some(content)
}

fn as_leader(lease: &Lease, usual: Duration) -> LeaderLease {
    let mut leader = lease.as_single(usual);
    if let Some(LeaderNote { holder, scheme, duration_seconds, vacant }) = note(lease)
        && leader.record.holder() == Some(&holder)
    {
        let (duration, published) =
            (Duration::from_secs(duration_seconds.into()), lease.duration(usual));
        leader.record =
            Leader::Partitioned(Term { holder, scheme, duration, published, is_vacant: vacant });
    }
    leader
}

/// A member whose annotation we cannot read may be serving any key.
fn as_member(lease: &Lease, usual: Duration) -> Option<Stored> {
    let member = note(lease).unwrap_or_else(|| Member { claims: [0].into(), ..Member::default() });
    let record = Member { duration: lease.duration(usual), ..member };
    Some(Stored { version: lease.version()?, record })
}

pub(super) struct Leases {
    client: LeaseClient,
    leader: Key,
    /// Of the whole namespace, since one watch must show the leader's Lease and the members' in one order.
    pub informer: Informer<Lease>,
    usual: Duration,
}

impl Leases {
    pub fn new(us: &Candidate, informers: &Informers) -> Self {
        // No sync reads it, and the protocol dates its views by itself.
        let informer = informers
            .of()
            .matching(Query::all().namespace(us.key.namespace().unwrap_or_default()))
            .triggers_only()
            .start();
        Self {
            client: us.client.clone(),
            leader: us.key.clone(),
            informer,
            usual: us.timing.lease_duration,
        }
    }

    fn key_of(&self, member: &str) -> Key {
        let leader = self.leader.name();
        let prefix = leader[..leader.floor_char_boundary(LONGEST_PREFIX)].trim_end_matches('.');
        let digest = Sha256::digest(format!("{leader}/{member}"));
        self.leader.sibling(&format!("{prefix}-member-{}", hex::encode(&digest[..8])))
    }

    /// `None` until the Leases have been listed.
    pub fn view(&self) -> Option<View> {
        let mut view = self.informer.has_synced().then(View::default)?;
        for lease in self.informer.list().readable() {
            let (key, holder) = (Key::of(&lease), lease.holder());
            if key == self.leader {
                view.leader = as_leader(&lease, self.usual);
            } else if key == self.key_of(holder) {
                view.members
                    .extend(as_member(&lease, self.usual).map(|member| (holder.into(), member)));
            }
        }
        Some(view)
    }

    pub fn uid(&self) -> Option<String> {
        self.cached(&self.leader).metadata.uid.clone()
    }

    fn cached(&self, key: &Key) -> Arc<Lease> {
        self.informer.get(key).ok().flatten().unwrap_or_default()
    }

    /// After an error the outcome is unknown.
    pub async fn send(&self, write: &Write) -> Result<Outcome, ApiError> {
        let mut view = View::default();
        let swapped = match write {
            Write::Leader(Swap { over, record }) => {
                let note = record.term().map(|term| LeaderNote {
                    holder: term.holder.clone(),
                    scheme: term.scheme.clone(),
                    duration_seconds: term.duration.as_secs().try_into().unwrap_or(u32::MAX),
                    vacant: term.is_vacant,
                });
                let spec = self.cached(&self.leader).spec_for(record);
                let swapped = self.store(&self.leader, over, spec, note).await?;
                view.leader = as_leader(&swapped.lease, self.usual);
                swapped
            }
            Write::Member { identity, over, record } => {
                let key = self.key_of(identity);
                let spec = self.cached(&key).claimed(identity, record.duration);
                let swapped = self.store(&key, over, spec, Some(record)).await?;
                if let Some(mut member) = as_member(&swapped.lease, self.usual) {
                    // With another holder, the others no longer count it as this member's.
                    member.record.is_gone |= swapped.lease.holder() != &**identity;
                    view.members.insert(identity.clone(), member);
                }
                swapped
            }
            Write::Delete { identity, over } => {
                let unchanged =
                    Preconditions { resource_version: Some(over.to_string()), uid: None };
                let delete = DeleteParams::default().preconditions(unchanged);
                self.client.write(&self.key_of(identity), CallVerb::Delete(&delete)).await?;
                return Ok(Outcome::Unknown);
            }
        };
        Ok(if swapped.is_stored {
            Outcome::Stored(swapped.lease.version())
        } else {
            Outcome::Conflict(view)
        })
    }

    /// A patch, so that what others have put on the Lease stays.
    async fn store(
        &self,
        key: &Key,
        over: &Option<Version>,
        spec: Spec,
        note: Option<impl Serialize>,
    ) -> Result<Swapped, ApiError> {
        let note = note.map(|content| json!(Note { format: FORMAT, content }).to_string());
        let metadata =
            json!({"name": key.name(), "resourceVersion": over, "annotations": {ANNOTATION: note}});
        let lease = json!({"metadata": metadata, "spec": spec});
        let verb =
            if over.is_some() { CallVerb::MergePatch(&lease) } else { CallVerb::Create(&lease) };
        self.client.swap(key, verb).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: Duration = Duration::from_secs(15);

    fn lease(holder: &str, seconds: u32, note: &str) -> Lease {
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "acquireTime": "then"});
        serde_json::from_value(
            json!({"metadata": {"resourceVersion": "1", "annotations": {ANNOTATION: note}}, "spec": spec}),
        )
        .unwrap()
    }

    #[test]
    fn a_leaders_annotation_counts_only_for_its_holder_and_in_our_format() {
        let note = r#"{"format":1,"holder":"a","count":64,"layout":"x","durationSeconds":15,"vacant":true,"later":1}"#;
        let (scheme, published) = (Scheme { count: 64, layout: "x".into() }, USUAL * 3);
        let term = Term { holder: "a".into(), scheme, duration: USUAL, published, is_vacant: true };
        let single = |holder: &str| Leader::Single { holder: holder.into(), duration: published };
        for (lease, expected) in [
            (lease("a", 45, note), Leader::Partitioned(term)),
            (lease("b", 45, note), single("b")),
            (lease("a", 45, &note.replace(":1,", ":2,")), single("a")),
            (lease("", 1, note), Leader::Released),
            (lease("", 45, note), Leader::Missing),
        ] {
            assert_eq!(as_leader(&lease, USUAL).record, expected);
        }
    }

    #[test]
    fn a_member_in_a_later_format_blocks_every_partition() {
        let note = r#"{"format":1,"serial":7,"count":64,"layout":"x","readiness":"all","claims":[3,5],"gone":false}"#;
        let scheme = Scheme { count: 64, layout: "x".into() };
        let ours = as_member(&lease("a", 15, note), USUAL).unwrap().record;
        assert!(!ours.is_capped);
        assert!(ours.serial == 7 && ours.overlaps(&scheme, 5) && !ours.overlaps(&scheme, 4));
        for other in [&note.replace(":1,", ":2,"), "{", ""] {
            assert!(as_member(&lease("a", 15, other), USUAL).unwrap().record.overlaps(&scheme, 4));
        }
    }
}
