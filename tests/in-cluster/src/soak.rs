//! `cargo kind`: the soak, on two kind clusters.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::json;

use crate::{
    image,
    kind::Cluster,
    process::{self, Run, target_folder},
    prometheus::Prometheus,
    repository,
};

const EXAMPLES_IMAGE: &str = "soak-operators:local";

#[derive(Args)]
pub struct Options {
    /// How long to go on. The last bout is finished first
    #[arg(long, default_value = "2m", value_parser = period)]
    duration: Duration,
    /// Chooses the changes and the faults. Default: a random one
    #[arg(long)]
    seed: Option<u32>,
    /// Where to write report.html, and after a failure the clusters' logs. Default: target/soak-kind
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
    /// Judge leaks even in a run of less than 30 minutes, where warming up can look like one
    #[arg(long)]
    judge_leaks: bool,
    /// Use this build of the soak instead of making one
    #[arg(long, value_name = "FILE")]
    soak: Option<PathBuf>,
    /// Use this build of the example soak-operators instead of making one
    #[arg(long, value_name = "FILE")]
    examples: Option<PathBuf>,
}

fn period(text: &str) -> Result<Duration> {
    let period = humantime::parse_duration(text)?;
    anyhow::ensure!(period.as_secs() > 0, "it must be a second or more");
    Ok(period)
}

pub struct Soak {
    options: Options,
    pub report: PathBuf,
    soak: PathBuf,
    examples: PathBuf,
}

impl Soak {
    pub fn build(options: Options) -> Result<Self> {
        let report = options.report.clone().unwrap_or(target_folder()?.join("soak-kind"));
        let report = fs::create_dir_all(&report).and_then(|()| report.canonicalize());
        Ok(Self {
            report: report.context("cannot make the report's folder")?,
            soak: process::given_or_built(&options.soak, "--release --package watchkeep-soak")?,
            // With the features of `cargo test --workspace`, which has usually built it already.
            examples: process::given_or_built(
                &options.examples,
                "--workspace --example soak-operators",
            )?,
            options,
        })
    }

    pub fn run(&self, main: &Cluster, admin: &Cluster, binary: &Path) -> Result<()> {
        main.load_binary(&self.examples, EXAMPLES_IMAGE)?;
        for cluster in [main, admin] {
            cluster.load_binary(binary, image::TAG)?;
        }
        let mut install = main.command(repository("deploy/soak/install"));
        install.env("WATCHKEEP", binary).args([main.kubeconfig(), admin.kubeconfig()]).run()?;
        let prometheus = Prometheus::for_the_soak(main)?;

        let Options { duration, seed, judge_leaks, .. } = self.options;
        let setup = json!({
            "node": main.node(), "admin_node": admin.node(), "node_address": main.address()?,
            "prometheus": prometheus.address, "examples_image": EXAMPLES_IMAGE,
        });
        let mut soak = main.command(&self.soak);
        soak.args([format!("--duration={}s", duration.as_secs()), format!("--kind={setup}")]);
        soak.args(seed.map(|seed| format!("--seed={seed}")));
        soak.args(judge_leaks.then_some("--judge-leaks"));
        soak.arg("--kubeconfig").arg(main.kubeconfig());
        soak.arg("--admin-kubeconfig").arg(admin.kubeconfig());
        soak.arg("--binary").arg(binary).arg("--examples").arg(&self.examples);
        match soak.arg("--report").arg(&self.report).status().context("cannot start the soak")? {
            status if status.success() => Ok(()),
            status => bail!("the soak ended with {status}"),
        }
    }
}
