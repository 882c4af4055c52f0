//! The examples that port a kube-runtime controller and a client-go worker loop.

#[path = "../../examples/from_client_go.rs"]
#[expect(dead_code, reason = "its `main` would take over this process's logging and signals")]
mod from_client_go;
#[path = "../../examples/from_kube_runtime.rs"]
#[expect(dead_code, reason = "its `main` would take over this process's logging and signals")]
mod from_kube_runtime;

use kube::CustomResourceExt;
use serde_json::json;
use tokio::time::timeout;
use watchkeep_testkit::{
    Answer, Check, DEADLINE, Fault, Kind, Match, consistently, ensure_eq, eventually,
};

use crate::support::{A_WHILE, CONFIG_MAP, World};

const BANNER: Kind = ("example.com/v1", "Banner");

#[tokio::test]
async fn the_kube_runtime_port_retries_follows_its_object_and_restores_its_child() -> Check {
    let world = World::new().await?;
    world.plane.install_crds(from_kube_runtime::Banner::crd()).await?;
    let refusal =
        world.proxy.add(Match::any().writes().times(1), Fault::Answer(Answer::status(500)));
    let running = from_kube_runtime::operator(world.manager().await?).spawn();
    let shows = async |text: &str| {
        eventually("the ConfigMap has the text", async || {
            ensure_eq!(world.get(CONFIG_MAP, "sale").await?["data"]["text"], text);
            Ok(())
        })
        .await;
    };

    world.create(BANNER, "sale", json!({"spec": {"text": "soon"}})).await?;
    shows("soon").await;
    ensure_eq!(refusal.hits(), 1);
    world.patch(BANNER, "sale", json!({"spec": {"text": "now"}})).await?;
    shows("now").await;
    world.delete(CONFIG_MAP, "sale").await?;
    shows("now").await;
    Ok(running.stop().await?)
}

#[tokio::test]
async fn the_client_go_port_syncs_one_key_drops_another_after_five_retries_and_stops() -> Check {
    let world = World::new().await?;
    let broken = Match::path("/configmaps/broken").writes();
    let refusal = world.proxy.add(broken, Fault::Answer(Answer::status(500)));
    world.map("broken").await?;
    world.create(CONFIG_MAP, "fine", json!({"data": {"a": "", "b": ""}})).await?;

    let script = async {
        eventually("one key is synced and the other is tried six times", async || {
            let fine = world.get(CONFIG_MAP, "fine").await?;
            ensure_eq!(fine["metadata"]["annotations"]["example.com/entries"], "2");
            ensure_eq!(refusal.hits(), 6);
            Ok(())
        })
        .await;
        consistently(A_WHILE, "the key stays dropped", async || {
            ensure_eq!(refusal.hits(), 6);
            Ok(())
        })
        .await;
    };
    let run = from_client_go::run(world.access().client()?, &world.namespace, script);
    Ok(timeout(2 * DEADLINE, run).await?)
}
