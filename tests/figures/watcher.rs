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
    Memory, cpu_time,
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

/// The CPU time of one check of a Ready Watcher, when each of `count` has a Gateway of its own.
async fn cpu_per_check(count: usize) -> Outcome<Duration> {
    let stage = stage().await?;
    let labels = |n: usize| json!({"app": "shared", "gw": format!("g{n}")});
    let pairs = (0..count).flat_map(|n| {
        let mut gateway = gateway(&format!("default/g{n}"), &["a.example"]);
        let mut watcher = watcher(&format!("default/w{n}"));
        gateway["metadata"]["labels"] = labels(n);
        watcher["spec"]["gateway"]["selector"]["matchLabels"] = labels(n);
        [gateway, watcher]
    });
    stage.plane.create_all(pairs).await?;
    let flags = ["--kube-api-qps=1000", "--max-concurrent-watcher-reconciles=4"];
    settles_after(&stage, &stage.launch().args(flags).start().await?, 4 * count).await;

    // The same number of checks a second, whatever the count.
    let interval = format!("--watcher-requeue-success-interval={count}ms");
    let operator = stage.launch().args([interval]).start().await?;
    let after = async |syncs: f64| -> Outcome<(f64, Duration)> {
        let started = Instant::now();
        // Polled slowly, as a scrape costs CPU too.
        while operator.syncs().await? < syncs {
            anyhow::ensure!(
                started.elapsed() < Duration::from_secs(120),
                "the checks have stalled"
            );
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok((operator.syncs().await?, cpu_time(&operator)?))
    };
    let (warm, before) = after(2.0 * count as f64).await?;
    let (syncs, cpu) = after(warm + 10_000.0).await?;
    Ok((cpu - before).div_f64(syncs - warm))
}

#[tokio::test]
async fn a_check_costs_no_more_among_many_gateways() -> Outcome {
    let (few, many) = (cpu_per_check(100).await?, cpu_per_check(1100).await?);
    let growth = 11.0 * many.div_duration_f64(few);
    println!(
        "watcher: a check takes {few:.0?} of CPU among 100 Watchers and Gateways, and {many:.0?} among \
         1,100; 11 times the objects cost {growth:.0} times the CPU"
    );
    assert!(growth < 20.0);
    Ok(())
}

/// Somebody else's VirtualService, with this many routes of about 200 bytes.
fn foreign_service(name: &str, routes: usize) -> serde_json::Value {
    let mut random =
        fastrand::Rng::with_seed(routes as u64 + name.bytes().map(u64::from).sum::<u64>());
    let route = |_| {
        let (path, host) = (random.u32(..), random.u32(..));
        json!({
            "name": format!("route-{path}"),
            "match": [{"uri": {"prefix": format!("/api/{path}")}}],
            "route": [{"destination": {"host": format!("app-{host}.shop.svc.cluster.local"), "port": {"number": 80}}, "weight": 100}],
        })
    };
    let spec = json!({"hosts": ["shop.example"], "http": Vec::from_iter((0..routes).map(route))});
    object(SERVICE, &format!("default/{name}"), json!({}), spec)
}

#[tokio::test]
async fn other_peoples_virtual_services_cost_under_three_times_their_json() -> Outcome {
    let stage = stage().await?;
    let operator = stage.launch().start().await?;
    let empty = Memory::of(operator.process.pid())?.peak;
    let (mut count, mut json) = (0, 0.0);
    for (what, added, routes) in [("ordinary", 2000, 18), ("large", 12, 5000)] {
        let all = (0..added).map(|n| foreign_service(&format!("{what}-{n}"), routes));
        let all = Vec::from_iter(all);
        json += all.iter().map(|one| one.to_string().len()).sum::<usize>() as f64 / 1048576.0;
        count += added;
        stage.plane.create_all(all).await?;
        // One has watched them arrive, and the other lists them.
        let restarted = stage.launch().start().await?;
        let mut most: f64 = 0.0;
        for operator in [&operator, &restarted] {
            eventually_within(Duration::from_secs(60), "they are cached", async || {
                let labels = [("resource", "virtualservices.networking.istio.io")];
                ensure!(
                    operator.metric("watchkeep_informer_objects", &labels).await? == count as f64
                );
                Ok(())
            })
            .await;
            most = most.max(Memory::of(operator.process.pid())?.peak - empty);
        }
        let times = most / json;
        println!(
            "watcher: with {added} {what} VirtualServices more, {json:.1} MiB of JSON add {most:.1} MiB to the peak, {times:.2} times as much"
        );
        assert!(times < 3.0);
    }
    Ok(())
}
