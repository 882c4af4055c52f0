//! One step of churn.

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{Clusters, Outcome, Target};

/// Drawn from the seed alone, never from the cluster's state, so that a seed replays.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Creates the object, or replaces each of the given fields. Finalizers and status stay.
    Put(Target, Value),
    /// The same name with a new UID, unless a finalizer holds the old object.
    Recreate(Target, Value),
    Delete(Target),
    Merge(Target, Value),
    /// Replaces the status whole.
    Status(Target, Value),
    MergeStatus(Target, Value),
    /// Makes an object invalid or undecodable, until the second change mends it after the bout.
    Spoil(Box<[Change; 2]>),
}

impl Change {
    /// Spoils and mends by merge patch.
    pub fn spoil(target: Target, harm: Value, mend: Value) -> Self {
        Self::Spoil(Box::new([Self::Merge(target.clone(), harm), Self::Merge(target, mend)]))
    }

    /// Keeps an object from going until the bout ends, as another controller's finalizer would.
    pub fn hold(target: Target) -> Self {
        let finalizers = |list: Value| json!({"metadata": {"finalizers": list}});
        Self::spoil(target, finalizers(json!(["soak.watchkeep/hold"])), finalizers(Value::Null))
    }

    pub fn mend(&self) -> Option<&Self> {
        if let Self::Spoil(pair) = self { Some(&pair[1]) } else { None }
    }

    pub async fn apply(&self, clusters: &Clusters) -> Result<Outcome> {
        let api = |target: &Target| clusters.on(target.side);
        let status = |target: &Target| format!("{}/status", target.path());
        match self {
            Self::Put(target, object) => put(clusters, target, object).await,
            Self::Recreate(target, object) => {
                api(target).delete(&target.path()).await?;
                api(target).create(target, object.clone()).await
            }
            Self::Delete(target) => api(target).delete(&target.path()).await,
            Self::Merge(target, patch) => api(target).merge(&target.path(), patch).await,
            Self::Status(target, whole) => {
                api(target).json_patch(&status(target), &json!([set("/status", whole)])).await
            }
            Self::MergeStatus(target, patch) => {
                api(target).merge(&status(target), &json!({"status": patch})).await
            }
            Self::Spoil(pair) => Box::pin(pair[0].apply(clusters)).await,
        }
    }
}

async fn put(clusters: &Clusters, target: &Target, object: &Value) -> Result<Outcome> {
    let fields = ["/metadata/labels", "/metadata/annotations", "/spec", "/type", "/data"];
    let operations = fields.iter().filter_map(|path| Some(set(path, object.pointer(path)?)));
    let api = clusters.on(target.side);
    match api.json_patch(&target.path(), &operations.collect()).await? {
        Outcome::Absent => api.create(target, object.clone()).await,
        outcome => Ok(outcome),
    }
}

fn set(path: &str, value: &Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}
