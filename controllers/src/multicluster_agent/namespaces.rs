//! Which local namespaces the agent looks after.

use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;
use watchkeep::{Informer, Key};

use super::resources::{HOME, is_managed};

/// The local Namespaces.
#[derive(Clone)]
pub struct Namespaces(pub Informer<PartialObjectMeta<Namespace>>);

fn takes_copies(namespace: &PartialObjectMeta<Namespace>) -> bool {
    is_managed(namespace) && namespace.metadata.deletion_timestamp.is_none()
}

impl Namespaces {
    pub fn managed(&self) -> impl Iterator<Item = String> {
        let all = self.0.list().readable().into_iter();
        all.filter(|namespace| takes_copies(namespace)).filter_map(|ns| ns.metadata.name.clone())
    }

    pub fn has_home(&self) -> bool {
        matches!(self.0.get(&Key::named(HOME)), Ok(Some(_)))
    }
}
