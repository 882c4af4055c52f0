//! The example whose CRD changes its version, through three releases and an uninstall.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use crate::{
    kind::{Cluster, eventually},
    process::{self, Run},
    repository,
};

const CRD: &str = "crd/sites.shop.example.com";

pub fn build() -> Result<PathBuf> {
    // With the features of `cargo test --workspace`, which has usually built it already.
    process::build("--workspace --example versions")
}

/// Runs each shell block of the page.
pub fn follow_the_docs(cluster: &Cluster, example: &Path) -> Result<()> {
    cluster.load_binary(example, "shop:1")?;
    let mut script = String::new();
    for release in 1..=3 {
        let names = ["1".into(), release.to_string()]
            .map(|tag: String| format!("docker.io/library/shop:{tag}"));
        if release > 1 {
            cluster.on_node("ctr --namespace=k8s.io images tag").args(names).run()?;
        }
        script += &format!("shop-{release}() {{ \"$SHOP\" \"$@\" -- --release={release}; }}\n");
    }
    let page = fs::read_to_string(repository("docs/authors/versions.md"))?;
    let blocks = Vec::from_iter(
        page.split("```sh\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0)),
    );
    ensure!(blocks.len() >= 3, "the page has lost its steps");
    script.extend(blocks);
    let output = cluster
        .command("bash")
        .args(["-euxo", "pipefail", "-c", &script])
        .env("SHOP", example)
        .run()?;
    println!("{output}");
    let replicas = cluster
        .kubectl("get sites.shop.example.com/news --output=jsonpath={.spec.replicas}")
        .run()?;
    ensure!(replicas == "3", "the Site has {replicas} replicas");
    cluster.kubectl(&format!("delete {CRD} --timeout=50s")).run()?;
    cluster.kubectl("-n shop delete deployment/shop").run().map(drop)
}

pub fn uninstall_and_reinstall(cluster: &Cluster, example: &Path) -> Result<()> {
    cluster
        .command(example)
        .args("manifests --helm shop --image shop:2 -- --release=2".split(' '))
        .run()?;
    let install = || {
        cluster.helm(
            "install prod ./shop --namespace charts --create-namespace --set replicaCount=1 --wait",
        )
        .run()
    };
    let spec = |resource: &str| {
        cluster
            .kubectl(&format!("get {resource}.shop.example.com/news --output=jsonpath={{.spec}}"))
            .run()
    };
    install()?;
    let site = r#"{"apiVersion": "shop.example.com/v1alpha1", "kind": "Site", "metadata": {"name": "news"}, "spec": {"size": 2}}"#;
    eventually("an old Site is converted", || {
        cluster.kubectl("apply --filename=-").run_with_input(site)
    })?;

    cluster.helm("uninstall prod --namespace charts --wait").run()?;
    let served = cluster
        .kubectl(&format!("get {CRD} --output=jsonpath={{.spec.versions[?(@.served==true)].name}}"))
        .run()?;
    ensure!(served == "v1", "it serves {served}");
    let stored = eventually("the Site can be read", || spec("sites"))?;
    ensure!(stored == r#"{"replicas":2}"#, "{stored}");
    let label = "label sites.shop.example.com/news edited=yes --overwrite";
    eventually("the Site can be edited", || cluster.kubectl(label).run())?;

    install()?;
    let path = "get --raw /apis/shop.example.com/v1alpha1/namespaces/default/sites/news";
    let old = eventually("the old version is served again", || cluster.kubectl(path).run())?;
    ensure!(old.contains(r#""spec":{"size":2}"#), "{old}");
    Ok(())
}
