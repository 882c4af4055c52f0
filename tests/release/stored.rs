//! An upgrade: today's five controllers start on two clusters as the release left them.

use std::time::Duration;

use serde_json::{Value, json};
use watchkeep_testkit::{
    Check, ControlPlane, DEADLINE, Kind, Metrics, Signal, consistently, ensure, ensure_eq,
    eventually,
};

use crate::{
    endpoints,
    support::{
        ALL_CONTROLLERS, Operator, current, ensure_keeps, key_of, kind_of, new_cluster, recorded,
        restore, shared_cluster, without,
    },
};

const AGENT_SECRET: &str = "verrazzano-cluster-agent";

/// A cluster, and the recorded objects as they were put on it.
struct Restored<'a> {
    plane: &'a ControlPlane,
    objects: Vec<Value>,
}

impl<'a> Restored<'a> {
    async fn new(plane: &'a ControlPlane, file: &str) -> Check<Self> {
        Ok(Self { plane, objects: restore(plane, &recorded::<Vec<Value>>(file)?).await? })
    }

    fn object(&self, kind: &str, key: &str) -> &Value {
        let found = self.objects.iter().find(|o| kind_of(o).1 == kind && key_of(o) == key);
        found.unwrap_or_else(|| panic!("{kind} {key} was not recorded"))
    }

    fn kind(&self, kind: &str, key: &str) -> Kind<'_> {
        kind_of(self.object(kind, key))
    }

    async fn ensure_nothing_is_lost(&self) -> Check {
        let moving = [
            "/metadata/resourceVersion",
            "/metadata/managedFields",
            "/status/lastAgentConnectTime",
            // The test server's.
            "/status/kubernetes",
        ];
        for object in &self.objects {
            ensure_keeps(&current(self.plane, object).await?, &without(object, &moving))
                .map_err(|loss| format!("{} {}: {loss}", object["kind"], key_of(object)))?;
        }
        Ok(())
    }

    /// Waits until an object has these values, among others.
    async fn shows(&self, kind: &str, key: &str, values: Value) {
        eventually(&format!("{kind} {key} follows"), async || {
            ensure_keeps(&current(self.plane, self.object(kind, key)).await?, &values)
        })
        .await;
    }

    async fn delete(&self, kind: &str, key: &str) -> Check {
        ensure!(self.plane.delete(self.kind(kind, key), key).await?, "{kind} {key} was gone");
        Ok(())
    }

    async fn loses(&self, kind: &str, key: &str) {
        eventually(&format!("{kind} {key} goes"), async || {
            ensure_eq!(self.plane.get(self.kind(kind, key), key).await?, None);
            Ok(())
        })
        .await;
    }
}

#[tokio::test]
async fn the_controllers_take_over_what_the_release_stored_and_serve_its_endpoints() -> Check {
    let (local, admin) = tokio::try_join!(new_cluster(), shared_cluster())?;
    let (local, admin) = tokio::try_join!(
        Restored::new(&local, "local-cluster.json"),
        Restored::new(&admin, "admin-cluster.json")
    )?;
    let account = admin.plane.admin().await?;
    local.plane.ensure_namespace("verrazzano-system").await?;
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {"namespace": "verrazzano-system", "name": AGENT_SECRET},
        "stringData": {"admin-kubeconfig": account.access().kubeconfig(), "managed-cluster-name": "east"},
    });
    local.plane.apply(&secret).await?;

    let controllers = format!("--controllers={ALL_CONTROLLERS}");
    let flags =
        [&controllers, "--leader-elect", "--leader-election-id=upgrade", "--log-format=json"];
    let operator = Operator::start(local.plane, &flags).await?;
    has_synced_everything(&operator).await;
    consistently(Duration::from_secs(1), "nothing is lost", async || {
        local.ensure_nothing_is_lost().await?;
        admin.ensure_nothing_is_lost().await
    })
    .await;
    eventually("the routes answer", async || {
        endpoints::serves_the_released_routes(&operator).await
    })
    .await;
    eventually("the series exist", async || endpoints::serves_the_released_series(&operator).await)
        .await;

    // An object that could not be read would have stayed as it was, too.
    cluster_operator_goes_on(&local).await?;
    klusterlet_goes_on(&local).await?;
    watcher_goes_on(&local).await?;
    openstack_version_goes_on(&local).await?;
    agent_goes_on(&local, &admin).await?;
    let metrics = Metrics::scrape(operator.metrics).await?;
    assert_eq!(metrics.sum("watchkeep_informer_undecodable_objects", &[]), 0.0);

    operator.process.signal(Signal::Term)?;
    assert_eq!(operator.process.wait(DEADLINE).await?.code(), Some(0));
    let log = operator.process.output();
    let lines = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    assert!(lines.iter().any(|line| line["level"] == "DEBUG"), "RUST_LOG is ignored");
    Ok(())
}

