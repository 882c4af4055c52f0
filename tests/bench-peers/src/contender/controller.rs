//! A whole controller, written as the guide does. `go/controller.go` does the same work.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Result, bail};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use parking_lot::Mutex;
use tokio::sync::Notify;
use watchkeep::{Controller, Informer, Manager, Next, Query, informer::Object};

use super::{Job, Sample, ours};
use crate::data::app::{App, AppStatus};

const WORKERS: usize = 8;

pub async fn run(job: &Job, config: kube::Config, revision: String) -> Result<Sample> {
    let mut manager = ours::manager(config).await?;
    let registry = manager.registry().clone();
    let meter = job.meter()?;
    let apps = informer::<App>(&manager, job);
    let (maps, deployments) =
        (informer::<ConfigMap>(&manager, job), informer::<Deployment>(&manager, job));

    let converged = Arc::new(Notify::new());
    // The Apps for which a sync has found the status already written.
    let settled = Arc::new(Mutex::new(HashSet::new()));
    let (cache, owners, done) = (apps.clone(), job.objects, converged.clone());
    let controller = Controller::named("apps").reconciles(&apps).owns(&maps).owns(&deployments);
    manager.add(controller.workers(WORKERS).sync(async move |key, cx| {
        let Some(app) = cache.get(&key)? else { return Ok(Next::Done) };
        cx.apply_if_changed(&app.config_map()).await?;
        cx.apply_if_changed(&app.deployment()).await?;
        let observed_generation = app.metadata.generation.unwrap_or_default();
        let wanted = Some(AppStatus { observed_generation, revision: revision.clone() });
        if app.status != wanted {
            cx.update_status(&app, |app: &mut App| app.status = wanted).await?;
            return Ok(Next::Done);
        }
        let mut settled = settled.lock();
        if settled.insert(key) && settled.len() == owners {
            done.notify_one();
        }
        Ok(Next::Done)
    }));
    tokio::select! {
        () = converged.notified() => {}
        ended = tokio::spawn(manager.run()) => bail!("it stopped early: {ended:?}"),
    }

    let cost = meter.stop()?;
    let requests = Some(ours::total(&registry, "rest_client_requests_total"));
    let checksum = ours::read_all(&apps)?
        .0
        .plus(ours::read_all(&maps)?.0)
        .plus(ours::read_all(&deployments)?.0);
    Ok(Sample { cost, checksum, requests, ..Sample::default() })
}

fn informer<K: Object<DynamicType = ()>>(manager: &Manager, job: &Job) -> Informer<K> {
    manager.informers().of::<K>().matching(Query::all().namespace(&job.namespace)).start()
}
