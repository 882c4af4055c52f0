//! Sums up the health of each Klusterlet's Deployments in its status.
//!
//! An example of a controller that only observes: an index leads from what changed to whom it concerns.

mod health;
mod metrics;
mod types;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use watchkeep::{
    ConflictRetry, Controller, Cx, Informer, Manager, Next, Result, Retry,
    manifests::{Rule, Verb::*},
};

use self::{
    health::Agent,
    types::{Deployment, Klusterlet, UnknownMode},
};
use crate::setting::BadSetting;

pub(crate) const NAME: &str = "klusterlet";
const RESYNC: Duration = Duration::from_secs(5 * 60);

pub(crate) fn add(manager: &mut Manager) -> Result<(), BadSetting> {
    let informers = manager.informers();
    let klusterlets = informers.of::<Klusterlet>().matching(manager.shard()).start();
    let deployments =
        informers.of::<Deployment>().transform(Deployment::keep_only_identity).start();
    let by_agent = klusterlets.index(|klusterlet| klusterlet.agents().ok().into_iter().flatten());
    metrics::export(manager, klusterlets.clone())?;

    let controller = Controller::named(NAME)
        .reconciles(klusterlets.resync(RESYNC))
        .watches(deployments.resync(RESYNC), move |event| by_agent.keys(&event.key()))
        .retry(Retry::Forever)
        .needs([Rule::on_status::<Klusterlet>(&[Update])])
        .does_not_need([Rule::on::<Event>(&[Create, Patch])])
        .sync(async move |key, cx| {
            let Some(klusterlet) = klusterlets.get(&key)? else { return Ok(Next::Done) };
            let attempt = |klusterlet| report(&cx, klusterlet, &deployments);
            cx.retry_on_conflict(&ConflictRetry::default(), klusterlet, attempt).await?;
            Ok(Next::Done)
        });
    manager.add(controller);
    Ok(())
}

/// Starts from the Klusterlet on each attempt, as a newer one may name another namespace.
async fn report(
    cx: &Cx,
    klusterlet: Arc<Klusterlet>,
    deployments: &Informer<Deployment>,
) -> Result<()> {
    let [registration, work] = &match klusterlet.agents() {
        Ok(agents) => agents,
        Err(UnknownMode(mode)) => {
            tracing::warn!(
                mode,
                "spec.deployOption.mode is not known; leaving the status as it is"
            );
            return Ok(());
        }
    };
    let conditions = health::conditions(
        Agent { key: registration, deployment: deployments.get(registration)?.as_deref() },
        Agent { key: work, deployment: deployments.get(work)?.as_deref() },
    );
    let (generation, now) = (klusterlet.metadata.generation, Timestamp::now());
    cx.update_status(&klusterlet, |klusterlet| {
        for condition in conditions {
            klusterlet.status.conditions.set(condition.observed_generation(generation), now);
        }
    })
    .await?;
    Ok(())
}
