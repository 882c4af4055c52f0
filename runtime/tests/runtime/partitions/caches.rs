//! Replicas whose caches lag, fail, or hold other objects.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use watchkeep::{Controller, Manager, Next};
use watchkeep_testkit::{
    Answer, Check, Fault, HttpProxy, Match, consistently, ensure, ensure_eq, eventually,
};

use super::{COUNT, KEYS, NAME, Rig, patient, shares};
use crate::support::{A_WHILE, GADGET, Gadget, Running, Tally};

/// A replica behind `proxy`. Each sync notes the size that the cache has for the Gadget `shared`.
async fn reader(rig: &Rig, proxy: &HttpProxy) -> Check<(Running, Tally<u32>)> {
    let manager = rig.manager(rig.installation.access().via(proxy), patient(Some(COUNT))).await?;
    let (gadgets, sizes) = (rig.world.informer::<Gadget>(&manager), Tally::new());
    let (noted, key) = (sizes.clone(), rig.world.key("shared"));
    let controller = rig.maps(&manager).reads(&gadgets).sync(async move |_, _| {
        noted.push(gadgets.get(&key)?.ok_or("absent")?.spec.size);
        Ok(Next::Done)
    });
    let running = Running::with(manager, controller);
    running.ready().await;
    Ok((running, sizes))
}

#[tokio::test]
async fn a_new_holder_whose_watch_was_held_back_catches_up_first_with_no_full_list() -> Check {
    let rig = Rig::new().await?;
    rig.world.create(GADGET, "shared", json!({"spec": {"size": 1}})).await?;
    let (first, seen_by_first) = reader(&rig, &rig.world.proxy).await?;
    seen_by_first.reaches(KEYS).await;
    let proxy = HttpProxy::start(&rig.world.plane).await?.plain();
    let (second, sizes) = reader(&rig, &proxy).await?;
    shares(&[&first, &second]).await;
    sizes.reaches(1).await;

    // Events are held until it either syncs without them, or tries to catch up.
    let hold = proxy.add(Match::path("/gadgets"), Fault::HoldEvents);
    rig.world.patch(GADGET, "shared", json!({"spec": {"size": 2}})).await?;
    let watches = || proxy.seen(Match::path("/gadgets").watches()).len();
    let (before, opened) = (sizes.len(), watches());
    first.stop().await?;
    eventually("it syncs, or opens another watch", async || {
        ensure!(sizes.len() > before || watches() > opened);
        Ok(())
    })
    .await;
    hold.remove();
    let sizes = sizes.reaches(KEYS).await;
    ensure!(sizes[before..].iter().all(|size| *size == 2), "{sizes:?}");
    // The first lists of Leases, ConfigMaps and Gadgets.
    let lists = proxy.seen(Match::any().reads());
    let is_full = |list: &&watchkeep_testkit::Seen| list.param("limit") == Some("500");
    ensure_eq!(lists.iter().filter(is_full).count(), 3);
    Ok(())
}

#[tokio::test]
async fn a_replica_whose_cache_keeps_failing_gives_its_partitions_and_the_lead_to_one_that_is_well()
-> Check {
    let rig = Rig::new().await?;
    rig.world.create(GADGET, "shared", json!({"spec": {"size": 1}})).await?;
    let (leader, _) = reader(&rig, &rig.world.proxy).await?;
    shares(&[&leader]).await;
    let proxies =
        [HttpProxy::start(&rig.world.plane).await?, HttpProxy::start(&rig.world.plane).await?];
    let (follower, well) = (reader(&rig, &proxies[0]).await?.0, reader(&rig, &proxies[1]).await?.0);
    shares(&[&leader, &follower, &well]).await;
    for proxy in [&rig.world.proxy, &proxies[0]] {
        proxy.add(Match::path("/gadgets"), Fault::Answer(Answer::status(403)));
        proxy.end_watches(Match::path("/gadgets"));
    }
    shares(&[&well]).await;
    eventually("the replica that is well leads", async || {
        ensure_eq!(well.total("leader_election_master_status"), 1.0);
        Ok(())
    })
    .await;
    ensure!(leader.stop().await.is_err_and(|error| error.to_string().contains("election lost")));

    proxies[0].heal();
    shares(&[&follower, &well]).await;
    Ok(())
}

#[tokio::test]
async fn replicas_that_differ_in_their_namespaces_or_selector_share_no_partitions() -> Check {
    let rig = Rig::new().await?;
    let leader = rig.replica("leader", patient(Some(COUNT)), Duration::ZERO).await?;
    shares(&[&leader]).await;
    for (namespaces, selector) in [(vec![rig.world.namespace.clone()], ""), (vec![], "half=a")] {
        let mut settings = patient(Some(COUNT));
        (settings.namespaces, settings.leader_election_id) = (namespaces, Some(NAME.into()));
        let builder = Manager::builder(settings).name(NAME).shard(selector.parse()?);
        let manager = builder.config(rig.installation.config()).build().await?;
        let query = rig.world.here().and(manager.shard());
        let maps = manager.informers().of::<ConfigMap>().matching(query).start();
        let controller = Controller::named("maps").reconciles(&maps);
        let other = Running::with(manager, rig.syncs.sync("other", controller, Duration::ZERO));
        other.ready().await;
        consistently(A_WHILE * 5, "the leader serves alone", async || {
            ensure_eq!(leader.total("watchkeep_partitions_held"), f64::from(COUNT));
            Ok(())
        })
        .await;
        let disagrees = [&leader, &other].map(|it| it.total("watchkeep_partitions_disagreement"));
        ensure_eq!(disagrees, [0.0, 1.0]);
        other.stop().await?;
    }
    Ok(())
}
