//! The subcommands that read the program's wiring. Under each, `main` runs with the Pods' flags.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

use super::values;

#[derive(Subcommand, Clone, Debug)]
pub(crate) enum Wired {
    /// Print the YAML that installs this program, or write a Helm chart. It needs no cluster
    #[command(args_override_self = true)]
    Manifests(Install),
    /// Report what an upgrade to this release would do to a cluster. It stores nothing
    ///
    /// It exits 0 if nothing would change, 3 for changes that disrupt nothing, 4 if something could not be judged, and 5
    /// for a disruption.
    #[command(args_override_self = true)]
    Plan {
        #[command(flatten)]
        installed: Installed,
        /// The program's Deployment, if the namespace has several
        #[arg(long, value_name = "NAME", value_parser = values::name)]
        deployment: Option<String>,
        /// The report's format
        #[arg(long, short, value_name = "FORMAT", default_value = "text")]
        output: Output,
    },
    /// Before an uninstall, make the CRDs work without this program's conversions, by serving only the storage version
    #[command(args_override_self = true)]
    DetachCrds(Installed),
}

impl Wired {
    pub fn pod_flags(&mut self) -> &mut Vec<String> {
        match self {
            Self::Manifests(install) => &mut install.arguments,
            Self::Plan { installed, .. } | Self::DetachCrds(installed) => &mut installed.arguments,
        }
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
pub(crate) struct Install {
    /// The namespace to install in, which must exist
    #[arg(long, short, value_parser = values::namespace, required_unless_present_any = ["only", "helm"])]
    #[arg(required_if_eq_any = ["roles", "workload", "webhooks", "service-monitor", "alerts", "dashboard"].map(|part| ("only", part)))]
    pub namespace: Option<String>,
    /// This program's container image
    #[arg(long, value_parser = image, required_unless_present = "only", required_if_eq("only", "workload"))]
    pub image: Option<String>,
    /// Print only these parts, with commas between. Default: the first four
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    pub only: Vec<Part>,
    /// Write a Helm chart to this folder
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["only", "namespace"])]
    pub helm: Option<PathBuf>,
    /// The flags that the Pods run with. The roles and ports follow them
    #[arg(last = true, value_name = "FLAGS")]
    pub arguments: Vec<String>,
    /// The prefix of the program's variables.
    #[arg(skip)]
    pub program: String,
}

/// Where the program runs now.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub(crate) struct Installed {
    /// The namespace of this program's Pods
    #[arg(long, short, value_parser = values::namespace)]
    pub namespace: String,
    /// The kubeconfig. Default: those in KUBECONFIG, then the home folder's
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context. Default: its current one
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The flags that the Pods run with, as for `manifests`
    #[arg(last = true, value_name = "FLAGS")]
    pub arguments: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Output {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Part {
    Crds,
    Roles,
    Workload,
    Webhooks,
    ServiceMonitor,
    Alerts,
    Dashboard,
}

impl Install {
    /// The parts to print, in the order in which they can be applied.
    pub fn parts(&self) -> impl Iterator<Item = Part> {
        // A cluster need not have the kinds of the Prometheus Operator.
        let usual = &[Part::Crds, Part::Roles, Part::Workload, Part::Webhooks][..];
        let wanted = if self.only.is_empty() { usual } else { &self.only };
        Part::value_variants().iter().copied().filter(|part| wanted.contains(part))
    }
}

fn image(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "./:@_-[]".contains(c));
    is_name.then(|| text.into()).ok_or("expected an image such as team/operator:1.2")
}
