//! Reading and writing the Lease.

use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1 as api, core::v1::ObjectReference};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::time::timeout;
use watchkeep_informer::{
    ApiError, Key,
    internal::{Kind, decode},
};

use crate::client::{Call, Caller};

/// A Lease's spec. Times are text: they are only compared, and may lie outside any clock's range.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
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

    pub fn duration(&self) -> Duration {
        Duration::from_secs(
            self.lease_duration_seconds.and_then(|s| s.try_into().ok()).unwrap_or(0),
        )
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

    pub fn vacated(self) -> Self {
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
    caller: Caller,
    kind: Kind,
    pub key: Key,
    patience: Duration,
    /// As last seen. Its resource version makes one of two racing writers fail.
    metadata: Option<ObjectMeta>,
}

impl Lock {
    pub fn new(caller: Caller, key: Key, patience: Duration) -> Self {
        Self { caller, kind: Kind::of::<api::Lease>(&()), key, patience, metadata: None }
    }

    pub async fn read(&mut self) -> Result<Option<Record>, ApiError> {
        let lease = match self.call(Call::get(&self.kind, &self.key)).await {
            Err(error) if error.is_not_found() => None,
            other => Some(other?),
        };
        let (metadata, record) = lease.map(|lease| (lease.metadata, lease.spec)).unzip();
        self.metadata = metadata;
        Ok(record)
    }

    pub async fn write(&mut self, record: &Record) -> Result<(), ApiError> {
        let (method, metadata) = match &self.metadata {
            Some(metadata) => (Method::PUT, json!(metadata)),
            None => (Method::POST, json!({"name": self.key.name()})),
        };
        let body = json!({"metadata": metadata, "spec": record});
        let stored = self.call(Call::write(method, &self.kind, &self.key, &body)).await?;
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

    async fn call(&self, call: Call<'_>) -> Result<Lease, ApiError> {
        let reply = timeout(self.patience, self.caller.call(call)).await;
        decode(&self.kind, &reply.map_err(|_| ApiError::silent(self.patience))??)
    }
}
