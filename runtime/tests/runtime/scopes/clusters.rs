//! Scopes of kubeconfig Secrets. Each cluster is the one real server, behind a proxy of its own.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use watchkeep::{Controller, Items, Manager, Next, Settings};
use watchkeep_testkit::{
    Check, Fault, HttpProxy, Kind, Match, NewConnections, TcpProxy, ensure, ensure_eq, eventually,
};

use super::in_states;
use crate::support::{CONFIG_MAP, GADGET, Gadget, Running, Tally, World, manager_on, settings};

const SECRET: Kind = ("v1", "Secret");

fn holding(kubeconfig: &str) -> Value {
    json!({"data": {"value": ByteString(kubeconfig.into())}})
}

async fn join(world: &World, name: &str) -> Check<TcpProxy> {
    let link = TcpProxy::start(world.plane.addr()).await?;
    world.create(SECRET, name, holding(&world.plane.access().via(&link).kubeconfig())).await?;
    Ok(link)
}

/// In each cluster, notes `cluster=size` for each sync of a Gadget.
async fn reader(world: &World, settings: Settings) -> Check<(Running, Tally<String>)> {
    let builder = Manager::builder(settings).config(world.access().config());
    let (mut manager, synced) = (builder.name(&world.namespace).build().await?, Tally::new());
    let (noted, here) = (synced.clone(), world.here());
    let clusters = Items::kubeconfigs(&world.informer(&manager), "value");
    manager.for_each("clusters", clusters, async move |cluster, scope| {
        let gadgets = cluster.informers().of::<Gadget>().matching(here).start();
        let name = scope.name().rsplit('/').next().ok_or("no name")?.to_owned();
        scope.add(Controller::named("gadgets").reconciles(&gadgets).sync(async move |key, _| {
            noted.push(format!("{name}={}", gadgets.get(&key)?.ok_or("absent")?.spec.size));
            Ok(Next::Done)
        }));
        Ok(())
    });
    Ok((Running::start(manager), synced))
}

/// The entry of a debug page whose `field` is this scope's name.
async fn shown(running: &Running, page: &str, field: &str, scope: &str) -> Check<Value> {
    let Value::Array(all) = running.json(page).await? else { return Err("no list".into()) };
    let is_it = |one: &Value| one[field].as_str().is_some_and(|name| name.ends_with(scope));
    Ok(all.into_iter().find(is_it).ok_or("it is not shown")?)
}

