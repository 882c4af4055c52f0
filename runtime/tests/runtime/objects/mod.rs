//! The sync of an object, and what an administrator can learn and do about one object.

mod explain;
mod fights;
mod finalizers;
mod health;
mod pausing;
mod rollouts;
mod status;

use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::OnceCell;
use watchkeep::{Controller, Key, Manager, Next, Primary, Settings, status::Status};
use watchkeep_testkit::{Check, Kind, Match, consistently, ensure, ensure_eq, eventually};

use crate::support::{A_WHILE, World};

const SHOP: Kind = ("objects.example.com/v1", "Shop");

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "objects.example.com",
    version = "v1",
    kind = "Shop",
    namespaced,
    status = "ShopStatus"
)]
struct ShopSpec {
    #[serde(default)]
    mode: String,
    /// The schema allows any text, so an object can be unreadable.
    #[schemars(with = "Option<String>")]
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<std::net::Ipv4Addr>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
struct ShopStatus {
    #[serde(flatten)]
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
}

/// A world that has the CRD as the manifests print it.
async fn world() -> Check<World> {
    static INSTALLED: OnceCell<()> = OnceCell::const_new();
    let world = World::new().await?;
    let install = async || -> Check {
        let mut manager = Manager::builder(Settings::default()).build_offline()?;
        let controller = controller(&world, &mut manager);
        manager.add(controller.sync_object(async |_, _| Ok(Next::Done)));
        Ok(world.plane.install_crds(manager.crd_manifests()?.as_str()).await?)
    };
    INSTALLED.get_or_try_init(install).await?;
    Ok(world)
}

fn controller(world: &World, manager: &mut Manager) -> Controller<Key, Primary<Shop>> {
    manager.add_crd(Shop::crd());
    Controller::named("shops").reconciles(&world.informer::<Shop>(manager))
}

fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

/// Waits until `Ready` has this reason at the latest generation, and a message with these words.
async fn reports(world: &World, name: &str, reason: &str, words: &str) -> Value {
    eventually(&format!("{name} reports {reason}"), async || {
        let shop = world.get(SHOP, name).await?;
        let (ready, generation) = (condition(&shop, "Ready"), &shop["metadata"]["generation"]);
        ensure!(
            ready["reason"] == reason && ready["message"].to_string().contains(words),
            "{ready}"
        );
        ensure_eq!(
            [&ready["observedGeneration"], &shop["status"]["observedGeneration"]],
            [generation; 2]
        );
        Ok(shop)
    })
    .await
}

fn status_writes(world: &World) -> usize {
    world.proxy.seen(Match::path("/status").writes()).len()
}

async fn rests(world: &World) {
    let before = status_writes(world);
    consistently(A_WHILE, "the status is not written again", async || {
        ensure_eq!(status_writes(world), before);
        Ok(())
    })
    .await;
}

/// Waits for a warning about a Shop.
async fn warns(world: &World, reason: &str) -> Value {
    eventually(&format!("there is an Event for {reason}"), async || {
        let events = world.list(("v1", "Event")).await?;
        let event =
            events.into_iter().find(|event| event["reason"] == reason).ok_or("there is none")?;
        ensure_eq!([&event["type"], &event["involvedObject"]["kind"]], ["Warning", "Shop"]);
        Ok(event)
    })
    .await
}
