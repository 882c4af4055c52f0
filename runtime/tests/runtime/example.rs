//! The example operator, started from its own flags and under the rights that it needs.

#[path = "../../examples/site.rs"]
#[expect(dead_code, reason = "its `main` would take over this process's logging and signals")]
pub mod site;

use clap::Parser;
use kube::CustomResourceExt;
use serde_json::json;
use watchkeep_testkit::{Check, Kind, consistently, ensure, ensure_eq, eventually, rule};

use crate::support::{A_WHILE, Running, World};

const SITE: Kind = ("example.com/v1", "Site");
const DEPLOYMENT: Kind = ("apps/v1", "Deployment");

#[tokio::test]
async fn the_site_operator_converges_repairs_drift_and_then_writes_nothing() -> Check {
    let world = World::new().await?;
    world.plane.install_crds(site::Site::crd()).await?;
    let rules = [
        rule(&["example.com"], &["sites"], &["get", "list", "watch"]),
        rule(&["example.com"], &["sites/status"], &["update"]),
        rule(&["apps"], &["deployments"], &["get", "list", "watch", "create", "patch"]),
    ];
    let identity = world.plane.identity(rules).await?;
    let kubeconfig = format!("--kubeconfig={}", identity.access().kubeconfig_file()?.display());
    let start = async || -> Check<Running> {
        let flags =
            ["site", &kubeconfig, "--metrics-bind-address=0", "--health-probe-bind-address=0"];
        Ok(Running::start(site::operator(site::Flags::try_parse_from(flags)?).await?))
    };
    let becomes = async |replicas: u32, ready: &str, message: &str| {
        eventually("the Deployment and the status follow", async || {
            ensure_eq!(world.get(DEPLOYMENT, "shop").await?["spec"]["replicas"], replicas);
            let condition = world.get(SITE, "shop").await?["status"]["conditions"][0].clone();
            ensure_eq!([&condition["status"], &condition["message"]], [ready, message]);
            Ok(())
        })
        .await;
    };

    let running = start().await?;
    world.create(SITE, "shop", json!({"spec": {"image": "nginx", "replicas": 2}})).await?;
    let finish_rollout = async || world.plane.finish_rollout(&world.key("shop").to_string()).await;
    becomes(2, "False", "Deployment shop: 0 of 2 replicas exist").await;
    finish_rollout().await?;
    becomes(2, "True", "").await;
    world.patch(DEPLOYMENT, "shop", json!({"spec": {"replicas": 9}})).await?;
    becomes(2, "False", "Deployment shop: its controller has not yet seen generation 3").await;
    finish_rollout().await?;
    becomes(2, "True", "").await;
    world.patch(SITE, "shop", json!({"spec": {"replicas": 3}})).await?;
    becomes(3, "False", "Deployment shop: its controller has not yet seen generation 4").await;
    world.delete(DEPLOYMENT, "shop").await?;
    becomes(3, "False", "Deployment shop: 0 of 3 replicas exist").await;
    running.stop().await?;

    identity.clear_requests()?;
    let running = start().await?;
    eventually("the Site is synced after a restart", async || {
        ensure!(running.total("controller_runtime_reconcile_total") > 0.0);
        Ok(())
    })
    .await;
    consistently(A_WHILE, "nothing is written", async || {
        ensure_eq!(identity.writes().await?.len(), 0);
        Ok(())
    })
    .await;
    Ok(())
}
