use anyhow::Result;
use serde_json::{Value, json};
use watchkeep_controllers::MULTICLUSTER_AGENT;
use watchkeep_testkit::{ControlPlane, Identity, Kind, ensure};

use super::stage::Stage;
use crate::manifests;

const CLUSTERS: &str = "clusters.verrazzano.io/v1alpha1";
const WRAPPED_MAP: Kind = (CLUSTERS, "MultiClusterConfigMap");
const RECORD: Kind = (CLUSTERS, "VerrazzanoManagedCluster");
const SETTINGS: &str = "shop/settings";

const SOURCES: &str = "
apiVersion: clusters.verrazzano.io/v1alpha1
kind: VerrazzanoManagedCluster
metadata: {namespace: verrazzano-mc, name: east}
---
apiVersion: clusters.verrazzano.io/v1alpha1
kind: VerrazzanoProject
metadata: {namespace: verrazzano-mc, name: shop}
spec:
  placement: {clusters: [{name: east}]}
  template: {namespaces: [{metadata: {name: shop}}]}
---
apiVersion: clusters.verrazzano.io/v1alpha1
kind: MultiClusterConfigMap
metadata: {namespace: shop, name: settings}
spec:
  placement: {clusters: [{name: east}]}
  template: {data: {currency: EUR}}
";

const MANAGED_NAMESPACE: &str = "
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {verrazzano-managed: 'true'}}
";

/// A second cluster that holds the sources, and the agent's account on it.
async fn start_admin(stage: &Stage) -> Result<(ControlPlane, Identity)> {
    let admin = ControlPlane::builder().binaries(stage.plane.binaries().clone()).start().await?;
    admin.install_crds(manifests::crds(&[&MULTICLUSTER_AGENT])?).await?;
    let account = admin.identity([]).await?;
    for role in manifests::admin_roles()? {
        let namespace = role.namespace.as_deref().unwrap_or("shop");
        admin.ensure_namespace(namespace).await?;
        account.grant(namespace, role.rules).await?;
    }
    admin.apply_yaml(SOURCES).await?;
    Ok((admin, account))
}

pub async fn tour(stage: &mut Stage) -> Result<()> {
    let identity =
        stage.introduce(&MULTICLUSTER_AGENT, "copies what an admin cluster places here").await?;
    let (local, (admin, account)) = (stage.plane.clone(), start_admin(stage).await?);
    println!("  (A second API server, at https://{}, is the admin cluster.)", admin.addr());
    local.apply_yaml(MANAGED_NAMESPACE).await?;
    let secret = json!({"apiVersion": "v1", "kind": "Secret",
        "metadata": {"namespace": "verrazzano-system", "name": "verrazzano-cluster-agent"},
        "stringData": {"admin-kubeconfig": account.access().kubeconfig(), "managed-cluster-name": "east"}});
    local.create(&secret).await?;
    stage.launch(&MULTICLUSTER_AGENT, &identity, |command| command)?;

    let read =
        async |plane: &ControlPlane, kind, key, pointer| -> watchkeep_testkit::Check<Value> {
            let object = plane.get(kind, key).await?.ok_or("it does not exist")?;
            Ok(object.pointer(pointer).ok_or(format!("it has no {pointer}"))?.clone())
        };
    stage
        .show("A MultiClusterConfigMap placed on this cluster, east, is copied.", async || {
            let template = read(&local, WRAPPED_MAP, SETTINGS, "/spec/template").await?;
            Ok(format!("{SETTINGS} {template}"))
        })
        .await?;

    let entry = json!({"name": "east", "state": "Succeeded", "message": "ConfigMap created",
        "lastUpdateTime": "2024-01-01T00:00:00Z"});
    local.patch_status(WRAPPED_MAP, SETTINGS, &json!({"status": {"clusters": [entry]}})).await?;
    stage
        .show("The copy is marked as deployed, and its source says so.", async || {
            let status = read(&admin, WRAPPED_MAP, SETTINGS, "/status").await?;
            ensure!(status["clusters"][0] == entry);
            Ok(format!("{} {}", status["conditions"][0]["type"], status["clusters"][0]))
        })
        .await?;
    stage
        .show("The admin cluster has a heartbeat.", async || {
            let pointer = "/status/lastAgentConnectTime";
            Ok(format!(
                "lastAgentConnectTime {}",
                read(&admin, RECORD, "verrazzano-mc/east", pointer).await?
            ))
        })
        .await?;
    stage.keep((identity, account, admin));
    Ok(())
}
