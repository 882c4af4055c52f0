//! How a leader whose caches keep failing learns that a standby could do better.
//!
//! It offers the Lease in an annotation, and a standby whose caches are in a better state signs that. Only then does the
//! leader stop, so a fault that all replicas share restarts none of them. client-go ignores the annotation.

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Readiness;

const ANNOTATION: &str = "watchkeep/handover";

#[derive(Deserialize, Serialize)]
pub(super) struct Offer {
    /// Other programs keep the annotation when they take over. This shows that it is stale.
    pub holder: String,
    pub readiness: Readiness,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<String>,
}

impl Offer {
    pub fn read(lease: &ObjectMeta, holder: &str) -> Option<Self> {
        let offer: Self =
            serde_json::from_str(lease.annotations.as_ref()?.get(ANNOTATION)?).ok()?;
        (offer.holder == holder).then_some(offer)
    }

    pub fn write(offer: Option<Self>, lease: &mut ObjectMeta) {
        lease.annotations.iter_mut().for_each(|all| drop(all.remove(ANNOTATION)));
        if let Some(offer) = offer {
            let annotations = lease.annotations.get_or_insert_default();
            annotations.insert(ANNOTATION.into(), json!(offer).to_string());
        }
    }
}
