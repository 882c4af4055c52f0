//! The command line.

use std::path::PathBuf;

use clap::{
    Args, Parser,
    builder::{PossibleValuesParser, TypedValueParser},
};
use watchkeep::{Logging, Selector, Settings, flags};
use watchkeep_controllers::{CONTROLLERS, Definition, Flags};

pub const DEFAULT_NAMESPACE: &str = "watchkeep";

/// Runs Kubernetes controllers built on watchkeep
#[derive(Debug, Parser)]
#[command(name = "watchkeep", version)]
pub enum Command {
    /// Start an operator of your own in a new folder
    New(New),
    /// Run controllers against a cluster
    Run(Box<Run>),
    /// Start a throwaway local cluster and show the controllers at work
    #[cfg(feature = "demo")]
    Demo {
        /// Exit after the tour instead of staying up
        #[arg(long)]
        once: bool,
    },
    /// Print minimal CRDs, for clusters without the upstream ones
    Crds {
        /// Whose CRDs. Default: all
        #[arg(value_name = "NAME", value_delimiter = ',', value_parser = controller())]
        controllers: Vec<&'static Definition>,
    },
    /// Print the least roles that controllers need, and their bindings
    Rbac(Box<Rbac>),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Args)]
pub struct New {
    /// The folder, which must be empty or absent. Its last part names the operator
    #[arg(value_name = "NAME")]
    pub folder: PathBuf,
    #[command(flatten)]
    pub source: Source,
}

/// Where the new operator gets watchkeep from.
#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub struct Source {
    /// The address of watchkeep's git repository
    #[arg(long, value_name = "URL")]
    pub git: Option<String>,
    /// A clone of it on this machine
    #[arg(long, value_name = "FOLDER")]
    pub path: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Run {
    /// Which controllers. There is no default, as each would fight its Go original
    #[arg(long, required = true, value_name = "NAME", value_delimiter = ',', value_parser = controller())]
    pub controllers: Vec<&'static Definition>,
    /// Serve only the primary objects with these labels. Shards must be disjoint and cover every object
    #[arg(long, value_name = "SELECTOR")]
    pub watch_label_selector: Option<Selector>,
    #[command(flatten)]
    pub settings: Settings,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Debug, Args)]
pub struct Rbac {
    /// Whose roles
    #[arg(required = true, value_name = "NAME", value_delimiter = ',', value_parser = controller())]
    pub controllers: Vec<&'static Definition>,
    /// The namespace of the ServiceAccount and the Lease
    #[arg(long, value_name = "NAMESPACE", default_value = DEFAULT_NAMESPACE, value_parser = flags::namespace)]
    pub namespace: String,
    /// The ServiceAccount to bind the roles to
    #[arg(long, value_name = "NAME", default_value = "watchkeep", value_parser = flags::name)]
    pub service_account: String,
    /// Add the rights for leader election
    #[arg(long)]
    pub leader_elect: bool,
    /// Add the rights for leader election with this many partitions
    #[arg(long, value_name = "N")]
    pub partitions: Option<u16>,
    /// Add the rights for --metrics-secure
    #[arg(long)]
    pub metrics_secure: bool,
    /// Print the roles needed on the admin cluster instead, without bindings
    #[arg(long)]
    pub admin: bool,
    #[command(flatten)]
    pub flags: Flags,
}

fn controller() -> impl TypedValueParser<Value = &'static Definition> {
    PossibleValuesParser::new(CONTROLLERS.iter().map(|known| known.name))
        .try_map(|name| CONTROLLERS.iter().copied().find(|c| c.name == name).ok_or("unknown"))
}

/// Each of `named` once, in a fixed order.
pub fn distinct(named: &[&Definition]) -> impl Iterator<Item = &'static Definition> {
    CONTROLLERS.iter().copied().filter(|known| named.iter().any(|one| one.name == known.name))
}

pub fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut flags::command::<Command>("watchkeep"),
        "watchkeep",
        &mut script,
    );
    String::from_utf8_lossy(&script).into_owned()
}
