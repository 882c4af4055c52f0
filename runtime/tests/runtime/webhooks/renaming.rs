//! Manifests that kustomize has moved and renamed.

use k8s_openapi::api::core::v1::Secret;
use kube::{CustomResourceExt, core::crd::merge_crds};
use serde_json::{Value, json};
use watchkeep::{
    Manager, Settings,
    webhook::{Conversion, Operation, Webhook},
};
use watchkeep_testkit::{Check, Installation, ensure, ensure_eq, eventually};

use super::{NAME, VALIDATING, limit_size};
use crate::support::{self, GADGET, Gadget, POOL, Running, SERVICE, World, kubectl, settings};

mod v1 {
    #[derive(
        kube::CustomResource,
        Clone,
        Debug,
        serde::Deserialize,
        serde::Serialize,
        schemars::JsonSchema,
    )]
    #[kube(group = "renaming.example.com", version = "v1", kind = "Hut", namespaced)]
    pub struct Spec {
        pub size: u32,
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
    #[kube(group = "renaming.example.com", version = "v2", kind = "Hut", namespaced)]
    pub struct Spec {
        pub rooms: u32,
    }
}

const PRINTED: &str = "printed";

/// A Service that leads to this machine.
fn loopback() -> Value {
    json!({"spec": {"type": "ExternalName", "externalName": "localhost"}})
}

fn convert_huts(manager: &mut Manager) {
    manager.add_crd(merge_crds(vec![v1::Hut::crd(), v2::Hut::crd()], "v2").unwrap());
    manager.add_conversion(Conversion::<v2::Hut>::new().version(
        |old: v1::Hut| {
            Ok(v2::Hut { metadata: old.metadata, spec: v2::Spec { rooms: old.spec.size } })
        },
        |new: v2::Hut| {
            Ok(v1::Hut { metadata: new.metadata, spec: v1::Spec { size: new.spec.rooms } })
        },
    ));
}

/// Installs what kustomize makes of the manifests, in the world's namespace.
async fn install(
    world: &World,
    mut kustomization: Value,
    wire: fn(&mut Manager),
) -> Check<Installation> {
    let mut offline = Manager::builder(Settings::default()).name(NAME).build_offline()?;
    wire(&mut offline);
    (kustomization["namespace"], kustomization["resources"]) =
        (json!(world.namespace), json!(["all.yaml"]));
    let (kustomization, printed) =
        (kustomization.to_string(), offline.manifests(PRINTED, "image")?);
    ensure!(printed.contains("SHOP_WEBHOOK_CONFIGURATION\n          value: shop.printed\n"));
    let files = [("kustomization.yaml", &*kustomization), ("all.yaml", &printed)];
    Ok(world.plane.install_operator(&kubectl(&world.plane, "kustomize .", &files)?).await?)
}

async fn replica(installation: &Installation, wire: fn(&mut Manager)) -> Check<Running> {
    let mut settings = settings();
    settings.webhook_bind_address = installation.webhook_addr().into();
    settings.webhook_configuration = Some(format!("{NAME}.{PRINTED}"));
    let mut manager =
        Manager::builder(settings).name(NAME).config(installation.config()).build().await?;
    wire(&mut manager);
    Ok(Running::start(manager))
}

#[tokio::test]
async fn admission_works_under_any_namespace_prefix_and_suffix_and_spares_the_real_namespace()
-> Check {
    let wire: fn(&mut Manager) = |manager| {
        limit_size(manager);
        manager.add_webhook(Webhook::validating("secrets", async |_: Secret, _| Ok(())));
    };
    // These webhooks cover every namespace.
    let plane = POOL.lease().await?;
    support::install(&plane, &kube::core::ApiResource::erase::<Gadget>(&()), "Namespaced").await?;
    for (prefix, suffix) in [("", ""), ("shop-", ""), ("a-", "-shop")] {
        let world = World::on((*plane).clone()).await?;
        let installation =
            install(&world, json!({"namePrefix": prefix, "nameSuffix": suffix}), wire).await?;
        let replica = replica(&installation, wire).await?;
        replica.ready().await;
        let test = async {
            let refusal = world.create(GADGET, "a", json!({"spec": {"size": 10}})).await;
            ensure!(refusal.unwrap_err().to_string().contains("must be under 10"));
            let name = format!("{prefix}{NAME}.{PRINTED}{suffix}");
            let stored = world.plane.get(VALIDATING, &name).await?.ok_or("absent")?;
            let spared =
                &stored["webhooks"][1]["namespaceSelector"]["matchExpressions"][0]["values"];
            ensure_eq!(
                *spared,
                json!(["kube-system", "kube-node-lease", "kube-public", world.namespace])
            );
            Ok(())
        };
        installation.run(test).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_conversion_works_under_a_prefix_though_kustomize_leaves_its_services_name() -> Check {
    let world = World::new().await?;
    let installation = install(&world, json!({"namePrefix": "a-"}), convert_huts).await?;
    world.create(SERVICE, "a-shop-webhooks", loopback()).await?;
    world.delete(SERVICE, "shop-webhooks").await?;
    let replica = replica(&installation, convert_huts).await?;
    replica.ready().await;
    let test = async {
        eventually("a Hut is converted", async || {
            world
                .create(("renaming.example.com/v1", "Hut"), "a", json!({"spec": {"size": 2}}))
                .await
        })
        .await;
        ensure_eq!(
            world.get(("renaming.example.com/v2", "Hut"), "a").await?["spec"],
            json!({"rooms": 2})
        );
        Ok(())
    };
    installation.run(test).await
}

#[tokio::test]
async fn a_configuration_that_calls_another_service_keeps_a_new_release_unready_and_is_named()
-> Check {
    let wire: fn(&mut Manager) = |manager| {
        manager.add_webhook(
            Webhook::validating("never", async |_: v1::Hut, _| Ok(())).on([Operation::Delete]),
        );
    };
    let world = World::new().await?;
    let other = json!({"namespace": world.namespace, "name": "other"});
    let patch =
        json!([{"op": "replace", "path": "/webhooks/0/clientConfig/service", "value": other}]);
    let patches = json!([{"target": {"kind": VALIDATING.1}, "patch": patch.to_string()}]);
    let installation =
        install(&world, json!({"namePrefix": "b-", "patches": patches}), wire).await?;
    let replica = replica(&installation, wire).await?;
    let service = format!("not calling the Service {}/b-shop-webhooks", world.namespace);
    replica.unready(&["ValidatingWebhookConfiguration b-shop.printed", &service]).await;

    world.create(SERVICE, "b-shop-webhooks", loopback()).await?;
    let mut stored = world.plane.get(VALIDATING, "b-shop.printed").await?.ok_or("absent")?;
    for entry in stored["webhooks"].as_array_mut().into_iter().flatten() {
        entry["clientConfig"]["service"]["name"] = "b-shop-webhooks".into();
    }
    world.plane.replace(&stored).await?;
    replica.ready().await;
    installation.run(async { Ok(()) }).await
}
