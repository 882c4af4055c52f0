//! Starting everything, and stopping it in order.

use std::sync::Arc;

use futures::FutureExt;
use tokio::{task::JoinSet, time::timeout};

use super::Manager;
use crate::{
    Connector, RunError, SetupError,
    controller::{Environment, Running},
    crd::migration::{self, Migration, MigrationMetrics},
    server::{Authorizer, Pages},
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
    /// timeout, releases the Lease, waits for the webhooks' traffic to leave, and closes the endpoints last. An
    /// unreachable server or a cache that does not sync never ends it. Cancelling stops everything at once, and
    /// leaves the Lease to expire.
    ///
    /// Under `manifests`, `plan` or `detach-crds` it does that and returns. A plan with findings ends the process.
    pub async fn run_until(mut self, shutdown: impl Future<Output = ()>) -> Result<(), RunError> {
        self.controller_names()?;
        if let Some(subcommand) = self.environment.settings.invocation.subcommand.clone() {
            // Boxed, so that a manager that runs does not carry their state.
            return Box::pin(self.run_subcommand(subcommand)).await;
        }
        let mut election = self.election()?;
        self.add_migrations()?;
        #[cfg(feature = "webhooks")]
        let (webhooks, drained) = self.start_webhooks().await?.unzip();
        #[cfg(not(feature = "webhooks"))]
        let webhooks = None;
        let Self { environment, connector, registry, listeners, fence, controllers, tasks, .. } =
            self;
        let _stop_on_cancel = environment.stop.clone().drop_guard();

        let mut pages = Pages {
            registry,
            informers: connector.informer_metrics.clone(),
            client: environment.cluster.0.client.clone(),
            needs: Vec::new(),
            controllers: environment.directory.clone(),
            scopes: self.scopes,
            pod_uid: environment.settings.pod_uid.clone(),
            election: None,
            partitions: None,
            fence,
            stopping: environment.stop.clone(),
            webhooks,
            readiness: self.readiness,
            liveness: self.liveness,
            authorizer: environment
                .settings
                .metrics_secure
                .then(|| Authorizer::new(environment.cluster.0.client.clone())),
        };
        let (mut controller_tasks, mut controller_needs) =
            (JoinSet::from_iter(self.leader_tasks), Vec::new());
        let mut entries = Vec::new();
        for controller in controllers {
            let Running { entry, task } = controller.prepare(&environment);
            controller_needs.push((entry.name.clone(), entry.needs.clone()));
            entries.push(entry);
            controller_tasks.spawn(task.map(Ok));
        }
        for set in self.scope_sets {
            controller_needs.extend(set.as_reader());
            controller_tasks.spawn(set.start(&environment, &connector, &pages.scopes));
        }
        pages.needs.clone_from(&controller_needs);
        election.show_on(&mut pages);
        let pages = Arc::new(pages);
        let mut background = JoinSet::from_iter(tasks);
        for listener in listeners {
            let router = pages.router(listener.endpoint);
            background.spawn(listener.serve(router, environment.stop.clone()).map(Ok));
        }

        // The Lease is renewed all through the drain.
        let outcome = tokio::select! {
            biased;
            () = election.run(&environment, &controller_needs) => Err(RunError::LeadershipLost),
            outcome = supervise(shutdown, &environment, &connector, &mut controller_tasks, &mut background) => outcome,
        };
        environment.stop.cancel();
        controller_tasks.shutdown().await;
        election.end().await;
        #[cfg(feature = "webhooks")]
        if let Some(drained) = drained {
            drained.cancelled().await;
        }
        outcome
    }

    fn add_migrations(&mut self) -> Result<(), SetupError> {
        let settings = self.environment.settings.clone();
        let mut crds = self.own_crds();
        crds.retain(|crd| migration::applies_to(crd, &settings));
        if crds.is_empty() {
            return Ok(());
        }
        let metrics = MigrationMetrics::register(&self.registry)?;
        for crd in crds {
            let client = self.cluster().0.client.clone();
            let migration = Migration::new(crd, client, self.program(), &settings, &metrics);
            self.add_leader_task("storage-migration", async move |_| migration.run().await);
        }
        Ok(())
    }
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
