#[allow(dead_code)]
#[path = "../scenarios/multicluster_agent/rig.rs"]
mod rig;

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use serde_json::json;
use watchkeep_testkit::{ensure_eq, eventually_within};

use self::rig::*;
use crate::{Memory, cpu_time, harness::Outcome};

const NAMESPACES: usize = 100;
const OBJECTS: usize = 20 * NAMESPACES;

/// With the default flags: nothing is sped up.
#[tokio::test]
async fn holds_2000_objects_in_100_namespaces_under_100_mib() -> Outcome {
    let rig = Rig::new().await?;
    let mut namespaces = try_join_all((1..NAMESPACES).map(|_| rig.add_namespace())).await?;
    try_join_all(namespaces.iter().map(|namespace| rig.manage(namespace, true))).await?;
    namespaces.push(rig.namespace.clone());
    let named = Vec::from_iter(namespaces.iter().map(|name| json!({"metadata": {"name": name}})));
    rig.edit(PROJECT, "p", json!({"spec": {"template": {"namespaces": named}}})).await?;
    let (content, mut objects) = ("x".repeat(1024), Vec::new());
    for (namespace, n) in namespaces.iter().flat_map(|name| (0..5).map(move |n| (name, n))) {
        let (name, key) = (format!("o{n}"), format!("{namespace}/o{n}"));
        objects.push(wrapper(MC_MAP, &key, &content));
        if n < 3 {
            objects.extend([MC_SECRET, MC_COMPONENT].map(|kind| wrapper(kind, &key, &content)));
            objects.extend([secret(&key, &content), component(&key, &content)]);
            objects.push(app(&key, &[&name], &[&name]));
        }
    }
    assert_eq!(objects.len(), OBJECTS);
    rig.admin.create_all(objects).await?;

    let began = Instant::now();
    let agent = rig.local.launch().args(["--watch-max-delay=30s"]).start().await?;
    eventually_within(Duration::from_secs(600), "everything is copied", async || {
        let mut writes = rig.local.identity.writes().await?;
        writes.retain(|write| write.code == Some(201) && namespaces.contains(&write.namespace));
        ensure_eq!(writes.len(), OBJECTS);
        Ok(())
    })
    .await;
    let (converged, writes) = (began.elapsed(), rig.writes().await?.len());
    agent.idle_after(0.0).await;

    // Long enough for a resync and two heartbeats.
    rig.assert_only_heartbeats_for(Duration::from_secs(70)).await?;
    let beats = rig.account.writes().await?.len();

    let mut delays = Vec::new();
    for change in 0..50 {
        let template = template(MC_MAP, &change.to_string());
        let began = Instant::now();
        rig.edit(MC_MAP, "o0", json!({"spec": {"template": template}})).await?;
        rig.copy_has(MC_MAP, "o0", "/spec/template", template).await;
        delays.push(began.elapsed());
    }
    delays.sort();
    let (median, slowest) = (delays[delays.len() / 2], delays[delays.len() - 1]);

    let Memory { now, peak, .. } = Memory::of(agent.process.pid())?;
    let watches =
        async |side| agent.metric("watchkeep_informer_watches", &[("cluster", side)]).await;
    println!(
        "multicluster-agent, {OBJECTS} objects in {NAMESPACES} namespaces:\n  \
         converged in {converged:.1?} with {writes} writes, then {beats} heartbeats and no other write in 70s\n  \
         {now:.1} MiB resident, peak {peak:.1} MiB\n  \
         {} watches on {} connections to the admin cluster, {} local watches\n  \
         a change arrives in {median:.0?} (median of {}), at worst {slowest:.0?}",
        watches("admin").await?,
        rig.proxy.open_connections(),
        watches("local").await?,
        delays.len(),
    );
    assert!(now < 100.0 && beats >= 2 && slowest < Duration::from_secs(1));
    Ok(())
}

/// The CPU time of an idle resync, and of deleting everything, with this many app configs in one namespace.
async fn cost_of(count: usize) -> Outcome<[Duration; 2]> {
    const RESYNC: Duration = Duration::from_secs(2);
    const RESYNCS: u32 = 8;
    let rig = Rig::new().await?;
    let names = Vec::from_iter((0..count).map(|n| format!("o{n}")));
    let objects = names.iter().flat_map(|name| {
        let key = &rig.key(APP, name);
        [secret(key, "one"), component(key, "one"), app(key, &[name], &[name])]
    });
    rig.admin.create_all(objects).await?;
    let has_sent = async |verb: &str| {
        eventually_within(Duration::from_secs(600), "the writes are sent", async || {
            let mut writes = rig.local.identity.writes().await?;
            writes.retain(|write| write.verb == verb && write.namespace == rig.namespace);
            writes.retain(|write| write.code.is_some_and(|code| code < 300));
            ensure_eq!(writes.len(), 3 * count);
            Ok(())
        })
        .await;
    };
    let launch = |resync: Duration| {
        let resync = format!("--agent-resync={}s", resync.as_secs());
        rig.local.launch().args([&*resync, "--kube-api-qps=1000"]).start()
    };
    let agent = launch(RESYNC).await?;
    has_sent("create").await;
    let before = cpu_time(&agent)?;
    // The time itself is what is measured.
    tokio::time::sleep(RESYNC * RESYNCS).await;
    let resync = (cpu_time(&agent)? - before) / RESYNCS;
    drop(agent);

    let agent = launch(Duration::from_secs(3600)).await?;
    agent.idle_after(3.0 * count as f64).await;
    let before = cpu_time(&agent)?;
    for name in &names {
        rig.remove(APP, name).await?;
    }
    has_sent("delete").await;
    Ok([resync, cpu_time(&agent)? - before])
}

#[tokio::test]
async fn ten_times_the_app_configs_cost_about_ten_times_the_cpu() -> Outcome {
    let (few, many) = (cost_of(100).await?, cost_of(1000).await?);
    let mut steepest: f64 = 0.0;
    for ((what, few), many) in ["an idle resync", "deleting all"].into_iter().zip(few).zip(many) {
        let growth = many.div_duration_f64(few);
        println!(
            "multicluster-agent: {what} takes {few:.0?} of CPU with 100 app configs, and {many:.0?} with 1,000: {growth:.1} times"
        );
        steepest = steepest.max(growth);
    }
    assert!(steepest < 20.0);
    Ok(())
}
