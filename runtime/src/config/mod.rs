//! A process's start-up configuration: flags, environment variables, the kubeconfig and logging.

pub(crate) mod command_line;
pub mod flags;
mod install;
pub(crate) mod logging;
mod settings;
pub(crate) mod variables;

pub(crate) use self::install::{Install, Part};
pub use self::{
    logging::{LogFormat, Logging},
    settings::Settings,
};

/// Reads kubeconfigs, with errors that never quote their credentials.
pub mod kubeconfig {
    use std::path::Path;

    use kube::Config;
    use watchkeep_client::kubeconfig;

    use crate::SetupError;

    /// Loads the kubeconfig at `path`, or else from `KUBECONFIG`, `~/.kube/config` or the Pod's service account.
    pub async fn load(path: Option<&Path>, context: Option<&str>) -> Result<Config, SetupError> {
        Ok(kubeconfig::load(path, context).await?)
    }

    /// Parses a kubeconfig from an untrusted source, such as a Secret: see [`kubeconfig::from_untrusted`].
    pub async fn from_untrusted(bytes: &[u8]) -> Result<Config, SetupError> {
        Ok(kubeconfig::from_untrusted(bytes).await?)
    }
}
