//! The current connection to the admin cluster, as the syncs see it.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;
use tokio::sync::watch;
use watchkeep::{Cluster, Cx, Key, Next, Result, informer::Object};

use super::{
    caches::Caches,
    confirmations::Confirmations,
    decide::view::Views,
    item::Item,
    prerequisites::Prerequisites,
    resources::{AGENT_SECRET, HOME, SYSTEM},
};

/// All that belongs to one content of the agent Secret. It is replaced when that changes.
pub struct Session {
    /// The local cluster's name.
    pub cluster: Arc<str>,
    pub admin: Cluster,
    /// `None` while the local cluster lacks the app config CRD.
    pub caches: Option<Caches>,
    /// By namespace. The supervisor writes them, and then queues each namespace that it changed.
    ///
    /// Syncs go by these and never ask the informers. A sync could otherwise stop at a state that
    /// was over before the supervisor looked, and nothing would queue it again.
    pub views: RwLock<BTreeMap<String, Views>>,
    pub prerequisites: Prerequisites,
    pub confirmations: Confirmations,
}

impl Session {
    /// The item's namespace and its views, if the agent looks after that kind there.
    pub fn serving<'a>(&self, item: &'a Item) -> Option<(&'a str, Views)> {
        let namespace = item.key.namespace()?;
        let views = self.views.read().get(namespace)?.clone();
        views.has(item.kind).then_some((namespace, views))
    }

    /// Reads this cluster's VerrazzanoManagedCluster as a `K`, and fails if there is none.
    pub async fn record<K: Object<DynamicType = ()>>(&self, admin: &Cx) -> Result<K> {
        let key = Key::new(HOME, &self.cluster);
        let absent = || format!("the admin cluster has no VerrazzanoManagedCluster {key}").into();
        admin.get(&key).await?.ok_or_else(absent)
    }
}

/// Why there is no session.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the Secret {SYSTEM}/{AGENT_SECRET} is unusable: {0}")]
pub struct Unusable(pub String);

pub type Current = Result<Arc<Session>, Unusable>;

#[derive(Clone)]
pub struct Link(pub watch::Receiver<Current>);

impl Link {
    /// Runs a sync on the current session, or tells why there is none.
    ///
    /// If the session ends, the sync is cancelled and starts again on the next, so that nothing is
    /// written on the word of old credentials.
    pub async fn run<F: Future>(
        &self,
        sync: impl Fn(Arc<Session>) -> F,
    ) -> Result<F::Output, Unusable> {
        let mut sessions = self.0.clone();
        loop {
            let session = sessions.borrow_and_update().clone()?;
            tokio::select! {
                biased;
                Ok(()) = sessions.changed() => {}
                outcome = sync(session) => return Ok(outcome),
            }
        }
    }

    /// As [`run`](Self::run), for work that can wait for a session, which queues every key again.
    pub async fn with<F: Future<Output = Result<Next>>>(
        &self,
        sync: impl Fn(Arc<Session>) -> F,
    ) -> Result<Next> {
        self.run(sync).await.unwrap_or(Ok(Next::Done))
    }
}
