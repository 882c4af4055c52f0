//! How far a migration has got, in an annotation on the CRD: for people, and for the next leader.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use watchkeep_client::{ApiError, CallVerb, Client, Key};

use crate::crd::{self, Crd};

/// This is a stored format. One that cannot be read only makes the migration begin again.
const ANNOTATION: &str = "watchkeep/storage-migration";
const FIELD_MANAGER: &str = "watchkeep-storage-migration";
const MOST_NAMED: usize = 20;
const LONGEST_CAUSE: usize = 300;

#[derive(Deserialize, Serialize)]
pub(super) struct Progress {
    to: String,
    pub total: usize,
    pub remaining: usize,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    left: BTreeMap<String, String>,
    /// Every object up to this key has been rewritten.
    pub after: Option<String>,
    #[serde(flatten)]
    generation: Generation,
}

/// Work counts for one spec of one CRD. In any other, the storage version may have been changed and changed back.
#[derive(Deserialize, PartialEq, Serialize)]
pub(super) struct Generation {
    generation: Option<i64>,
    uid: Option<String>,
}

impl Generation {
    pub fn of(crd: &Crd) -> Self {
        let metadata = &crd.definition.metadata;
        Self { generation: metadata.generation, uid: metadata.uid.clone() }
    }
}

fn annotation(crd: &Crd) -> Option<&String> {
    crd.definition.metadata.annotations.as_ref()?.get(ANNOTATION)
}

impl Progress {
    pub fn new(crd: &Crd) -> Self {
        let (to, generation) = (crd.storage_version().into(), Generation::of(crd));
        let (total, remaining, left, after) = Default::default();
        Self { to, total, remaining, left, after, generation }
    }

    /// What has been noted for the CRD as it is now.
    pub fn of(crd: &Crd) -> Option<Self> {
        let noted: Self = serde_json::from_str(annotation(crd)?).ok()?;
        (noted.generation == Generation::of(crd)).then_some(noted)
    }

    pub fn name_some_of(&mut self, left: &BTreeMap<Key, String>) {
        let shortened = |cause: &str| cause[..cause.floor_char_boundary(LONGEST_CAUSE)].into();
        let named = left.iter().take(MOST_NAMED);
        self.left = named.map(|(key, cause)| (key.to_string(), shortened(cause))).collect();
    }

    pub async fn store(&self, client: &Client, crd: &Crd) -> Result<(), ApiError> {
        let text = serde_json::to_string(self).expect("it is JSON");
        if annotation(crd) == Some(&text) {
            return Ok(());
        }
        // An apply, so that the field has an owner apart from the rest of what this program writes there.
        let manifest = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": crd.name(), "annotations": {ANNOTATION: text}},
        });
        crd::call(client, crd.name(), CallVerb::Apply(&manifest, FIELD_MANAGER), None)
            .await
            .map(drop)
    }

    pub async fn clear(client: &Client, crd: &Crd) -> Result<(), ApiError> {
        if annotation(crd).is_none() {
            return Ok(());
        }
        let patch = json!({"metadata": {"annotations": {ANNOTATION: Value::Null}}});
        crd::call(client, crd.name(), CallVerb::MergePatch(&patch), None).await.map(drop)
    }
}
