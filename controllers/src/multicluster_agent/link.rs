//! The current connection to the admin cluster, as the syncs see it.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;
use parking_lot::Mutex;
use tokio::sync::watch;
use watchkeep::{Cluster, Informer, Key, Next, Result};

use super::{
    caches::Caches,
    resources::{HOME, is_managed},
    wrapper::{Item, Kind},
};

/// All that belongs to one content of the agent Secret. It is replaced whole, never edited.
pub struct Session {
    /// The local cluster's name.
    pub cluster: Arc<str>,
    pub admin: Cluster,
    /// `None` while the local cluster lacks the app config CRD.
    pub caches: Option<Caches>,
    /// The Secrets and Components in use that have had their turn, whether or not it went well.
    pub attempted: Mutex<HashSet<Item>>,
}

#[derive(Clone)]
pub struct Link(pub watch::Receiver<Option<Arc<Session>>>);

impl Link {
    /// Runs a sync on the current session, if there is one.
    ///
    /// It is cancelled if the session ends, so that nothing is written on the word of old
    /// credentials. The next session queues every key again.
    pub async fn with<F: Future<Output = Result<()>>>(
        &self,
        sync: impl FnOnce(Arc<Session>) -> F,
    ) -> Result<Next> {
        let mut sessions = self.0.clone();
        let Some(session) = sessions.borrow_and_update().clone() else { return Ok(Next::Done) };
        tokio::select! {
            biased;
            _ = sessions.changed() => Ok(Next::Done),
            outcome = sync(session) => outcome.map(|()| Next::Done),
        }
    }
}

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

    /// The item's namespace, if the agent looks after that kind there.
    pub fn serving<'a>(&self, item: &'a Item) -> Option<&'a str> {
        item.key.namespace().filter(|&name| match item.kind {
            Kind::Project => name == HOME && self.has_home(),
            _ => matches!(self.0.get(&Key::named(name)), Ok(Some(found)) if takes_copies(&found)),
        })
    }
}
