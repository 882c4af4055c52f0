//! The flags of the `manifests` subcommand.

use clap::{Args, ValueEnum};

use super::values;

/// Print the YAML that installs this program. It needs no cluster
#[derive(Args, Clone, Debug, Default)]
pub(crate) struct Install {
    /// The namespace to install in, which must exist
    #[arg(long, short, value_parser = values::namespace, required_unless_present = "only")]
    #[arg(required_if_eq_any = [("only", "roles"), ("only", "workload"), ("only", "webhooks")])]
    pub namespace: Option<String>,
    /// This program's container image
    #[arg(long, value_parser = image, required_unless_present = "only", required_if_eq("only", "workload"))]
    pub image: Option<String>,
    /// Print only these parts, with commas between
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    pub only: Vec<Part>,
    /// The flags that the Pods run with. The roles and ports follow them
    #[arg(last = true, value_name = "FLAGS")]
    pub arguments: Vec<String>,
    /// The prefix of the program's variables.
    #[arg(skip)]
    pub program: String,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Part {
    Crds,
    Roles,
    Workload,
    Webhooks,
}

impl Install {
    pub fn has(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }
}

fn image(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "./:@_-[]".contains(c));
    is_name.then(|| text.into()).ok_or("expected an image such as team/operator:1.2")
}
