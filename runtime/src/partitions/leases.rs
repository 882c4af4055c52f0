//! The protocol's records as Leases. Their names and their annotation are a stored format.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::{coordination::v1 as api, core::v1::ObjectReference};
use kube::{
    Resource,
    core::{
        ObjectMeta,
        params::{DeleteParams, Preconditions},
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use watchkeep_client::{ApiError, Call, Client, Key, Kind, Query, Received, Verb};
use watchkeep_informer::{Informer, Informers};

use super::{
    Partition,
    protocol::{Identity, Leader, Member, Outcome, Scheme, Stored, Term, Version, View, Write},
};
use crate::election::{Readiness, Record};

const ANNOTATION: &str = "watchkeep/partitions";
const FORMAT: u32 = 1;
/// With the suffix of a member, a name must fit in 253 characters.
const LONGEST_PREFIX: usize = 200;

#[derive(Clone, Deserialize, Resource)]
#[resource(inherit = api::Lease)]
pub(super) struct Lease {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Record,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct LeaderNote {
    format: u32,
    /// A program without partitions keeps the annotation when it takes over. This shows that it is stale.
    holder: Identity,
    count: u16,
    layout: Identity,
    duration_seconds: u32,
    vacant: bool,
}

#[derive(Deserialize, Serialize)]
struct MemberNote {
    format: u32,
    serial: u64,
    count: u16,
    layout: Identity,
    readiness: Readiness,
    claims: BTreeSet<Partition>,
    gone: bool,
    #[serde(default)]
    capped: bool,
}

impl Lease {
    /// `None` unless it has the annotation, in our format.
    fn note<T: DeserializeOwned>(&self) -> Option<T> {
        let note: Value =
            serde_json::from_str(self.metadata.annotations.as_ref()?.get(ANNOTATION)?).ok()?;
        serde_json::from_value(Some(note).filter(|note| note["format"] == FORMAT)?).ok()
    }

    fn stored<T>(&self, record: T) -> Stored<T> {
        Stored {
            version: self.metadata.resource_version.as_deref().unwrap_or_default().into(),
            record,
        }
    }

    fn as_leader(&self, usual: Duration) -> Stored<Leader> {
        let (holder, published) = (self.spec.holder(), self.spec.duration().unwrap_or(usual));
        self.stored(match self.note::<LeaderNote>().filter(|note| *note.holder == *holder) {
            _ if self.spec.is_released_since(&Record::default()) => Leader::Released,
            _ if holder.is_empty() => Leader::Missing,
            None => Leader::Single { holder: holder.into(), duration: published },
            Some(LeaderNote { holder, count, layout, duration_seconds, vacant, .. }) => {
                let (scheme, duration) =
                    (Scheme { count, layout }, Duration::from_secs(duration_seconds.into()));
                Leader::Partitioned(Term { holder, scheme, duration, published, is_vacant: vacant })
            }
        })
    }

    /// A member whose annotation we cannot read may be serving any key.
    fn as_member(&self, usual: Duration) -> Stored<Member> {
        let duration = self.spec.duration().unwrap_or(usual);
        self.stored(match self.note() {
            Some(MemberNote { serial, count, layout, readiness, claims, gone, capped, .. }) => {
                Member {
                    serial,
                    duration,
                    scheme: Scheme { count, layout },
                    readiness,
                    claims,
                    is_gone: gone,
                    is_capped: capped,
                }
            }
            None => Member {
                serial: 0,
                duration,
                scheme: Scheme::default(),
                readiness: Readiness::Nothing,
                claims: [0].into(),
                is_gone: false,
                is_capped: false,
            },
        })
    }
}

pub(super) struct Leases {
    client: Client,
    pub leader: Key,
    /// Of the whole namespace, since one watch must show the leader's Lease and the members' in one order.
    pub informer: Informer<Lease>,
    usual_duration: Duration,
    call_timeout: Duration,
}

impl Leases {
    pub fn new(
        client: Client,
        informers: &Informers,
        leader: Key,
        usual_duration: Duration,
        call_timeout: Duration,
    ) -> Self {
        // No sync reads it, and the protocol dates its views by itself.
        let informer = informers
            .of()
            .matching(Query::all().namespace(leader.namespace().unwrap_or_default()))
            .triggers_only()
            .start();
        Self { client, leader, informer, usual_duration, call_timeout }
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
            let (key, holder) = (Key::of(&lease), lease.spec.holder());
            if key == self.leader {
                view.leader = Some(lease.as_leader(self.usual_duration));
            } else if key == self.key_of(holder) {
                view.members.insert(holder.into(), lease.as_member(self.usual_duration));
            }
        }
        Some(view)
    }

    pub fn reference(&self) -> ObjectReference {
        let cached = self.informer.get(&self.leader).ok().flatten();
        cached.map(|lease| lease.object_ref(&())).unwrap_or_default()
    }

    /// After an error the outcome is unknown.
    pub async fn send(&self, write: &Write) -> Result<Outcome, ApiError> {
        let (key, sent) = match write {
            Write::Leader { over, record } => {
                let (spec, note) = self.leader_fields(record);
                (self.leader.clone(), self.store(&self.leader, over, spec, note).await)
            }
            Write::Member { identity, over, record } => {
                let (
                    key,
                    Member { serial, duration, scheme, readiness, claims, is_gone, is_capped },
                ) = (self.key_of(identity), record.clone());
                let note = MemberNote {
                    format: FORMAT,
                    serial,
                    count: scheme.count,
                    layout: scheme.layout,
                    readiness,
                    claims,
                    gone: is_gone,
                    capped: is_capped,
                };
                let spec = Record::claim(self.cached(&key), identity, duration);
                let sent = self.store(&key, over, spec, Some(json!(note))).await;
                (key, sent)
            }
            Write::Delete { identity, over } => {
                let unchanged =
                    Preconditions { resource_version: Some(over.to_string()), uid: None };
                return match self
                    .call(
                        &self.key_of(identity),
                        Verb::Delete(&DeleteParams::default().preconditions(unchanged)),
                    )
                    .await
                {
                    Err(error) if !has_moved_on(&error) => Err(error),
                    _ => Ok(Outcome::Unknown),
                };
            }
        };
        match sent {
            Err(error) if has_moved_on(&error) => {
                self.current(&key, write).await.map(Outcome::Conflict)
            }
            sent => {
                Ok(Outcome::Stored(sent?.metadata()?.resource_version.unwrap_or_default().into()))
            }
        }
    }

    fn cached(&self, key: &Key) -> Option<Record> {
        self.informer.get(key).ok()?.map(|lease| lease.spec.clone())
    }

    fn leader_fields(&self, record: &Leader) -> (Record, Option<Value>) {
        let cached = self.cached(&self.leader);
        let Some(Term { holder, scheme, duration, published, is_vacant }) = record.term().cloned()
        else {
            return (cached.unwrap_or_default().released(), None);
        };
        let (spec, duration_seconds) = (
            Record::claim(cached, &holder, published),
            duration.as_secs().try_into().unwrap_or(u32::MAX),
        );
        let note = LeaderNote {
            format: FORMAT,
            holder,
            count: scheme.count,
            layout: scheme.layout,
            duration_seconds,
            vacant: is_vacant,
        };
        (spec, Some(json!(note)))
    }

    /// A patch, so that what others have put on the Lease stays.
    async fn store(
        &self,
        key: &Key,
        over: &Option<Version>,
        spec: Record,
        note: Option<Value>,
    ) -> Result<Received, ApiError> {
        let annotations = json!({ANNOTATION: note.map(|note| note.to_string())});
        let lease = json!({"metadata": {"name": key.name(), "resourceVersion": over, "annotations": annotations}, "spec": spec});
        self.call(key, if over.is_some() { Verb::MergePatch(&lease) } else { Verb::Create(&lease) })
            .await
    }

    async fn current(&self, key: &Key, write: &Write) -> Result<View, ApiError> {
        let mut view = View::default();
        let lease: Lease = match self.call(key, Verb::Get).await {
            Err(error) if error.is_not_found() => return Ok(view),
            reply => reply?.decode()?,
        };
        let Write::Member { identity, .. } = write else {
            return Ok(View { leader: Some(lease.as_leader(self.usual_duration)), ..view });
        };
        let mut member = lease.as_member(self.usual_duration);
        // With another holder, the others no longer count it as this member's.
        member.record.is_gone |= lease.spec.holder() != &**identity;
        view.members.insert(identity.clone(), member);
        Ok(view)
    }

    async fn call(&self, key: &Key, verb: Verb<'_>) -> Result<Received, ApiError> {
        let reply = timeout(
            self.call_timeout,
            self.client.call(Call::new(&Kind::of::<Lease>(&()), key, verb)),
        )
        .await;
        reply.map_err(|_| ApiError::timed_out(self.call_timeout))?
    }
}

fn has_moved_on(error: &ApiError) -> bool {
    error.code() == Some(409) || error.is_not_found()
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: Duration = Duration::from_secs(15);

    fn lease(holder: &str, seconds: u32, note: &str) -> Lease {
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "acquireTime": "then"});
        serde_json::from_value(
            json!({"metadata": {"annotations": {ANNOTATION: note}}, "spec": spec}),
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
            assert_eq!(lease.as_leader(USUAL).record, expected);
        }
    }

    #[test]
    fn a_member_in_a_later_format_blocks_every_partition() {
        let note = r#"{"format":1,"serial":7,"count":64,"layout":"x","readiness":"all","claims":[3,5],"gone":false}"#;
        let scheme = Scheme { count: 64, layout: "x".into() };
        let ours = lease("a", 15, note).as_member(USUAL).record;
        assert!(!ours.is_capped);
        assert!(ours.serial == 7 && ours.overlaps(&scheme, 5) && !ours.overlaps(&scheme, 4));
        for other in [&note.replace(":1,", ":2,"), "{", ""] {
            assert!(lease("a", 15, other).as_member(USUAL).record.overlaps(&scheme, 4));
        }
    }
}
