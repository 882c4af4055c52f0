//! A process's start-up configuration: flags, environment variables, the kubeconfig and logging.

pub mod flags;
mod invocation;
pub(crate) mod logging;
mod settings;
mod subcommands;
mod values;
pub(crate) mod variables;

pub use watchkeep_client::kubeconfig;

pub(crate) use self::subcommands::{Install, Installed, Output, Part, Wired};
pub use self::{
    logging::{LogFormat, Logging},
    settings::Settings,
};
