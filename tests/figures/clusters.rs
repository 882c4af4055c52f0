//! What 500 clusters cost, each with a scope and connections of its own to one of three real servers.
//!
//! Each test starts itself again for each replica, so that a process holds nothing of the set-up.

use std::{
    env,
    net::SocketAddr,
    ops::Range,
    process::Command,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use futures::future::try_join_all;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, ServiceAccount},
};
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval};
use watchkeep::{Cluster, Controller, Items, Manager, Next, Query, Scope, Settings};
use watchkeep_testkit::{
    ControlPlane, Kind, Metrics, NewConnections, Process, TcpProxy, ensure, ensure_eq,
    eventually_within, free_addr,
};

use crate::{Memory, harness::Outcome};

const CLUSTERS: usize = 500;
const SERVERS: usize = 3;
const SECRET: Kind = ("v1", "Secret");
const CONFIG_MAP: Kind = ("v1", "ConfigMap");
const PATIENCE: Duration = Duration::from_secs(120);
/// These are set in a replica only.
const METRICS: &str = "WATCHKEEP_FIGURE_METRICS";
const PARTITIONS: &str = "WATCHKEEP_FIGURE_PARTITIONS";

fn micros() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()
}

/// Caches a ConfigMap and its child, and prints how long each stamped change took to reach a sync.
async fn set_up(cluster: Cluster, scope: Scope) -> watchkeep::Result<()> {
    let number: usize = scope.name().trim_start_matches("default/c").parse()?;
    let name = format!("c{}", number % CLUSTERS);
    let one = Query::all().namespace("default").name(&name);
    let maps = cluster.informers().of::<ConfigMap>().matching(one.clone()).start();
    let accounts = cluster.informers().of::<ServiceAccount>().matching(one).start();
    let child = json!({"metadata": {"name": name, "labels": {"by": number.to_string()}}});
    let child: ServiceAccount = serde_json::from_value(child)?;
    let controller = Controller::named("maps").reconciles(&maps).owns(&accounts);
    scope.add(controller.sync(async move |key, cx| {
        let (now, map) = (micros(), maps.get(&key)?.ok_or("absent")?);
        if let Some((phase, sent)) =
            map.data.iter().flatten().next().and_then(|(_, stamp)| stamp.split_once(' '))
        {
            println!("{phase} {}", now - sent.parse::<u128>()?);
        }
        cx.children_of(&map).apply(&child).await?;
        Ok(Next::Done)
    }));
    Ok(())
}

async fn serve(metrics: String) -> Outcome {
    let mut settings = Settings::without_endpoints();
    settings.metrics_bind_address = metrics.parse()?;
    settings.partitions = env::var_os(PARTITIONS).map(|_| 64);
    settings.leader_elect = settings.partitions.is_some();
    let mut manager = Manager::builder(settings).build().await?;
    let secrets = manager.informers().of().matching(Query::all().namespace("default")).start();
    manager.for_each("clusters", Items::kubeconfigs(&secrets, "value"), set_up);
    Ok(manager.run().await?)
}

struct Fleet {
    /// Every tenth cluster is behind its server's proxy.
    servers: Vec<(ControlPlane, TcpProxy)>,
    /// The replicas' way to the first server, which has the Secrets. No cluster shares its `host` label.
    to_hub: TcpProxy,
}

