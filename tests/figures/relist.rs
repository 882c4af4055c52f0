//! What a cache of Pods costs to fill and to relist.
//!
//! Each test starts itself again in a child process, which holds the cache and nothing of the set-up.

use std::{
    env,
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use watchkeep::{Key, Manager, Settings, informer::InformerBuilder, kubeconfig};
use watchkeep_testkit::{ControlPlane, Process, ensure_eq, eventually_within};

use crate::{Memory, cpu_seconds, harness::Outcome};

/// Set in the child only.
const KUBECONFIG: &str = "WATCHKEEP_FIGURE_KUBECONFIG";
const PATIENCE: Duration = Duration::from_secs(600);
/// 500 Pods of 5.6 KB.
const PAGE_MIB: f64 = 2.7;

#[tokio::test]
async fn a_relist_of_5000_unchanged_pods_costs_the_cache_and_one_page() -> Outcome {
    let Some(path) = env::var_os(KUBECONFIG) else { return run_in_a_child(5000).await };
    let [synced, relisted] = sync_and_relist(path.as_ref(), 5000, |pods| pods).await?;
    assert!(relisted.peak <= synced.now + PAGE_MIB);
    Ok(())
}

#[tokio::test]
async fn a_compact_cache_of_20000_pods_syncs_and_relists_within_40_mib() -> Outcome {
    let Some(path) = env::var_os(KUBECONFIG) else { return run_in_a_child(20_000).await };
    let [_, relisted] = sync_and_relist(path.as_ref(), 20_000, InformerBuilder::compact).await?;
    assert!(relisted.peak <= 40.0);
    Ok(())
}

async fn run_in_a_child(pods: usize) -> Outcome {
    let test = std::thread::current().name().context("the test has no name")?.to_owned();
    let plane = ControlPlane::start().await?;
    let template: Value = serde_json::from_str(include_str!("../vectors/pod.json"))?;
    let numbered = |number| {
        let mut pod = template.clone();
        pod["metadata"]["name"] = format!("checkout-{number:05}").into();
        pod
    };
    plane.create_all((0..pods).map(numbered)).await?;

    let mut command = Command::new(env::current_exe()?);
    command.args([&test, "--exact", "--nocapture"]);
    let child = Process::spawn(command.env(KUBECONFIG, plane.access().kubeconfig_file()?))?;
    let status = child.wait(2 * PATIENCE).await?;
    let output = child.output();
    ensure!(status.success() && output.contains("1 passed"), "{output}");
    output.lines().filter(|line| line.contains("MiB")).for_each(|line| println!("{line}"));
    Ok(())
}

/// Has an index and a handler, as a controller would. Returns the memory after each step.
async fn sync_and_relist(
    path: &Path,
    count: usize,
    choose: fn(InformerBuilder<Pod>) -> InformerBuilder<Pod>,
) -> Outcome<[Memory; 2]> {
    let config = kubeconfig::load(Some(path), None).await?;
    let manager = Manager::builder(Settings::without_endpoints()).config(config).build().await?;
    let pods = choose(manager.informers().of()).start();
    let by_node = pods.index(|pod| pod.spec.as_ref().and_then(|spec| spec.node_name.clone()));
    let events = Arc::new(AtomicUsize::new(0));
    let counter = events.clone();
    let _handler = pods.on_event(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
    });

    let measure = async |step: &str, total: usize| -> Outcome<Memory> {
        let before = cpu_seconds()?;
        eventually_within(PATIENCE, step, async || {
            ensure_eq!(events.load(Ordering::Relaxed), total);
            Ok(())
        })
        .await;
        let (Memory { now, peak }, cpu) =
            (Memory::of(std::process::id())?, cpu_seconds()? - before);
        println!(
            "\n{step} of {count} Pods: {now:.1} MiB resident, peak {peak:.1}, {cpu:.2} s of CPU"
        );
        Ok(Memory { now, peak })
    };
    let synced = measure("first sync", count).await?;
    pods.relist();
    let relisted = measure("relist", 2 * count).await?;

    let (keys, started): (Vec<Key>, _) = (by_node.keys("node-017"), Instant::now());
    let found = keys.iter().filter(|key| matches!(pods.get(key), Ok(Some(_)))).count();
    assert_eq!(found, count);
    let Memory { peak, .. } = Memory::of(std::process::id())?;
    println!("reading each: {:.1?} a Pod, peak {peak:.1} MiB", started.elapsed() / count as u32);
    Ok([synced, relisted])
}
