//! Several controllers in one process, and one set of controllers over several processes.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use watchkeep_testkit::{Identity, Kind, Scope, rule};

use crate::{
    cluster_operator::fixtures::OPERATOR,
    election::LEASE,
    harness::{Operator, Outcome, Stage},
    klusterlet::fixtures::{
        DEPLOYMENT, K, KLUSTERLET, NS, healthy, healthy_agents, klusterlet, reports,
    },
    watcher::fixtures::{
        FINALIZER, G, GATEWAY, SERVICE, W, WATCHER, create, gateway, gone, has, reaches, watcher,
    },
};

const KINDS: [Kind; 5] = [KLUSTERLET, DEPLOYMENT, WATCHER, GATEWAY, SERVICE];

#[tokio::test]
async fn three_controllers_share_a_process_and_one_that_is_stuck_holds_up_no_other() -> Outcome {
    let names = ["cluster-operator", "klusterlet", "watcher"];
    let stage = Stage::new(&names.join(","), &[&KINDS[..], &[OPERATOR]].concat()).await?;
    let plane = &stage.plane;
    let right = [rule(&["networking.istio.io"], &["gateways"], &["list", "watch"])];
    stage.identity.withdraw(Scope::Cluster, right.clone()).await?;
    healthy_agents(plane, NS, K).await?;
    plane.create(&klusterlet(K, json!({}))).await?;
    create(plane, &gateway(G, &["a.example"])).await?;
    let untouched = create(plane, &watcher(W)).await?;

    let operator = stage.launch().env("RELEASE_VERSION", "4.7.0").spawn()?;
    reports(plane, K, healthy(K)).await;
    has(plane, OPERATOR, "machine-approver", "/status/versions/0/version", json!("4.7.0")).await;
    operator.unready_saying(&["gateways", "forbidden"]).await;
    assert_eq!(plane.get(WATCHER, W).await?, Some(untouched));

    stage.identity.grant(Scope::Cluster, right).await?;
    reaches(plane, W, "Ready").await;
    operator.ready().await;
    for name in names {
        let syncs =
            operator.metric("controller_runtime_reconcile_total", &[("controller", name)]).await?;
        assert!(syncs > 0.0, "{name}");
    }
    stage.assert_no_writes_for(Duration::from_secs(1)).await;
    assert!(operator.stop().await?.success());
    Ok(())
}

async fn start_shard(stage: &Stage, namespace: &str, name: &str) -> Outcome<(Identity, Operator)> {
    let identity = stage.plane.identity([]).await?;
    stage.grant_roles(&identity, &["--leader-elect", "--namespace", namespace]).await?;
    let launch = stage.launch().access(identity.access());
    let launch = launch.args(["--leader-elect", "--leader-election-namespace", namespace]);
    let operator = launch.args([format!("--watch-label-selector=shard={name}")]).start().await?;
    Ok((identity, operator))
}

/// The names of what was written, apart from the election's own objects.
async fn written(identity: &Identity) -> Outcome<BTreeSet<String>> {
    let writes = identity.writes().await?.into_iter();
    let ours = writes.filter(|write| !["leases", "events"].contains(&&*write.resource));
    Ok(ours.map(|write| write.name).collect())
}

#[tokio::test]
async fn shards_lead_side_by_side_and_hand_over_a_relabelled_object() -> Outcome {
    let stage = Stage::new("klusterlet,watcher", &KINDS).await?;
    let (plane, namespace) = (&stage.plane, stage.plane.fresh_namespace().await?);
    create(plane, &gateway(G, &["a.example"])).await?;
    for name in ["a", "b", "unserved"] {
        healthy_agents(plane, NS, name).await?;
        for mut object in [klusterlet(name, json!({})), watcher(&format!("kcp/{name}"))] {
            object["metadata"]["labels"]["shard"] = json!(name);
            plane.ensure_namespace("kcp").await?;
            plane.create(&object).await?;
        }
    }
    let (a, operator_a) = start_shard(&stage, &namespace, "a").await?;
    let (b, _operator_b) = start_shard(&stage, &namespace, "b").await?;
    for (name, identity) in [("a", &a), ("b", &b)] {
        reports(plane, name, healthy(name)).await;
        reaches(plane, &format!("kcp/{name}"), "Ready").await;
        assert_eq!(written(identity).await?, BTreeSet::from([name.to_owned()]));
    }
    let leases = plane.list(LEASE, Some(&namespace)).await?;
    let holders = leases.iter().filter_map(|lease| lease["spec"]["holderIdentity"].as_str());
    assert_eq!(BTreeSet::from_iter(holders).len(), 2, "{leases:?}");

    operator_a.idle_after(0.0).await;
    a.clear_requests()?;
    let (service, syncs) = (plane.get(SERVICE, "kcp/a").await?.unwrap(), operator_a.syncs().await?);
    let relabel = |spec: Value| json!({"metadata": {"labels": {"shard": "b"}}, "spec": spec});
    plane.patch(WATCHER, "kcp/a", &relabel(json!({"serviceInfo": {"port": 9000}}))).await?;
    plane.patch(KLUSTERLET, "a", &relabel(json!({"namespace": NS}))).await?;
    reports(plane, "a", healthy("a")).await;
    let moved = reaches(plane, "kcp/a", "Ready").await;
    operator_a.idle_after(syncs + 1.0).await;
    assert_eq!(moved["metadata"]["finalizers"], json!([FINALIZER]));
    let followed =
        has(plane, SERVICE, "kcp/a", "/spec/http/0/route/0/destination/port/number", json!(9000));
    assert_eq!(followed.await["metadata"]["uid"], service["metadata"]["uid"]);

    plane.delete(WATCHER, "kcp/a").await?;
    gone(plane, WATCHER, "kcp/a").await;
    assert_eq!(plane.get(SERVICE, "kcp/a").await?, None);
    assert_eq!(written(&a).await?, BTreeSet::new());
    Ok(())
}
