// Shared with the scenarios, which use the rest of it.
#[allow(dead_code)]
#[path = "../scenarios/watcher/fixtures.rs"]
mod fixtures;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use serde_json::json;
use watchkeep_testkit::{ensure, eventually_within};

use self::fixtures::*;
use crate::{
    Memory,
    harness::{Operator, Outcome, Stage},
};

const WATCHERS: usize = 1000;
const GATEWAYS: usize = 4;

/// Watches the audit log, as listing a thousand objects over and over would slow the server down.
async fn settles_after(stage: &Stage, operator: &Operator, writes: usize) {
    eventually_within(Duration::from_secs(600), "the writes are sent", async || {
        ensure!(stage.identity.writes().await?.len() >= writes);
        Ok(())
    })
    .await;
    operator.idle_after(0.0).await;
}

#[tokio::test]
async fn a_gateway_change_among_1000_watchers_writes_only_its_own_routes() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    let group = |n: usize| json!({"gw": format!("g{}", n % GATEWAYS)});
    for n in 0..GATEWAYS {
        let mut gateway = gateway(&format!("default/g{n}"), &["old.example"]);
        gateway["metadata"]["labels"] = group(n);
        plane.create(&gateway).await?;
    }
    let watchers = (0..WATCHERS).map(|n| {
        let mut watcher = watcher(&format!("default/w{n}"));
        watcher["spec"]["gateway"]["selector"]["matchLabels"] = group(n);
        watcher
    });
    plane.create_all(watchers).await?;

    // The original's request limit, and no periodic check that could stand in for a missed event.
    let flags =
        ["--kube-api-qps=300", "--kube-api-burst=600", "--watcher-requeue-success-interval=1h"];
    let started = Instant::now();
    let operator = stage.launch().args(flags).start().await?;
    settles_after(&stage, &operator, 4 * WATCHERS).await;
    let (converged, first_writes) = (started.elapsed(), stage.identity.writes().await?.len());
    let watchers = plane.list(WATCHER, None).await?;
    assert_eq!(watchers.iter().filter(|w| w["status"]["state"] == "Ready").count(), WATCHERS);

    stage.identity.clear_requests()?;
    let concerned = BTreeSet::from_iter((0..WATCHERS).step_by(GATEWAYS).map(|n| format!("w{n}")));
    let (started, syncs) = (Instant::now(), operator.syncs().await?);
    let change = json!({"spec": {"servers": [{"hosts": ["new.example"]}]}});
    plane.patch(GATEWAY, "default/g0", &change).await?;
    settles_after(&stage, &operator, concerned.len()).await;
    let (followed, syncs) = (started.elapsed(), operator.syncs().await? - syncs);
    stage.assert_no_writes_for(Duration::from_secs(2)).await;

    let writes = stage.identity.writes().await?;
    let Memory { peak, .. } = Memory::of(operator.process.pid())?;
    println!(
        "watcher, {WATCHERS} Watchers: all Ready after {converged:.1?} and {first_writes} writes; a Gateway \
         change for {} of them took {followed:.1?}, {syncs} syncs and {} writes; peak {peak:.1} MiB",
        concerned.len(),
        writes.len(),
    );
    let services = plane.list(SERVICE, None).await?;
    let changed = services.iter().filter(|service| service["spec"]["hosts"][0] == "new.example");
    let changed = changed.filter_map(|service| service["metadata"]["name"].as_str());
    assert_eq!(BTreeSet::from_iter(changed.map(String::from)), concerned);
    assert_eq!(writes.len(), concerned.len());
    Ok(())
}
