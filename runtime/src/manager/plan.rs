//! Runs a release against a cluster without storing anything.

use std::collections::BTreeMap;

use tokio::time::timeout;
use watchkeep_client::layers::DryRun;
use watchkeep_informer::{CacheError, untyped::AnyInformer};

use super::{Manager, Stepper};
use crate::{
    Error, RunError, SetupError, Step,
    config::{Install, Part},
    plan::{self, Effect, Findings, LONGEST_FILL, Plan, filled},
    scope::State,
};

/// In a live cluster, keys keep coming. Later rounds only repeat what has failed or changed since.
const ROUNDS: usize = 3;

impl Manager {
    /// What the subcommand `plan` reports, for the install in `namespace`. It stores nothing, even if it is cancelled.
    ///
    /// The manager must come from [`build_for_plan`](crate::ManagerBuilder::build_for_plan).
    pub async fn plan(self, namespace: &str) -> Result<Plan, RunError> {
        self.plan_for(namespace, None).await
    }

    pub(super) async fn plan_for(
        self,
        namespace: &str,
        deployment: Option<&str>,
    ) -> Result<Plan, RunError> {
        self.controller_names()?;
        self.check_statuses()?;
        let dry_run = self.connector.dry_run.clone().filter(|it| it.take_changes().is_some());
        let dry_run: DryRun = dry_run.ok_or_else(|| SetupError::Setting {
            flag: "plan",
            problem: "the manager must be built with `build_for_plan`".into(),
        })?;
        let (cluster, release) = (self.cluster().clone(), self.release(namespace)?);
        let (client, mut findings) = (&cluster.0.client, Findings::default());
        let unreachable = |error| Error::from(error).context("cannot reach the cluster").into_std();
        client.server_version().await.map_err(|error| RunError::Subcommand(unreachable(error)))?;

        for crd in &release.crds {
            if let Err(error) = plan::compare_crd(client, crd, &mut findings).await {
                findings.add(Effect::Unjudged, crd.name(), error);
            }
        }
        if let Err(error) =
            plan::compare_install(&cluster, &release, deployment, &mut findings).await
        {
            findings.add(Effect::Unjudged, "the installed rights and objects", error);
        }
        #[cfg(feature = "webhooks")]
        if self.webhooks.are_served(&self.pod_settings) {
            self.webhooks.review_stored(&cluster, namespace, &mut findings).await;
        }
        let stepper = self.into_stepper();
        let steps = stepper.sync_all(&mut findings).await;
        plan::judge_writes(dry_run.take_changes().unwrap_or_default(), &steps, &mut findings);
        Ok(findings.into())
    }

    fn release(&self, namespace: &str) -> Result<plan::Release, SetupError> {
        let names = self.names(namespace);
        let part = |part| self.part(part, &names, &Install::default());
        let objects = [part(Part::Workload)?, part(Part::Webhooks)?].concat();
        Ok(plan::Release { roles: self.roles(namespace)?, objects, crds: self.own_crds(), names })
    }
}

impl Stepper {
    /// Returns the last sync of each key.
    async fn sync_all(&self, findings: &mut Findings) -> Vec<Step> {
        self.wait_for_scopes(findings).await;
        let mut controllers = Vec::new();
        for controller in self.directory.all() {
            match filled(&controller.needs).await {
                Ok(()) => {
                    controller.stepping.started().await;
                    controllers.push(controller);
                }
                Err(error) => {
                    findings.add(Effect::Unjudged, format!("controller {}", controller.name), error)
                }
            }
        }
        let mut last = BTreeMap::new();
        for _ in 0..ROUNDS {
            for (at, controller) in controllers.iter().enumerate() {
                let steps = controller.stepping.clone().sync_queued().await;
                last.extend(steps.into_iter().map(|step| ((at, step.key.clone()), step)));
            }
        }
        for informer in self.informers() {
            for object in informer.unreadable() {
                findings.hit(Effect::Undecodable, informer.kind(), object.problem(), object.key());
            }
        }
        for Step { controller, key, result, .. } in last.values() {
            if let Err(error) = result
                && !matches!(error.find(), Some(CacheError::Unreadable(_)))
            {
                findings.hit(
                    Effect::Unjudged,
                    format!("controller {controller}"),
                    format!("the sync fails: {error}"),
                    key,
                );
            }
        }
        last.into_values().collect()
    }

    fn informers(&self) -> Vec<AnyInformer> {
        self.connector.clusters().iter().flat_map(|cluster| cluster.factory().all()).collect()
    }

    /// The caches decide which scopes there are.
    async fn wait_for_scopes(&self, findings: &mut Findings) {
        for informer in self.informers() {
            if filled(std::slice::from_ref(&informer)).await.is_ok() {
                informer.flush();
            }
        }
        _ = timeout(LONGEST_FILL, self.scopes.set_up()).await;
        for scope in self
            .scopes
            .all()
            .into_iter()
            .filter(|scope| matches!(scope.state, State::Starting | State::Failed))
        {
            let cause = scope.error.unwrap_or("it has not started".into());
            findings.hit(Effect::Unjudged, format!("scopes of {}", scope.set), cause, scope.name);
        }
    }
}
