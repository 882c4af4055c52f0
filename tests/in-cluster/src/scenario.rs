//! What an administrator would do with the image and the manifests, and should see.

use std::{path::Path, time::Instant};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    install::Install,
    kind::{Cluster, eventually},
    process::Run,
    prometheus::Prometheus,
    samples::{OPENSTACK_RELEASE, Samples},
    template, versions,
    workload::{Condition, NAMESPACE, Pair, Workload, is_true},
};

const LARGEST_IMAGE: usize = 45_000_000;
const CLUSTER_OPERATOR: &str = "clusteroperator machine-approver";

pub fn run(
    cluster: &Cluster,
    admin: &Cluster,
    binary: &Path,
    generated: &Path,
    example: &Path,
    limit_size: bool,
) -> Result<()> {
    let began = Instant::now();
    let passed = |what: &str| println!("ok: {what} ({} s)", began.elapsed().as_secs());

    let install = Install::prepare(cluster, binary)?;
    let samples = Samples::create(cluster, admin, binary)?;
    without_releases(cluster, &install, &samples)?;
    passed(
        "it installs on a fresh cluster; with no release filled in, two controllers say so and publish nothing",
    );

    install.add_monitoring()?;
    install.set_release("cluster-operator", &["RELEASE_VERSION=4.7.0"])?;
    install.set_release("openstack-version", &OPENSTACK_RELEASE)?;
    install.apply()?;
    let (names, size) = (&install.controllers, install.image_size);
    for name in names {
        Workload::new(cluster, name).settled()?;
    }
    samples.are_served()?;
    let plan = format!(
        "plan -n {NAMESPACE} --deployment watchkeep-klusterlet -- run --controllers=klusterlet"
    );
    eventually("a plan of the same release is empty", || {
        cluster.command(binary).args(plan.split(' ')).run()
    })?;
    let megabytes = size as f64 / 1e6;
    passed(&format!("{names:?} work side by side, from an image of {megabytes:.1} MB"));

    let operator = Workload::new(cluster, "cluster-operator");
    let prometheus = Prometheus::as_applied(cluster)?;
    for name in names {
        scraped(&Workload::new(cluster, name), &prometheus)?;
    }
    let memory = memory(&operator, &prometheus)?;
    passed(&format!(
        "Prometheus finds a leader and a standby of each; cluster-operator takes {memory:.0} MB"
    ));

    reports(cluster, "4.7.0")?;
    install.set_release("cluster-operator", &["RELEASE_VERSION=4.8.0"])?;
    install.apply()?;
    reports(cluster, "4.8.0")?;
    passed("the status appears, and a rollout changes its version");

    hand_over(cluster, &operator)?;
    passed("deleting the leader hands over");

    drop_a_key(cluster, &operator, &prometheus)?;
    passed("without its rights the leader retries, drops the key and is the only one to alert");

    partitions(cluster, &install, &prometheus)?;
    passed("the watcher rolls out to partitions, and `kubectl scale` spreads them");

    let queries = dashboard(cluster, &prometheus)?;
    passed(&format!("the dashboard's {queries} queries find data"));

    shards(cluster, &install, &samples)?;
    passed("the example's two shards lead side by side");

    uninstall(cluster, &install, &samples)?;
    passed("after an uninstall, the finalizers can be removed");

    let writes = template::run(cluster, generated)?;
    passed(&format!(
        "the template is Ready only after a rollout, explains itself, refuses a bad Site, and fails none of {writes} writes in Helm's upgrade and rollback"
    ));

    versions::follow_the_docs(cluster, example)?;
    passed("the three releases of the page on versions install as it says");

    versions::uninstall_and_reinstall(cluster, example)?;
    passed(
        "after Helm's uninstall a converted kind can be read, and a new install converts it again",
    );

    let fits = !limit_size || size < LARGEST_IMAGE;
    ensure!(fits, "the image has {size} bytes, over the limit of {LARGEST_IMAGE}");
    Ok(())
}

fn without_releases(cluster: &Cluster, install: &Install, samples: &Samples) -> Result<()> {
    install.apply()?;
    Workload::new(cluster, "cluster-operator").refuses_to_start("RELEASE_VERSION")?;
    Workload::new(cluster, "openstack-version").refuses_to_start("OPENSTACK_RELEASE_VERSION")?;
    let operators = cluster.kubectl("get clusteroperators --output=name").run()?;
    ensure!(operators.is_empty(), "there is a {operators}");
    samples.shows("openstackversion sample", ".status", "")
}

