//! The `bundle` example, under the roles that it prints, through a crash after each write and with each cache behind.

#[path = "../../examples/bundle.rs"]
#[expect(dead_code, reason = "the tests have a `main` of their own")]
pub mod example;

use std::time::Duration;

use serde_json::{Value, json};
use watchkeep::{Manager, Settings};
use watchkeep_testkit::{
    Check, ControlPlane, Installation, Kind, SweepRun, crash_sweep, ensure, ensure_eq, eventually,
    lag_sweep,
};

use crate::{
    any_kind::rig::{SECRET, empty, manifest},
    support::{CONFIG_MAP, DEPLOYMENT, POOL, World, deployment, manager_on, settings},
    tenants::allow,
};

const BUNDLE: Kind = ("example.com/v1", "Bundle");

async fn install(plane: &ControlPlane) -> Check<Installation> {
    let offline = Manager::builder(Settings::without_endpoints()).build_offline()?;
    let manifests = example::operator(offline).manifests("bundles", "image")?;
    let installation = plane.install_operator(&manifests).await?;
    plane.purge(BUNDLE).await?;
    Ok(installation)
}

/// Waits until `Ready` has this status at the Bundle's generation, and a message with these words.
async fn shows(world: &World, status: &str, words: &str) {
    eventually("the Bundle shows how it is doing", async || {
        let bundle = world.get(BUNDLE, "shop").await?;
        let mut conditions = bundle["status"]["conditions"].as_array().into_iter().flatten();
        let ready = conditions.find(|condition| condition["type"] == "Ready").ok_or("no Ready")?;
        ensure_eq!(ready["observedGeneration"], bundle["metadata"]["generation"]);
        let message = ready["message"].as_str().unwrap_or_default();
        ensure!(ready["status"] == status && message.contains(words), "{ready}");
        Ok(())
    })
    .await;
}

async fn goes(world: &World) -> Check {
    world.delete(BUNDLE, "shop").await?;
    eventually("the Bundle is gone", async || {
        ensure!(world.list(BUNDLE).await?.is_empty());
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_bundle_is_applied_as_its_tenant_in_either_cluster_and_tells_the_truth() -> Check {
    let (hub, edge) = (POOL.lease().await?, POOL.shared().await?);
    let (installation, world) = (install(&hub).await?, World::on(hub.clone()).await?);
    let namespace = &*world.namespace;
    let _running = example::operator(manager_on(installation.access(), settings()).await?).spawn();
    let held = json!({"metadata": {"finalizers": ["example.com/theirs"]}});
    let (map, web) =
        (manifest(CONFIG_MAP, "prices", held), manifest(DEPLOYMENT, "web", deployment(&[])));
    let spec = |fields: Value| json!({"spec": fields});
    let script = async {
        world
            .create(
                BUNDLE,
                "shop",
                spec(json!({"serviceAccount": "tenant", "manifests": [web, map]})),
            )
            .await?;
        shows(&world, "False", "cannot patch configmaps").await;
        allow(&hub, namespace, &["*"], &["*"]).await?;
        world.touch(BUNDLE, "shop").await?;
        shows(&world, "False", "Deployment web").await;
        world.patch(BUNDLE, "shop", spec(json!({"manifests": [empty(SECRET, "key")]}))).await?;
        shows(&world, "False", "ConfigMap prices").await;
        world.patch(CONFIG_MAP, "prices", json!({"metadata": {"finalizers": null}})).await?;
        shows(&world, "True", "").await;

        edge.ensure_namespace(namespace).await?;
        allow(&edge, namespace, &["secrets"], &["*"]).await?;
        let kubeconfig = json!({
            "metadata": {"labels": {"example.com/kubeconfig": ""}},
            "stringData": {"value": edge.access().kubeconfig()},
        });
        world.create(SECRET, "edge", kubeconfig).await?;
        world.patch(BUNDLE, "shop", spec(json!({"kubeconfigSecret": "edge"}))).await?;
        shows(&world, "True", "").await;
        ensure!(edge.delete(SECRET, &format!("{namespace}/key")).await?);
        eventually("it is made again", async || {
            ensure_eq!(edge.list(SECRET, Some(namespace)).await?.len(), 1);
            Ok(())
        })
        .await;

        goes(&world).await?;
        ensure!(edge.list(SECRET, Some(namespace)).await?.is_empty());
        ensure!(world.get(SECRET, "key").await.is_err(), "the first cluster keeps a child");
        world.delete(SECRET, "edge").await
    };
    installation.run(script).await
}

/// A kind that comes, one that goes, and the clean-up. A child that a crash hides from the prune stays to the end.
async fn script(world: &World) -> Check {
    let spec = |manifest| json!({"spec": {"serviceAccount": "tenant", "manifests": [manifest]}});
    world.create(BUNDLE, "shop", spec(empty(SECRET, "old"))).await?;
    eventually("it is applied", async || world.get(SECRET, "old").await).await;
    world.patch(BUNDLE, "shop", spec(empty(CONFIG_MAP, "new"))).await?;
    shows(world, "True", "").await;
    ensure_eq!((world.list(SECRET).await?.len(), world.list(CONFIG_MAP).await?.len()), (0, 1));
    goes(world).await
}

#[tokio::test]
async fn no_crash_and_no_lagging_cache_leaves_a_child_behind() -> Check {
    let plane = POOL.lease().await?;
    let (installation, world) = (install(&plane).await?, World::on(plane.clone()).await?);
    allow(&plane, &world.namespace, &["configmaps", "secrets"], &["*"]).await?;
    let scenario = async |run: &SweepRun| -> Check {
        let access = installation.access().via(run.proxy(&plane).await?);
        let start = || Ok(example::operator(Manager::new(access.client()?)).spawn());
        let _running = run.drive(start, script(&world)).await?;
        ensure!(world.list(CONFIG_MAP).await?.is_empty() && world.list(SECRET).await?.is_empty());
        Ok(())
    };
    let crashes = crash_sweep(&scenario).await?;
    assert!(crashes.iter().any(|write| write.starts_with("DELETE")), "{crashes:?}");
    assert_eq!(
        lag_sweep(Duration::from_millis(300), &scenario).await?,
        ["bundles", "configmaps", "secrets"]
    );
    Ok(())
}