impl Fleet {
    async fn start() -> Outcome<Self> {
        let server = async |first: usize| -> Outcome<_> {
            let plane = ControlPlane::start().await?;
            let map = |n| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("c{n}")}});
            plane.create_all((first..CLUSTERS).step_by(SERVERS).map(map)).await?;
            let proxy = TcpProxy::start(plane.addr()).await?;
            Ok((plane, proxy))
        };
        let servers = try_join_all((0..SERVERS).map(server)).await?;
        Ok(Self { to_hub: TcpProxy::start(servers[0].0.addr()).await?, servers })
    }

    fn hub(&self) -> &ControlPlane {
        &self.servers[0].0
    }

    async fn add(&self, numbers: Range<usize>) -> Outcome {
        let secret = |n: usize| -> Value {
            let (plane, proxy) = &self.servers[n % CLUSTERS % SERVERS];
            let access =
                if n.is_multiple_of(10) { plane.access().via(proxy) } else { plane.access() };
            let data = json!({"value": ByteString(access.kubeconfig().into())});
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("c{n}")}, "data": data})
        };
        self.hub().create_all(numbers.map(secret)).await?;
        Ok(())
    }

    /// Adds all clusters, a few at a time, as the servers share the replicas' cores and could not shake hands with all at once.
    async fn fill(&self, groups: &[&[Replica]]) -> Outcome {
        const AT_ONCE: usize = 25;
        for first in (0..CLUSTERS).step_by(AT_ONCE) {
            self.add(first..first + AT_ONCE).await?;
            for replicas in groups {
                at_rest(replicas, first + AT_ONCE).await;
            }
        }
        Ok(())
    }

    fn replica(&self, is_partitioned: bool) -> Outcome<Replica> {
        let test = std::thread::current().name().context("the test has no name")?.to_owned();
        let (mut command, metrics) = (Command::new(env::current_exe()?), free_addr()?);
        command.args([&test, "--exact", "--nocapture"]).env(METRICS, metrics.to_string());
        command.env("KUBECONFIG", self.hub().access().via(&self.to_hub).kubeconfig_file()?);
        command.envs(is_partitioned.then_some((PARTITIONS, "on")));
        Ok(Replica { process: Process::spawn(&mut command)?, metrics })
    }

    /// Changes the ConfigMaps of the clusters that have no proxy, 50 a second, for longer than the silence timeout.
    /// Returns the 99th percentile of the times until their syncs.
    async fn percentile(&self, replica: &Replica, phase: &str) -> Outcome<f64> {
        let (end, mut ticks) =
            (Instant::now() + Duration::from_secs(30), interval(Duration::from_millis(20)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for n in (0..CLUSTERS).filter(|n| !n.is_multiple_of(10)).cycle() {
            if ticks.tick().await > end {
                break;
            }
            let patch = json!({"data": {"stamp": format!("{phase} {}", micros())}});
            self.servers[n % SERVERS].0.patch(CONFIG_MAP, &format!("default/c{n}"), &patch).await?;
        }
        let output = replica.process.output();
        let times = output.lines().filter_map(|line| line.strip_prefix(phase)?.trim().parse().ok());
        let mut times: Vec<u64> = times.collect();
        times.sort_unstable();
        let [median, tail] = [50, 99].map(|rank| times[times.len() * rank / 100] as f64 / 1000.0);
        println!(
            "{phase}: {} syncs, median {median:.2} ms, 99th percentile {tail:.2} ms",
            times.len()
        );
        Ok(tail)
    }
}

struct Replica {
    process: Process,
    metrics: SocketAddr,
}

impl Replica {
    fn memory(&self) -> Outcome<Memory> {
        Memory::of(self.process.pid())
    }
}

/// Waits until the replicas run this many scopes, each has synced, and no key waits. Returns how many each runs.
async fn at_rest(replicas: &[Replica], clusters: usize) -> Vec<usize> {
    eventually_within(PATIENCE, "the clusters are served", async || {
        let mut counts = Vec::new();
        for replica in replicas {
            let metrics = Metrics::scrape(replica.metrics).await?;
            let total = |name| metrics.sum(name, &[]) as usize;
            let running = metrics.sum("watchkeep_scopes", &[("state", "running")]) as usize;
            ensure_eq!(total("watchkeep_scopes"), running);
            ensure!(total("controller_runtime_reconcile_total") >= running);
            let cached = ["secrets", "configmaps", "serviceaccounts"].map(|resource| {
                metrics.sum("watchkeep_informer_objects", &[("resource", resource)]) as usize
            });
            ensure_eq!(cached, [clusters, running, running]);
            ensure_eq!(total("workqueue_depth") + total("controller_runtime_active_workers"), 0);
            ensure!(
                total("watchkeep_partitions_held")
                    >= total("watchkeep_partitions") / replicas.len()
            );
            counts.push(running);
        }
        ensure_eq!(counts.iter().sum::<usize>(), clusters);
        Ok(counts)
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_cluster_costs_under_half_a_mib_and_each_of_five_replicas_holds_at_most_30_percent()
-> Outcome {
    if let Ok(metrics) = env::var(METRICS) {
        return serve(metrics).await;
    }
    let fleet = Fleet::start().await?;
    let (alone, five) = ([fleet.replica(false)?], [true; 5].map(|on| fleet.replica(on)));
    let five = five.into_iter().collect::<Outcome<Vec<_>>>()?;
    at_rest(&alone, 0).await;
    at_rest(&five, 0).await;
    let empty = alone[0].memory()?;
    fleet.fill(&[&alone, &five]).await?;
    let (full, counts) = (alone[0].memory()?, at_rest(&five, CLUSTERS).await);
    let each = (full.now - empty.now) / CLUSTERS as f64;
    println!(
        "\none replica: {:.1} MiB resident with no cluster, {:.1} with all, {each:.3} for each",
        empty.now, full.now
    );

    let mut largest = 0.0_f64;
    for (replica, count) in five.iter().zip(counts) {
        let Memory { now, anonymous, .. } = replica.memory()?;
        let (resident, share) = (100.0 * now / full.now, 100.0 * anonymous / full.anonymous);
        println!(
            "one of five, with {count} clusters: {share:.1}% of the anonymous memory, {resident:.1}% of the resident"
        );
        largest = largest.max(share);
    }
    assert!(each < 0.5 && largest <= 30.0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_tenth_raises_the_others_99th_percentile_by_under_10_percent() -> Outcome {
    if let Ok(metrics) = env::var(METRICS) {
        return serve(metrics).await;
    }
    let fleet = Fleet::start().await?;
    let replica = [fleet.replica(false)?];
    fleet.fill(&[&replica]).await?;
    fleet.percentile(&replica[0], "warm-up").await?;
    // The phases take turns, and the median round counts, so that a pause of a server or the machine decides nothing.
    let mut rises = Vec::new();
    for round in 1..=3 {
        at_rest(&replica, CLUSTERS).await;
        let calm = fleet.percentile(&replica[0], &format!("calm-{round}")).await?;
        fleet.servers.iter().for_each(|(_, proxy)| proxy.silence(NewConnections::Silent));
        let silent = fleet.percentile(&replica[0], &format!("silent-{round}")).await?;
        let metrics = Metrics::scrape(replica[0].metrics).await?;
        assert_eq!(
            metrics.sum("watchkeep_scopes", &[("state", "waiting")]) as usize,
            CLUSTERS / 10
        );
        fleet.servers.iter().for_each(|(_, proxy)| proxy.heal());
        rises.push(100.0 * (silent / calm - 1.0));
    }
    rises.sort_by(f64::total_cmp);
    let rise = rises[1];
    println!("the 99th percentile rises by {rise:+.1}%, the median of {rises:+.1?}");
    assert!(rise < 10.0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn adding_and_removing_1000_clusters_leaves_no_task_socket_series_or_memory() -> Outcome {
    const AT_ONCE: usize = 10;
    const WARM_UP: usize = 200;
    if let Ok(metrics) = env::var(METRICS) {
        return serve(metrics).await;
    }
    let fleet = Fleet::start().await?;
    let replica = [fleet.replica(false)?];
    let cycle = async |numbers: Range<usize>| -> Outcome<Memory> {
        for first in numbers.step_by(AT_ONCE) {
            fleet.add(first..first + AT_ONCE).await?;
            at_rest(&replica, AT_ONCE).await;
            for n in first..first + AT_ONCE {
                fleet.hub().delete(SECRET, &format!("default/c{n}")).await?;
            }
            at_rest(&replica, 0).await;
        }
        replica[0].memory()
    };
    let footprint = async || -> Outcome<[usize; 3]> {
        let metrics = Metrics::scrape(replica[0].metrics).await?;
        let [tasks, files] =
            ["watchkeep_tasks", "process_open_fds"].map(|name| metrics.sum(name, &[]) as usize);
        Ok([tasks, files, metrics.total_series()])
    };
    let before = eventually_within(PATIENCE, "it watches the Secrets", async || {
        ensure_eq!(
            Metrics::scrape(replica[0].metrics)
                .await?
                .sum("watchkeep_informer_protobuf_watches", &[]),
            1.0
        );
        Ok(footprint().await?)
    })
    .await;
    let warm = cycle(0..WARM_UP).await?;
    let grown = cycle(WARM_UP..WARM_UP + 1000).await?.anonymous - warm.anonymous;
    let after = eventually_within(PATIENCE, "nothing is left", async || {
        let now = footprint().await?;
        ensure!(
            now.iter().zip(before).all(|(now, before)| *now <= before),
            "{before:?} to {now:?}"
        );
        Ok(now)
    })
    .await;
    println!(
        "\ntasks, open files and series: {before:?} before, {after:?} after; memory: {grown:+.2} MiB"
    );
    assert!(grown < 1.0);
    Ok(())
}
