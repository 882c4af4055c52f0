//! What a mutation may do to someone else's update.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Container, Pod},
};
use serde_json::{Value, json};
use watchkeep::webhook::{Operation, Webhook};
use watchkeep_testkit::{Check, Kind, ensure_eq};

use super::Rig;
use crate::support::{DEPLOYMENT, World, deployment};

const POD: Kind = ("v1", "Pod");

fn sidecar() -> Webhook {
    Webhook::mutating("sidecar", async |mut pod: Pod, _| {
        let containers = &mut pod.spec.get_or_insert_default().containers;
        if containers.iter().all(|container| container.name != "proxy") {
            let image = Some("proxy".into());
            containers.push(Container { name: "proxy".into(), image, ..Default::default() });
        }
        pod.metadata.annotations.get_or_insert_default().insert("injected".into(), "yes".into());
        let finalizers = pod.metadata.finalizers.get_or_insert_default();
        if finalizers.is_empty() {
            finalizers.push("example.com/a".into());
        }
        Ok(pod)
    })
}

fn pod(image: &str) -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": image}]}})
}

#[tokio::test]
async fn a_mutation_makes_no_valid_update_of_a_pod_invalid() -> Check {
    let world = World::new().await?;
    world.create(POD, "old", pod("a")).await?;
    let rig = Rig::over(&world, |manager| manager.add_webhook(sidecar())).await?;
    let _replica = rig.replica().await?;
    let count = |pod: &Value| pod["spec"]["containers"].as_array().map(Vec::len);
    rig.installation
        .run(async {
            world.touch(POD, "old").await?;
            let old = world.patch(POD, "old", pod("b")).await?;
            // Half a mutation would claim a sidecar that is not there.
            ensure_eq!(
                (count(&old), &old["metadata"]["annotations"]["injected"]),
                (Some(1), &Value::Null)
            );

            // Its author's manifest lacks the sidecar, which a Pod may not lose.
            ensure_eq!(count(&world.create(POD, "new", pod("a")).await?), Some(2));
            ensure_eq!(count(&world.patch(POD, "new", pod("b")).await?), Some(2));

            world.delete(POD, "new").await?;
            world.patch(POD, "new", json!({"metadata": {"finalizers": null}})).await?;
            ensure_eq!(world.list(POD).await?.len(), 1);
            Ok(())
        })
        .await
}

fn history() -> Webhook {
    Webhook::mutating("history", async |mut deployment: Deployment, _| {
        deployment.spec.get_or_insert_default().revision_history_limit = Some(3);
        deployment.metadata.labels.get_or_insert_default().insert("seen".into(), "yes".into());
        Ok(deployment)
    })
}

#[tokio::test]
async fn a_mutation_reaches_what_an_update_changes_and_the_rest_only_if_it_names_updates() -> Check
{
    for (names_updates, after_a_touch) in [(false, 10), (true, 3)] {
        let world = World::new().await?;
        world.create(DEPLOYMENT, "old", deployment(&[])).await?;
        let rig = Rig::over(&world, move |manager| {
            let webhook = history();
            manager.add_webhook(if names_updates {
                webhook.on([Operation::Update])
            } else {
                webhook
            });
        })
        .await?;
        let _replica = rig.replica().await?;
        rig.installation
            .run(async {
                let touched = world.touch(DEPLOYMENT, "old").await?;
                ensure_eq!(touched["spec"]["revisionHistoryLimit"], after_a_touch);
                let longer = json!({"spec": {"revisionHistoryLimit": 20}});
                let changed = world.patch(DEPLOYMENT, "old", longer).await?;
                ensure_eq!(changed["spec"]["revisionHistoryLimit"], 3);
                ensure_eq!(changed["metadata"]["labels"]["seen"], "yes");
                Ok(())
            })
            .await?;
    }
    Ok(())
}
