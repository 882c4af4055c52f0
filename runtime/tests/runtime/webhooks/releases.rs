//! One release's webhooks give way to another's.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::CustomResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use watchkeep::{
    Manager, Settings,
    flags::Address,
    webhook::{Conversion, Webhook},
};
use watchkeep_testkit::{Check, Kind, ensure, ensure_eq, eventually, parse_yaml};

use super::{NAME, Rig, VALIDATING, limit_size};
use crate::support::{CONFIG_MAP, CRD, Gadget, Running, World, kubectl, settings};

const MUTATING: Kind = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");

fn both(manager: &mut Manager) {
    limit_size(manager);
    manager.add_webhook(Webhook::mutating("same", async |gadget: Gadget, _| Ok(gadget)));
}

fn manifests(world: &World, mut settings: Settings, wire: fn(&mut Manager)) -> Check<Vec<Value>> {
    settings.namespaces = vec![world.namespace.clone()];
    let mut manager = Manager::builder(settings).name(NAME).build_offline()?;
    wire(&mut manager);
    Ok(parse_yaml(&manager.manifests(&world.namespace, "image")?)?)
}

fn kubectl_apply(world: &World, mode: &str, mut objects: Vec<Value>) -> Check {
    objects.retain(|object| object["apiVersion"] == MUTATING.0 || object["kind"] == CRD.1);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    kubectl(&world.plane, &format!("apply {mode} --filename all.json"), &[("all.json", &list)])
        .map(drop)
}

#[tokio::test]
async fn applying_a_release_unregisters_each_webhook_that_it_does_not_serve() -> Check {
    let mut off = Settings::default();
    off.webhook_bind_address = Address::Off;
    let releases: [(_, fn(&mut Manager), _); 3] = [
        (Settings::default(), limit_size, [0, 1]),
        (Settings::default(), |_| {}, [0, 0]),
        (off, both, [0, 0]),
    ];
    for mode in ["--server-side=false", "--server-side=true"] {
        let world = World::new().await?;
        let name = format!("{NAME}.{}", world.namespace);
        for (settings, wire, wanted) in releases.clone() {
            kubectl_apply(&world, mode, manifests(&world, Settings::default(), both)?)?;
            // A replica's `caBundle` makes it an owner of a part of each entry.
            for kind in [MUTATING, VALIDATING] {
                let mut configuration = world.plane.get(kind, &name).await?.ok_or("absent")?;
                configuration["webhooks"][0]["clientConfig"]["caBundle"] = "YQ==".into();
                world.plane.replace(&configuration).await?;
            }
            kubectl_apply(&world, mode, manifests(&world, settings, wire)?)?;
            for (kind, wanted) in [MUTATING, VALIDATING].into_iter().zip(wanted) {
                let configuration = world.plane.get(kind, &name).await?.ok_or("absent")?;
                let left = configuration["webhooks"].as_array().map_or(0, Vec::len);
                ensure!(left == wanted, "{mode}: {configuration}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn applying_a_release_unregisters_a_conversion_that_it_has_dropped() -> Check {
    #[derive(kube::CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
    #[kube(group = "releases.example.com", version = "v1", kind = "Shed", namespaced)]
    struct ShedSpec {}
    let plain: fn(&mut Manager) = |manager| manager.add_crd(Shed::crd());
    let converted: fn(&mut Manager) = |manager| {
        manager.add_crd(Shed::crd());
        manager.add_conversion(Conversion::<Shed>::new());
    };
    let world = World::new().await?;
    let conversion = async || -> Check<Value> {
        let mut crd = world.plane.get(CRD, Shed::crd_name()).await?.ok_or("absent")?;
        Ok(crd["spec"]["conversion"].take())
    };
    for mode in ["--server-side=true", "--server-side=false"] {
        let apply =
            |wire| kubectl_apply(&world, mode, manifests(&world, Settings::default(), wire)?);
        apply(converted)?;
        let (mut settings, mut config) = (settings(), world.plane.access().config());
        (settings.webhook_bind_address, settings.webhook_drain_period) =
            ("127.0.0.1:0".parse()?, Default::default());
        config.default_namespace = world.namespace.clone();
        let mut manager = Manager::builder(settings).name(NAME).config(config).build().await?;
        converted(&mut manager);
        let replica = Running::start(manager);
        replica.ready().await;
        eventually("the replica has given up its claim", async || {
            let crd = world.plane.get(CRD, Shed::crd_name()).await?.ok_or("absent")?;
            ensure!(!crd["metadata"]["managedFields"].to_string().contains("caBundle"));
            Ok(())
        })
        .await;
        replica.stop().await?;

        apply(converted)?;
        ensure!(conversion().await?["webhook"]["clientConfig"]["caBundle"].is_string(), "{mode}");
        apply(plain)?;
        ensure_eq!(conversion().await?, json!({"strategy": "None"}));
    }
    Ok(())
}

/// As during a rollout, or after `kubectl rollout undo`.
#[tokio::test]
async fn under_another_releases_configuration_a_replica_applies_its_own_rules() -> Check {
    let mut rig = Rig::new(|manager| {
        manager.add_webhook(Webhook::validating("renamed", async |_: Gadget, _| Ok(())));
        manager.add_webhook(Webhook::mutating("new", async |gadget: Gadget, _| Ok(gadget)));
        manager.add_webhook(Webhook::validating("maps", async |_: ConfigMap, _| Ok(())));
    })
    .await?;
    rig.wire = Box::new(|manager| {
        manager.add_webhook(Webhook::validating("any", async |_: Gadget, _| Ok(())));
        both(manager);
    });
    let replica = rig.replica().await?;
    rig.installation
        .run(async {
            rig.gadget("a", 1).await?;
            rig.world.create(CONFIG_MAP, "a", json!({})).await?;
            let refusal = rig.refusal(10).await?;
            ensure!(refusal.contains("must be under 10"), "{refusal}");
            Ok(())
        })
        .await?;
    let unknown = [("webhook", "/validate/*"), ("code", "200")];
    ensure_eq!(
        replica.metrics().value("controller_runtime_webhook_requests_total", &unknown),
        Some(3.0)
    );
    Ok(())
}

#[tokio::test]
async fn a_deployment_with_webhooks_waits_for_kube_proxy_and_names_its_revision() -> Check {
    let world = World::new().await?;
    let applied = async |wire| -> Check<Value> {
        let objects = manifests(&world, Settings::default(), wire)?;
        let deployment = objects.iter().find(|object| object["kind"] == "Deployment");
        let spec = world.plane.apply(deployment.ok_or("no Deployment")?).await?["spec"].take();
        let variable = &spec["template"]["spec"]["containers"][0]["env"][2];
        let source = &variable["valueFrom"]["fieldRef"]["fieldPath"];
        Ok(json!([spec["minReadySeconds"], variable["name"], source]))
    };
    ensure_eq!(
        applied(both).await?,
        json!([5, "SHOP_WEBHOOK_REVISION", "metadata.labels['pod-template-hash']"])
    );
    ensure_eq!(applied(|_| {}).await?, json!([null, null, null]));
    Ok(())
}