#[tokio::test]
async fn a_cluster_of_cluster_api_is_written_to_follows_its_secret_and_leaves_nothing() -> Check {
    let world = World::new().await?;
    world.create(GADGET, "g", json!({"spec": {}})).await?;
    let mut confined = settings();
    confined.namespaces = vec![world.namespace.clone()];
    let mut manager = manager_on(world.access(), confined).await?;
    let (starts, oldest, here) = (Tally::new(), Arc::new(Mutex::new(None)), world.here());
    let (noted, kept, child) =
        (starts.clone(), oldest.clone(), world.draft::<ConfigMap>("child", json!({})));
    manager.for_each(
        "clusters",
        Items::cluster_api(manager.informers()),
        async move |it, scope| {
            let gadgets = it.informers().of::<Gadget>().matching(here.clone()).start();
            let maps = it.informers().of::<ConfigMap>().matching(here).start();
            if noted.push(()) == 1 {
                *kept.lock() = Some(it);
            }
            let controller = Controller::named("gadgets").reconciles(&gadgets).owns(&maps);
            scope.add(controller.sync(async move |key, cx| {
                let gadget = cx.track(&gadgets, &key)?.ok_or("absent")?;
                cx.children_of(&gadget).apply(&child).await?;
                Ok(Next::Done)
            }));
            Ok(())
        },
    );
    let running = Running::start(manager);
    running.ready().await;
    let (first, second) =
        (HttpProxy::start(&world.plane).await?, HttpProxy::start(&world.plane).await?);
    let labelled = |proxy: &HttpProxy| {
        let mut secret = holding(&world.plane.access().via(proxy).kubeconfig());
        secret["metadata"] = json!({"labels": {"cluster.x-k8s.io/cluster-name": "east"}});
        secret
    };
    let has_child =
        async || eventually("it applies", async || world.get(CONFIG_MAP, "child").await).await;
    let tasks = Handle::current().metrics().num_alive_tasks();

    for name in ["east-ca", "east-user-kubeconfig", "east-kubeconfig"] {
        world.create(SECRET, name, labelled(&first)).await?;
    }
    has_child().await;
    in_states(&running, [0, 0, 1, 0]).await;
    ensure_eq!(running.json("/debug/scopes").await?[0]["name"], world.key("east").to_string());
    world.touch(SECRET, "east-kubeconfig").await?;
    starts.stays_at(1).await;

    world.patch(SECRET, "east-kubeconfig", labelled(&second)).await?;
    starts.reaches(2).await;
    let old = oldest.lock().take().ok_or("no cluster")?;
    let refusal = old.client().apiserver_version().await.err().ok_or("it was sent")?;
    ensure!(refusal.to_string().contains("has ended"), "{refusal}");
    world.delete(CONFIG_MAP, "child").await?;
    has_child().await;
    let writes = [&first, &second].map(|proxy| proxy.seen(Match::path("/child").writes()).len());
    ensure_eq!((writes, world.writes()), ([1, 1], 0));

    drop(old);
    world.delete(SECRET, "east-kubeconfig").await?;
    let host = world.plane.access().via(&second).url().replace("https://", "");
    eventually("nothing is left of it", async || {
        let metrics = running.metrics();
        let its = |line: &&str| ["east", "gadgets", &host].iter().any(|word| line.contains(word));
        ensure_eq!(metrics.text().lines().find(its), None::<&str>);
        ensure_eq!(first.open_watches(Match::any()) + second.open_watches(Match::any()), 0);
        Ok(())
    })
    .await;
    drop((first, second));
    eventually("its tasks have ended", async || {
        ensure!(Handle::current().metrics().num_alive_tasks() <= tasks);
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_slow_silent_refusing_or_unusable_cluster_shows_and_holds_up_nothing_else() -> Check {
    let world = World::new().await?;
    world.create(GADGET, "g", json!({"spec": {"size": 1}})).await?;
    let (_sound, slow) = (join(&world, "sound").await?, join(&world, "slow").await?);
    let (silent, refusing) = (join(&world, "silent").await?, join(&world, "refusing").await?);
    slow.delay(Duration::from_secs(3));
    silent.silence(NewConnections::Silent);
    refusing.refuse();
    let nobody = world.plane.identity([]).await?;
    world.create(SECRET, "forbidden", holding(&nobody.access().kubeconfig())).await?;
    let mut program: Value = serde_json::from_str(&world.access().kubeconfig())?;
    program["users"][0]["user"] = json!({"exec": {"command": "true"}});
    world.create(SECRET, "program", holding(&program.to_string())).await?;
    world.create(SECRET, "empty", json!({})).await?;

    let (running, synced) = reader(&world, settings()).await?;
    synced.expect(&["sound=1"]).await;
    running.ready().await;
    in_states(&running, [0, 4, 1, 2]).await;
    for (name, cause) in [("program", "uses exec"), ("empty", "has no key \"value\"")] {
        let scope = shown(&running, "/debug/scopes", "name", name).await?;
        ensure!(scope["error"].as_str().is_some_and(|error| error.contains(cause)), "{scope}");
    }
    let waits = [("silent", "first list"), ("forbidden", "(403)"), ("refusing", "unreachable")];
    for (name, cause) in waits {
        eventually("the pages say what it waits for", async || {
            for (page, field) in [("/debug/scopes", "name"), ("/debug/queues", "scope")] {
                let waits_for = shown(&running, page, field, name).await?["waitsFor"].to_string();
                ensure!(waits_for.contains("gadgets") && waits_for.contains(cause), "{waits_for}");
            }
            Ok(())
        })
        .await;
    }
    let cluster = world.key("refusing").to_string();
    let failing =
        running.metrics().sum("watchkeep_informer_failing_watches", &[("cluster", &cluster)]);
    ensure_eq!(failing, 1.0);

    world.patch(GADGET, "g", json!({"spec": {"size": 2}})).await?;
    synced.expect(&["sound=2"]).await;
    [&slow, &silent, &refusing].into_iter().for_each(TcpProxy::heal);
    synced.expect(&["refusing=2", "silent=2", "slow=2"]).await;
    in_states(&running, [0, 1, 4, 2]).await;
    Ok(())
}

#[tokio::test]
async fn a_new_leader_syncs_each_cluster_once_that_has_caught_up_and_waits_for_no_other() -> Check {
    let world = World::new().await?;
    world.create(GADGET, "g", json!({"spec": {"size": 1}})).await?;
    let (silent, lagging) = (join(&world, "silent").await?, HttpProxy::start(&world.plane).await?);
    let kubeconfig = world.plane.access().via(&lagging).kubeconfig();
    world.create(SECRET, "lagging", holding(&kubeconfig)).await?;
    let mut elected = settings();
    elected.leader_elect = true;
    elected.leader_election_namespace = Some(world.namespace.clone());
    elected.leader_elect_retry_period = Duration::from_millis(250);
    // The silent cluster is not given up within this test.
    elected.silence_timeout = Duration::from_secs(600);
    let (leader, by_leader) = reader(&world, elected.clone()).await?;
    by_leader.expect(&["lagging=1", "silent=1"]).await;
    let (standby, synced) = reader(&world, elected).await?;
    in_states(&standby, [0, 0, 2, 0]).await;
    synced.stays_at(0).await;

    silent.silence(NewConnections::Silent);
    let hold = lagging.add(Match::path("/gadgets"), Fault::HoldEvents);
    world.patch(GADGET, "g", json!({"spec": {"size": 2}})).await?;
    leader.stop().await?;
    eventually("both controllers pause", async || {
        ensure_eq!(standby.total("watchkeep_paused_workers"), 2.0);
        Ok(())
    })
    .await;
    hold.remove();
    synced.expect(&["lagging=2"]).await;
    Ok(())
}
