//! The examples that port a kube-runtime controller and a client-go worker loop, and a port that is half done.

#[path = "../../examples/from_client_go.rs"]
#[expect(dead_code, reason = "its `main` would take over this process's logging and signals")]
mod from_client_go;
#[path = "../../examples/from_kube_runtime.rs"]
#[expect(dead_code, reason = "its `main` would take over this process's logging and signals")]
pub mod from_kube_runtime;

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_runtime::{controller::Action, watcher};
use serde_json::json;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use watchkeep::{Controller, Next};
use watchkeep_testkit::{
    Answer, Check, DEADLINE, Fault, Kind, Match, consistently, ensure_eq, eventually,
};

use crate::support::{A_WHILE, CONFIG_MAP, Running, Tally, World, manager_on, settings};

const BANNER: Kind = ("example.com/v1", "Banner");
const SECRET: Kind = ("v1", "Secret");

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

/// What one replica's kube-runtime controller works with.
struct Unported {
    replica: &'static str,
    maps: Api<ConfigMap>,
    log: Tally<String>,
    /// Cancelled when the reconcile that hangs is dropped.
    dropped: CancellationToken,
}

/// Labels a ConfigMap with the replica's name, and never finishes with the one named `hangs`.
async fn reconcile(map: Arc<ConfigMap>, context: Arc<Unported>) -> kube::Result<Action> {
    let Unported { replica, maps, log, dropped } = &*context;
    let name = map.name_any();
    if name == "hangs" {
        let _guard = dropped.clone().drop_guard();
        log.push(format!("{replica} hangs"));
        std::future::pending::<()>().await;
    }
    log.push(format!("{replica} reconciles"));
    let label = json!({"metadata": {"labels": {"replica": replica}}});
    maps.patch(&name, &PatchParams::default(), &Patch::Merge(label)).await?;
    Ok(Action::await_change())
}

#[tokio::test]
async fn a_kube_runtime_controller_in_a_leader_task_works_only_while_its_replica_leads() -> Check {
    let world = World::new().await?;
    let start = async |replica: &'static str| -> Check<(Running, Arc<Unported>)> {
        let mut settings = settings();
        (settings.leader_elect, settings.leader_elect_retry_period) =
            (true, Duration::from_millis(200));
        settings.leader_election_namespace = Some(world.namespace.clone());
        let mut manager = manager_on(world.access(), settings).await?;

        let secrets = world.informer::<Secret>(&manager);
        manager.add(Controller::named("ported").reconciles(&secrets).sync(async move |key, cx| {
            let Some(secret) = secrets.get(&key)? else { return Ok(Next::Done) };
            cx.update(&secret, |secret| {
                secret.labels_mut().insert("replica".into(), replica.into());
            })
            .await?;
            Ok(Next::Done)
        }));

        let maps = Api::namespaced(manager.cluster().client(), &world.namespace);
        let context = Arc::new(Unported {
            replica,
            maps: maps.clone(),
            log: Tally::new(),
            dropped: CancellationToken::new(),
        });
        let unported = context.clone();
        manager.add_leader_task("unported", async move |_| {
            kube_runtime::Controller::new(maps, watcher::Config::default())
                .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(1)), context)
                .for_each(async |_| {})
                .await;
            Ok(())
        });
        Ok((Running::start(manager), unported))
    };
    let both_are_labelled = async |replica: &str| {
        eventually("both controllers have written", async || {
            for kind in [CONFIG_MAP, SECRET] {
                ensure_eq!(world.get(kind, "a").await?["metadata"]["labels"]["replica"], replica);
            }
            Ok(())
        })
        .await;
    };

    let (first, on_first) = start("first").await?;
    world.map("hangs").await?;
    ensure_eq!(on_first.log.reaches(1).await, ["first hangs"]);
    let (second, on_second) = start("second").await?;
    second.ready().await;
    world.map("a").await?;
    world.create(SECRET, "a", json!({})).await?;
    both_are_labelled("first").await;
    on_second.log.stays_at(0).await;

    first.stop().await?;
    timeout(DEADLINE, on_first.dropped.cancelled()).await?;
    let reconciles = on_first.log.len();
    both_are_labelled("second").await;
    on_first.log.stays_at(reconciles).await;
    second.stop().await
}
