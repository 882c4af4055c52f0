use std::time::Duration;

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};
use watchkeep_testkit::{Kind, ensure_eq, eventually, rule};

use crate::harness::{Launch, Operator, Outcome, Stage};

pub const OPERATOR: Kind = ("config.openshift.io/v1", "ClusterOperator");
pub const NAME: &str = "machine-approver";
pub const LONG_AGO: &str = "2020-01-01T00:00:00Z";
pub const QUIET: Duration = Duration::from_secs(1);

pub async fn stage() -> Outcome<Stage> {
    Stage::new("cluster-operator", &[OPERATOR]).await
}

pub fn at(stage: &Stage, version: &str) -> Launch {
    stage.launch().env("RELEASE_VERSION", version)
}

pub fn bare(name: &str) -> Value {
    json!({"apiVersion": OPERATOR.0, "kind": OPERATOR.1, "metadata": {"name": name}, "spec": {}})
}

pub fn status_rule() -> PolicyRule {
    let rule = rule(&["config.openshift.io"], &["clusteroperators/status"], &["update"]);
    PolicyRule { resource_names: Some(vec![NAME.into()]), ..rule }
}

pub fn conditions(status: &mut Value) -> impl Iterator<Item = &mut Value> {
    status["conditions"].as_array_mut().into_iter().flatten()
}

/// What the Go original wrote, at another version and with every transition long ago.
pub fn original_status(version: &str) -> Value {
    let recorded = include_str!("../../vectors/cluster-operator.json").replace("4.7.0", version);
    let mut status = serde_json::from_str::<Value>(&recorded).unwrap()["status"].take();
    status.as_object_mut().unwrap().remove("extension");
    conditions(&mut status).for_each(|condition| condition["lastTransitionTime"] = json!(LONG_AGO));
    status
}

/// Waits for the original's status, whatever its times, and returns the object.
pub async fn converged(stage: &Stage, version: &str) -> Value {
    eventually("the status is the original's", async || {
        let object = stage.plane.get(OPERATOR, NAME).await?.ok_or("absent")?;
        let mut status = object["status"].clone();
        conditions(&mut status)
            .for_each(|condition| condition["lastTransitionTime"] = json!(LONG_AGO));
        ensure_eq!(status, original_status(version));
        Ok(object)
    })
    .await
}

/// A controller that is idle on an object that the original left.
pub async fn running() -> Outcome<(Operator, Stage)> {
    let stage = stage().await?;
    stage.plane.create(&bare(NAME)).await?;
    edit_status(&stage, |_| {}).await?;
    let operator = at(&stage, "4.7.0").start().await?;
    operator.idle_after(0.0).await;
    Ok((operator, stage))
}

pub async fn edit_status(stage: &Stage, edit: impl FnOnce(&mut Value)) -> Outcome {
    let mut status = original_status("4.7.0");
    edit(&mut status);
    stage.plane.patch_status(OPERATOR, NAME, &json!({"status": status})).await?;
    Ok(())
}

pub async fn damage(stage: &Stage) -> Outcome {
    edit_status(stage, |status| status["conditions"][0]["status"] = json!("False")).await
}

pub async fn annotate(stage: &Stage) -> Outcome {
    let patch = json!({"metadata": {"annotations": {"poke": fastrand::u64(..).to_string()}}});
    stage.plane.patch(OPERATOR, NAME, &patch).await?;
    Ok(())
}
