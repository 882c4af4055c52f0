//! What an author would do with `watchkeep new`, as its README says.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    image,
    node::Node,
    process::{Run, cargo},
    repository,
};

const NAME: &str = "web-shop";
const IMAGE: &str = "web-shop:0.1.0";

/// Generates the operator outside the workspace, runs its test, and returns its binary.
pub fn build(watchkeep: &Path) -> Result<PathBuf> {
    let parent = tempfile::tempdir()?;
    let folder = parent.path().join(NAME);
    Command::new(watchkeep).arg("new").arg(&folder).arg("--path").arg(repository("")).run()?;
    // The same versions and profile as ours, so that most dependencies are built already.
    fs::copy(repository("Cargo.lock"), folder.join("Cargo.lock"))?;
    let target =
        env::var_os("CARGO_TARGET_DIR").map_or(Ok(repository("target")), std::path::absolute)?;
    for arguments in [&["fmt", "--check"][..], &["test"]] {
        let mut cargo = cargo();
        cargo.env("CARGO_TARGET_DIR", &target).env("CARGO_PROFILE_DEV_DEBUG", "false");
        cargo.current_dir(&folder).args(arguments).run()?;
    }
    Ok(target.join("debug").join(NAME))
}

/// Returns the number of writes that were admitted during a rollout.
pub fn run(node: &Node, binary: &Path) -> Result<usize> {
    let archive = node.path("template.tar");
    image::of_binary(binary, IMAGE, &archive)?;
    node.load_image(&archive)?;
    node.kubectl(&format!("create namespace {NAME}")).run()?;
    node.kubectl(&format!("label namespace {NAME} pod-security.kubernetes.io/enforce=restricted"))
        .run()?;
    let manifests =
        Command::new(binary).args(["manifests", "--namespace", NAME, "--image", IMAGE]).run()?;
    node.kubectl("apply --warnings-as-errors --filename=-").run_with_input(&manifests)?;
    let rollout = |verb| node.kubectl(&format!("-n {NAME} rollout {verb} deployment/{NAME}"));
    node.eventually("the template is rolled out", || rollout("status --timeout=30s").run())?;

    let apply = |image: &str| {
        let site = json!({
            "apiVersion": format!("{NAME}.example.com/v1"), "kind": "Site",
            "metadata": {"name": "shop"}, "spec": {"image": image, "replicas": 0, "port": 80},
        });
        node.kubectl("apply --filename=-").run_with_input(&site.to_string())
    };
    node.eventually("a good Site is admitted", || apply("web:0"))?;
    let refusal = apply("web").err().context("a Site with no tag was admitted")?.to_string();
    ensure!(refusal.contains("spec.image: needs a tag"), "{refusal}");
    node.kubectl("wait --for=condition=Ready site/shop --timeout=50s").run()?;
    node.kubectl("get deployment/shop service/shop").run()?;

    let pods = || node.kubectl(&format!("-n {NAME} get pods --output=name")).run();
    let (old, mut writes) = (pods()?, 0);
    rollout("restart").run()?;
    // A failed write is returned as a value, since an error would be retried.
    node.eventually("the old Pods have gone", || {
        writes += 1;
        let (written, now) = (apply(&format!("web:{writes}")), pods()?);
        ensure!(written.is_err() || !old.lines().any(|pod| now.contains(pod)), "{now}");
        Ok(written)
    })??;
    Ok(writes)
}