async fn has_synced_everything(operator: &Operator) {
    eventually("each controller has synced, and no key waits", async || {
        let metrics = Metrics::scrape(operator.metrics).await?;
        for name in ALL_CONTROLLERS.split(',') {
            let syncs = metrics.sum("controller_runtime_reconcile_total", &[("controller", name)]);
            ensure!(syncs > 0.0, "{name} has not synced");
        }
        ensure_eq!(metrics.sum("workqueue_depth", &[]), 0.0);
        ensure_eq!(metrics.sum("controller_runtime_active_workers", &[]), 0.0);
        Ok(())
    })
    .await;
}

async fn cluster_operator_goes_on(local: &Restored<'_>) -> Check {
    let (kind, key) = ("ClusterOperator", "machine-approver");
    let damage = json!({"status": {"versions": null, "relatedObjects": null}});
    local.plane.patch_status(local.kind(kind, key), key, &damage).await?;
    local.shows(kind, key, json!({"status": local.object(kind, key)["status"]})).await;
    Ok(())
}

async fn klusterlet_goes_on(local: &Restored<'_>) -> Check {
    let work = "open-cluster-management-agent/degraded-work-agent";
    let healed = json!({"status": {"readyReplicas": 3, "availableReplicas": 3}});
    local.plane.patch_status(local.kind("Deployment", work), work, &healed).await?;
    // The other conditions keep their times.
    let mut conditions = local.object("Klusterlet", "degraded")["status"]["conditions"].clone();
    for condition in conditions.as_array_mut().into_iter().flatten() {
        if condition["type"] == "WorkDesiredDegraded" {
            *condition = json!({"type": "WorkDesiredDegraded", "status": "False"});
        }
    }
    local.shows("Klusterlet", "degraded", json!({"status": {"conditions": conditions}})).await;
    Ok(())
}

async fn watcher_goes_on(local: &Restored<'_>) -> Check {
    let (key, route) = ("kcp/routed", local.object("VirtualService", "kcp/routed"));
    let damage = json!({"spec": {"hosts": ["wrong.example"]}});
    local.plane.patch(kind_of(route), key, &damage).await?;
    let repaired = json!({"metadata": {"uid": route["metadata"]["uid"]}, "spec": route["spec"]});
    local.shows("VirtualService", key, repaired).await;
    for key in [key, "kcp/unrouted"] {
        local.delete("Watcher", key).await?;
        local.loses("Watcher", key).await;
    }
    local.loses("VirtualService", key).await;
    Ok(())
}

async fn openstack_version_goes_on(local: &Restored<'_>) -> Check {
    let kind = "OpenStackVersion";
    let (deployed, updating) = ("deployed/cloud", "updating/cloud");
    // The first release's images are in no variable now: only the status remembers them.
    let first = &local.object(kind, deployed)["status"];
    let back = json!({"spec": {"targetVersion": first["deployedVersion"]}});
    local.plane.patch(local.kind(kind, updating), updating, &back).await?;
    let published = json!({"status": {"containerImages": first["containerImages"]}});
    local.shows(kind, updating, published).await;

    // A new object remembers nothing, so it shows that each variable is still read.
    let second = local.object(kind, updating);
    let metadata = json!({"namespace": "updating", "name": "new"});
    let new = json!({"apiVersion": second["apiVersion"], "kind": kind, "metadata": metadata, "spec": second["spec"]});
    local.plane.create(&new).await?;
    eventually("a new version gets the release's images", async || {
        let status = &current(local.plane, &new).await?["status"];
        ensure_keeps(&status["containerImages"], &second["status"]["containerImages"])
    })
    .await;

    for kind in [kind, "OpenStackControlPlane"] {
        local.delete(kind, deployed).await?;
    }
    local.loses(kind, deployed).await;
    Ok(())
}

async fn agent_goes_on(local: &Restored<'_>, admin: &Restored<'_>) -> Check {
    let record = admin.object("VerrazzanoManagedCluster", "verrazzano-mc/east");
    eventually("the heartbeat goes on", async || {
        let time = |record: &Value| record["status"]["lastAgentConnectTime"].clone();
        let now = time(&current(admin.plane, record).await?);
        ensure!(now.is_string() && now != time(record));
        Ok(())
    })
    .await;
    // It deletes only what it knows for a copy of its own, by the labels.
    for (kind, key) in [
        ("MultiClusterApplicationConfiguration", "shop/front"),
        ("MultiClusterComponent", "shop/cache"),
        ("MultiClusterConfigMap", "shop/settings"),
        ("MultiClusterSecret", "shop/token"),
    ] {
        admin.delete(kind, key).await?;
        local.loses(kind, key).await;
    }
    local.loses("Secret", "shop/password").await;
    local.loses("Component", "shop/web").await;
    admin.delete("VerrazzanoProject", "verrazzano-mc/shop").await?;
    local.loses("VerrazzanoProject", "verrazzano-mc/shop").await;
    Ok(())
}
