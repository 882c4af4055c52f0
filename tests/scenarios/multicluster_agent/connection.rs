use serde_json::json;
use watchkeep_testkit::{
    Answer, Check, Fault, HttpProxy, Match, Metrics, ensure, ensure_eq, eventually, rule,
};

use super::rig::*;
use crate::harness::{Operator, Outcome};

#[tokio::test]
async fn a_slip_in_the_rights_deletes_nothing_and_holds_up_no_other_namespace() -> Outcome {
    let rig = Rig::new().await?;
    let (agent, copies) = (rig.start().await?, rig.place_application().await?);
    rig.all_copied(&copies).await;
    drop(agent);
    rig.bind(&rig.namespace, false).await?;
    let second = rig.add_namespace().await?;
    rig.manage(&second, true).await?;
    let key = format!("{second}/w");
    rig.admin.create(&wrapper(MC_MAP, &key, "one")).await?;
    rig.place(MC_MAP, "new").await?;

    let agent = rig.resyncing().await?;
    agent.logged(&[&rig.namespace, "multiclusterapplicationconfigurations", "forbidden"]).await;
    eventually("the other namespace syncs", async || {
        Ok(rig.local.plane.get(MC_MAP, &key).await?.ok_or("absent")?)
    })
    .await;
    rig.stay(&copies).await;

    rig.bind(&rig.namespace, true).await?;
    rig.copied(MC_MAP, "new").await;
    Ok(())
}

#[tokio::test]
async fn a_namespace_that_is_taken_away_loses_our_copies_and_nothing_else() -> Outcome {
    // Rights that go first are noticed when the project moves; rights that go last, at a resync.
    for rights_go_first in [true, false] {
        let rig = Rig::new().await?;
        let _agent = if rights_go_first { rig.start().await? } else { rig.resyncing().await? };
        let key = rig.key(SECRET, "own");
        rig.local.plane.create_all([secret(&key, "one"), wrapper(MC_MAP, &key, "one")]).await?;
        let mut copies = rig.place_application().await?.to_vec();
        for kind in [MC_SECRET, MC_MAP, MC_COMPONENT] {
            rig.place(kind, "w").await?;
            copies.push((kind, "w"));
        }
        rig.all_copied(&copies).await;
        rig.copied(PROJECT, "p").await;

        rig.bind(&rig.namespace, !rights_go_first).await?;
        rig.edit(PROJECT, "p", json!({"spec": {"placement": placement(ELSEWHERE)}})).await?;
        rig.gone(&[(PROJECT, "p")]).await;
        if !rights_go_first {
            rig.stay(&copies).await;
            rig.bind(&rig.namespace, false).await?;
        }
        rig.gone(&copies).await;
        rig.stay(&[(SECRET, "own"), (MC_MAP, "own")]).await;
        let namespace = rig.local.plane.get(NAMESPACE, &rig.namespace).await?.expect("it stays");
        assert_eq!(namespace["status"]["phase"], "Active");
    }
    Ok(())
}

#[tokio::test]
async fn a_403_is_no_withdrawal_while_the_projects_are_out_of_sight() -> Outcome {
    let rig = Rig::new().await?;
    let (agent, copies) = (rig.start().await?, rig.place_application().await?);
    rig.all_copied(&copies).await;
    rig.copied(PROJECT, "p").await;
    drop(agent);
    rig.bind(&rig.namespace, false).await?;
    rig.account.withdraw(HOME, [rule(&["*"], &["verrazzanoprojects"], &["*"])]).await?;
    let agent = rig.resyncing().await?;
    agent.logged(&["verrazzanoprojects", "forbidden"]).await;
    rig.stay(&[&copies[..], &[(PROJECT, "p")]].concat()).await;
    Ok(())
}

