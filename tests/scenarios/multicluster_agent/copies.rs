use serde_json::{Value, json};
use watchkeep_testkit::{Fault, HttpProxy, Match, ensure, eventually};

use super::rig::*;
use crate::harness::Outcome;

#[tokio::test]
async fn placed_wrappers_are_copied_and_then_left_alone() -> Outcome {
    let rig = Rig::new().await?;
    rig.local.plane.remove_namespace(HOME).await?;
    let mut sources = Vec::new();
    for kind in WRAPPERS {
        let key = rig.key(kind, "w");
        let mut source =
            if kind == APP { app(&key, &["s"], &[]) } else { wrapper(kind, &key, "one") };
        source["metadata"]["labels"] = json!({"team": "a"});
        source["metadata"]["annotations"] = json!({"note": "b"});
        source["metadata"]["finalizers"] = json!(["example.com/admin"]);
        sources.push(rig.admin.create(&source).await?);
        let mut other = wrapper(kind, &rig.key(kind, "other"), "one");
        other["spec"]["placement"] = placement(ELSEWHERE);
        rig.admin.create(&other).await?;
    }
    rig.admin.create(&object(MC_MAP, &rig.key(MC_MAP, "no-spec"), json!({}))).await?;
    let _agent = rig.resyncing().await?;

    for (kind, source) in WRAPPERS.into_iter().zip(&sources) {
        let Value::Object(copy) = rig.copied(kind, "w").await else { panic!("not an object") };
        let (spec, metadata) = (&source["spec"], &copy["metadata"]);
        assert_eq!(
            copy["spec"],
            json!({"placement": spec["placement"], "template": spec["template"]})
        );
        assert_eq!(metadata["labels"], json!({"team": "a", MANAGED: "true"}));
        assert_eq!(metadata["annotations"], json!((kind == PROJECT).then(|| json!({"note": "b"}))));
        assert_eq!(metadata["finalizers"], Value::Null);
    }
    rig.copied(PROJECT, "p").await;
    assert!(rig.local.plane.get(NAMESPACE, HOME).await?.is_some());

    rig.assert_only_heartbeats_for(TWO_RESYNCS).await?;
    for (kind, source) in WRAPPERS.into_iter().zip(&sources) {
        assert_eq!(rig.source(kind, "w").await.unwrap(), *source);
        rig.has_no_copy(kind, "other").await.unwrap();
    }
    rig.has_no_copy(MC_MAP, "no-spec").await.unwrap();
    Ok(())
}

