//! What a converged operator costs. Each owner has five Deployments of about 2 KB.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use serde_json::{Value, from_value, json};
use watchkeep::{Controller, Feed, Informer, Key, Manager, ManagerHandle, Next, Query, Settings};
use watchkeep_testkit::{ControlPlane, Identity, ensure, eventually_within};

use crate::{cpu_seconds, harness::Outcome};

const CHILDREN: usize = 5;
const DEADLINE: Duration = Duration::from_secs(1800);
/// Enough to outweigh the clock's hundredths of a second.
const CHILDREN_TIMED: usize = 50_000;

#[tokio::test]
async fn a_resync_of_1000_owners_sends_nothing_and_takes_under_100_us_a_child() -> Outcome {
    measure(1000).await
}

#[tokio::test]
async fn so_does_a_resync_of_10000_owners() -> Outcome {
    measure(10_000).await
}

struct Operator {
    owners: Informer<ConfigMap>,
    feed: Feed,
    syncs: Arc<AtomicUsize>,
    handle: ManagerHandle,
}

fn template() -> Outcome<Deployment> {
    let variable = |n| json!({"name": format!("SETTING_NUMBER_{n}"), "value": format!("https://service-{n}.example.com/")});
    let container = json!({
        "name": "main", "image": "registry.example.com/shop/checkout:1.2.3", "args": ["serve", "--port=8080"],
        "env": Value::from_iter((0..8).map(variable)), "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    });
    let labels = json!({"app": "checkout", "tier": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    Ok(from_value(
        json!({"spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}}),
    )?)
}

impl Operator {
    async fn start(identity: &Identity) -> Outcome<Self> {
        let mut settings = Settings::without_endpoints();
        (settings.kube_api_qps, settings.kube_api_burst) = (100_000.0, 100_000.try_into()?);
        let mut manager = Manager::builder(settings).config(identity.config()).build().await?;
        let owners = manager.informers().of().matching(Query::all().namespace("default")).start();
        let deployments = manager.informer::<Deployment>();
        let controller =
            Controller::named("shop").reconciles(&owners).owns(&deployments).workers(8);
        let (feed, syncs) = (controller.feed(), Arc::new(AtomicUsize::new(0)));
        let (cache, counter, template) = (owners.clone(), syncs.clone(), Arc::new(template()?));
        manager.add(controller.sync(async move |key, cx| {
            let owner: Arc<ConfigMap> = cache.get(&key)?.ok_or("the owner is gone")?;
            let children = cx.children_of(&owner);
            for number in 0..CHILDREN {
                let mut child = Deployment::clone(&template);
                child.metadata.name = Some(format!("{}-{number}", key.name()));
                children.apply(&child).await?;
            }
            children.prune(&deployments).await?;
            counter.fetch_add(1, Ordering::Relaxed);
            Ok(Next::Done)
        }));
        Ok(Self { owners, feed, syncs, handle: manager.spawn() })
    }

    async fn has_synced(&self, times: usize) {
        eventually_within(DEADLINE, "the syncs have run", async || {
            ensure!(self.syncs.load(Ordering::Relaxed) >= times);
            Ok(())
        })
        .await;
    }
}

async fn measure(count: usize) -> Outcome {
    let plane = ControlPlane::start().await?;
    let owner = |n| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("shop-{n}")}});
    plane.create_all((0..count).map(owner)).await?;
    let identity = plane.admin().await?;
    let first = Operator::start(&identity).await?;
    // Each owner is synced again for its new children.
    first.has_synced(2 * count).await;
    first.handle.stop().await?;
    let made = identity.take_requests().await?.iter().filter(|request| request.is_write()).count();
    assert_eq!(made, count * CHILDREN);

    let second = Operator::start(&identity).await?;
    second.has_synced(count).await;
    let keys = Vec::from_iter(second.owners.list().complete()?.iter().map(Key::of));
    let (before, resyncs) = (cpu_seconds()?, CHILDREN_TIMED / (count * CHILDREN));
    for resync in 1..=resyncs {
        keys.iter().for_each(|key| second.feed.resync(key.clone()));
        second.has_synced((1 + resync) * count).await;
    }
    let each = (cpu_seconds()? - before) * 1e6 / CHILDREN_TIMED as f64;

    let mut requests = identity.take_requests().await?;
    requests.retain(|request| !matches!(&*request.verb, "list" | "watch"));
    let mut child =
        plane.get(("apps/v1", "Deployment"), "default/shop-0-0").await?.unwrap_or_default();
    child["metadata"]["managedFields"].take();
    println!(
        "{count} owners of {CHILDREN} children of {} bytes: {} requests after a restart and in {resyncs} resyncs, \
         {each:.0} µs of CPU for each child",
        child.to_string().len(),
        requests.len(),
    );
    assert!(requests.is_empty() && each < 100.0);
    Ok(())
}
