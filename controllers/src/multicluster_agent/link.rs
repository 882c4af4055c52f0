//! The current connection to the admin cluster, as the syncs see it.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;
use watchkeep::{Cluster, Next, Result};

use super::{caches::Caches, item::Item};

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
