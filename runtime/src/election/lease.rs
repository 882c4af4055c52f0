use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1 as api, core::v1::ObjectReference};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::time::timeout;
use watchkeep_client::{ApiError, Call, Client, Key, Kind, Verb};

/// A Lease's spec. Times stay strings, because they are only compared and may be out of any clock's range.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    holder_identity: Option<String>,
    lease_duration_seconds: Option<i32>,
    acquire_time: Option<String>,
    renew_time: Option<String>,
    lease_transitions: Option<i32>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

fn now() -> Option<String> {
    Some(format!("{:.6}", Timestamp::now()))
}

impl Record {
    pub fn holder(&self) -> &str {
        self.holder_identity.as_deref().unwrap_or("")
    }

    /// `None` if it is missing or not positive.
    pub fn duration(&self) -> Option<Duration> {
        let seconds = u64::try_from(self.lease_duration_seconds?).ok()?;
        (seconds > 0).then(|| Duration::from_secs(seconds))
    }

    /// Whether the holder has released the Lease since `earlier`, as we and client-go do it. Clearing the holder by
    /// hand does not count, because that leaves the duration and the times unchanged.
    pub fn is_released_since(&self, earlier: &Self) -> bool {
        self.holder().is_empty()
            && self.lease_duration_seconds == Some(1)
            && self.acquire_time.is_some()
            && self.acquire_time != earlier.acquire_time
    }

    /// The record with which `identity` creates, renews or takes over the Lease.
    pub fn claim(current: Option<Self>, identity: &str, duration: Duration) -> Self {
        let existed = current.is_some();
        let mut record = current.unwrap_or_default();
        record.renew_time = now();
        record.lease_duration_seconds = Some(duration.as_secs().try_into().unwrap_or(i32::MAX));
        if record.holder() != identity {
            record.holder_identity = Some(identity.into());
            record.acquire_time = record.renew_time.clone();
            let transitions = record.lease_transitions.unwrap_or(0);
            record.lease_transitions = Some(transitions.saturating_add(existed.into()));
        }
        record
    }

    pub fn released(self) -> Self {
        let (holder_identity, lease_duration_seconds) = (Some(String::new()), Some(1));
        Self {
            holder_identity,
            lease_duration_seconds,
            acquire_time: now(),
            renew_time: now(),
            ..self
        }
    }
}

#[derive(Deserialize)]
struct Lease {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Record,
}

pub(super) struct Lock {
    client: Client,
    kind: Kind,
    pub key: Key,
    timeout: Duration,
    /// The Lease's metadata as last seen. Sending its resource version makes one of two racing writers fail.
    pub metadata: Option<ObjectMeta>,
}

impl Lock {
    pub fn new(client: Client, key: Key, timeout: Duration) -> Self {
        Self { client, kind: Kind::of::<api::Lease>(&()), key, timeout, metadata: None }
    }

    pub async fn read(&mut self) -> Result<Option<Record>, ApiError> {
        let lease = match self.call(Verb::Get).await {
            Err(error) if error.is_not_found() => None,
            other => Some(other?),
        };
        let (metadata, record) = lease.map(|lease| (lease.metadata, lease.spec)).unzip();
        self.metadata = metadata;
        Ok(record)
    }

    pub async fn write(&mut self, record: &Record) -> Result<(), ApiError> {
        let metadata =
            self.metadata.as_ref().map_or(json!({"name": self.key.name()}), |m| json!(m));
        let lease = json!({"metadata": metadata, "spec": record});
        let verb = if self.metadata.is_some() { Verb::Replace } else { Verb::Create };
        let stored = self.call(verb(&lease)).await?;
        self.metadata = Some(stored.metadata);
        Ok(())
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.kind.resource.api_version.clone()),
            kind: Some(self.kind.resource.kind.clone()),
            namespace: self.key.namespace().map(Into::into),
            name: Some(self.key.name().into()),
            uid: self.metadata.as_ref().and_then(|metadata| metadata.uid.clone()),
            ..ObjectReference::default()
        }
    }

    async fn call(&self, verb: Verb<'_>) -> Result<Lease, ApiError> {
        let reply =
            timeout(self.timeout, self.client.call(Call::new(&self.kind, &self.key, verb))).await;
        reply.map_err(|_| ApiError::timed_out(self.timeout))??.decode()
    }
}
