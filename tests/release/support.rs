//! Puts recorded objects back on a server, and runs today's binary.
//!
//! The scenarios' harness is not used, so that a change to it cannot weaken this suite.

use std::{collections::HashMap, net::SocketAddr, process::Command};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use watchkeep_testkit::{
    Check, ControlPlane, Kind, Process, ensure, ensure_eq, eventually, free_addr, http_get,
};

pub const ALL_CONTROLLERS: &str =
    "cluster-operator,klusterlet,watcher,openstack-version,multicluster-agent";

/// A file of `recorded/`.
pub fn recorded<T: DeserializeOwned>(file: &str) -> Check<T> {
    let path = format!("{}/tests/release/recorded/{file}", env!("CARGO_MANIFEST_DIR"));
    Ok(serde_json::from_str(&std::fs::read_to_string(path)?)?)
}

/// The binary, with nothing inherited from the tester's environment.
pub fn watchkeep() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_watchkeep"));
    command.env_clear();
    command
}

pub fn printed(command: &mut Command) -> Check<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// The control plane that all tests share, each under names of its own.
pub async fn shared_cluster() -> Check<ControlPlane> {
    static SHARED: OnceCell<ControlPlane> = OnceCell::const_new();
    SHARED.get_or_try_init(new_cluster).await.cloned()
}

/// A control plane with every controller's CRDs.
pub async fn new_cluster() -> Check<ControlPlane> {
    let plane = ControlPlane::start().await?;
    plane.install_crds(printed(watchkeep().arg("crds"))?).await?;
    Ok(plane)
}

/// A running `watchkeep run`. It is killed when dropped.
pub struct Operator {
    pub process: Process,
    pub metrics: SocketAddr,
    pub probes: SocketAddr,
    pub debug: SocketAddr,
}

impl Operator {
    /// Starts it as the superuser, with the environment of the last recorded run, and waits until it is ready.
    pub async fn start(plane: &ControlPlane, flags: &[impl AsRef<str>]) -> Check<Self> {
        let (metrics, probes, debug) = (free_addr()?, free_addr()?, free_addr()?);
        let mut command = watchkeep();
        command
            .arg("run")
            .args(flags.iter().map(AsRef::as_ref))
            .envs(recorded::<HashMap<String, String>>("environment.json")?)
            .env("KUBECONFIG", plane.access().kubeconfig_file()?)
            .env("WATCHKEEP_METRICS_BIND_ADDRESS", metrics.to_string())
            .env("WATCHKEEP_HEALTH_PROBE_BIND_ADDRESS", probes.to_string())
            .env("WATCHKEEP_DEBUG_BIND_ADDRESS", debug.to_string());
        let process = Process::spawn(&mut command)?;
        eventually("it is ready", async || {
            process.ensure_running()?;
            ensure_eq!(http_get(probes, "/readyz").await?.body, "ok\n");
            Ok(())
        })
        .await;
        Ok(Self { process, metrics, probes, debug })
    }
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn kind_of(object: &Value) -> Kind<'_> {
    (text(object, "/apiVersion"), text(object, "/kind"))
}

pub fn key_of(object: &Value) -> String {
    match (text(object, "/metadata/namespace"), text(object, "/metadata/name")) {
        ("", name) => name.into(),
        (namespace, name) => format!("{namespace}/{name}"),
    }
}

/// What the server now has under the name of `object`.
pub async fn current(plane: &ControlPlane, object: &Value) -> Check<Value> {
    let (kind, key) = (kind_of(object), key_of(object));
    Ok(plane.get(kind, &key).await?.ok_or(format!("{} {key} is gone", kind.1))?)
}

/// Stores recorded objects with their statuses and `managedFields`, and returns them as stored.
///
/// An owner must come before what it owns, as it gets a new UID.
pub async fn restore(plane: &ControlPlane, objects: &[Value]) -> Check<Vec<Value>> {
    let (mut uids, mut restored) = (HashMap::<&str, Value>::new(), Vec::new());
    for original in objects {
        let (kind, key, mut object) = (kind_of(original), key_of(original), original.clone());
        let metadata = object["metadata"].as_object_mut().ok_or("it has no metadata")?;
        for assigned in ["uid", "resourceVersion", "creationTimestamp"] {
            metadata.remove(assigned);
        }
        let owners = metadata.get_mut("ownerReferences").and_then(Value::as_array_mut);
        for owner in owners.into_iter().flatten() {
            owner["uid"] = uids.get(text(owner, "/uid")).unwrap_or(&owner["uid"]).clone();
        }
        if let Some((namespace, _)) = key.split_once('/') {
            plane.ensure_namespace(namespace).await?;
        }
        // Only a change to the spec raises the generation, which a status may name.
        if object["metadata"]["generation"] == 2 {
            plane.create(&without(&object, &["/spec"])).await?;
            plane.patch(kind, &key, &json!({"spec": object["spec"]})).await?;
        } else {
            plane.create(&object).await?;
        }
        if object["status"].as_object().is_some_and(|status| !status.is_empty()) {
            plane.patch_status(kind, &key, &json!({"status": object["status"]})).await?;
        }
        // Those writes made the test the manager of every field.
        let managers = json!({"metadata": {"managedFields": object["metadata"]["managedFields"]}});
        let stored = plane.patch(kind, &key, &managers).await?;
        // The server ignores a change to nothing but their times.
        for entry in object["metadata"]["managedFields"].as_array_mut().into_iter().flatten() {
            *entry = without(entry, &["/time"]);
        }
        ensure_keeps(&stored, &object).map_err(|loss| format!("restoring {key}: {loss}"))?;
        uids.insert(text(original, "/metadata/uid"), stored["metadata"]["uid"].clone());
        restored.push(stored);
    }
    Ok(restored)
}

/// Fails unless `now` has every value of `before`. It may have more fields and list entries.
pub fn ensure_keeps(now: &Value, before: &Value) -> Check {
    match (now, before) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().try_for_each(|(name, value)| {
            ensure_keeps(&now[name], value).map_err(|loss| format!("/{name}{loss}").into())
        }),
        (Value::Array(entries), Value::Array(earlier)) => earlier.iter().try_for_each(|value| {
            let kept = entries.iter().any(|entry| ensure_keeps(entry, value).is_ok());
            ensure!(kept, " had {value}, and is now {now}");
            Ok(())
        }),
        _ => {
            ensure!(now == before, " was {before}, and is now {now}");
            Ok(())
        }
    }
}

/// `object` without the fields at these JSON pointers.
pub fn without(object: &Value, pointers: &[&str]) -> Value {
    let mut object = object.clone();
    for (parent, name) in pointers.iter().filter_map(|pointer| pointer.rsplit_once('/')) {
        object.pointer_mut(parent).and_then(Value::as_object_mut).map(|fields| fields.remove(name));
    }
    object
}

#[test]
fn an_addition_is_no_loss_but_a_removal_or_a_change_is() {
    let before = json!({"a": {"b": 1}, "list": [{"c": 2}]});
    let grown = json!({"a": {"b": 1, "new": 0}, "list": [{"new": 0}, {"c": 2, "new": 0}]});
    assert!(ensure_keeps(&grown, &before).is_ok());
    for now in [
        json!({"a": {}, "list": [{"c": 2}]}),
        json!({"a": {"b": 2}, "list": [{"c": 2}]}),
        json!({"a": {"b": 1}, "list": [{"c": 3}]}),
        json!({"a": {"b": 1}}),
    ] {
        assert!(ensure_keeps(&now, &before).is_err(), "{now}");
    }
}