/// Waits until Prometheus has both Pods' queues, and the Pods agree with the Lease on who leads.
fn scraped(workload: &Workload, prometheus: &Prometheus) -> Result<Pair> {
    eventually("Prometheus sees one leader and one standby", || {
        let pair = workload.settled()?;
        for (pod, leads) in [(&pair.leader, 1), (&pair.standby, 0)] {
            let labels = format!(r#"{{job="{}", pod="{pod}"}}"#, workload.name);
            let query = format!(
                "leader_election_master_status{labels} == {leads} \
                 and on (pod) workqueue_depth and on (pod) workqueue_retries_total"
            );
            ensure!(prometheus.query(&query)?.len() == 1, "nothing is found by {query}");
        }
        Ok(pair)
    })
}

/// The larger Pod's resident megabytes.
fn memory(workload: &Workload, prometheus: &Prometheus) -> Result<f64> {
    let query = format!(r#"max(process_resident_memory_bytes{{job="{}"}})"#, workload.name);
    Ok(prometheus.finds(&query)?[0].value() / 1e6)
}

fn reports(cluster: &Cluster, version: &str) -> Result<()> {
    eventually(&format!("the ClusterOperator is available at {version}"), || {
        let status = &cluster.get::<Value>(CLUSTER_OPERATOR)?["status"];
        ensure!(
            status["versions"] == json!([{"name": "operator", "version": version}]),
            "{status}"
        );
        let conditions = Vec::<Condition>::deserialize(&status["conditions"])?;
        ensure!(is_true(&conditions, "Available"), "{status}");
        Ok(())
    })
}

fn damage_status(cluster: &Cluster) -> Result<()> {
    let patch = json!({"status": {"versions": [{"name": "operator", "version": "damaged"}]}});
    let line = format!("patch {CLUSTER_OPERATOR} --subresource=status --type=merge --patch");
    cluster.kubectl(&line).arg(patch.to_string()).run().map(drop)
}

fn hand_over(cluster: &Cluster, operator: &Workload) -> Result<()> {
    let deleted = operator.settled()?.leader;
    cluster.kubectl(&format!("-n {NAMESPACE} delete pod {deleted} --timeout=3m")).run()?;
    damage_status(cluster)?;
    reports(cluster, "4.8.0")?;
    ensure!(operator.settled()?.leader != deleted, "{deleted} still leads");
    Ok(())
}

fn drop_a_key(cluster: &Cluster, operator: &Workload, prometheus: &Prometheus) -> Result<()> {
    // The long Lease keeps the two in their roles, even if the machine stalls.
    operator.set_env(
        "WATCHKEEP_FAILURE_MAX_DELAY=100ms
         WATCHKEEP_LEADER_ELECT_LEASE_DURATION=120s WATCHKEEP_LEADER_ELECT_RENEW_DEADLINE=100s",
    )?;
    // The alert needs a sample from before the drop.
    let Pair { leader, standby } = scraped(operator, prometheus)?;
    prometheus.finds_no("ALERTS{alertstate='firing'}")?;

    withdraw_status_right(cluster, &operator.name)?;
    damage_status(cluster)?;
    prometheus.finds(&format!("workqueue_retries_total{{pod='{leader}'}} >= 30"))?;
    prometheus.finds(&format!("workqueue_drops_total{{pod='{leader}'}} >= 1"))?;
    let alert = "ALERTS{alertname='WatchkeepKeyDropped', alertstate='firing'}";
    let firing = prometheus.finds(alert)?;
    ensure!(firing.iter().all(|alert| alert.label("pod") == leader), "{firing:?}");
    prometheus
        .finds_no(&format!("last_over_time(ALERTS{{pod='{standby}', alertstate='firing'}}[1h])"))?;
    // Nor is one pending, to fire if the run were longer.
    prometheus.finds_no(&format!("ALERTS{{pod='{standby}'}}"))
}

fn withdraw_status_right(cluster: &Cluster, name: &str) -> Result<()> {
    let mut role: Value = cluster.get(&format!("clusterrole {name}.{NAMESPACE}"))?;
    if let Some(rules) = role["rules"].as_array_mut() {
        rules.retain(|rule| rule["resources"] != json!(["clusteroperators/status"]));
    }
    cluster.kubectl("replace --filename=-").run_with_input(&role.to_string())?;
    let question = format!(
        "auth can-i update clusteroperators/machine-approver --subresource=status --all-namespaces
         --as=system:serviceaccount:{NAMESPACE}:{name}"
    );
    eventually("the right is withdrawn", || {
        let answer = cluster.kubectl(&question).output()?;
        ensure!(answer.stdout.starts_with(b"no"), "{answer:?}");
        Ok(())
    })
}

/// Runs each query of the applied dashboard, and returns their number.
fn dashboard(cluster: &Cluster, prometheus: &Prometheus) -> Result<usize> {
    #[derive(Deserialize)]
    struct Dashboard {
        panels: Vec<Panel>,
    }
    #[derive(Deserialize)]
    struct Panel {
        #[serde(default)]
        targets: Vec<Target>,
    }
    #[derive(Deserialize)]
    struct Target {
        expr: String,
    }
    let map: Value = cluster.get(&format!("-n {NAMESPACE} configmap watchkeep-dashboard"))?;
    let text = map["data"]["watchkeep.json"].as_str().unwrap_or_default();
    let Dashboard { panels } = serde_json::from_str(text)?;
    let targets = Vec::from_iter(panels.into_iter().flat_map(|panel| panel.targets));
    ensure!(!targets.is_empty(), "the dashboard has no queries");
    for Target { expr } in &targets {
        prometheus
            .finds(&expr.replace("$job", "watchkeep.*").replace("$__rate_interval", "10m"))?;
    }
    Ok(targets.len())
}

fn partitions(cluster: &Cluster, install: &Install, prometheus: &Prometheus) -> Result<()> {
    install.edit("kustomization.yaml", "controllers/watcher", "examples/partitions")?;
    install.apply()?;
    for (replicas, least) in [(3, 21), (2, 32)] {
        cluster
            .kubectl(&format!(
                "-n {NAMESPACE} scale deployment/watchkeep-watcher --replicas={replicas}"
            ))
            .run()?;
        eventually(&format!("{replicas} replicas share the partitions"), || {
            let held = prometheus.query("watchkeep_partitions_held")?;
            let held = Vec::from_iter(held.iter().map(|sample| sample.value() as u32));
            let is_even = held.len() == replicas && held.iter().all(|count| *count >= least);
            ensure!(is_even && held.iter().sum::<u32>() == 64, "{held:?}");
            Ok(())
        })?;
    }
    prometheus.finds("max(watchkeep_partitions_unserved) == 0").map(drop)
}

fn shards(cluster: &Cluster, install: &Install, samples: &Samples) -> Result<()> {
    install.edit("kustomization.yaml", "controllers/klusterlet", "examples/shards")?;
    install.apply()?;
    for name in ["klusterlet", "klusterlet-a"] {
        Workload::new(cluster, name).settled()?;
    }
    for (name, labels) in [("in-a", json!({"shard": "a"})), ("unlabelled", json!({}))] {
        let klusterlet = json!({
            "apiVersion": "operator.open-cluster-management.io/v1", "kind": "Klusterlet",
            "metadata": {"name": name, "labels": labels}, "spec": {},
        });
        cluster.kubectl("create --filename=-").run_with_input(&klusterlet.to_string())?;
        samples.klusterlet_is_judged(name)?;
    }
    Ok(())
}

fn uninstall(cluster: &Cluster, install: &Install, samples: &Samples) -> Result<()> {
    install.delete()?;
    let ours = "--selector=app.kubernetes.io/component --output=name";
    let left =
        cluster.kubectl(&format!("get pods,clusterroles,clusterrolebindings -A {ours}")).run()?;
    ensure!(left.is_empty(), "these are left: {left}");

    cluster.kubectl("delete watcher sample --wait=false").run()?;
    samples.shows(
        "watcher sample",
        ".metadata.finalizers[*]",
        "operator.kyma-project.io/watcher",
    )?;
    let (version, finalizers) = ("openstackversion sample", ".metadata.finalizers[*]");
    samples.shows(version, finalizers, "example.com/theirs openstack.org/openstackversion")?;
    for controller in ["watcher", "openstack-version"] {
        install.remove_finalizers(controller)?;
    }
    samples.shows(version, finalizers, "example.com/theirs")?;
    // The garbage collector takes the route with its owner.
    samples.shows("watchers,virtualservices", ".items[*].metadata.name", "")
}