#[tokio::test]
async fn a_deletion_waits_until_an_uncached_list_confirms_it() -> Outcome {
    let rig = Rig::new().await?;
    let proxy = HttpProxy::start(&rig.admin).await?;
    rig.set_agent_secret(Some(&rig.account.via(&proxy).kubeconfig()), Some(HERE)).await?;
    let (agent, copies) = (rig.start().await?, rig.place_application().await?);
    rig.all_copied(&copies).await;

    // The cache is told of a deletion that did not happen.
    let path = || Match::path("/multiclusterapplicationconfigurations");
    let lie = json!({"type": "DELETED", "object": rig.source(APP, "a").await.unwrap()});
    assert_eq!(proxy.inject(path(), lie.to_string()).await, 1);
    rig.stay(&copies).await;

    let refuse = |code| proxy.add(path().reads(), Fault::Answer(Answer::status(code)));
    let mut refusal = refuse(500);
    // No event tells of the real deletion, so the agent must keep asking until the two agree.
    proxy.add(path().watches(), Fault::HoldEvents);
    rig.remove(APP, "a").await?;
    agent.logged(&["keeping the copy", "in doubt"]).await;
    for code in [403, 404, 401] {
        let next = refuse(code);
        std::mem::replace(&mut refusal, next).remove();
        eventually("it asks again", async || {
            ensure!(refusal.hits() > 3);
            Ok(())
        })
        .await;
    }
    assert!(rig.writes().await?.iter().all(|write| write.verb != "delete"));
    refusal.remove();
    rig.gone(&copies).await;
    Ok(())
}

#[tokio::test]
async fn nothing_is_deleted_while_the_admin_cluster_is_down() -> Outcome {
    let rig = Rig::new().await?;
    let (agent, copies) = (rig.start().await?, rig.place_application().await?);
    let copies = [&copies[..], &[(PROJECT, "p")]].concat();
    rig.all_copied(&copies).await;
    rig.admin.stop_server();
    drop(agent);
    let agent = rig.resyncing().await?;
    agent.logged(&["admin", "unreachable"]).await;
    rig.stay(&copies).await;

    rig.admin.start_server().await?;
    rig.edit(SECRET, "s", json!({"data": {"key": bytes("two")}})).await?;
    rig.copy_has(SECRET, "s", "/data/key", bytes("two")).await;
    assert!(rig.writes().await?.iter().all(|write| write.verb != "delete"));
    Ok(())
}

#[tokio::test]
async fn the_agent_follows_its_secret_as_it_comes_changes_and_goes() -> Outcome {
    let rig = Rig::new().await?;
    rig.local.plane.delete(SECRET, AGENT_SECRET).await?;
    let copies = rig.place_application().await?;
    let agent = rig.resyncing().await?;
    agent.logged(&["idle", "does not exist"]).await;
    rig.set_agent_secret(Some(&rig.kubeconfig()), None).await?;
    agent.logged(&["idle", "managed-cluster-name is missing"]).await;
    rig.local.assert_no_writes_for(TWO_RESYNCS).await;
    assert_eq!((rig.writes().await?.len(), rig.proxy.total_connections()), (0, 0));

    rig.connect_as(HERE).await?;
    rig.all_copied(&copies).await;

    rig.account.rotate_token().await?;
    rig.connect_as(HERE).await?;
    rig.account.revoke_old_tokens().await?;
    rig.proxy.cut();
    rig.place(MC_MAP, "w").await?;
    rig.copied(MC_MAP, "w").await;
    rig.next_beat().await;

    rig.local.plane.delete(SECRET, AGENT_SECRET).await?;
    hung_up(&rig).await;
    let (record, connections) =
        (rig.source(RECORD, HERE).await.unwrap(), rig.proxy.total_connections());
    rig.remove(APP, "a").await?;
    rig.stay(&copies).await;
    assert_eq!(rig.source(RECORD, HERE).await.unwrap(), record);
    assert_eq!(rig.proxy.total_connections(), connections);
    Ok(())
}

