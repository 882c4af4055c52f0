//! The manifests in `deploy/`. `cargo in-cluster` runs them on a node.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use serde_json::{Value, json};
use watchkeep_controllers::CONTROLLERS;
use watchkeep_testkit::{Binaries, parse_yaml};

use crate::harness::{Outcome, POOL, printed};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

/// What `kubectl apply -k` would send for a folder of `deploy/`, or for an absolute path.
async fn built(folder: impl AsRef<Path>) -> Outcome<Vec<Value>> {
    let kubectl = Binaries::find(|_| {}).await?.path("kubectl")?;
    let folder = Path::new(DEPLOY).join(folder);
    let output = Command::new(kubectl).env_clear().arg("kustomize").arg(folder).output()?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(parse_yaml(str::from_utf8(&output.stdout)?)?)
}

async fn overlay(controller: &str) -> Outcome<Vec<Value>> {
    built(format!("controllers/{controller}")).await
}

/// What an administrator's own overlay of these folders builds.
async fn built_together(folders: &[String], namespace: &str) -> Outcome<Vec<Value>> {
    let own = tempfile::tempdir()?;
    // Kustomize takes no absolute path.
    std::os::unix::fs::symlink(DEPLOY, own.path().join("deploy"))?;
    let resources = Vec::from_iter(folders.iter().map(|folder| format!("deploy/{folder}")));
    let kustomization = json!({"namespace": namespace, "resources": resources});
    fs::write(own.path().join("kustomization.yaml"), kustomization.to_string())?;
    built(own.path()).await
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind);
    found.unwrap_or_else(|| panic!("there is no {kind}"))
}

fn id(object: &Value) -> String {
    let metadata = &object["metadata"];
    format!("{} {} {}", object["kind"], metadata["namespace"], metadata["name"])
}

/// The roles and bindings, in a fixed order and without the labels that Kustomize adds or a namespace in their names.
fn rights(mut objects: Vec<Value>) -> Vec<Value> {
    objects.retain(|object| object["apiVersion"] == "rbac.authorization.k8s.io/v1");
    for object in &mut objects {
        object["metadata"]["labels"] = Value::Null;
        for pointer in ["/metadata/name", "/roleRef/name"] {
            let Some(Value::String(name)) = object.pointer_mut(pointer) else { continue };
            name.truncate(name.find('.').unwrap_or(name.len()));
        }
    }
    objects.sort_by_key(id);
    objects
}

/// The roles that `rbac` prints for a controller's own account, as they are shipped.
///
/// An overlay would move a Role out of any other namespace, so such a Role's rules are in the ClusterRole.
fn wanted_rights(controller: &str, namespace: &str) -> Outcome<Vec<Value>> {
    let account = format!("--service-account=watchkeep-{controller}");
    let flags = ["rbac", controller, "--leader-elect", &account, "--namespace", namespace];
    let is_elsewhere =
        |object: &Value| object["metadata"]["namespace"].as_str().is_some_and(|n| n != namespace);
    let (elsewhere, mut wanted): (Vec<_>, Vec<_>) =
        parse_yaml(&printed(&flags)?)?.into_iter().partition(is_elsewhere);
    let moved = elsewhere.iter().filter_map(|role| role["rules"].as_array()).flatten();
    let role = wanted.iter_mut().find(|object| object["kind"] == "ClusterRole");
    let rules = role.and_then(|role| role["rules"].as_array_mut()).expect("it has a ClusterRole");
    rules.extend(moved.cloned());
    Ok(rights(wanted))
}

/// Checks that each Deployment's account and ConfigMaps exist beside it.
fn assert_self_contained(objects: &[Value], namespace: &str) {
    let ids = BTreeSet::from_iter(objects.iter().map(id));
    for object in objects {
        let own = &object["metadata"]["namespace"];
        assert!(own.is_null() || own == namespace, "{}", id(object));
        let pod = &object["spec"]["template"]["spec"];
        for (kind, pointer) in [
            ("ServiceAccount", "/serviceAccountName"),
            ("ConfigMap", "/volumes/0/configMap/name"),
            ("ConfigMap", "/containers/0/envFrom/0/configMapRef/name"),
        ] {
            let Some(name) = pod.pointer(pointer) else { continue };
            let needed = id(&json!({"kind": kind, "metadata": {"namespace": own, "name": name}}));
            assert!(ids.contains(&needed), "{} needs {needed}", id(object));
        }
    }
}

