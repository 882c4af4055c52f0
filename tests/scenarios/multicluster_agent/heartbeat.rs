use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};
use watchkeep_testkit::{
    Answer, Fault, HttpProxy, Match, Metrics, ensure, ensure_eq, eventually, rule,
};

use super::rig::*;
use crate::harness::{Operator, Outcome, crds_of};

const INGRESSES: [(&str, &str); 3] = [
    ("verrazzano-ingress", "api.example"),
    ("vmi-system-prometheus", "prom.example"),
    ("thanos-query-store", "thanos.example"),
];

async fn set_ingresses(rig: &Rig, spec: impl Fn(&str) -> Value) -> Outcome {
    for (name, host) in INGRESSES {
        let ingress = object(INGRESS, &format!("{SYSTEM}/{name}"), json!({"spec": spec(host)}));
        rig.local.plane.apply(&ingress).await?;
    }
    Ok(())
}

async fn install(rig: &Rig, name: &str, version: &str) -> Outcome {
    let (plane, key) = (&rig.local.plane, format!("default/{name}"));
    plane.create(&object(VERRAZZANO, &key, json!({}))).await?;
    plane.patch_status(VERRAZZANO, &key, &json!({"status": {"version": version}})).await?;
    Ok(())
}

/// Waits until the record has these values at these pointers, and then for a beat that keeps them.
async fn beats_with(rig: &Rig, fields: &[(&str, Option<&str>)]) -> Value {
    let check = |status: &Value| -> watchkeep_testkit::Check {
        for (pointer, value) in fields {
            ensure_eq!(status.pointer(pointer).and_then(Value::as_str), *value);
        }
        Ok(())
    };
    eventually("the record is right", async || check(&rig.source(RECORD, HERE).await?["status"]))
        .await;
    let status = rig.next_beat().await;
    check(&status).unwrap();
    status
}

#[tokio::test]
async fn the_heartbeat_follows_the_ingresses_and_keeps_what_is_not_its_own() -> Outcome {
    let rig = Rig::new().await?;
    let with_hosts = |host: &str| json!({"rules": [{"host": host}]});
    set_ingresses(&rig, with_hosts).await?;
    let agent = rig.start().await?;
    let kubernetes = rig.local.plane.client()?.apiserver_version().await?.git_version;
    let prometheus = ("/prometheusHost", Some("prom.example"));
    let present = [
        ("/apiUrl", Some("https://api.example")),
        prometheus,
        ("/thanosQueryStore", Some("thanos.example")),
        ("/kubernetes/version", Some(&*kubernetes)),
    ];
    assert_eq!(beats_with(&rig, &present).await["state"], "");

    let conditions = json!([{"type": "Ready", "status": "True"}]);
    let patch = json!({"status": {"state": "Active", "conditions": conditions}});
    rig.admin.patch_status(RECORD, &rig.key(RECORD, HERE), &patch).await?;
    let reading = [rule(&["networking.k8s.io"], &["ingresses"], &["get"])];
    rig.local.identity.withdraw(SYSTEM, reading.clone()).await?;
    agent.logged(&["cannot look up verrazzano-ingress", "forbidden"]).await;
    let status = beats_with(&rig, &present).await;
    assert_eq!((&status["state"], &status["conditions"]), (&json!("Active"), &conditions));
    rig.local.identity.grant(SYSTEM, reading).await?;

    let absent = [("/apiUrl", None), prometheus, ("/thanosQueryStore", None)];
    let backend = json!({"service": {"name": "s", "port": {"number": 80}}});
    set_ingresses(&rig, |_| json!({"defaultBackend": backend})).await?;
    beats_with(&rig, &absent).await;
    set_ingresses(&rig, with_hosts).await?;
    beats_with(&rig, &present).await;
    rig.local.plane.purge(INGRESS).await?;
    beats_with(&rig, &absent).await;
    Ok(())
}

#[tokio::test]
async fn the_verrazzano_version_is_that_of_the_single_installation() -> Outcome {
    let rig = Rig::new().await?;
    let version = async |version| beats_with(&rig, &[("/verrazzano/version", version)]).await;
    install(&rig, "first", "1.7.0").await?;
    let agent = rig.start().await?;
    version(Some("1.7.0")).await;

    install(&rig, "another", "2.0.0").await?;
    agent.logged(&["there are 2 Verrazzano objects"]).await;
    version(Some("1.7.0")).await;
    rig.local.plane.purge(VERRAZZANO).await?;
    version(None).await;

    install(&rig, "first", "1.7.1").await?;
    version(Some("1.7.1")).await;
    rig.local.plane.remove_crd("verrazzanos.install.verrazzano.io").await?;
    version(None).await;
    Ok(())
}

