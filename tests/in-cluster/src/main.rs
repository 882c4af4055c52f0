//! `cargo image` and `cargo in-cluster`.

mod chart;
mod image;
mod install;
mod node;
mod process;
mod prometheus;
mod samples;
mod scenario;
mod soak;
mod template;
mod versions;
mod workload;

use std::{
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::{Args, Parser};

use crate::{
    node::{Node, Programs, sandbox},
    process::{Run, build_release},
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
    /// Run the image under the shipped manifests, and the template under its own, on a node in private namespaces. Needs root
    #[command(bin_name = "cargo in-cluster")]
    Test {
        #[command(flatten)]
        source: Source,
        /// Run `cargo soak --kubeconfig` on the node for this long, instead of the usual test
        #[arg(long, value_name = "DURATION")]
        soak: Option<humantime::Duration>,
    },
    /// The part of `test` that runs in the namespaces.
    #[command(hide = true)]
    Inside {
        binary: PathBuf,
        generated: PathBuf,
        example: PathBuf,
        #[arg(long)]
        limit_size: bool,
    },
    /// The part of `test --soak` that runs in the namespaces.
    #[command(hide = true)]
    SoakInside { binary: PathBuf, soak: PathBuf, duration: humantime::Duration },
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
            None => build_release("watchkeep-operator"),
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
        Task::Test { source, soak } => ("in-cluster", test(source, soak)),
        Task::Inside { binary, generated, example, limit_size } => {
            return inside(Duration::ZERO, |node| {
                scenario::run(node, &binary, &generated, &example, limit_size)
            });
        }
        Task::SoakInside { binary, soak, duration } => {
            return inside(*duration, |node| soak::run(node, &binary, &soak, duration));
        }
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
    let bytes = image::of_binary(&source.binary()?, tag, &output)?;
    Ok(format!("{tag}, {:.1} MB, in {}", bytes as f64 / 1e6, output.display()))
}

fn test(source: Source, soak: Option<humantime::Duration>) -> Result<String> {
    sandbox::require_root()?;
    let path = Programs::find()?.search_path()?;
    // A binary that is given may be a debug build, whose size says nothing.
    let limit_size = source.binary.is_none().then_some("--limit-size".as_ref());
    let binary = source.binary()?;
    let began = Instant::now();
    if let Some(duration) = soak {
        let (soak, duration) = (build_release("watchkeep-soak")?, duration.to_string());
        sandbox::enter(&[
            "soak-inside".as_ref(),
            binary.as_ref(),
            soak.as_ref(),
            duration.as_ref(),
        ])?;
    } else {
        Command::new(repository("deploy/monitoring/test-alerts")).env("PATH", &path).run()?;
        println!("ok: each alert fires, and stays quiet, in its promtool cases");
        let generated = template::build(&binary)?;
        println!("ok: what `watchkeep new` writes is formatted, and passes its test");
        let example = versions::build()?;
        chart::check(&path, &binary, &generated, &example)?;
        println!(
            "ok: each chart passes `helm lint`, renders what `manifests` prints, and follows its values"
        );
        let args =
            ["inside".as_ref(), binary.as_os_str(), generated.as_os_str(), example.as_os_str()]
                .into_iter()
                .chain(limit_size);
        sandbox::enter(&Vec::from_iter(args))?;
    }
    Ok(format!("passed in {} s", began.elapsed().as_secs()))
}

fn inside(extra_time: Duration, work: impl FnOnce(&Node) -> Result<()>) -> ExitCode {
    sandbox::serve(extra_time, || {
        let node = Node::new()?;
        node.start().and_then(|()| work(&node)).inspect_err(|_| node.print_diagnostics())
    })
}
