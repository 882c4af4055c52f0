//! What the Leases hold, and how often they are written.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::json;
use sha2::{Digest, Sha256};
use watchkeep_testkit::{Check, Scope, ensure, ensure_eq, eventually, rule};

use super::{COUNT, KEYS, LEASE, NAME, Rig, note, patient, quick, shares};

#[tokio::test]
async fn at_rest_each_replica_renews_one_lease_and_the_last_to_stop_leaves_only_the_released_one()
-> Check {
    let rig = Rig::new().await?;
    let mut replicas = Vec::new();
    for name in ["a", "b", "c"] {
        replicas.push(rig.replica(name, patient(Some(1024)), Duration::ZERO).await?);
    }
    shares(&Vec::from_iter(&replicas)).await;
    rig.installation.identity().clear_requests()?;
    rig.installation
        .run(async {
            let requests = eventually("each has renewed a few times", async || {
                let mut requests = rig.installation.identity().requests().await?;
                requests.retain(|request| request.resource == "leases");
                ensure!(requests.len() >= 18);
                Ok(requests)
            })
            .await;
            let mut leases = BTreeMap::<_, BTreeSet<_>>::new();
            for request in &requests {
                ensure_eq!((&*request.verb, request.code.unwrap_or(200)), ("patch", 200));
                leases.entry(&request.user_agent).or_default().insert(&request.name);
            }
            ensure!(
                leases.len() == 3 && leases.values().all(|names| names.len() == 1),
                "{leases:?}"
            );
            futures::future::try_join_all(replicas.into_iter().map(|replica| replica.stop()))
                .await
                .map(drop)
        })
        .await?;
    let left = rig.world.list(LEASE).await?;
    ensure!(
        left.len() == 1 && left[0]["spec"]["holderIdentity"] == "" && note(&left[0]).is_null(),
        "{left:?}"
    );
    Ok(())
}

#[tokio::test]
async fn the_leases_content_is_a_stored_format_with_a_version() -> Check {
    let rig = Rig::new().await?;
    let replica = rig.replica("a", patient(Some(3)), Duration::ZERO).await?;
    shares(&[&replica]).await;
    let (digest, leader) =
        (|text: &str| hex::encode(&Sha256::digest(text)[..8]), rig.world.get(LEASE, NAME).await?);
    let (holder, layout) =
        (leader["spec"]["holderIdentity"].as_str().ok_or("no holder")?, digest("maps=key\n"));
    ensure_eq!(leader["spec"]["leaseDurationSeconds"], 1800);
    ensure_eq!(
        note(&leader),
        json!({"format": 1, "holder": holder, "count": 3, "layout": layout, "durationSeconds": 600, "vacant": false})
    );

    let member = rig
        .world
        .get(LEASE, &format!("{NAME}-member-{}", digest(&format!("{NAME}/{holder}"))))
        .await?;
    ensure_eq!(
        (&member["spec"]["holderIdentity"], &member["spec"]["leaseDurationSeconds"]),
        (&json!(holder), &json!(600))
    );
    let serial = note(&member)["serial"].as_u64().ok_or("no serial")?;
    let expected = json!({"format": 1, "serial": serial, "count": 3, "layout": layout, "readiness": "all", "claims": [0, 1, 2], "gone": false, "capped": true});
    ensure_eq!(note(&member), expected);
    ensure_eq!(replica.metrics().count("watchkeep_partition_held", &[]), 3);
    Ok(())
}

#[tokio::test]
async fn leases_that_are_deleted_by_hand_come_back_with_no_overlap() -> Check {
    let (rig, busy) = (Rig::new().await?, Duration::from_millis(1));
    let (a, b) = (rig.replica("a", quick(), busy).await?, rig.replica("b", quick(), busy).await?);
    shares(&[&a, &b]).await;
    let holder = rig.world.get(LEASE, NAME).await?["spec"]["holderIdentity"].take();
    for lease in rig.world.list(LEASE).await? {
        rig.world.delete(LEASE, lease["metadata"]["name"].as_str().unwrap_or_default()).await?;
    }
    eventually("they are back", async || {
        ensure_eq!(rig.world.list(LEASE).await?.len(), 3);
        Ok(())
    })
    .await;
    shares(&[&a, &b]).await;
    rig.syncs.take();
    rig.syncs.of(KEYS).await;
    ensure_eq!(rig.world.get(LEASE, NAME).await?["spec"]["holderIdentity"], holder);
    Ok(())
}

#[tokio::test]
async fn without_the_right_to_watch_leases_the_probe_and_a_metric_say_so() -> Check {
    let rig = Rig::new().await?;
    let right = [rule(&["coordination.k8s.io"], &["leases"], &["list", "watch"])];
    rig.installation.identity().withdraw(Scope::from(&rig.world.namespace), right).await?;
    let manager = rig.manager(rig.installation.access(), quick()).await?;
    let controller = rig.syncs.sync("a", rig.maps(&manager), Duration::ZERO);
    let replica = crate::support::Running::with(manager, controller);
    replica.unready(&["partitions: leases", "403"]).await;
    ensure_eq!((replica.total("watchkeep_partitions_unserved"), rig.syncs.take().len()), (8.0, 0));
    replica.stop().await
}

#[tokio::test]
async fn a_dead_members_lease_of_a_day_shows_in_the_metric_and_is_evicted_after_three_of_ours()
-> Check {
    let rig = Rig::new().await?;
    let digest = |text: &str| hex::encode(&Sha256::digest(text)[..8]);
    // As the first builds with partitions stored it.
    let note = json!({"format": 1, "serial": 9, "count": 8, "layout": digest("maps=key\n"), "readiness": "all", "claims": [0, 1, 2, 3], "gone": false});
    let lease = json!({
        "metadata": {"annotations": {"watchkeep/partitions": note.to_string()}},
        "spec": {"holderIdentity": "dead", "leaseDurationSeconds": 86_400},
    });
    let name = format!("{NAME}-member-{}", digest(&format!("{NAME}/dead")));
    rig.world.create(LEASE, &name, lease).await?;
    let replica = rig.replica("a", quick(), Duration::ZERO).await?;
    eventually("its partitions count as unserved", async || {
        let page = replica.json("/debug/partitions").await?;
        ensure_eq!(
            (&page["held"], &page["unserved"]),
            (&json!([4, 5, 6, 7]), &json!([0, 1, 2, 3]))
        );
        ensure_eq!(replica.total("watchkeep_partitions_unserved"), 4.0);
        Ok(())
    })
    .await;
    shares(&[&replica]).await;
    Ok(())
}

#[tokio::test]
async fn the_leaders_stated_duration_falls_once_no_member_has_a_longer_one() -> Check {
    let rig = Rig::new().await?;
    let stated = async || {
        rig.world.get(LEASE, NAME).await.map(|lease| lease["spec"]["leaseDurationSeconds"].clone())
    };
    let old = rig.replica("old", patient(Some(COUNT)), Duration::ZERO).await?;
    shares(&[&old]).await;
    let new = rig.replica("new", quick(), Duration::ZERO).await?;
    shares(&[&old, &new]).await;
    ensure_eq!(stated().await?, 1800);
    old.stop().await?;
    eventually("it states three of its own durations", async || {
        ensure_eq!(stated().await?, 24);
        Ok(())
    })
    .await;
    Ok(())
}
