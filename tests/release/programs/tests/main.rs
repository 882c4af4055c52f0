//! Runs each released program on a real API server. `docs/` has their text, and the lines that a page hides are filled in here.

mod children;
mod guide;
mod shipping;
#[path = "../template/tests/site.rs"]
mod template;
mod webhooks;

use std::process::Command;

use serde_json::{Value, json};
use watchkeep::{Manager, Settings};
use watchkeep_testkit::{Check, ControlPlane, DEADLINE, Kind, Pool, Process, Signal, eventually};

static POOL: Pool = Pool::new();
const CONFIG_MAP: Kind = ("v1", "ConfigMap");
const SERVICE: Kind = ("v1", "Service");

fn object(kind: Kind, key: &str, mut fields: Value) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    (fields["apiVersion"], fields["kind"]) = (json!(kind.0), json!(kind.1));
    (fields["metadata"]["namespace"], fields["metadata"]["name"]) = (json!(namespace), json!(name));
    fields
}

async fn manager_on(plane: &ControlPlane) -> Check<Manager> {
    Ok(Manager::builder(Settings::without_endpoints())
        .config(plane.access().config())
        .build()
        .await?)
}

#[tokio::test]
async fn the_readmes_program_keeps_an_account_in_each_namespace_and_stops_on_sigterm() -> Check {
    let plane = POOL.lease().await?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_released-readme"));
    command.args([
        "--metrics-bind-address=0",
        "--health-probe-bind-address=0",
        "--webhook-bind-address=0",
        "--kubeconfig",
    ]);
    let program = Process::spawn(command.arg(plane.access().kubeconfig_file()?))?;
    let key = format!("{}/builder", plane.fresh_namespace().await?);
    for _ in 0..2 {
        eventually("the account exists", async || {
            program.ensure_running()?;
            Ok(plane.get(("v1", "ServiceAccount"), &key).await?.ok_or("it is absent")?)
        })
        .await;
        plane.delete(("v1", "ServiceAccount"), &key).await?;
    }
    program.signal(Signal::Term)?;
    assert!(program.wait(DEADLINE).await?.success());
    Ok(())
}

#[test]
fn the_template_prints_its_manifests() -> Check {
    let mut command = Command::new(env!("CARGO_BIN_EXE_released-template"));
    let printed =
        command.args(["manifests", "--namespace", "shop", "--image", "shop:0.1.0"]).output()?;
    let objects = watchkeep_testkit::parse_yaml(&String::from_utf8(printed.stdout)?)?;
    for kind in ["CustomResourceDefinition", "Deployment", "ValidatingWebhookConfiguration"] {
        assert!(objects.iter().any(|object| object["kind"] == kind), "{kind}");
    }
    Ok(())
}
