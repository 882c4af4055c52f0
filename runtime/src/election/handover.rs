//! How a leader whose caches keep failing learns that a standby could do better.
//!
//! It offers the Lease in an annotation, and a standby whose caches are in a better state signs that. Only then does the
//! leader stop, so a fault that all replicas share restarts none of them. client-go ignores the annotation.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::lease::{Identity, Lease, Readiness};

const ANNOTATION: &str = "watchkeep/handover";

#[derive(Deserialize, Serialize)]
pub(super) struct Offer {
    /// Other programs keep the annotation when they take over. This shows that it is stale.
    holder: Identity,
    readiness: Readiness,
    #[serde(skip_serializing_if = "Option::is_none")]
    successor: Option<Identity>,
}

impl Offer {
    fn read(lease: &Lease) -> Option<Self> {
        lease.annotation(ANNOTATION).filter(|offer: &Self| *offer.holder == *lease.holder())
    }

    /// The Lease with our signature, if its leader offers it and can do less than we could.
    pub fn accept(lease: &Lease, us: &Identity, readiness: Readiness) -> Option<Lease> {
        let offer =
            Self::read(lease).filter(|it| it.successor.is_none() && it.readiness < readiness)?;
        let mut lease = lease.clone();
        Self::write(Some(Self { successor: Some(us.clone()), ..offer }), &mut lease);
        Some(lease)
    }

    /// Makes or withdraws the leader's offer, unless a standby has accepted it. Returns whether one has.
    pub fn update(lease: &mut Lease, us: &Identity, offered: Option<Readiness>) -> bool {
        let is_accepted = Self::read(lease)
            .zip(offered)
            .is_some_and(|(offer, now)| offer.successor.is_some() && now <= offer.readiness);
        if !is_accepted {
            let offer = |readiness| Self { holder: us.clone(), readiness, successor: None };
            Self::write(offered.map(offer), lease);
        }
        is_accepted
    }

    pub fn write(offer: Option<Self>, Lease { metadata, .. }: &mut Lease) {
        metadata.annotations.iter_mut().for_each(|all| drop(all.remove(ANNOTATION)));
        if let Some(offer) = offer {
            let annotations = metadata.annotations.get_or_insert_default();
            annotations.insert(ANNOTATION.into(), json!(offer).to_string());
        }
    }
}