#[tokio::test]
async fn a_copy_follows_its_source_and_local_damage_is_undone() -> Outcome {
    let rig = Rig::new().await?;
    let _agent = rig.start().await?;
    for kind in WRAPPERS {
        let spec = |content| json!({"spec": {"template": template(kind, content)}});
        let follows = || rig.copy_has(kind, "w", "/spec/template", template(kind, "two"));
        rig.place(kind, "w").await?;
        rig.copied(kind, "w").await;
        let own = json!({"finalizers": ["example.com/local"], "annotations": {"mine": "1"}});
        rig.edit_copy(kind, "w", json!({"metadata": own})).await?;
        let done = entry(HERE, "Succeeded", "done");
        rig.report(kind, "w", &done).await?;

        rig.edit(kind, "w", spec("two")).await?;
        let copy = follows().await;
        assert_eq!(copy["metadata"]["finalizers"], own["finalizers"]);
        assert_eq!(copy["metadata"]["annotations"]["mine"].is_string(), kind != PROJECT);
        assert_eq!(copy["status"]["clusters"], json!([done]));

        rig.edit_copy(kind, "w", spec("vandal")).await?;
        follows().await;

        rig.local.plane.delete(kind, &rig.key(kind, "w")).await?;
        rig.edit_copy(kind, "w", json!({"metadata": {"finalizers": null}})).await?;
        assert_ne!(follows().await["metadata"]["uid"], copy["metadata"]["uid"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_new_copy_that_is_deleted_before_the_cache_sees_it_needs_no_resync() -> Outcome {
    let rig = Rig::new().await?;
    let proxy = HttpProxy::start(&rig.local.plane).await?;
    let _agent = rig.launch().access(rig.local.identity.via(&proxy)).start().await?;
    rig.place(MC_MAP, "first").await?;
    rig.copied(MC_MAP, "first").await;

    let watch = || Match::path("/multiclusterconfigmaps").watches();
    proxy.add(watch(), Fault::HoldEvents);
    rig.place(MC_MAP, "w").await?;
    rig.copied(MC_MAP, "w").await;
    rig.local.plane.delete(MC_MAP, &rig.key(MC_MAP, "w")).await?;
    let expired = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410}});
    assert_eq!(proxy.inject(watch(), expired.to_string()).await, 1);
    rig.copied(MC_MAP, "w").await;
    Ok(())
}

#[tokio::test]
async fn a_copy_goes_with_its_source_or_placement_even_while_the_agent_is_stopped() -> Outcome {
    let rig = Rig::new().await?;
    let pairs = [["deleted", "moved"], ["deleted-unseen", "moved-unseen"]];
    let of_each_kind =
        |names: [&'static str; 2]| WRAPPERS.map(|kind| names.map(|n| (kind, n))).concat();
    let withdraw = async |[deleted, moved]: [&str; 2]| -> Outcome {
        for kind in WRAPPERS {
            rig.remove(kind, deleted).await?;
            rig.edit(kind, moved, json!({"spec": {"placement": placement(ELSEWHERE)}})).await?;
        }
        Ok(())
    };
    let all = pairs.map(of_each_kind).concat();
    for &(kind, name) in &all {
        rig.place(kind, name).await?;
    }
    let agent = rig.start().await?;
    rig.all_copied(&all).await;

    withdraw(pairs[0]).await?;
    rig.gone(&of_each_kind(pairs[0])).await;

    assert!(agent.stop().await?.success());
    withdraw(pairs[1]).await?;
    let _agent = rig.start().await?;
    rig.gone(&of_each_kind(pairs[1])).await;
    Ok(())
}

#[tokio::test]
async fn only_labelled_namespaces_are_synced_and_only_our_copies_deleted() -> Outcome {
    let mut rig = Rig::new().await?;
    rig.local.plane.ensure_namespace(HOME).await?;
    let handmade = [(MC_MAP, "own"), (PROJECT, "own"), (SECRET, "own"), (COMPONENT, "own")];
    let key = rig.key(SECRET, "own");
    let project = wrapper(PROJECT, &rig.key(PROJECT, "own"), "one");
    let objects =
        [wrapper(MC_MAP, &key, "one"), project, secret(&key, "one"), component(&key, "one")];
    rig.local.plane.create_all(objects).await?;
    let second = rig.add_namespace().await?;
    let key = format!("{second}/w");
    rig.admin.create(&wrapper(MC_MAP, &key, "one")).await?;
    let agent = rig.resyncing().await?;
    rig.copied(PROJECT, "p").await;
    rig.stay(&handmade).await;
    assert_eq!(rig.local.plane.get(MC_MAP, &key).await?, None);

    let watches =
        async || agent.metric("watchkeep_informer_watches", &[("cluster", "admin")]).await;
    let before = watches().await?;
    rig.namespace = second;
    rig.manage(&rig.namespace, true).await?;
    rig.copied(MC_MAP, "w").await;

    rig.manage(&rig.namespace, false).await?;
    eventually("the namespace's watches end", async || {
        ensure!(watches().await? == before);
        Ok(())
    })
    .await;
    rig.remove(MC_MAP, "w").await?;
    rig.stay(&[(MC_MAP, "w")]).await;
    Ok(())
}

#[tokio::test]
async fn a_local_wrapper_is_taken_over_only_if_it_is_recognisably_a_copy() -> Outcome {
    let rig = Rig::new().await?;
    // The original does not label its copies of MultiClusterSecrets.
    for (kind, name, content) in
        [(MC_MAP, "own", "mine"), (MC_MAP, "same", "one"), (MC_SECRET, "w", "old")]
    {
        rig.local.plane.create(&wrapper(kind, &rig.key(kind, name), content)).await?;
        rig.place(kind, name).await?;
    }
    let own = rig.copied(MC_MAP, "own").await;
    let agent = rig.start().await?;
    rig.copy_has(MC_MAP, "same", "/metadata/labels/verrazzano-managed", json!("true")).await;
    rig.copy_has(MC_SECRET, "w", "/spec/template", template(MC_SECRET, "one")).await;
    agent.logged(&["sync failed", "is in the copy's place", "verrazzano-managed=true"]).await;
    assert_eq!(rig.copied(MC_MAP, "own").await, own);
    Ok(())
}

#[tokio::test]
async fn a_dry_run_claims_no_write_in_its_log_or_its_metrics() -> Outcome {
    let rig = Rig::new().await?;
    rig.local.plane.ensure_namespace(HOME).await?;
    let mut unwanted = wrapper(MC_MAP, &rig.key(MC_MAP, "unwanted"), "one");
    unwanted["metadata"]["labels"] = json!({"verrazzano-managed": "true"});
    rig.local.plane.create(&unwanted).await?;
    let agent = rig.launch().args(["--dry-run"]).start().await?;
    agent.logged(&["would delete", "/unwanted"]).await;
    agent.logged(&["would create", "verrazzanoprojects"]).await;
    eventually("a heartbeat is tried", async || {
        let labels = [("controller", "multicluster-agent-heartbeat"), ("result", "success")];
        ensure!(agent.metric("controller_runtime_reconcile_total", &labels).await? > 0.0);
        Ok(())
    })
    .await;
    let stored = agent.metric("watchkeep_agent_last_heartbeat_timestamp_seconds", &[]).await?;
    agent.stop().await?;
    assert_eq!((agent.log_lines(&["the copy"]), stored), (0, 0.0), "{}", agent.process.output());
    Ok(())
}
