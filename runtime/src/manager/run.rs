//! Starting everything, and stopping it in order.

use std::{collections::BTreeSet, sync::Arc};

use futures::{FutureExt, future::join_all};
use sha2::{Digest, Sha256};
use tokio::{task::JoinSet, time::timeout};
use watchkeep_informer::{Key, Selector, diagnostics::Monitor};

use super::{Manager, builder::DEFAULT_NAME};
use crate::{
    Connector, RunError,
    controller::{Environment, Running},
    election::{Elector, Readiness, Role},
    endpoints::{self, Authorizer, Pages},
};

impl Manager {
    /// Runs until SIGTERM or SIGINT, then stops as [`run_until`](Self::run_until) describes.
    ///
    /// SIGHUP is logged and ignored. Cancelling stops everything at once, and the signals stay caught.
    pub async fn run(self) -> Result<(), RunError> {
        self.run_until(stop_signal().map_err(RunError::Signals)?).await
    }

    /// Runs until `shutdown` completes, or leadership is lost.
    ///
    /// On shutdown it starts no more syncs, gives the running ones and their Events the graceful shutdown
    /// timeout, releases the Lease, waits for the webhooks' traffic to leave, and closes the endpoints last. An unreachable server or a cache that
    /// does not sync never ends it. Cancelling stops everything at once, and leaves the Lease to expire.
    ///
    /// Under the `manifests` subcommand it prints the manifests and returns.
    #[cfg_attr(not(feature = "webhooks"), expect(unused_mut))]
    pub async fn run_until(mut self, shutdown: impl Future<Output = ()>) -> Result<(), RunError> {
        let mut elector = self.elector()?;
        if let Some(install) = &self.environment.settings.install {
            return self.print_manifests(install);
        }
        #[cfg(feature = "webhooks")]
        let webhooks = self.start_webhooks().await?;
        let Self { environment, connector, registry, listeners, fence, controllers, tasks, .. } =
            self;
        let _stop_on_cancel = environment.stop.clone().drop_guard();

        let mut pages = Pages {
            registry,
            informers: connector.informer_metrics.clone(),
            client: environment.cluster.0.client.clone(),
            needs: Vec::new(),
            queues: Vec::new(),
            election: elector.as_ref().map(|elector| elector.problem.clone()),
            fence,
            stopping: environment.stop.clone(),
            converted: Vec::new(),
            readiness: self.readiness,
            liveness: self.liveness,
            authorizer: environment
                .settings
                .metrics_secure
                .then(|| Authorizer::new(environment.cluster.0.client.clone())),
        };
        let (mut controller_tasks, mut controller_needs) =
            (JoinSet::from_iter(self.leader_tasks), Vec::new());
        for controller in controllers {
            let name = controller.name.clone();
            let Running { needs, report, task, .. } = controller.prepare(&environment);
            controller_needs.push((name, needs));
            pages.queues.push(report);
            controller_tasks.spawn(task.map(Ok));
        }
        pages.needs.clone_from(&controller_needs);
        #[cfg(feature = "webhooks")]
        if let Some(webhooks) = &webhooks {
            pages.needs.push(("webhooks".into(), webhooks.needs.clone()));
            pages.converted.clone_from(&webhooks.converted);
        }
        let pages = Arc::new(pages);
        let mut background = JoinSet::from_iter(tasks);
        for listener in listeners {
            background.spawn(endpoints::serve(listener, pages.clone()).map(Ok));
        }

        let lose_leadership = async {
            match &mut elector {
                Some(elector) => {
                    let informers = controller_needs.iter().flat_map(|(_, needs)| needs);
                    let synced = join_all(informers.map(Monitor::synced)).map(drop);
                    elector.lead(&environment.role, || readiness(&controller_needs), synced).await;
                }
                None => {
                    environment.role.send_replace(Role::Leader);
                    std::future::pending().await
                }
            }
        };
        // The Lease is renewed all through the drain.
        let outcome = tokio::select! {
            biased;
            () = lose_leadership => Err(RunError::LeadershipLost),
            outcome = supervise(shutdown, &environment, &connector, &mut controller_tasks, &mut background) => outcome,
        };
        environment.stop.cancel();
        controller_tasks.shutdown().await;
        if let Some(elector) = &mut elector {
            if !matches!(outcome, Err(RunError::LeadershipLost)) {
                elector.release().await;
            }
            elector.flush().await;
        }
        #[cfg(feature = "webhooks")]
        if let Some(webhooks) = webhooks {
            webhooks.drained.cancelled().await;
        }
        crate::config::logging::flush().await;
        outcome
    }

