//! The manifests in `deploy/`. `cargo in-cluster` runs them on a node.

use std::{collections::BTreeSet, path::Path, process::Command};

use serde_json::{Value, json};
use watchkeep_controllers::CONTROLLERS;
use watchkeep_testkit::{Binaries, parse_yaml};

use crate::harness::{Outcome, POOL, printed};

/// What `kubectl apply -k` would send for a folder of `deploy/`.
async fn built(folder: &str) -> Outcome<Vec<Value>> {
    let kubectl = Binaries::find(|_| {}).await?.path("kubectl")?;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy").join(folder);
    let output = Command::new(kubectl).env_clear().arg("kustomize").arg(folder).output()?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(parse_yaml(str::from_utf8(&output.stdout)?)?)
}

async fn overlay(controller: &str) -> Outcome<Vec<Value>> {
    built(&format!("controllers/{controller}")).await
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind);
    found.unwrap_or_else(|| panic!("there is no {kind}"))
}

fn id(object: &Value) -> String {
    let metadata = &object["metadata"];
    format!("{} {} {}", object["kind"], metadata["namespace"], metadata["name"])
}

/// The roles and bindings, in a fixed order and without the labels that Kustomize adds.
fn rights(mut objects: Vec<Value>) -> Vec<Value> {
    objects.retain(|object| object["apiVersion"] == "rbac.authorization.k8s.io/v1");
    objects.iter_mut().for_each(|object| object["metadata"]["labels"] = Value::Null);
    objects.sort_by_key(id);
    objects
}

#[tokio::test]
async fn each_controller_ships_with_exactly_the_roles_that_rbac_prints() -> Outcome {
    for name in CONTROLLERS.iter().map(|controller| controller.name) {
        let objects = overlay(name).await?;
        let pod = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
        let account = pod["serviceAccountName"].as_str().expect("it has an account").to_owned();
        assert_eq!(of_kind(&objects, "ServiceAccount")["metadata"]["name"], account);
        let runs = json!({"name": "WATCHKEEP_CONTROLLERS", "value": name});
        assert!(pod["containers"][0]["env"].as_array().is_some_and(|env| env.contains(&runs)));

        let wanted = printed(&["rbac", name, "--leader-elect", "--service-account", &account])?;
        assert_eq!(rights(objects), rights(parse_yaml(&wanted)?), "run deploy/update-roles");
    }
    Ok(())
}

#[tokio::test]
async fn controllers_share_no_object_and_select_only_their_own_pods() -> Outcome {
    let mut seen = BTreeSet::new();
    for name in CONTROLLERS.iter().map(|controller| controller.name) {
        let objects = overlay(name).await?;
        for object in &objects {
            assert!(seen.insert(id(object)), "two controllers ship {}", id(object));
        }
        let own =
            json!({"app.kubernetes.io/name": "watchkeep", "app.kubernetes.io/component": name});
        for (kind, selector) in [
            ("Deployment", "/spec/selector/matchLabels"),
            (
                "Deployment",
                "/spec/template/spec/topologySpreadConstraints/0/labelSelector/matchLabels",
            ),
            ("PodDisruptionBudget", "/spec/selector/matchLabels"),
            ("Service", "/spec/selector"),
        ] {
            assert_eq!(of_kind(&objects, kind).pointer(selector), Some(&own), "{kind} {selector}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn pods_pass_the_restricted_level_with_a_read_only_root() -> Outcome {
    let plane = POOL.lease().await?;
    // The shipped Namespace's labels, on one that no other test uses.
    let mut namespace = of_kind(&built(".").await?, "Namespace").clone();
    let name = plane.fresh_namespace().await?;
    namespace["metadata"]["name"] = json!(name);
    plane.apply(&namespace).await?;

    for controller in CONTROLLERS {
        let objects = overlay(controller.name).await?;
        let spec = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
        assert_eq!(spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
        let metadata = json!({"namespace": name, "generateName": "pod-"});
        let mut pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        let created = plane.create(&pod).await?;
        let key = format!("{name}/{}", created["metadata"]["name"].as_str().unwrap_or_default());
        plane.delete(("v1", "Pod"), &key).await?;

        // The level is really enforced.
        pod["spec"]["securityContext"]["runAsNonRoot"] = Value::Null;
        let refusal = plane.create(&pod).await.expect_err("it may run as root").to_string();
        assert!(refusal.contains("restricted"), "{refusal}");
    }
    Ok(())
}
