use anyhow::Result;
use serde_json::json;
use watchkeep_controllers::KLUSTERLET as CONTROLLER;
use watchkeep_testkit::{Check, ControlPlane, Kind, ensure_eq};

use super::stage::Stage;

const KLUSTERLET: Kind = ("operator.open-cluster-management.io/v1", "Klusterlet");
const DEPLOYMENT: Kind = ("apps/v1", "Deployment");
const NAME: &str = "klusterlet";
const NAMESPACE: &str = "open-cluster-management-agent";

/// Stands in for the Deployment controller and the kubelet, which this cluster lacks.
async fn run_pods(plane: &ControlPlane, agent: &str, available: u32) -> Result<()> {
    let (name, labels) = (format!("{NAME}-{agent}-agent"), json!({"agent": agent}));
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": agent, "image": agent}]}});
    let deployment = json!({
        "apiVersion": DEPLOYMENT.0, "kind": DEPLOYMENT.1,
        "metadata": {"namespace": NAMESPACE, "name": name},
        "spec": {"replicas": 3, "selector": {"matchLabels": labels}, "template": pod},
    });
    plane.apply(&deployment).await?;
    let status = json!({"replicas": 3, "readyReplicas": available, "availableReplicas": available});
    plane
        .patch_status(DEPLOYMENT, &format!("{NAMESPACE}/{name}"), &json!({"status": status}))
        .await?;
    Ok(())
}

async fn condition(plane: &ControlPlane, type_: &str, reason: &str) -> Check<String> {
    let klusterlet = plane.get(KLUSTERLET, NAME).await?.ok_or("there is no Klusterlet")?;
    let mut conditions = klusterlet["status"]["conditions"].as_array().into_iter().flatten();
    let found = conditions.find(|found| found["type"] == type_).ok_or("no such condition")?;
    ensure_eq!(found["reason"], reason);
    let text = |field| found[field].as_str().ok_or("the condition is incomplete");
    Ok(format!("{type_}={}: {}", text("status")?, text("message")?))
}

pub async fn tour(stage: &mut Stage) -> Result<()> {
    let identity = stage.introduce(&CONTROLLER, "sums up two Deployments in a status").await?;
    stage.launch(&CONTROLLER, &identity, |command| command)?;
    let plane = &stage.plane.clone();

    let klusterlet =
        json!({"apiVersion": KLUSTERLET.0, "kind": KLUSTERLET.1, "metadata": {"name": NAME}});
    plane.create(&klusterlet).await?;
    let step = "A Klusterlet is created before its Deployments.";
    stage.show(step, async || condition(plane, "Available", "GetDeploymentFailed").await).await?;

    plane.ensure_namespace(NAMESPACE).await?;
    run_pods(plane, "registration", 3).await?;
    run_pods(plane, "work", 3).await?;
    let step = "Both Deployments come up.";
    stage.show(step, async || condition(plane, "Available", "klusterletAvailable").await).await?;

    run_pods(plane, "work", 1).await?;
    let step = "The work agent loses two of its three Pods.";
    stage
        .show(step, async || condition(plane, "WorkDesiredDegraded", "UnavailablePods").await)
        .await?;
    stage.keep(identity);
    Ok(())
}
