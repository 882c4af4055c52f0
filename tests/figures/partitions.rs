//! What more replicas gain, and how long keys wait at a handover. The timings of the election are the defaults.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use watchkeep::{
    Controller, Feed, Key, Leadership, Manager, ManagerHandle, Next, Query, Settings,
    prometheus::{Registry, TextEncoder},
};
use watchkeep_testkit::{ControlPlane, Metrics, TcpProxy, ensure, eventually, eventually_within};

use crate::harness::Outcome;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Handover {
    Join,
    Sigterm,
    Kill,
    CutOff,
}

const COUNT: u16 = 64;
const WORKERS: usize = 4;
const OUTSIDE: Duration = Duration::from_millis(20);

/// When each key's latest sync ended, and the longest time between two of them.
#[derive(Clone, Default)]
struct Syncs(Arc<Mutex<(HashMap<Key, Instant>, Duration)>>);

impl Syncs {
    fn note(&self, key: Key) {
        let (ended, longest) = &mut *self.0.lock().unwrap();
        *longest = ended
            .insert(key, Instant::now())
            .map_or(*longest, |before| before.elapsed().max(*longest));
    }

    /// Waits until all keys have been synced after `since`, and returns when the last one was.
    async fn all_after(&self, since: Instant, keys: usize) -> Instant {
        eventually_within(Duration::from_secs(300), "every key is synced", async || {
            let ended = &self.0.lock().unwrap().0;
            ensure!(ended.len() == keys && ended.values().all(|at| *at > since));
            Ok(ended.values().copied().max().unwrap_or(since))
        })
        .await
    }

    fn take_longest_gap(&self) -> Duration {
        std::mem::take(&mut self.0.lock().unwrap().1)
    }
}

struct Replica {
    handle: ManagerHandle,
    feed: Feed,
    registry: Registry,
    leadership: Leadership,
    proxy: TcpProxy,
    /// Its syncs then count for nothing, as they could not write.
    is_cut_off: Arc<AtomicBool>,
}

/// With a `period`, each key is synced again after that.
async fn replica(
    plane: &ControlPlane,
    syncs: &Syncs,
    workers: usize,
    period: Duration,
) -> Outcome<Replica> {
    let (mut settings, proxy) =
        (Settings::without_endpoints(), TcpProxy::start(plane.addr()).await?);
    (settings.leader_elect, settings.partitions) = (true, Some(COUNT));
    let mut manager =
        Manager::builder(settings).config(plane.access().via(&proxy).config()).build().await?;
    let maps =
        manager.informers().of::<ConfigMap>().matching(Query::all().namespace("default")).start();
    let (controller, syncs) =
        (Controller::named("maps").reconciles(&maps).workers(workers), syncs.clone());
    let (feed, registry, leadership) =
        (controller.feed(), manager.registry().clone(), manager.leadership());
    let is_cut_off = Arc::new(AtomicBool::new(false));
    let is_useless = is_cut_off.clone();
    manager.add(controller.sync(async move |key, _| {
        tokio::time::sleep(OUTSIDE).await;
        if !is_useless.load(Ordering::Relaxed) {
            syncs.note(key);
        }
        Ok(Next::After(period))
    }));
    Ok(Replica { handle: manager.spawn(), feed, registry, leadership, proxy, is_cut_off })
}

async fn plane_with(keys: usize) -> Outcome<ControlPlane> {
    let plane = ControlPlane::start().await?;
    plane.create_all((0..keys).map(|n| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("m{n}")}}))).await?;
    Ok(plane)
}

/// Waits until the partitions are spread evenly and, if asked, no key waits. Returns how many each holds.
async fn at_rest(replicas: &[Replica], is_idle: bool) -> Vec<usize> {
    eventually_within(Duration::from_secs(300), "the partitions are spread", async || {
        let mut held = Vec::new();
        for replica in replicas {
            let metrics =
                Metrics::parse(&TextEncoder::new().encode_to_string(&replica.registry.gather())?)?;
            ensure!(
                !is_idle
                    || metrics.sum("workqueue_depth", &[])
                        + metrics.sum("controller_runtime_active_workers", &[])
                        == 0.0
            );
            held.push(metrics.sum("watchkeep_partitions_held", &[]) as usize);
        }
        let spread = held.iter().max().zip(held.iter().min()).map(|(most, least)| most - least);
        ensure!(held.iter().sum::<usize>() == usize::from(COUNT) && spread <= Some(1), "{held:?}");
        Ok(held)
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn five_replicas_finish_10000_keys_at_least_4_2_times_as_fast_as_one() -> Outcome {
    const KEYS: usize = 10_000;
    let (plane, syncs, began) = (plane_with(KEYS).await?, Syncs::default(), Instant::now());
    let (mut replicas, mut times) = (Vec::new(), Vec::new());
    for wanted in [1, 5] {
        while replicas.len() < wanted {
            replicas.push(replica(&plane, &syncs, WORKERS, Duration::ZERO).await?);
        }
        syncs.all_after(began, KEYS).await;
        at_rest(&replicas, false).await;
        let (held, began) = (at_rest(&replicas, true).await, Instant::now());
        for key in (0..KEYS).map(|n| Key::new("default", &format!("m{n}"))) {
            replicas.iter().for_each(|replica| replica.feed.add(key.clone()));
        }
        let time = syncs.all_after(began, KEYS).await - began;
        println!("{wanted} replicas of {WORKERS} workers, holding {held:?}: {time:.1?}");
        times.push(time.as_secs_f64());
    }
    let speed_up = times[0] / times[1];
    println!("speed-up: {speed_up:.2}");
    assert!(speed_up >= 4.2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_wait_under_2_s_at_an_orderly_handover_and_at_most_19_s_at_any_other() -> Outcome {
    const KEYS: usize = 640;
    let (plane, syncs) = (plane_with(KEYS).await?, Syncs::default());
    // Each key is synced all the time, so the longest gap is the wait at the handover, plus about 40 ms.
    let start = async || replica(&plane, &syncs, KEYS, OUTSIDE).await;
    let mut replicas = Vec::new();
    for (handover, is_leader, most) in [
        (Handover::Join, false, 2),
        (Handover::Sigterm, false, 2),
        (Handover::Sigterm, true, 2),
        (Handover::Kill, false, 19),
        (Handover::Kill, true, 19),
        (Handover::CutOff, false, 19),
        (Handover::CutOff, true, 19),
    ] {
        while replicas.len() < if handover == Handover::Join { 4 } else { 5 } {
            replicas.push(start().await?);
        }
        at_rest(&replicas, false).await;
        syncs.all_after(Instant::now(), KEYS).await;
        let chosen = eventually("one leads", async || {
            Ok(replicas
                .iter()
                .position(|one| one.leadership.is_leader() == is_leader)
                .ok_or("none")?)
        })
        .await;
        syncs.take_longest_gap();
        let mut cut_off = None;
        match handover {
            Handover::Join => replicas.push(start().await?),
            Handover::Sigterm => replicas.remove(chosen).handle.stop().await?,
            Handover::Kill => drop(replicas.remove(chosen)),
            Handover::CutOff => {
                let replica = cut_off.insert(replicas.remove(chosen));
                replica.proxy.disconnect();
                replica.is_cut_off.store(true, Ordering::Relaxed);
            }
        }
        at_rest(&replicas, false).await;
        syncs.all_after(Instant::now(), KEYS).await;
        let wait = syncs.take_longest_gap();
        println!("{handover:?}{}: {wait:.2?}", if is_leader { " of the leader" } else { "" });
        assert!(wait < Duration::from_secs(most));
    }
    Ok(())
}