#[tokio::test]
async fn syncing_needs_no_record_and_the_heartbeat_no_app_config_crd() -> Outcome {
    let rig = Rig::new().await?;
    let crd = "multiclusterapplicationconfigurations.clusters.verrazzano.io";
    rig.local.plane.remove_crd(crd).await?;
    rig.place(MC_MAP, "w").await?;
    let agent = rig.start().await?;
    agent.logged(&["heartbeats only", crd]).await;
    rig.next_beat().await;
    rig.next_beat().await;
    rig.has_no_copy(MC_MAP, "w").await.unwrap();
    rig.has_no_copy(PROJECT, "p").await.unwrap();

    rig.remove(RECORD, HERE).await?;
    agent.logged(&["has no VerrazzanoManagedCluster"]).await;
    rig.local.plane.install_crds(crds_of(AGENT)?).await?;
    rig.all_copied(&rig.place_application().await?).await;
    rig.all_copied(&[(MC_MAP, "w"), (PROJECT, "p")]).await;
    assert_eq!(rig.admin.list(RECORD, None).await?, [] as [Value; 0]);
    Ok(())
}

/// What the metrics say of the heartbeats.
#[derive(Debug)]
struct Beats {
    last: Option<f64>,
    succeeded: f64,
    failed: f64,
}

async fn beats(agent: &Operator) -> Outcome<Beats> {
    let metrics = Metrics::scrape(agent.metrics).await?;
    let [succeeded, failed] = ["success", "error"].map(|result| {
        let labels = [("controller", "multicluster-agent-heartbeat"), ("result", result)];
        metrics.sum("controller_runtime_reconcile_total", &labels)
    });
    let last = metrics.value("watchkeep_agent_last_heartbeat_timestamp_seconds", &[]);
    Ok(Beats { last, succeeded, failed })
}

/// Waits for two more heartbeats to fail, with none counted as sent meanwhile.
async fn fail_saying(agent: &Operator, reason: &str) -> Outcome<Beats> {
    agent.logged(&["sync failed", "no heartbeat", reason]).await;
    let before = beats(agent).await?;
    let after = eventually("heartbeats go on failing", async || {
        let now = beats(agent).await?;
        ensure!(now.failed >= before.failed + 2.0, "{now:?}");
        Ok(now)
    })
    .await;
    assert_eq!((after.last, after.succeeded), (before.last, before.succeeded));
    Ok(after)
}

#[tokio::test]
async fn only_a_heartbeat_that_the_admin_cluster_stored_counts_as_sent() -> Outcome {
    let rig = Rig::new().await?;
    rig.local.plane.delete(SECRET, AGENT_SECRET).await?;
    rig.remove(RECORD, HERE).await?;
    let agent = rig.start().await?;
    fail_saying(&agent, "does not exist").await?;

    let proxy = HttpProxy::start(&rig.admin).await?;
    rig.set_agent_secret(Some(&rig.account.via(&proxy).kubeconfig()), Some(HERE)).await?;
    let never = fail_saying(&agent, "has no VerrazzanoManagedCluster").await?;
    assert_eq!((never.last, never.succeeded), (Some(0.0), 0.0));

    rig.register(HERE).await?;
    rig.next_beat().await;
    // As if the record went between the read and the write.
    proxy.add(Match::path("/status").writes(), Fault::Answer(Answer::status(404)));
    let sent = fail_saying(&agent, "the write failed").await?;
    let record = rig.source(RECORD, HERE).await.unwrap();
    let stored: Time = serde_json::from_value(record["status"]["lastAgentConnectTime"].clone())?;
    assert_eq!(sent.last, Some(stored.0.as_second() as f64));
    assert!(sent.succeeded > 0.0);
    Ok(())
}

#[tokio::test]
async fn a_crd_check_that_is_refused_blocks_nothing() -> Outcome {
    let rig = Rig::new().await?;
    let check = rule(&["*"], &["customresourcedefinitions"], &["*"]);
    rig.local.identity.withdraw(watchkeep_testkit::Scope::Cluster, [check]).await?;
    let agent = rig.start().await?;
    agent.logged(&["customresourcedefinitions", "forbidden"]).await;
    rig.all_copied(&rig.place_application().await?).await;
    Ok(())
}
