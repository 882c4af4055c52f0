//! Starting everything, and stopping it in order.

use std::sync::Arc;

use futures::FutureExt;
use tokio::{task::JoinSet, time::timeout};

use super::Manager;
use crate::{
    Connector, RunError,
    controller::{Environment, Running},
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
    /// Under the `manifests` subcommand it prints the manifests and returns.
    pub async fn run_until(mut self, shutdown: impl Future<Output = ()>) -> Result<(), RunError> {
        self.controller_names()?;
        if let Some(install) = &self.environment.settings.invocation.install {
            return self.print_manifests(install);
        }
        let mut election = self.election()?;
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
            queues: Vec::new(),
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
        for controller in controllers {
            let name = controller.name.clone();
            let Running { needs, report, task, .. } = controller.prepare(&environment);
            controller_needs.push((name, needs));
            pages.queues.push(report);
            controller_tasks.spawn(task.map(Ok));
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