async fn hung_up(rig: &Rig) {
    eventually("it closes its connections", async || {
        ensure_eq!(rig.proxy.open_connections(), 0);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn another_cluster_name_swaps_the_copies() -> Outcome {
    let rig = Rig::new().await?;
    let (_agent, copies) = (rig.start().await?, rig.place_application().await?);
    rig.admin.create(&secret(&rig.key(SECRET, "theirs"), "one")).await?;
    let mut theirs = app(&rig.key(APP, "theirs"), &["theirs"], &[]);
    theirs["spec"]["placement"] = placement(ELSEWHERE);
    rig.admin.create(&theirs).await?;
    let copies = [&copies[..], &[(PROJECT, "p")]].concat();
    rig.all_copied(&copies).await;

    rig.register(ELSEWHERE).await?;
    rig.connect_as(ELSEWHERE).await?;
    rig.gone(&copies).await;
    rig.copied(APP, "theirs").await;
    let label = "/metadata/labels/verrazzano.io~1managed-cluster";
    rig.copy_has(SECRET, "theirs", label, json!(ELSEWHERE)).await;
    Ok(())
}

#[tokio::test]
async fn a_mistyped_cluster_name_deletes_nothing() -> Outcome {
    let rig = Rig::new().await?;
    let (agent, copies) = (rig.start().await?, rig.place_application().await?);
    let copies = [&copies[..], &[(PROJECT, "p")]].concat();
    rig.all_copied(&copies).await;
    // The agent may read the record of the last name only.
    for (name, reason) in [
        ("Managed1", "not a valid object name"),
        ("manged1", "cannot get resource"),
        (ELSEWHERE, "keeping the copy: the admin cluster has no VerrazzanoManagedCluster"),
    ] {
        rig.connect_as(name).await?;
        rig.stay(&copies).await;
        agent.logged(&[reason]).await;
    }

    rig.register(ELSEWHERE).await?;
    rig.gone(&copies).await;
    Ok(())
}

#[tokio::test]
async fn without_its_record_the_agent_neither_deletes_nor_replaces_a_copy() -> Outcome {
    let rig = Rig::new().await?;
    let (_agent, copies) = (rig.start().await?, rig.place_application().await?);
    rig.all_copied(&copies).await;
    rig.copied(PROJECT, "p").await;
    rig.remove(RECORD, HERE).await?;
    rig.remove(PROJECT, "p").await?;
    rig.remove(SECRET, "s").await?;
    let mut other = secret(&rig.key(SECRET, "s"), "two");
    other["type"] = "example.com/other".into();
    rig.admin.create(&other).await?;
    rig.stay(&[(PROJECT, "p"), (SECRET, "s")]).await;

    rig.register(HERE).await?;
    rig.gone(&[(PROJECT, "p")]).await;
    rig.copy_has(SECRET, "s", "/type", other["type"].take()).await;
    Ok(())
}

/// Tasks, watches kept, watches open on the server, connections and metric series.
async fn footprint(agent: &Operator, proxy: &HttpProxy, rig: &Rig) -> Check<[usize; 5]> {
    let metrics = Metrics::scrape(agent.metrics).await?;
    let [tasks, watches] = ["watchkeep_tasks", "watchkeep_informer_watches"]
        .map(|name| metrics.sum(name, &[]) as usize);
    // A request that was cut short, or lost a race, adds a series for its code.
    let by_code = metrics.count("rest_client_requests_total", &[]);
    let hosts = metrics.text().split("host=\"").skip(1).filter_map(|rest| rest.split('"').next());
    ensure!(tasks > 0 && std::collections::BTreeSet::from_iter(hosts).len() == 2);
    let open = proxy.open_watches(Match::any());
    Ok([tasks, watches, open, rig.proxy.open_connections(), metrics.total_series() - by_code])
}

#[tokio::test]
async fn replacing_the_secret_fifty_times_leaks_nothing() -> Outcome {
    // The projects, and six kinds in the managed namespace.
    const WATCHES: usize = 7;
    let mut rig = Rig::new().await?;
    let proxy = HttpProxy::start(&rig.admin).await?;
    rig.place(MC_MAP, "w").await?;
    let agent = rig.start().await?;
    rig.copied(MC_MAP, "w").await;
    let (mut before, mut retired) = (None, Vec::new());
    for round in 0..=50 {
        // A new address each time, which would show in the metrics' `host`.
        let fresh = watchkeep_testkit::TcpProxy::start(&proxy).await?;
        retired.push(std::mem::replace(&mut rig.proxy, fresh));
        rig.connect_as(HERE).await?;
        eventually("it watches again, at the new address", async || {
            ensure!(rig.proxy.total_connections() > 0);
            ensure!(proxy.seen(Match::any().watches()).len() >= WATCHES * (round + 1));
            Ok(())
        })
        .await;
        if round % 50 != 0 {
            continue;
        }
        eventually("the old connections close", async || {
            ensure!(retired.iter().all(|old| old.open_connections() == 0));
            ensure_eq!(proxy.open_watches(Match::any()), WATCHES);
            Ok(())
        })
        .await;
        let content = template(MC_MAP, &round.to_string());
        rig.edit(MC_MAP, "w", json!({"spec": {"template": content}})).await?;
        rig.copy_has(MC_MAP, "w", "/spec/template", content).await;
        rig.next_beat().await;
        eventually("it holds no more than at first", async || {
            let now = footprint(&agent, &proxy, &rig).await?;
            let before = before.get_or_insert(now);
            ensure!(
                now.iter().zip(&*before).all(|(now, then)| now <= then),
                "{before:?} to {now:?}"
            );
            Ok(())
        })
        .await;
    }
    rig.local.plane.delete(SECRET, AGENT_SECRET).await?;
    hung_up(&rig).await;
    Ok(())
}