#[tokio::test]
async fn any_set_of_controllers_builds_together_in_another_namespace() -> Outcome {
    let mut each = Vec::new();
    for name in CONTROLLERS.iter().map(|controller| controller.name) {
        each.push((format!("controllers/{name}"), wanted_rights(name, "other")?));
    }
    for set in 1..1_u32 << each.len() {
        let chosen = each.iter().enumerate().filter(|(at, _)| set >> at & 1 == 1);
        let (folders, wanted): (Vec<_>, Vec<_>) = chosen.map(|(_, one)| one.clone()).unzip();
        let objects = built_together(&folders, "other").await?;
        assert_self_contained(&objects, "other");
        assert_eq!(rights(objects), rights(wanted.concat()), "{folders:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_whole_install_follows_an_outer_namespace() -> Outcome {
    let folders = [".", "examples/shards", "controllers/multicluster-agent"].map(String::from);
    let objects = built_together(&folders, "other").await?;
    assert_self_contained(&objects, "other");
    assert_eq!(of_kind(&objects, "Namespace")["metadata"]["name"], "other");
    let names = ["cluster-operator", "klusterlet", "multicluster-agent"];
    let wanted = names.map(|name| wanted_rights(name, "other")).into_iter();
    assert_eq!(rights(objects), rights(wanted.collect::<Outcome<Vec<_>>>()?.concat()));
    Ok(())
}

/// Checks that two installs share no object, and that each binding's role is in its own install.
fn assert_apart(installs: [Vec<Value>; 2]) {
    let [one, other] = installs.each_ref().map(|all| BTreeSet::from_iter(all.iter().map(id)));
    assert_eq!(Vec::from_iter(one.intersection(&other)), [""; 0]);
    for objects in &installs {
        for role in objects.iter().filter_map(|binding| binding.get("roleRef")) {
            let is_it =
                |o: &Value| o["kind"] == role["kind"] && o["metadata"]["name"] == role["name"];
            assert!(objects.iter().any(is_it), "{role}");
        }
    }
}

#[tokio::test]
async fn two_installs_in_different_namespaces_share_no_role_or_binding() -> Outcome {
    let own = tempfile::tempdir()?;
    std::os::unix::fs::symlink(DEPLOY, own.path().join("deploy"))?;
    let shipped = parse_yaml(&fs::read_to_string(format!("{DEPLOY}/kustomization.yaml"))?)?;
    let overlay = json!({"namespace": "other", "resources": ["deploy"], "replacements": shipped[0]["replacements"]});
    fs::write(own.path().join("kustomization.yaml"), overlay.to_string())?;
    assert_apart([built(".").await?, built(own.path()).await?]);

    for line in [
        "rbac watcher,multicluster-agent --leader-elect --metrics-secure --namespace NS",
        "manifests --namespace NS --image i -- run --controllers=watcher,multicluster-agent",
    ] {
        let objects = |namespace| -> Outcome<_> {
            Ok(parse_yaml(&printed(&Vec::from_iter(line.replace("NS", namespace).split(' ')))?)?)
        };
        assert_apart([objects("watchkeep")?, objects("other")?]);
    }
    Ok(())
}

#[tokio::test]
async fn the_shared_workload_is_what_manifests_prints() -> Outcome {
    let image = concat!("watchkeep:", env!("CARGO_PKG_VERSION"));
    let line = format!(
        "manifests --namespace watchkeep --image {image} --only workload -- run --controllers=watcher"
    );
    let printed = printed(&Vec::from_iter(line.split(' ')))?;
    let mut wanted = parse_yaml(&printed.replace("- --controllers=watcher", ""))?;
    let mut shipped = built("base").await?;
    [&mut wanted, &mut shipped].into_iter().for_each(|objects| objects.sort_by_key(id));
    assert_eq!(shipped, wanted, "run deploy/update-roles");
    Ok(())
}

#[tokio::test]
async fn the_shipped_alerts_and_dashboard_are_those_that_manifests_prints() -> Outcome {
    let line = "manifests -n watchkeep --only alerts,dashboard -- run --controllers=watcher";
    let (printed, shipped) =
        (parse_yaml(&printed(&Vec::from_iter(line.split(' ')))?)?, built("monitoring").await?);
    for (kind, field) in [("PrometheusRule", "spec"), ("ConfigMap", "data")] {
        let [shipped, printed] =
            [&shipped, &printed].map(|all| of_kind(all, kind)[field].to_string());
        let for_one_job = shipped.replace("watchkeep.*", "watchkeep").replace("},\\n{", "},{");
        assert!(for_one_job == printed, "run deploy/update-roles");
    }
    Ok(())
}

#[tokio::test]
async fn no_version_or_image_is_shipped_for_a_controller_to_publish() -> Outcome {
    for controller in CONTROLLERS {
        let objects = overlay(controller.name).await?;
        for map in objects.iter().filter(|object| object["kind"] == "ConfigMap") {
            let mut values = map["data"].as_object().into_iter().flatten();
            assert!(values.all(|(_, value)| value == ""), "{map}");
        }
        let env =
            &of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["env"];
        for name in env.as_array().into_iter().flatten().filter_map(|v| v["name"].as_str()) {
            assert!(name.starts_with("WATCHKEEP_"), "{} is given {name}", controller.name);
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_network_policy_covers_every_pod_and_admits_only_the_metrics() -> Outcome {
    let policy = of_kind(&built(".").await?, "NetworkPolicy")["spec"].clone();
    assert_eq!(policy["ingress"], json!([{"ports": [{"port": "metrics"}]}]));
    let selector = policy["podSelector"]["matchLabels"].as_object().expect("it selects by labels");
    for controller in CONTROLLERS {
        let objects = overlay(controller.name).await?;
        let pod = &of_kind(&objects, "Deployment")["spec"]["template"];
        assert!(selector.iter().all(|(name, value)| pod["metadata"]["labels"][name] == *value));
        assert_eq!(pod["spec"]["containers"][0]["ports"][0]["name"], "metrics");
    }
    Ok(())
}

#[tokio::test]
async fn each_controller_ships_with_the_roles_that_rbac_prints() -> Outcome {
    for name in CONTROLLERS.iter().map(|controller| controller.name) {
        let objects = overlay(name).await?;
        let pod = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
        let account = pod["serviceAccountName"].as_str().expect("it has an account").to_owned();
        assert_eq!(of_kind(&objects, "ServiceAccount")["metadata"]["name"], account);
        let runs = json!({"name": "WATCHKEEP_CONTROLLERS", "value": name});
        assert!(pod["containers"][0]["env"].as_array().is_some_and(|env| env.contains(&runs)));

        assert_eq!(account, format!("watchkeep-{name}"));
        assert_eq!(rights(objects), wanted_rights(name, "watchkeep")?, "run deploy/update-roles");
    }
    Ok(())
}

/// Each verb that the roles among `objects` grant, with the namespace and what it is granted on.
fn grants(objects: &[Value]) -> BTreeSet<String> {
    let mut grants = BTreeSet::new();
    for role in objects {
        for rule in role["rules"].as_array().into_iter().flatten() {
            let on =
                ["apiGroups", "resources", "resourceNames", "nonResourceURLs"].map(|f| &rule[f]);
            let verbs = rule["verbs"].as_array().into_iter().flatten();
            grants.extend(
                verbs.map(|verb| json!([role["metadata"]["namespace"], on, verb]).to_string()),
            );
        }
    }
    grants
}

#[test]
fn rbac_and_manifests_grant_the_same_rights_and_manifests_replaces_no_crd() -> Outcome {
    let objects = |line: String| -> Outcome<_> {
        Ok(parse_yaml(&printed(&Vec::from_iter(line.split(' ')))?)?)
    };
    let flags = "--partitions=4 --metrics-secure --istio-gateway-namespace=mesh";
    for name in CONTROLLERS.iter().map(|controller| controller.name) {
        let rbac = objects(format!("rbac {name} --namespace ops {flags}"))?;
        let mut manifests = objects(format!(
            "manifests --namespace ops --image i -- run --controllers {name} {flags}"
        ))?;
        manifests.retain(|object| object["metadata"]["name"] != "watchkeep-metrics-reader.ops");
        assert_eq!(grants(&rbac), grants(&manifests), "{name}");
        assert!(manifests.iter().all(|object| object["kind"] != "CustomResourceDefinition"));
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
