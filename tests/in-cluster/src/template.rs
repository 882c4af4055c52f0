//! What an author would do with `watchkeep new`, as its README says.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    kind::{Cluster, eventually},
    process::{Run, cargo, target_folder},
    repository,
};

const NAME: &str = "web-shop";
const IMAGE: &str = "web-shop:0.1.0";
const SLEEPER: &str = "sleeper:local";

/// Generates the operator outside the workspace, runs its test, and returns its binary.
pub fn build(watchkeep: &Path) -> Result<PathBuf> {
    let parent = tempfile::tempdir()?;
    let folder = parent.path().join(NAME);
    Command::new(watchkeep).arg("new").arg(&folder).arg("--path").arg(repository("")).run()?;
    // The same versions and profile as ours, so that most dependencies are built already.
    fs::copy(repository("Cargo.lock"), folder.join("Cargo.lock"))?;
    let target = target_folder()?;
    for arguments in [&["fmt", "--check"][..], &["test"]] {
        let mut cargo = cargo();
        cargo.env("CARGO_TARGET_DIR", &target).env("CARGO_PROFILE_DEV_DEBUG", "false");
        cargo.current_dir(&folder).args(arguments).run()?;
    }
    Ok(target.join("debug").join(NAME))
}

/// Returns the number of writes that were admitted during two rollouts.
pub fn run(cluster: &Cluster, binary: &Path) -> Result<usize> {
    cluster.load_binary(binary, IMAGE)?;
    cluster.load_sleeper(SLEEPER)?;
    cluster.kubectl(&format!("create namespace {NAME}")).run()?;
    cluster
        .kubectl(&format!("label namespace {NAME} pod-security.kubernetes.io/enforce=restricted"))
        .run()?;
    let manifests =
        Command::new(binary).args(["manifests", "--namespace", NAME, "--image", IMAGE]).run()?;
    cluster
        .kubectl("apply --server-side --force-conflicts --warnings-as-errors --filename=-")
        .run_with_input(&manifests)?;
    let rollout = format!("-n {NAME} rollout status --timeout=30s deployment/{NAME}");
    eventually("the template is rolled out", || cluster.kubectl(&rollout).run())?;

    let apply = |image: &str| {
        let site = json!({
            "apiVersion": format!("{NAME}.example.com/v1"), "kind": "Site",
            "metadata": {"name": "shop"}, "spec": {"image": image, "replicas": 1, "port": 80},
        });
        cluster.kubectl("apply --filename=-").run_with_input(&site.to_string())
    };
    eventually("a good Site is admitted", || apply(SLEEPER))?;
    let refusal = apply("web").err().context("a Site with no tag was admitted")?.to_string();
    ensure!(refusal.contains("spec.image: needs a tag"), "{refusal}");
    cluster.kubectl("wait --for=condition=Ready site/shop --timeout=50s").run()?;
    let up = cluster
        .kubectl("get deployment/shop --output=jsonpath={.status.availableReplicas}")
        .run()?;
    ensure!(up == "1", "the Site is Ready, with {up:?} replicas available");
    cluster.kubectl("get service/shop").run()?;
    let plan = cluster.command(binary).args(["plan", "--namespace", NAME]).run()?;
    ensure!(plan == "Nothing would change.\n", "{plan}");

    apply("missing:1")?;
    let wait = cluster.kubectl("wait --for=condition=Ready site/shop --timeout=10s").run();
    let late = wait.err().context("a Site whose image cannot start is Ready")?.to_string();
    ensure!(late.contains("timed out"), "{late}");
    let table = cluster.kubectl("get sites").run()?;
    ensure!(table.contains("False   Deployment shop: "), "{table}");
    ask(cluster, binary)?;
    // Each later image would start another Pod.
    cluster.kubectl("annotate site/shop watchkeep/paused=true").run()?;
    cluster.kubectl("wait --for=condition=Paused site/shop --timeout=50s").run()?;

    under_helm(cluster, binary, apply)
}

/// Has Helm take the install over, upgrade it, roll it back and uninstall it.
fn under_helm(
    cluster: &Cluster,
    binary: &Path,
    apply: impl Fn(&str) -> Result<String>,
) -> Result<usize> {
    cluster.command(binary).args(["manifests", "--helm", NAME, "--image", IMAGE]).run()?;
    let helm = |line: &str| cluster.helm(&format!("--namespace {NAME} {line}")).run();
    let pods = || cluster.kubectl(&format!("-n {NAME} get pods --output=name")).run();
    let (first, mut writes) = (pods()?, 0);
    helm(&format!("install {NAME} ./{NAME} --take-ownership --wait"))?;
    ensure!(pods()? == first, "taking over has restarted the Pods");
    for line in
        [format!("upgrade {NAME} ./{NAME} --set podLabels.new=yes"), format!("rollback {NAME}")]
    {
        let old = pods()?;
        helm(&line)?;
        // A failed write is returned as a value, since an error would be retried.
        eventually("the old Pods have gone", || {
            writes += 1;
            let (written, now) = (apply(&format!("web:{writes}")), pods()?);
            ensure!(written.is_err() || !old.lines().any(|pod| now.contains(pod)), "{now}");
            Ok(written)
        })??;
    }
    helm(&format!("uninstall {NAME}"))?;
    eventually("the Site is still there, and needs no webhook", || apply("untagged"))?;
    Ok(writes)
}

/// `explain` and `log-level`, through a real kubelet.
fn ask(cluster: &Cluster, binary: &Path) -> Result<()> {
    let ask = |line: &str| cluster.command(binary).args(line.split(' ')).run();
    let began = Instant::now();
    let answer = ask("explain site/shop")?;
    println!("explain answered in {:?}:\n{answer}", began.elapsed());
    let lease = format!("-n {NAME} get lease {NAME} --output=jsonpath={{.spec.holderIdentity}}");
    let holder = cluster.kubectl(&lease).run()?;
    let served = format!("Served by {NAME}/{}", holder.split('_').next().unwrap_or_default());
    let expected = [&*served, "Waits for:  Deployment shop: "];
    ensure!(expected.iter().all(|part| answer.contains(part)), "{answer}");

    let levels = ask("log-level debug")?;
    ensure!(levels.matches("now logs at debug").count() == 2, "{levels}");
    cluster.kubectl("annotate site/shop touched=once").run()?;
    eventually("a sync logs at the new level", || {
        let logs =
            cluster.kubectl(&format!("-n {NAME} logs deployment/{NAME} --all-pods")).run()?;
        ensure!(logs.contains(r#""level":"DEBUG","message":"synced""#), "{logs}");
        Ok(())
    })?;

    // This user may see the Pods, and so their UIDs.
    cluster.kubectl("create clusterrole pod-reader --verb=get,list --resource=pods").run()?;
    cluster
        .kubectl("create clusterrolebinding reader --clusterrole=pod-reader --user=reader")
        .run()?;
    let mut config: Value =
        serde_json::from_str(&cluster.kubectl("config view --raw --output=json").run()?)?;
    config["users"][0]["user"]["as"] = "reader".into();
    let kubeconfig = cluster.write("reader.json", config)?;
    let refusal = ask(&format!("explain site/shop --kubeconfig={}", kubeconfig.display()));
    let refusal = refusal.err().context("a user without the right was answered")?.to_string();
    ensure!(refusal.contains("pods/portforward"), "{refusal}");
    Ok(())
}
