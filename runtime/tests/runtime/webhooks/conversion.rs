//! A CRD with two versions.

use kube::{CustomResourceExt, core::crd::merge_crds};
use serde_json::json;
use watchkeep::{Controller, Manager, Next, Settings, webhook::Conversion};
use watchkeep_testkit::{Check, ensure, ensure_eq, eventually, free_addr};

use super::{NAME, Rig};
use crate::support::CRD;

pub mod v1 {
    #[derive(
        kube::CustomResource,
        Clone,
        Debug,
        serde::Deserialize,
        serde::Serialize,
        schemars::JsonSchema,
    )]
    #[kube(
        group = "conversion.example.com",
        version = "v1",
        kind = "Shelf",
        plural = "shelves",
        namespaced
    )]
    pub struct Spec {
        pub centimetres: u32,
    }
}

mod v2 {
    #[derive(
        kube::CustomResource,
        Clone,
        Debug,
        serde::Deserialize,
        serde::Serialize,
        schemars::JsonSchema,
    )]
    #[kube(
        group = "conversion.example.com",
        version = "v2",
        kind = "Shelf",
        plural = "shelves",
        namespaced
    )]
    pub struct Spec {
        pub millimetres: u32,
    }
}

const V1: (&str, &str) = ("conversion.example.com/v1", "Shelf");
const V2: (&str, &str) = ("conversion.example.com/v2", "Shelf");

/// It stores v1 and reconciles v2, so its own cache needs its conversion.
fn wire(manager: &mut Manager) {
    manager.add_crd(merge_crds(vec![v1::Shelf::crd(), v2::Shelf::crd()], "v1").unwrap());
    manager.add_conversion(Conversion::<v2::Shelf>::new().version(
        |old: v1::Shelf| {
            Ok(v2::Shelf {
                metadata: old.metadata,
                spec: v2::Spec { millimetres: old.spec.centimetres * 10 },
            })
        },
        |new: v2::Shelf| match new.spec.millimetres {
            1 => panic!("on purpose"),
            2 => Err("too small".into()),
            size => {
                Ok(v1::Shelf { metadata: new.metadata, spec: v1::Spec { centimetres: size / 10 } })
            }
        },
    ));
    let shelves = manager.informer::<v2::Shelf>();
    manager
        .add(Controller::named("shelves").reconciles(&shelves).sync(async |_, _| Ok(Next::Done)));
}

#[tokio::test]
async fn objects_convert_both_ways_and_readiness_does_not_wait_for_a_cache_that_needs_that() -> Check
{
    let rig = Rig::with(|settings| settings.leader_elect = true, wire).await?;
    let world = &rig.world;
    eventually("an object is stored in the old version", async || {
        world
            .create(
                V1,
                "old",
                json!({"metadata": {"labels": {"a": "b"}}, "spec": {"centimetres": 3}}),
            )
            .await
    })
    .await;

    // Like a Service, send no traffic to a replica until it is ready.
    let address = free_addr()?;
    let (identity, rule) = (rig.installation.identity(), || {
        [watchkeep_testkit::rule(&["conversion.example.com"], &["shelves"], &["list", "watch"])]
    });
    identity.withdraw(&world.namespace, rule()).await?;
    let replica = rig.replica_at(address).await?;
    // No conversion mends a missing right, so that does stall a rollout.
    eventually("the missing right alone keeps it unready", async || {
        let page = replica.page("/readyz").await?;
        ensure!(page.code == 503 && page.body.contains("403"), "{}", page.body);
        ensure!(!page.body.contains("certificate"), "{}", page.body);
        Ok(())
    })
    .await;
    identity.grant(&world.namespace, rule()).await?;
    replica.ready().await;
    identity.clear_requests()?;
    ensure_eq!(replica.total("leader_election_master_status"), 0.0);
    let _service =
        super::rollout::route(rig.installation.webhook_addr(), move || Some(address)).await?;

    // A later write of the CRD's metadata leaves the server's cache as it is, and must not hold up `run`.
    world.list(V1).await?;
    let labelled = json!({"metadata": {"labels": {"test": world.namespace}}});
    world.plane.patch(CRD, v1::Shelf::crd_name(), &labelled).await?;

    rig.installation
        .run(async {
            let old = world.get(V2, "old").await?;
            ensure_eq!(
                (&old["spec"], &old["metadata"]["labels"]),
                (&json!({"millimetres": 30}), &json!({"a": "b"}))
            );
            for (size, cause) in [(1, "panicked"), (2, "too small")] {
                let refusal = world
                    .create(V2, "bad", json!({"spec": {"millimetres": size}}))
                    .await
                    .unwrap_err()
                    .to_string();
                ensure!(refusal.contains(cause), "{refusal}");
            }
            world.create(V2, "new", json!({"spec": {"millimetres": 50}})).await?;
            ensure_eq!(world.get(V1, "new").await?["spec"], json!({"centimetres": 5}));
            ensure_eq!(world.list(V2).await?.len(), 2);
            eventually("the controller syncs both", async || {
                ensure!(replica.total("controller_runtime_reconcile_total") >= 2.0);
                Ok(())
            })
            .await;
            ensure!(replica.total("controller_runtime_conversion_webhook_panics_total") > 0.0);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn versions_that_differ_and_have_no_conversion_get_a_warning() -> Check {
    let logs = crate::logs::Logs::capture(tracing::Level::WARN);
    let mut manager = Manager::builder(Settings::default()).name(NAME).build_offline()?;
    manager.add_crd(merge_crds(vec![v1::Shelf::crd(), v2::Shelf::crd()], "v1")?);
    manager.manifests("a", "image")?;
    wire(&mut manager);
    manager.manifests("a", "image")?;
    ensure_eq!(logs.lines("no conversion").len(), 1);
    Ok(())
}

#[tokio::test]
async fn manifests_are_refused_unless_the_conversion_covers_its_crd() -> Check {
    let mut manager = Manager::builder(Settings::default()).name(NAME).build_offline()?;
    manager.add_conversion(Conversion::<v2::Shelf>::new());
    ensure!(manager.manifests("a", "image").unwrap_err().to_string().contains("add_crd"));
    manager.add_crd(merge_crds(vec![v1::Shelf::crd(), v2::Shelf::crd()], "v1")?);
    ensure!(
        manager.manifests("a", "image").unwrap_err().to_string().contains("lacks the version v1")
    );
    Ok(())
}
