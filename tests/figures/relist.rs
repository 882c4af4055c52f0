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
use watchkeep::{Key, Manager, Settings, kubeconfig};
use watchkeep_testkit::{ControlPlane, Process, ensure_eq, eventually_within};

use crate::{Memory, cpu_seconds, harness::Outcome};

/// Set in the child only.
const KUBECONFIG: &str = "WATCHKEEP_FIGURE_KUBECONFIG";
const PATIENCE: Duration = Duration::from_secs(600);

#[tokio::test]
async fn a_cache_of_20000_pods_syncs_relists_and_is_read_within_40_mib() -> Outcome {
    let Some(path) = env::var_os(KUBECONFIG) else { return run_in_a_child(20_000).await };
    assert!(sync_relist_and_read(path.as_ref(), 20_000).await? <= 40.0);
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

/// Has an index and a handler, as a controller would. Returns the peak memory, in MiB.
async fn sync_relist_and_read(path: &Path, count: usize) -> Outcome<f64> {
    let config = kubeconfig::load(Some(path), None).await?;
    let manager = Manager::builder(Settings::without_endpoints()).config(config).build().await?;
    let pods = manager.informers().of::<Pod>().start();
    let by_node = pods.index(|pod| pod.spec.as_ref().and_then(|spec| spec.node_name.clone()));
    let events = Arc::new(AtomicUsize::new(0));
    let counter = events.clone();
    let _handler = pods.on_event(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
    });

    let measure = async |step: &str, total: usize| -> Outcome {
        let before = cpu_seconds()?;
        eventually_within(PATIENCE, step, async || {
            ensure_eq!(events.load(Ordering::Relaxed), total);
            Ok(())
        })
        .await;
        let (Memory { now, peak, .. }, cpu) =
            (Memory::of(std::process::id())?, cpu_seconds()? - before);
        println!(
            "\n{step} of {count} Pods: {now:.1} MiB resident, peak {peak:.1}, {cpu:.2} s of CPU"
        );
        Ok(())
    };
    measure("first sync", count).await?;
    pods.relist();
    measure("relist", 2 * count).await?;

    let (keys, started): (Vec<Key>, _) = (by_node.keys("node-017"), Instant::now());
    let found = keys.iter().filter(|key| matches!(pods.get(key), Ok(Some(_)))).count();
    assert_eq!(found, count);
    let Memory { peak, .. } = Memory::of(std::process::id())?;
    println!("reading each: {:.1?} a Pod, peak {peak:.1} MiB", started.elapsed() / count as u32);
    Ok(peak)
}
