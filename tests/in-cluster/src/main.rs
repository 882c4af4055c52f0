//! `cargo image`, `cargo in-cluster` and `cargo kind`.

mod chart;
mod image;
mod install;
mod kind;
mod process;
mod programs;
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
    time::Instant,
};

use anyhow::Result;
use clap::{Args, Parser};

use crate::{
    kind::{Engine, Place, with_clusters},
    process::{Run, is_interrupted, outlive_ctrl_c, target_folder},
    soak::Soak,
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
    /// Run the image under the shipped manifests, and the template under its own, on kind
    #[command(bin_name = "cargo in-cluster")]
    Test {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        place: Place,
    },
    /// Run the soak on two new kind clusters, and delete them
    #[command(bin_name = "cargo kind")]
    Kind {
        #[command(flatten)]
        options: soak::Options,
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        place: Place,
    },
    /// Make what --offline needs ahead of its first use.
    #[command(hide = true)]
    PrepareOffline,
}

#[derive(Args)]
struct Source {
    /// Use this watchkeep binary instead of making a release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

impl Source {
    fn binary(&self) -> Result<PathBuf> {
        process::given_or_built(&self.binary, "--release --package watchkeep-operator")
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
        Task::Test { source, place } => ("in-cluster", test(&source, &place)),
        Task::Kind { options, source, place } => ("kind", soak(options, &source, &place)),
        Task::PrepareOffline => ("offline", prepare_offline()),
    };
    match outcome {
        Ok(result) => {
            println!("{name}: {result}");
            ExitCode::SUCCESS
        }
        Err(_) if is_interrupted() => {
            println!("{name}: interrupted");
            ExitCode::from(130)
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

fn prepare_offline() -> Result<String> {
    let (_, node) = Engine::prepare(&Place { offline: true, node_image: None }.check("")?)?;
    Ok(format!("the node's files are in {}", node.display()))
}

fn test(source: &Source, place: &Place) -> Result<String> {
    let programs = place.check("helm promtool busybox")?;
    let (path, binary, began) = (programs.search_path()?, source.binary()?, Instant::now());
    Command::new(repository("deploy/monitoring/test-alerts")).env("PATH", &path).run()?;
    println!("ok: each alert fires, and stays quiet, in its promtool cases");
    let generated = template::build(&binary)?;
    println!("ok: what `watchkeep new` writes is formatted, and passes its test");
    let example = versions::build()?;
    chart::check(&path, &binary, &generated, &example)?;
    println!(
        "ok: each chart passes `helm lint`, renders what `manifests` prints, and follows its values"
    );

    // A binary that is given may be a debug build, whose size says nothing.
    let (limit_size, logs) = (source.binary.is_none(), target_folder()?.join("in-cluster"));
    outlive_ctrl_c()?;
    with_clusters(place, programs, &logs, |main, admin| {
        scenario::run(main, admin, &binary, &generated, &example, limit_size)
    })?;
    Ok(format!("passed in {} s", began.elapsed().as_secs()))
}

fn soak(options: soak::Options, source: &Source, place: &Place) -> Result<String> {
    let programs = place.check("")?;
    let (soak, binary, began) = (Soak::build(options)?, source.binary()?, Instant::now());
    outlive_ctrl_c()?;
    with_clusters(place, programs, &soak.report, |main, admin| soak.run(main, admin, &binary))?;
    Ok(format!("passed in {} s", began.elapsed().as_secs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_duration_is_refused_before_anything_is_built() {
        let parse = |duration| Task::try_parse_from(["cargo", "kind", "--duration", duration]);
        assert!(parse("1h30m").is_ok());
        for bad in ["", "2", "0s", "two hours"] {
            assert!(
                parse(bad).is_err_and(|error| error.to_string().contains("--duration")),
                "{bad}"
            );
        }
    }
}
