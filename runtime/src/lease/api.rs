//! A Lease as the server stores it, and the calls that read and write one.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1 as api;
use kube::{Resource, core::ObjectMeta};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use tokio::time::timeout;
use watchkeep_client::{ApiError, Call, CallVerb, Client, Key, Kind, Received};

use super::records::{Leader, LeaderLease, Version};

/// The default stands for a Lease that does not exist.
#[derive(Clone, Default, Deserialize, Serialize, Resource)]
#[resource(inherit = api::Lease)]
pub(crate) struct Lease {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
}

/// Times stay strings, because they are only compared and may be out of any clock's range.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spec {
    holder_identity: Option<String>,
    lease_duration_seconds: Option<i32>,
    acquire_time: Option<Arc<str>>,
    renew_time: Option<Arc<str>>,
    lease_transitions: Option<i32>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

fn now() -> Option<Arc<str>> {
    Some(format!("{:.6}", Timestamp::now()).into())
}

impl Lease {
    pub fn version(&self) -> Option<Version> {
        self.metadata.resource_version.as_deref().map(Into::into)
    }

    pub fn holder(&self) -> &str {
        self.spec.holder_identity.as_deref().unwrap_or("")
    }

    /// `usual` stands in for one that is missing or not positive.
    pub fn duration(&self, usual: Duration) -> Duration {
        let seconds = self.spec.lease_duration_seconds.filter(|seconds| *seconds > 0);
        seconds.map_or(usual, |seconds| Duration::from_secs(seconds.unsigned_abs().into()))
    }

    /// `None` unless the annotation is JSON of this type.
    pub fn annotation<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.metadata.annotations.as_ref()?.get(name)?).ok()
    }

    /// What the spec alone says, which is all that a program without partitions reads.
    pub fn as_single(&self, usual: Duration) -> LeaderLease {
        let (acquired, renewed) = (self.spec.acquire_time.clone(), self.spec.renew_time.clone());
        let record = match self.holder() {
            "" if self.spec.lease_duration_seconds == Some(1) && acquired.is_some() => {
                Leader::Released
            }
            "" => Leader::Missing,
            holder => Leader::Single { holder: holder.into(), duration: self.duration(usual) },
        };
        LeaderLease { version: self.version(), record, acquired, renewed }
    }

    /// The spec with which `identity` creates, renews or takes over this Lease.
    pub fn claimed(&self, identity: &str, duration: Duration) -> Spec {
        let mut spec = self.spec.clone();
        spec.renew_time = now();
        spec.lease_duration_seconds = Some(duration.as_secs().try_into().unwrap_or(i32::MAX));
        if self.holder() != identity {
            spec.holder_identity = Some(identity.into());
            spec.acquire_time = spec.renew_time.clone();
            let (transitions, exists) =
                (spec.lease_transitions.unwrap_or(0), self.version().is_some());
            spec.lease_transitions = Some(transitions.saturating_add(exists.into()));
        }
        spec
    }

    /// The spec that makes this Lease say `record`, as client-go would write it.
    pub fn spec_for(&self, record: &Leader) -> Spec {
        match record {
            Leader::Single { holder, duration } => self.claimed(holder, *duration),
            Leader::Partitioned(term) => self.claimed(&term.holder, term.published),
            Leader::Released | Leader::Missing => Spec {
                holder_identity: Some(String::new()),
                lease_duration_seconds: Some(1),
                acquire_time: now(),
                renew_time: now(),
                ..self.spec.clone()
            },
        }
    }
}

/// How a compare-and-swap has ended, with the Lease as it is now.
pub(crate) struct Swapped {
    pub is_stored: bool,
    pub lease: Lease,
}

#[derive(Clone)]
pub(crate) struct LeaseClient {
    pub(super) client: Client,
    pub(super) timeout: Duration,
}

impl LeaseClient {
    pub async fn get(&self, key: &Key) -> Result<Lease, ApiError> {
        match self.call(key, CallVerb::Get).await {
            Err(error) if error.is_not_found() => Ok(Lease::default()),
            reply => reply?.decode(),
        }
    }

    /// After an error the outcome is unknown.
    pub async fn swap(&self, key: &Key, verb: CallVerb<'_>) -> Result<Swapped, ApiError> {
        Ok(match self.write(key, verb).await? {
            Some(reply) => Swapped { is_stored: true, lease: reply.decode()? },
            None => Swapped { is_stored: false, lease: self.get(key).await? },
        })
    }

    /// Returns `None` if the Lease has changed or gone since the version that is written over.
    pub async fn write(&self, key: &Key, verb: CallVerb<'_>) -> Result<Option<Received>, ApiError> {
        match self.call(key, verb).await {
            Err(error) if error.code() == Some(409) || error.is_not_found() => Ok(None),
            reply => reply.map(Some),
        }
    }

    async fn call(&self, key: &Key, verb: CallVerb<'_>) -> Result<Received, ApiError> {
        let kind = Kind::of::<Lease>(&());
        let reply = timeout(self.timeout, self.client.call(Call::new(&kind, key, verb))).await;
        reply.map_err(|_| ApiError::timed_out(self.timeout))?
    }
}
