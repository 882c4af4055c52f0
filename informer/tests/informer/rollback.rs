//! A server that goes back in time.

use serde_json::json;
use watchkeep_testkit::{Answer, Fault, Match, ensure, ensure_eq, eventually};

use crate::support::*;

#[tokio::test]
async fn a_restore_of_etcd_is_noticed_whether_or_not_the_server_has_caught_up() -> Outcome {
    let rig = Rig::leased(&POOL).await?;
    let namespace = &rig.namespace;
    let busy = async |writes: u32| {
        let metadata = json!({"namespace": namespace, "generateName": "busy-"});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        rig.plane.create_all((0..writes).map(|_| &map)).await
    };
    rig.put("kept", 1).await?;
    let widgets = synced(rig.widgets().start()).await;
    let snapshot = rig.plane.snapshot()?;

    for (rollbacks, lost_writes, later_writes) in [(1.0, 200, 0), (2.0, 0, 300)] {
        busy(lost_writes).await?;
        rig.put("lost", 1).await?;
        rig.put("kept", 2).await?;
        rig.cache_equals_the_server(&widgets).await;
        rig.tcp.disconnect();
        rig.plane.restore(&snapshot).await?;
        // The kind's watch cache starts now, before the later writes.
        eventually("the kind is served", async || rig.live().await).await;
        busy(later_writes).await?;
        rig.tcp.heal();

        rig.put("new", 1).await?;
        rig.cache_equals_the_server(&widgets).await;
        assert_eq!(names(widgets.list().complete()?), ["kept", "new"]);
        // A server that has caught up may answer 410 first.
        assert!(later_writes > 0 || rig.metric("rollbacks_total") == rollbacks);
        healthy(&widgets).await;
    }
    rig.logs("the server is behind the cache").await;
    Ok(())
}

#[tokio::test]
async fn an_object_that_is_older_on_the_server_gives_a_rollback_away() -> Outcome {
    let rig = Rig::shared().await?;
    let old = rig.put("a", 1).await?;
    rig.put("a", 2).await?;
    let _widgets = synced(rig.widgets().start()).await;
    let list = json!({"metadata": {"resourceVersion": u64::MAX.to_string()}, "items": [old]});
    let answer = Answer::raw(200, "application/json", list.to_string());
    rig.http.add(Match::any().param("fieldSelector"), Fault::Answer(answer));
    rig.tcp.cut();
    eventually("it lists again", async || {
        ensure_eq!((rig.metric("rollbacks_total"), rig.metric("relists_total")), (1.0, 1.0));
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_plain_reconnect_costs_a_list_of_one_object_and_no_relist() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(3).await?;
    rig.put("newest", 1).await?;
    let widgets = synced(rig.widgets().start()).await;
    rig.http.clear_seen();
    rig.tcp.cut();
    let check = eventually("the version is checked", async || {
        let check = rig.version_checks().pop().ok_or("not yet")?;
        ensure!(check.code == Some(200));
        Ok(check)
    })
    .await;
    assert_eq!(check.param("fieldSelector"), Some("metadata.name=newest"));
    rig.put("later", 1).await?;
    rig.cache_equals_the_server(&widgets).await;
    assert_eq!((rig.list_requests(), rig.metric("rollbacks_total")), (0, 0.0));
    Ok(())
}
