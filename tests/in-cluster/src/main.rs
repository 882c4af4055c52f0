//! `cargo image` and `cargo in-cluster`.

mod image;
mod node;
mod process;
mod prometheus;
mod scenario;
mod workload;

use std::{
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    time::Instant,
};

use anyhow::{Context, Result};
use clap::{Args, Parser};

use crate::{
    node::{Node, Programs, sandbox},
    process::Run,
};

#[derive(Parser)]
enum Task {
    /// Build the container image without Docker, as an archive in the format of `docker save`
    #[command(bin_name = "cargo image")]
    Image {
        #[command(flatten)]
        source: Source,
        /// The image's name
        #[arg(long, value_name = "NAME:TAG", default_value = image::TAG, value_parser = image::tag)]
        tag: String,
        /// The archive to write. Default: target/watchkeep-image.tar
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Run the image under the shipped manifests, on a node in private namespaces. Needs root
    #[command(bin_name = "cargo in-cluster")]
    Test(Source),
    /// The part of `test` that runs in the namespaces.
    #[command(hide = true)]
    Inside { binary: PathBuf },
}

#[derive(Args)]
struct Source {
    /// Use this watchkeep binary instead of making a release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

impl Source {
    fn binary(self) -> Result<PathBuf> {
        match self.binary {
            Some(path) => path.canonicalize().with_context(|| format!("--binary {path:?}")),
            None => image::build_binary(),
        }
    }
}

/// A path in the repository.
fn repository(path: &str) -> PathBuf {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.ancestors().nth(2).expect("the package is in tests/").join(path)
}

fn main() -> ExitCode {
    let (name, outcome) = match Task::parse() {
        Task::Image { source, tag, output } => ("image", build_image(source, &tag, output)),
        Task::Test(source) => ("in-cluster", test(source)),
        Task::Inside { binary } => return sandbox::serve(|| inside(&binary)),
    };
    match outcome {
        Ok(result) => {
            println!("{name}: {result}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            let cause = format!("{error:#}");
            println!("{name}: FAILED: {}", Vec::from_iter(cause.split_whitespace()).join(" "));
            ExitCode::FAILURE
        }
    }
}

fn build_image(source: Source, tag: &str, output: Option<PathBuf>) -> Result<String> {
    let output = output.unwrap_or_else(|| repository("target/watchkeep-image.tar"));
    let bytes = image::watchkeep(&source.binary()?, tag, &output)?;
    Ok(format!("{tag}, {:.1} MB, in {}", bytes as f64 / 1e6, output.display()))
}

fn test(source: Source) -> Result<String> {
    sandbox::require_root()?;
    let path = Programs::find()?.search_path()?;
    let binary = source.binary()?;
    let began = Instant::now();
    Command::new(repository("deploy/monitoring/test-alerts")).env("PATH", path).run()?;
    println!("ok: each alert fires, and stays quiet, in its promtool cases");
    sandbox::enter(&["inside".as_ref(), binary.as_os_str()])?;
    Ok(format!("passed in {} s", began.elapsed().as_secs()))
}

fn inside(binary: &Path) -> Result<()> {
    let node = Node::new()?;
    let outcome = node.start().and_then(|()| scenario::run(&node, binary));
    outcome.inspect_err(|_| node.print_diagnostics())
}
