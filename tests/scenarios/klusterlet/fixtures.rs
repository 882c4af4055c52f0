//! Klusterlets and their Deployments, and the conditions to expect of them.

use std::time::Duration;

use serde_json::{Value, json};
use watchkeep_testkit::{ControlPlane, Kind, ensure_eq, eventually};

use crate::harness::{Outcome, Stage};

pub const KLUSTERLET: Kind = ("operator.open-cluster-management.io/v1", "Klusterlet");
pub const DEPLOYMENT: Kind = ("apps/v1", "Deployment");
pub const NS: &str = "open-cluster-management-agent";
pub const K: &str = "klusterlet";
pub const REGISTRATION: &str = "klusterlet-registration-agent";
pub const WORK: &str = "klusterlet-work-agent";
pub const QUIET: Duration = Duration::from_secs(1);
pub const GAUGE: &str = "watchkeep_klusterlets";

pub async fn stage() -> Outcome<Stage> {
    Stage::new("klusterlet", &[KLUSTERLET, DEPLOYMENT]).await
}

pub fn klusterlet(name: &str, spec: Value) -> Value {
    json!({"apiVersion": KLUSTERLET.0, "kind": KLUSTERLET.1, "metadata": {"name": name}, "spec": spec})
}

pub fn deployment(namespace: &str, name: &str, replicas: u32) -> Value {
    json!({
        "apiVersion": DEPLOYMENT.0, "kind": DEPLOYMENT.1,
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"containers": [{"name": "agent", "image": "agent"}]},
            },
        },
    })
}

/// Makes a Deployment exist with `available` of `replicas` Pods, and returns it.
pub async fn set_pods(
    plane: &ControlPlane,
    namespace: &str,
    name: &str,
    (available, replicas): (u32, u32),
) -> Outcome<Value> {
    plane.ensure_namespace(namespace).await?;
    plane.apply(&deployment(namespace, name, replicas)).await?;
    let status = json!({"status": {
        "replicas": replicas.max(available), "readyReplicas": available, "availableReplicas": available,
    }});
    Ok(plane.patch_status(DEPLOYMENT, &format!("{namespace}/{name}"), &status).await?)
}

pub async fn healthy_agents(plane: &ControlPlane, namespace: &str, klusterlet: &str) -> Outcome {
    for agent in ["registration", "work"] {
        set_pods(plane, namespace, &format!("{klusterlet}-{agent}-agent"), (3, 3)).await?;
    }
    Ok(())
}

/// A condition's status, reason and message.
pub type Verdict = [String; 3];

pub fn ready(name: &str) -> Verdict {
    let message = format!("deployments are ready: {name}-registration-agent,{name}-work-agent");
    ["True".into(), "klusterletAvailable".into(), message]
}

pub fn missing(status: &str, namespace: &str, name: &str) -> Verdict {
    let message = format!(
        r#"Failed to get deployment "{namespace}" "{name}": deployments.apps "{name}" not found"#
    );
    [status.into(), "GetDeploymentFailed".into(), message]
}

pub fn no_pods(name: &str) -> Verdict {
    let message =
        format!(r#"0 of requested instances are available of deployment "{NS}" "{name}""#);
    ["False".into(), "NoAvailablePods".into(), message]
}

pub fn short_of(pods: u32, name: &str) -> Verdict {
    let message =
        format!(r#"{pods} of requested instances are unavailable of deployment "{NS}" "{name}""#);
    ["True".into(), "UnavailablePods".into(), message]
}

pub fn desired(replicas: u32) -> Verdict {
    let message = format!("deployments replicas are desired: {replicas}");
    ["False".into(), "DeploymentsFunctional".into(), message]
}

pub fn healthy(name: &str) -> [Verdict; 3] {
    [ready(name), desired(3), desired(3)]
}

pub fn nothing_in(namespace: &str) -> [Verdict; 3] {
    [("False", REGISTRATION), ("True", REGISTRATION), ("True", WORK)]
        .map(|(status, name)| missing(status, namespace, name))
}

pub const TYPES: [&str; 3] = ["Available", "RegistrationDesiredDegraded", "WorkDesiredDegraded"];

pub fn condition<'a>(klusterlet: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = klusterlet["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

/// Waits until the three conditions say this of the current generation, and returns the Klusterlet.
pub async fn reports(plane: &ControlPlane, name: &str, expected: [Verdict; 3]) -> Value {
    eventually("the conditions are as expected", async || {
        let klusterlet = plane.get(KLUSTERLET, name).await?.ok_or("there is no Klusterlet")?;
        for (type_, expected) in TYPES.into_iter().zip(&expected) {
            let found = condition(&klusterlet, type_);
            ensure_eq!(
                json!([found["status"], found["reason"], found["message"]]),
                json!(expected)
            );
            ensure_eq!(found["observedGeneration"], klusterlet["metadata"]["generation"]);
        }
        Ok(klusterlet)
    })
    .await
}
