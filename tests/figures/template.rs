//! What other people's Deployments cost the template's operator, which runs in a child process of this test.

#[path = "../../template/src/lib.rs"]
#[rustfmt::skip]
mod operator;

use std::{env, process::Command};

use anyhow::Context;
use serde_json::{Value, json};
use watchkeep::{Manager, Settings, kubeconfig};
use watchkeep_testkit::{ControlPlane, Process, ensure, eventually};

use crate::{Memory, harness::Outcome};

/// Set in the child only.
const KUBECONFIG: &str = "WATCHKEEP_FIGURE_KUBECONFIG";
const SITE: (&str, &str) = ("my-operator.example.com/v1", "Site");

fn foreign(number: usize, pod: &Value) -> Value {
    let labels = json!({"app": format!("app-{number}")});
    let template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": "default", "name": labels["app"], "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    })
}

/// Starts the operator, and returns its memory once it has synced a new Site.
async fn memory(plane: &ControlPlane, test: &str, site: &str) -> Outcome<Memory> {
    let mut command = Command::new(env::current_exe()?);
    command.args([test, "--exact"]).env(KUBECONFIG, plane.access().kubeconfig_file()?);
    let child = Process::spawn(&mut command)?;
    let (metadata, spec) = (
        json!({"namespace": "default", "name": site}),
        json!({"image": "web:1", "replicas": 1, "port": 80}),
    );
    plane
        .create(&json!({"apiVersion": SITE.0, "kind": SITE.1, "metadata": metadata, "spec": spec}))
        .await?;
    eventually("the Site is synced", async || {
        let site = plane.get(SITE, &format!("default/{site}")).await?.ok_or("absent")?;
        ensure!(site["status"]["conditions"][0]["reason"] == "ChildNotReady");
        Ok(())
    })
    .await;
    Memory::of(child.pid())
}

#[tokio::test]
async fn beside_5000_foreign_deployments_the_template_takes_under_2_mib_more() -> Outcome {
    let builder = Manager::builder(Settings::without_endpoints()).name(operator::NAME);
    if let Some(path) = env::var_os(KUBECONFIG) {
        let config = kubeconfig::load(Some(path.as_ref()), None).await?;
        return Ok(operator::operator(builder.config(config).build().await?).run().await?);
    }
    let test = std::thread::current().name().context("the test has no name")?.to_owned();
    let plane = ControlPlane::start().await?;
    plane
        .install_crds(operator::operator(builder.build_offline()?).crd_manifests()?.as_str())
        .await?;
    let alone = memory(&plane, &test, "first").await?;
    let pod = serde_json::from_str(include_str!("../vectors/pod.json"))?;
    plane.create_all((0..5000).map(|number| foreign(number, &pod))).await?;
    let beside = memory(&plane, &test, "second").await?;
    println!(
        "\nthe template alone: {alone:.1?} MiB; beside 5,000 foreign Deployments: {beside:.1?} MiB"
    );
    assert!(beside.anonymous - alone.anonymous < 2.0);
    Ok(())
}
