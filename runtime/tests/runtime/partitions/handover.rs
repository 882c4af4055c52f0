//! Joins, stops, kills and rollouts.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use watchkeep::{Next, Severity};
use watchkeep_testkit::{
    Check, Fault, HttpProxy, Match, consistently, ensure, ensure_eq, eventually,
};

use super::{COUNT, KEYS, LEASE, Rig, patient, quick, shares};
use crate::support::{A_WHILE, Gadget, Running, Tally};

const BUSY: Duration = Duration::from_millis(1);

#[tokio::test]
async fn no_key_is_synced_by_two_replicas_at_once() -> Check {
    let rig = Rig::new().await?;
    let mut replicas = Vec::new();
    for name in ["a", "b", "c", "d", "e", "f"] {
        replicas.push(rig.replica(name, patient(Some(COUNT)), BUSY).await?);
        if replicas.len() > 3 {
            replicas.remove(0).stop().await?;
        }
        shares(&Vec::from_iter(&replicas)).await;
        rig.syncs.take();
        ensure!(rig.syncs.of(KEYS).await.values().any(|replica| *replica == name));
    }
    Ok(())
}

#[tokio::test]
async fn no_write_for_a_key_starts_after_the_claim_on_its_partition_may_have_run_out() -> Check {
    let rig = Rig::new().await?;
    let leader = rig.replica("leader", quick(), Duration::ZERO).await?;
    shares(&[&leader]).await;

    let (proxy, contexts, cancelled) =
        (HttpProxy::start(&rig.world.plane).await?, Tally::new(), CancellationToken::new());
    let manager = rig.manager(rig.installation.access().via(&proxy), quick()).await?;
    let gadget: Gadget = rig.world.create_as("gadget", json!({"spec": {}})).await?;
    let api = Api::<Gadget>::namespaced(manager.cluster().client(), &rig.world.namespace);
    let (noted, own, on_cancel) = (contexts.clone(), gadget.clone(), cancelled.clone());
    let controller = rig.maps(&manager).sync(async move |_, cx| {
        cx.patch(&own, &json!({"spec": {"size": 1}})).await?;
        api.patch(
            "gadget",
            &Default::default(),
            &kube::api::Patch::Merge(json!({"spec": {"size": 2}})),
        )
        .await?;
        cx.record(&own, Severity::Normal, "Seen", "by a replica that does not lead");
        let _on_cancel = on_cancel.clone().drop_guard();
        noted.push(cx);
        std::future::pending().await
    });
    let member = Running::with(manager, controller);
    let cx = contexts.reaches(1).await.remove(0);
    eventually("its Event is written", async || {
        ensure!(
            rig.world.list(("v1", "Event")).await?.iter().any(|event| event["reason"] == "Seen")
        );
        Ok(())
    })
    .await;
    cx.patch(&gadget, &json!({"spec": {"size": 3}})).await?;

    proxy.add(Match::path("/leases").writes(), Fault::Hang);
    shares(&[&leader]).await;
    ensure!(cancelled.is_cancelled(), "its sync still runs");
    let refusal = cx.patch(&gadget, &json!({"spec": {"size": 4}})).await.unwrap_err();
    ensure!(
        refusal.to_string().contains("no longer holds") && !refusal.is_ambiguous(),
        "{refusal}"
    );
    member.unready(&["Lease"]).await;

    // It joins again without a restart, but the old claim stays void.
    proxy.heal();
    shares(&[&leader, &member]).await;
    ensure!(cx.patch(&gadget, &json!({"spec": {"size": 4}})).await.is_err());
    contexts.reaches(2).await;
    Ok(())
}

