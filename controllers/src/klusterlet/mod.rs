//! Sums up the health of each Klusterlet's Deployments in its status.
//!
//! An example of a controller that only observes: an index leads from what changed to whom it concerns.

mod health;
mod metrics;
mod types;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use watchkeep::{
    ConflictRetry, Controller, Cx, Informer, Manager, Next, Result, Retry, Runnable,
    manifests::{Rule, Verb::*},
};

use self::{
    health::Agent,
    types::{Deployment, Klusterlet, UnknownMode},
};
use crate::Definition;

const RESYNC: Duration = Duration::from_secs(5 * 60);

/// The `klusterlet` controller.
pub const DEFINITION: Definition = Definition {
    name: "klusterlet",
    crds: include_str!("crds.yaml"),
    shardable: true,
    confinable: false,
    rules: |_| rules(),
    add: |manager, _| {
        let controller = controller(manager);
        manager.add(controller);
        Ok(())
    },
};

fn rules() -> Vec<Rule> {
    vec![
        Rule::on::<Klusterlet>(&[Get, List, Watch]),
        Rule::on_status::<Klusterlet>(&[Update]),
        Rule::on::<Deployment>(&[List, Watch]),
    ]
}

fn controller(manager: &mut Manager) -> Runnable {
    let informers = manager.informers();
    let klusterlets = informers.of::<Klusterlet>().matching(manager.shard()).start();
    let deployments =
        informers.of::<Deployment>().transform(Deployment::keep_only_identity).start();
    let by_agent = klusterlets.index(|klusterlet| klusterlet.agents().ok().into_iter().flatten());
    metrics::export(manager, klusterlets.clone());

    Controller::named(DEFINITION.name)
        .reconciles(klusterlets.resync(RESYNC))
        .watches(deployments.resync(RESYNC), move |event| by_agent.keys(&event.key()))
        .retry(Retry::Forever)
        .sync(async move |key, cx| {
            let Some(klusterlet) = klusterlets.get(&key)? else { return Ok(Next::Done) };
            let attempt = |klusterlet| report(&cx, klusterlet, &deployments);
            cx.retry_on_conflict(&ConflictRetry::default(), klusterlet, attempt).await?;
            Ok(Next::Done)
        })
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
