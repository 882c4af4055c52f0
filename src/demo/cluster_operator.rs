use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use watchkeep_controllers::{CLUSTER_OPERATOR, Flags};
use watchkeep_testkit::{Check, ControlPlane, Kind, Metrics, Scope, ensure, ensure_eq};

use super::stage::Stage;
use crate::manifests;

const OPERATOR: Kind = ("config.openshift.io/v1", "ClusterOperator");
const NAME: &str = "machine-approver";

async fn available_at(plane: &ControlPlane, version: &str) -> Check<String> {
    let object = plane.get(OPERATOR, NAME).await?.ok_or("there is no ClusterOperator")?;
    let condition = &object["status"]["conditions"][0];
    ensure_eq!(object["status"]["versions"][0]["version"], version);
    let status = condition["status"].as_str().ok_or("there are no conditions")?;
    ensure_eq!(status, "True");
    Ok(format!("Available={status} {}", condition["message"]))
}

pub async fn tour(stage: &mut Stage) -> Result<()> {
    let identity =
        stage.introduce(&CLUSTER_OPERATOR, "keeps a ClusterOperator's status right").await?;
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("version");
    std::fs::write(&file, "4.7.0")?;
    let longest = Duration::from_millis(200);
    println!("  (Retries wait at most {longest:?} here, not the usual 1000s.)");
    let metrics = stage.launch(&CLUSTER_OPERATOR, &identity, |command| {
        command
            .arg(format!("--failure-max-delay={longest:?}"))
            .arg("--release-version-file")
            .arg(&file)
    })?;
    let plane = stage.plane.clone();
    stage.show("The status appears.", async || available_at(&plane, "4.7.0").await).await?;

    let broken = json!({"type": "Available", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let damage = json!({"status": {"conditions": [broken]}});
    let damaged = plane.patch_status(OPERATOR, NAME, &damage).await?;
    let step = format!(
        "Available is set to {}, and repaired.",
        damaged["status"]["conditions"][0]["status"]
    );
    stage.show(&step, async || available_at(&plane, "4.7.0").await).await?;

    std::fs::write(&file, "4.8.0")?;
    let step = "The version changes, and the status follows.";
    stage.show(step, async || available_at(&plane, "4.8.0").await).await?;

    let counted = async |name| -> Check<f64> { Ok(Metrics::scrape(metrics).await?.sum(name, &[])) };
    let rules = manifests::roles(&CLUSTER_OPERATOR, &Flags::default())?
        .into_iter()
        .flat_map(|role| role.rules);
    let writing = Vec::from_iter(rules.filter(|rule| rule.verbs == ["update"]));
    identity.withdraw(Scope::Cluster, writing.clone()).await?;
    identity.clear_requests()?;
    plane.patch_status(OPERATOR, NAME, &damage).await?;
    let step =
        "The right to write is withdrawn and the status damaged again. The retries back off.";
    stage
        .show(step, async || {
            let writes = identity.writes().await?;
            ensure!(writes.len() > 7);
            let gap = |pair: &[watchkeep_testkit::Request]| {
                format!("{}ms", pair[1].received.duration_since(pair[0].received).as_millis())
            };
            let gaps = Vec::from_iter(writes.windows(2).take(7).map(gap)).join(", ");
            Ok(format!("the server refused writes after gaps of {gaps}..."))
        })
        .await?;
    stage
        .show("The key is dropped after the 31st attempt.", async || {
            let drops = counted("workqueue_drops_total").await?;
            let (retries, refused) = (counted("workqueue_retries_total").await?, identity.writes().await?.len());
            ensure_eq!((drops, refused), (1.0, 31));
            Ok(format!("{refused} writes refused, workqueue_retries_total {retries}, workqueue_drops_total {drops}"))
        })
        .await?;

    identity.grant(Scope::Cluster, writing).await?;
    std::fs::write(&file, "4.9.0")?;
    let step = "The right is restored, and a version change revives the key.";
    stage.show(step, async || available_at(&plane, "4.9.0").await).await?;
    stage.keep((identity, folder));
    Ok(())
}
