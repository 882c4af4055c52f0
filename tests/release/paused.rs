//! Pausing one object with a label, as the manual describes it.

use std::time::Duration;

use serde_json::{Value, json};
use watchkeep_testkit::{Check, Metrics, consistently, ensure, ensure_eq, eventually};

use crate::support::{Operator, current, key_of, kind_of, new_cluster, recorded, restore};

const SELECTOR: &str = "--watch-label-selector=!paused";

#[tokio::test]
async fn a_paused_object_is_left_alone_until_its_label_goes() -> Check {
    let plane = new_cluster().await?;
    let objects = restore(&plane, &recorded::<Vec<Value>>("local-cluster.json")?).await?;
    let find = |kind: &str, key: &str| {
        let found = objects.iter().find(|o| kind_of(o).1 == kind && key_of(o) == key);
        found.expect("it was recorded")
    };
    let (klusterlet, version) =
        (find("Klusterlet", "degraded"), find("OpenStackVersion", "deployed/cloud"));
    let (watcher, route) = (find("Watcher", "kcp/routed"), find("VirtualService", "kcp/routed"));
    let (deleted, unpaused) = (find("Watcher", "kcp/unrouted"), find("Klusterlet", "hosted"));
    let patch = async |object: &Value, patch: Value| {
        plane.patch(kind_of(object), &key_of(object), &patch).await
    };
    let label = async |value: Value| -> Check {
        for object in [klusterlet, version, watcher, deleted] {
            patch(object, json!({"metadata": {"labels": {"paused": value}}})).await?;
        }
        Ok(())
    };
    let clear_conditions = async |object: &Value| {
        let damage = json!({"status": {"conditions": null}});
        plane.patch_status(kind_of(object), &key_of(object), &damage).await
    };
    let has_conditions = async |object: &Value| -> Check {
        ensure!(current(&plane, object).await?["status"]["conditions"].is_array());
        Ok(())
    };
    let flags = ["--controllers=klusterlet,watcher,openstack-version", SELECTOR];
    let operator = Operator::start(&plane, &flags).await?;

    // Any value pauses, even this one.
    label(json!("false")).await?;
    eventually("the paused objects have left the caches", async || {
        let metrics = Metrics::scrape(operator.metrics).await?;
        for (resource, left) in [
            ("klusterlets.operator.open-cluster-management.io", 1.0),
            ("openstackversions.core.openstack.org", 1.0),
            ("watchers.operator.kyma-project.io", 0.0),
        ] {
            ensure_eq!(metrics.sum("watchkeep_informer_objects", &[("resource", resource)]), left);
        }
        ensure_eq!(metrics.sum("controller_runtime_active_workers", &[]), 0.0);
        Ok(())
    })
    .await;
    plane.delete(kind_of(deleted), &key_of(deleted)).await?;
    let left = [
        clear_conditions(klusterlet).await?,
        clear_conditions(version).await?,
        patch(route, json!({"spec": {"hosts": ["by-hand.example"]}})).await?,
        current(&plane, watcher).await?,
        current(&plane, deleted).await?,
    ];
    clear_conditions(unpaused).await?;
    eventually("another object is still served", async || has_conditions(unpaused).await).await;
    consistently(Duration::from_secs(1), "the paused ones stay", async || {
        for object in &left {
            ensure_eq!(current(&plane, object).await?, *object);
        }
        Ok(())
    })
    .await;

    label(Value::Null).await?;
    eventually("all that was missed is made up for", async || {
        has_conditions(klusterlet).await?;
        has_conditions(version).await?;
        ensure_eq!(current(&plane, route).await?["spec"], route["spec"]);
        ensure_eq!(plane.get(kind_of(deleted), &key_of(deleted)).await?, None);
        Ok(())
    })
    .await;
    Ok(())
}
