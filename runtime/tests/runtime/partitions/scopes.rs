//! Scopes under `--partitions`.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::PostParams};
use watchkeep::{Controller, Items, Settings};
use watchkeep_testkit::{Access, Check, TcpProxy, ensure, ensure_eq, eventually};

use super::{COUNT, KEYS, Rig, Syncs, patient, quick, shares};
use crate::{
    scopes::in_states,
    support::{GADGET, Gadget, Running},
};

/// Has a scope for each ConfigMap, whose task is noted in `tasks` and whose one key in the rig's syncs.
async fn replica(
    rig: &Rig,
    name: &'static str,
    (access, settings): (Access, Settings),
    tasks: &Syncs,
) -> Check<Running> {
    let mut manager = rig.manager(access, settings).await?;
    let maps = Items::objects(&rig.world.informer::<ConfigMap>(&manager), |_| Some(()));
    let (syncs, tasks, remote) = (rig.syncs.clone(), tasks.clone(), rig.world.access().config());
    let namespace = rig.world.namespace.clone();
    manager.for_each("maps", maps, async move |(), scope| {
        let key = scope.name().to_owned();
        let client = scope.connect(&key, remote)?.client();
        let controller = Controller::keyed("inner").at_start(key.clone());
        scope.add(syncs.sync(name, controller, Duration::from_millis(50)));
        scope.add_task(async move {
            let _ongoing = tasks.begin(name, key.clone());
            let mark =
                Gadget::new(&format!("{name}.{}", key.replace('/', ".")), Default::default());
            let gadgets = Api::namespaced(client, &namespace);
            // A task that the scope did not start may write too.
            tokio::spawn(async move { gadgets.create(&PostParams::default(), &mark).await });
            std::future::pending().await
        });
        Ok(())
    });
    Ok(Running::start(manager))
}

async fn served_by(rig: &Rig, replica: &str) -> usize {
    rig.syncs.take();
    rig.syncs.of(KEYS).await.values().filter(|name| **name == replica).count()
}

#[tokio::test]
async fn each_scope_runs_and_writes_on_one_replica_and_moves_with_its_partition() -> Check {
    let (rig, tasks) = (Rig::new().await?, Syncs::default());
    let way = || (rig.installation.access(), patient(Some(COUNT)));
    let first = replica(&rig, "first", way(), &tasks).await?;
    tasks.of(KEYS).await;
    let second = replica(&rig, "second", way(), &tasks).await?;
    shares(&[&first, &second]).await;
    let moved = served_by(&rig, "second").await;
    ensure!((1..KEYS).contains(&moved), "{moved}");
    in_states(&first, [0, 0, (KEYS - moved) as u32, 0]).await;
    in_states(&second, [0, 0, moved as u32, 0]).await;
    ensure_eq!(tasks.of(moved).await.len(), moved);
    eventually("the replica that does not lead has written", async || {
        let marks = rig.world.list(GADGET).await?;
        let names = marks.iter().filter_map(|mark| mark["metadata"]["name"].as_str());
        ensure_eq!(names.filter(|name| name.starts_with("second.")).count(), moved);
        Ok(())
    })
    .await;

    first.stop().await?;
    ensure_eq!(tasks.of(KEYS - moved).await.len(), KEYS - moved);
    ensure_eq!(served_by(&rig, "second").await, KEYS);
    Ok(())
}

#[tokio::test]
async fn a_replica_that_is_cut_off_ends_its_scopes_before_another_starts_them() -> Check {
    let (rig, tasks) = (Rig::new().await?, Syncs::default());
    let first = replica(&rig, "first", (rig.installation.access(), quick()), &tasks).await?;
    tasks.of(KEYS).await;
    let link = TcpProxy::start(rig.world.plane.addr()).await?;
    let way = (rig.installation.access().via(&link), quick());
    let second = replica(&rig, "second", way, &tasks).await?;
    shares(&[&first, &second]).await;
    let moved = served_by(&rig, "second").await;
    tasks.of(moved).await;

    link.disconnect();
    ensure!(tasks.of(moved).await.values().all(|replica| *replica == "first"));
    in_states(&second, [0; 4]).await;
    ensure_eq!(served_by(&rig, "first").await, KEYS);
    Ok(())
}

#[tokio::test]
async fn an_unpartitioned_scope_runs_on_every_replica_and_syncs_on_the_leader() -> Check {
    let rig = Rig::new().await?;
    let start = async |name| -> Check<Running> {
        let mut manager = rig.manager(rig.installation.access(), patient(Some(COUNT))).await?;
        let maps = Items::objects(&rig.world.informer::<ConfigMap>(&manager), |_| Some(()));
        let syncs = rig.syncs.clone();
        manager.for_each("maps", maps.unpartitioned(), async move |(), scope| {
            let controller = Controller::named("inner").at_start(scope.name().into());
            scope.add(syncs.sync(name, controller, Duration::from_millis(50)));
            Ok(())
        });
        Ok(Running::start(manager))
    };
    let first = start("first").await?;
    rig.syncs.of(KEYS).await;
    let second = start("second").await?;
    shares(&[&first, &second]).await;
    in_states(&second, [0, 0, KEYS as u32, 0]).await;
    ensure_eq!(served_by(&rig, "first").await, KEYS);
    Ok(())
}
