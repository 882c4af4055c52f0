//! Starting everything, and stopping it in order.

use std::{collections::BTreeSet, sync::Arc};

use sha2::{Digest, Sha256};
use tokio::{task::JoinSet, time::timeout};
use watchkeep_informer::{Key, Selector};

use super::{Manager, builder::UNNAMED, pages::Pages, server};
use crate::{
    Connector, RunError,
    controller::{Running, Surroundings},
    election::Elector,
};

impl Manager {
    /// Runs until SIGTERM or SIGINT, then stops as [`run_until`](Self::run_until) describes.
    ///
    /// Cancelling stops everything at once, and the two signals stay caught.
    pub async fn run(self) -> Result<(), RunError> {
        self.run_until(stop_signal().map_err(RunError::Signals)?).await
    }

    /// Runs until `shutdown` completes, or leadership is lost.
    ///
    /// On shutdown it starts no more syncs, gives the running ones and their Events the graceful shutdown
    /// timeout, releases the Lease, and closes the endpoints last. An unreachable server or a cache that
    /// does not sync never ends it. Cancelling stops everything at once, and leaves the Lease to expire.
    pub async fn run_until(self, shutdown: impl Future<Output = ()>) -> Result<(), RunError> {
        let mut elector = self.elector()?;
        let Self { around, connector, registry, listeners, fence, controllers, tasks, .. } = self;
        let _stop_on_cancel = around.stop.clone().drop_guard();

        let mut pages = Pages {
            registry,
            informers: connector.informer_metrics.clone(),
            needs: Vec::new(),
            queues: Vec::new(),
            election: elector.as_ref().map(|elector| elector.obstacle.clone()),
            fence,
            stopping: around.stop.clone(),
        };
        let mut lives = JoinSet::new();
        for controller in controllers {
            let name = controller.name.clone();
            let Running { needs, report, life } = controller.prepare(&around);
            pages.needs.push((name, needs));
            pages.queues.push(report);
            lives.spawn(life);
        }
        let pages = Arc::new(pages);
        let mut background = JoinSet::from_iter(tasks);
        for (endpoint, listener) in listeners {
            background.spawn(server::serve(listener, endpoint, pages.clone()));
        }

        let lose_leadership = async {
            match &mut elector {
                Some(elector) => elector.lead(|| around.leading.cancel()).await,
                None => {
                    around.leading.cancel();
                    std::future::pending().await
                }
            }
        };
        // The Lease is renewed all through the drain.
        let outcome = tokio::select! {
            biased;
            () = lose_leadership => Err(RunError::LeadershipLost),
            outcome = supervise(shutdown, &around, &connector, &mut lives, &mut background) => outcome,
        };
        around.stop.cancel();
        lives.shutdown().await;
        if let Some(elector) = &mut elector {
            if !matches!(outcome, Err(RunError::LeadershipLost)) {
                elector.release().await;
            }
            elector.flush().await;
        }
        outcome
    }

    fn elector(&self) -> Result<Option<Elector>, RunError> {
        let mut names = BTreeSet::new();
        if let Some(twin) = self.controllers.iter().find(|c| !names.insert(&*c.name)) {
            return Err(RunError::DuplicateName(twin.name.to_string()));
        }
        let Surroundings { settings, cluster, .. } = &self.around;
        let id = settings.leader_election_id.clone();
        let id = id.unwrap_or_else(|| default_lease_name(&self.name, names, &self.shard));
        let client = cluster.client();
        let namespace = settings.leader_election_namespace.as_deref();
        let lease = Key::new(namespace.unwrap_or(client.default_namespace()), &id);
        Ok(settings.leader_elect.then(|| {
            let (identity, fence) = (self.identity.clone(), self.fence.clone());
            Elector::new(cluster, lease, identity, settings.clone(), fence, &self.election_metrics)
        }))
    }
}

/// Replicas that serve the same objects must agree on it, from one version of a program to the next.
fn default_lease_name(program: &str, controllers: BTreeSet<&str>, shard: &Selector) -> String {
    let duties = match program {
        UNNAMED => format!("{}\n{shard}", Vec::from_iter(controllers).join(",")),
        _ if shard.is_empty() => return program.into(),
        _ => shard.to_string(),
    };
    format!("{program}-{}", crate::hex(&Sha256::digest(duties)[..5]))
}

/// Waits for the shutdown or a panic, then for the running syncs.
async fn supervise(
    shutdown: impl Future<Output = ()>,
    around: &Surroundings,
    connector: &Connector,
    lives: &mut JoinSet<()>,
    background: &mut JoinSet<()>,
) -> Result<(), RunError> {
    let outcome = tokio::select! {
        () = shutdown => Ok(()),
        error = first_panic(lives) => Err(error),
        error = first_panic(background) => Err(error),
    };
    tracing::info!("shutting down");
    around.stop.cancel();
    let drain = async {
        while lives.join_next().await.is_some() {}
        connector.flush_events().await;
    };
    if timeout(around.settings.graceful_shutdown_timeout, drain).await.is_err() {
        tracing::warn!("gave up waiting for running syncs and their Events");
    }
    outcome
}

async fn first_panic(tasks: &mut JoinSet<()>) -> RunError {
    while let Some(ended) = tasks.join_next().await {
        if let Err(error) = ended {
            return RunError::Task(error);
        }
    }
    std::future::pending().await
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut term, mut int) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = int.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut ctrl_c = tokio::signal::windows::ctrl_c()?;
    Ok(async move { ctrl_c.recv().await.unwrap_or(()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_program_keeps_its_lease_when_it_gains_a_controller() {
        let lease = |program, controllers: &[&str], shard: &str| {
            default_lease_name(
                program,
                controllers.iter().copied().collect(),
                &shard.parse().unwrap(),
            )
        };
        assert_eq!(lease("shop", &["a", "b"], ""), "shop");
        assert_eq!(lease("shop", &["a"], "half=1"), lease("shop", &["a", "b"], "half=1"));
        assert_ne!(lease("shop", &["a"], "half=1"), lease("shop", &["a"], "half=2"));
        assert_ne!(lease(UNNAMED, &["a"], ""), lease(UNNAMED, &["b"], ""));
    }
}
