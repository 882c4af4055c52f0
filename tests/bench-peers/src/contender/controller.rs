//! A whole controller, written as the template is. `go/controller.go` does the same work.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Result, bail};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use parking_lot::Mutex;
use tokio::sync::Notify;
use watchkeep::{Controller, Key, Next};

use super::{Job, Sample, ours};
use crate::data::app::App;

const WORKERS: usize = 8;

pub async fn run(job: &Job, config: kube::Config, revision: String) -> Result<Sample> {
    let mut manager = ours::manager(job, config).await?;
    let registry = manager.registry().clone();
    let meter = job.meter()?;
    let apps = manager.informer::<App>();
    let (maps, deployments) = (manager.children::<ConfigMap>(), manager.children::<Deployment>());

    let converged = Arc::new(Notify::new());
    // The Apps for which a sync has found the status already written.
    let settled = Arc::new(Mutex::new(HashSet::new()));
    let (pruned, owners, done) = (maps.clone(), job.objects, converged.clone());
    let controller = Controller::named("apps").reconciles(&apps).owns(&maps).owns(&deployments);
    manager.add(controller.workers(WORKERS).keeps_status(true).sync_object(
        async move |app, cx| {
            let children = cx.children_of(&app);
            children.apply(&app.config_map()).await?;
            children.apply(&app.deployment()).await?;
            children.prune(&pruned).await?;
            if app.status.as_ref().is_none_or(|status| status.revision != revision) {
                cx.edit_status(|status| status.revision.clone_from(&revision));
                return Ok(Next::Done);
            }
            let mut settled = settled.lock();
            if settled.insert(Key::of(&app)) && settled.len() == owners {
                done.notify_one();
            }
            Ok(Next::Done)
        },
    ));
    tokio::select! {
        () = converged.notified() => {}
        ended = tokio::spawn(manager.run()) => bail!("it stopped early: {ended:?}"),
    }

    let cost = meter.stop()?;
    let requests = Some(ours::total(&registry, "rest_client_requests_total"));
    let names = job.names()?;
    let checksum = ours::read_each(job, &names, &apps)?
        .plus(ours::read_each(job, &names, &maps)?)
        .plus(ours::read_each(job, &names, &deployments)?);
    Ok(Sample { cost, checksum, requests, ..Sample::default() })
}