#[tokio::test]
async fn a_join_or_a_sigterm_lets_running_syncs_finish_and_moves_only_what_must_move() -> Check {
    let rig = Rig::new().await?;
    let (started, finish) = (Tally::new(), CancellationToken::new());
    let manager = rig.manager(rig.installation.access(), patient(Some(COUNT))).await?;
    let (syncs, noted, told) = (rig.syncs.clone(), started.clone(), finish.clone());
    let controller = rig.maps(&manager).workers(KEYS).sync(async move |key, _| {
        let _ongoing = syncs.begin("a", key.to_string());
        noted.push(());
        told.cancelled().await;
        Ok(Next::Done)
    });
    let a = Running::with(manager, controller);
    started.reaches(KEYS).await;
    rig.syncs.take();
    let b = rig.replica("b", patient(Some(COUNT)), Duration::ZERO).await?;
    eventually("the first replica closes half of its partitions", async || {
        ensure_eq!(a.total("watchkeep_partitions_held"), 4.0);
        Ok(())
    })
    .await;
    consistently(A_WHILE, "no key moves while its sync runs", async || {
        ensure_eq!(rig.syncs.take().len(), 0);
        Ok(())
    })
    .await;
    finish.cancel();
    let of_two = shares(&[&a, &b]).await;

    let c = rig.replica("c", patient(Some(COUNT)), Duration::ZERO).await?;
    let of_three = shares(&[&a, &b, &c]).await;
    ensure!(of_three[0].is_subset(&of_two[0]) && of_three[1].is_subset(&of_two[1]));
    a.stop().await?;
    let rest = shares(&[&b, &c]).await;
    ensure!(rest[0].is_superset(&of_three[1]) && rest[1].is_superset(&of_three[2]));
    ensure_eq!(c.total("watchkeep_partition_acquisitions_total"), 4.0);
    // It synced none of the keys that it kept again.
    ensure_eq!(started.len(), KEYS);
    Ok(())
}

#[tokio::test]
async fn a_killed_leaders_partitions_are_served_again_while_the_others_work_on_and_its_lease_is_deleted()
-> Check {
    let rig = Rig::new().await?;
    let leader = rig.replica("leader", quick(), Duration::ZERO).await?;
    shares(&[&leader]).await;
    let other = rig.replica("other", quick(), Duration::ZERO).await?;
    shares(&[&leader, &other]).await;
    drop(leader);
    shares(&[&other]).await;
    ensure_eq!(other.total("watchkeep_partition_acquisitions_total"), f64::from(COUNT));
    eventually("it has synced every key, leads, and has tidied up", async || {
        ensure_eq!(other.total("controller_runtime_reconcile_total"), KEYS as f64);
        ensure_eq!(
            (other.total("leader_election_master_status"), rig.world.list(LEASE).await?.len()),
            (1.0, 2)
        );
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_rollout_to_partitions_to_another_count_and_back_never_has_two_workers_on_a_key() -> Check
{
    let rig = Rig::new().await?;
    let mut replicas = vec![
        rig.replica("a", patient(None), BUSY).await?,
        rig.replica("b", patient(None), BUSY).await?,
    ];
    for (count, names) in [(Some(COUNT), ["c", "d"]), (Some(5), ["e", "f"]), (None, ["g", "h"])] {
        for name in names {
            replicas.push(rig.replica(name, patient(count), BUSY).await?);
            rig.syncs.of(KEYS).await;
            replicas.remove(0).stop().await?;
            rig.syncs.take();
            rig.syncs.of(KEYS).await;
        }
        if count.is_some() {
            shares(&Vec::from_iter(&replicas)).await;
        }
        rig.syncs.take();
        let working = BTreeSet::from_iter(rig.syncs.of(KEYS).await.into_values());
        ensure_eq!(working.len(), if count.is_some() { 2 } else { 1 });
    }
    ensure_eq!(rig.world.list(LEASE).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_version_that_splits_other_controllers_holds_nothing_until_it_leads() -> Check {
    let rig = Rig::new().await?;
    let old = rig.replica("old", patient(Some(COUNT)), BUSY).await?;
    shares(&[&old]).await;
    let manager = rig.manager(rig.installation.access(), patient(Some(COUNT))).await?;
    let unsplit = watchkeep::Controller::named("maps")
        .reconciles(&rig.world.informer::<ConfigMap>(&manager))
        .leader_only();
    let new = Running::with(manager, rig.syncs.sync("new", unsplit, BUSY));
    new.ready().await;
    consistently(A_WHILE * 3, "the old version serves alone", async || {
        ensure_eq!(
            (
                old.total("watchkeep_partitions_held"),
                new.total("controller_runtime_reconcile_total")
            ),
            (8.0, 0.0)
        );
        Ok(())
    })
    .await;
    old.stop().await?;
    rig.syncs.take();
    ensure!(rig.syncs.of(KEYS).await.values().all(|replica| *replica == "new"));
    Ok(())
}