    pub(super) fn elector(&self) -> Result<Option<Elector>, RunError> {
        let mut names = BTreeSet::new();
        if let Some(twin) = self.controllers.iter().find(|c| !names.insert(&*c.name)) {
            return Err(RunError::DuplicateName(twin.name.to_string()));
        }
        let Environment { settings, cluster, .. } = &self.environment;
        let id = settings.leader_election_id.clone();
        let id = id.unwrap_or_else(|| default_lease_name(self.name.as_deref(), names, &self.shard));
        let client = cluster.client();
        let namespace = settings.leader_election_namespace.as_deref();
        let lease = Key::new(namespace.unwrap_or(client.default_namespace()), &id);
        Ok(settings.leader_elect.then(|| {
            let (identity, fence) = (self.identity.clone(), self.fence.clone());
            Elector::new(
                cluster.0.client.clone(),
                &cluster.0.recorder,
                lease,
                identity,
                settings.clone(),
                fence,
                &self.election_metrics,
            )
        }))
    }
}

/// A controller can work if each informer that it needs is current in at least one namespace.
fn readiness(controllers: &[(Arc<str>, Vec<Monitor>)]) -> Readiness {
    let of_informer = |informer: &Monitor| {
        let of_scope = |is_synced| if is_synced { Readiness::All } else { Readiness::Nothing };
        Readiness::of_parts(
            informer.scopes().iter().map(|scope| of_scope(scope.status.is_synced())),
        )
    };
    Readiness::of_parts(
        controllers
            .iter()
            .map(|(_, needs)| needs.iter().map(of_informer).min().unwrap_or(Readiness::All)),
    )
}

/// Replicas that serve the same objects must agree on it, from one version of a program to the next.
fn default_lease_name(
    program: Option<&str>,
    controllers: BTreeSet<&str>,
    shard: &Selector,
) -> String {
    let duties = match program {
        None => format!("{}\n{shard}", Vec::from_iter(controllers).join(",")),
        Some(program) if shard.is_empty() => return program.into(),
        Some(_) => shard.to_string(),
    };
    format!("{}-{}", program.unwrap_or(DEFAULT_NAME), hex::encode(&Sha256::digest(duties)[..5]))
}

/// Waits for the shutdown or a failed task, then for the running syncs.
async fn supervise(
    shutdown: impl Future<Output = ()>,
    environment: &Environment,
    connector: &Connector,
    controller_tasks: &mut JoinSet<Result<(), RunError>>,
    background: &mut JoinSet<Result<(), RunError>>,
) -> Result<(), RunError> {
    let outcome = tokio::select! {
        () = shutdown => Ok(()),
        error = first_failure(controller_tasks) => Err(error),
        error = first_failure(background) => Err(error),
    };
    tracing::info!("shutting down");
    environment.stop.cancel();
    let drain = async {
        while controller_tasks.join_next().await.is_some() {}
        connector.flush_events().await;
    };
    if timeout(environment.settings.graceful_shutdown_timeout, drain).await.is_err() {
        tracing::warn!("gave up waiting for running syncs and their Events");
    }
    outcome
}

async fn first_failure(tasks: &mut JoinSet<Result<(), RunError>>) -> RunError {
    while let Some(ended) = tasks.join_next().await {
        if let Err(error) = ended.map_err(RunError::Task).flatten() {
            return error;
        }
    }
    std::future::pending().await
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut term, mut int) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        loop {
            tokio::select! {
                _ = term.recv() => return,
                _ = int.recv() => return,
                Some(()) = hangup.recv() => tracing::info!("ignoring SIGHUP; SIGTERM stops this process"),
            }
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
        assert_eq!(lease(Some("shop"), &["a", "b"], ""), "shop");
        assert_eq!(
            lease(Some("shop"), &["a"], "half=1"),
            lease(Some("shop"), &["a", "b"], "half=1")
        );
        assert_ne!(lease(Some("shop"), &["a"], "half=1"), lease(Some("shop"), &["a"], "half=2"));
        assert_ne!(lease(None, &["a"], ""), lease(None, &["b"], ""));
    }
}
