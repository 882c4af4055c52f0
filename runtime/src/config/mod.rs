//! A process's start-up configuration: flags, environment variables, the kubeconfig and logging.

pub mod flags;
mod install;
mod invocation;
pub(crate) mod logging;
mod settings;
mod values;
pub(crate) mod variables;

pub use watchkeep_client::kubeconfig;

pub(crate) use self::install::{Install, Part};
pub use self::{
    logging::{LogFormat, Logging},
    settings::Settings,
};
