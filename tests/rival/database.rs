//! The `database` example beside the real StatefulSet controller and garbage collector, which delete what it gets wrong.

#[path = "../../runtime/examples/database.rs"]
#[expect(dead_code, reason = "its `main` would take over this process's logging and signals")]
mod example;

use std::time::Duration;

use kube::CustomResourceExt;
use serde_json::{Value, json};
use watchkeep::{Manager, Settings};
use watchkeep_testkit::{
    Check, ControlPlane, Fault, HttpProxy, Kind, Match, consistently, ensure, ensure_eq, eventually,
};

const DATABASE: Kind = ("example.com/v1", "Database");
const STATEFUL_SET: Kind = ("apps/v1", "StatefulSet");
const SECRET: Kind = ("v1", "Secret");

#[tokio::test]
async fn no_pod_claim_or_password_is_lost_to_a_replace_or_a_delete_that_orphans() -> Check {
    let plane = ControlPlane::start().await?;
    plane.install_crds(json!(example::Database::crd()).to_string()).await?;
    let (_controllers, proxy) =
        (plane.start_controller_manager().await?, HttpProxy::start(&plane).await?);
    let manager =
        Manager::builder(Settings::without_endpoints()).config(plane.access().via(&proxy).config());
    let _operator = example::operator(manager.build().await?).spawn();
    let get = async |kind, name: &str| -> Check<Value> {
        Ok(plane.get(kind, &format!("default/{name}")).await?.ok_or("it is absent")?)
    };
    let state = async || -> Check<_> {
        let (pod, claim) = (
            get(("v1", "Pod"), "db-0").await?,
            get(("v1", "PersistentVolumeClaim"), "data-db-0").await?,
        );
        Ok([
            pod["metadata"]["uid"].clone(),
            claim["metadata"]["uid"].clone(),
            get(SECRET, "db").await?["data"].take(),
        ])
    };
    let owns_all = async || -> Check {
        let (database, servers) = (get(DATABASE, "db").await?, get(STATEFUL_SET, "db").await?);
        for (child, owner) in [
            (&servers, &database),
            (&get(SECRET, "db").await?, &database),
            (&get(("v1", "Pod"), "db-0").await?, &servers),
        ] {
            ensure_eq!(child["metadata"]["ownerReferences"][0]["uid"], owner["metadata"]["uid"]);
        }
        ensure_eq!(
            servers["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"],
            database["spec"]["storage"]
        );
        ensure_eq!(servers["spec"]["replicas"], 3);
        Ok(())
    };
    let mut database = json!({"apiVersion": DATABASE.0, "kind": DATABASE.1, "metadata": {"namespace": "default", "name": "db"},
                              "spec": {"image": "a", "storage": "1Gi", "replicas": 3}});
    plane.create(&database).await?;
    let first = eventually("it has a Pod and a claim", async || state().await).await;

    database["spec"] = json!({"image": "a", "storage": "2Gi", "replicas": 1, "maxReplicas": 5});
    plane.patch(DATABASE, "default/db", &json!({"spec": database["spec"]})).await?;
    eventually("a new StatefulSet has the Pod", async || owns_all().await).await;
    assert_eq!(state().await?, first);

    let lag = proxy.add(Match::path("/databases"), Fault::HoldEvents);
    let path = "/apis/example.com/v1/namespaces/default/databases/db";
    plane.raw("DELETE", path, r#"{"propagationPolicy": "Orphan"}"#).await?;
    let are_orphans = async || -> Check {
        for kind in [SECRET, STATEFUL_SET] {
            ensure!(get(kind, "db").await?["metadata"]["ownerReferences"].is_null());
        }
        Ok(())
    };
    eventually("the children are orphans", async || are_orphans().await).await;
    consistently(Duration::from_secs(2), "they stay so while the owner's watch lags", async || {
        are_orphans().await
    })
    .await;
    lag.remove();
    eventually("the owner is gone", async || {
        ensure!(plane.get(DATABASE, "default/db").await?.is_none());
        Ok(())
    })
    .await;
    plane.create(&database).await?;
    eventually("a new owner of that name has them", async || owns_all().await).await;
    assert_eq!(state().await?, first);
    Ok(())
}
