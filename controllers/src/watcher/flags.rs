use std::{num::NonZeroUsize, time::Duration};

use watchkeep::flags;

use super::prefix;

/// Its flags.
#[derive(clap::Args, Clone, Debug)]
#[group(id = "watcher")]
#[command(about = None, long_about = None, next_help_heading = "watcher")]
#[non_exhaustive]
pub struct Flags {
    /// How long until a Ready Watcher is checked again
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::period)]
    pub watcher_requeue_success_interval: Duration,
    /// How many Watchers are synced at once
    #[arg(long, value_name = "COUNT", default_value = "1")]
    pub max_concurrent_watcher_reconciles: NonZeroUsize,
    /// Route every host, whichever the Gateways name
    #[arg(long)]
    pub enable_watcher_local_testing: bool,
    /// Put all VirtualServices in this namespace, not each in its Watcher's
    #[arg(long, value_name = "NAMESPACE", default_value = "", value_parser = namespace_or_empty)]
    // The full path makes clap take the parser's `Option`, so that an empty value is `None`.
    pub virtual_service_namespace: std::option::Option<String>,
    /// Select Gateways in this namespace, or with '*' in all. Default: in each Watcher's own
    #[arg(long, value_name = "NAMESPACE", default_value = "", value_parser = namespace_or_all)]
    pub istio_gateway_namespace: std::option::Option<String>,
    /// The version in every route's path, such as v2. Default: a route keeps its version, and a new one gets v1
    #[arg(long, value_name = "VERSION", default_value = "", value_parser = version_or_empty)]
    pub watcher_route_version: std::option::Option<String>,
}

impl Default for Flags {
    fn default() -> Self {
        flags::defaults()
    }
}

const ALL_NAMESPACES: &str = "*";

impl Flags {
    /// The one namespace that has all the Gateways, if there is one.
    pub(super) fn gateway_namespace(&self) -> Option<&str> {
        self.istio_gateway_namespace.as_deref().filter(|&namespace| namespace != ALL_NAMESPACES)
    }
}

fn namespace_or_all(text: &str) -> Result<Option<String>, flags::InvalidValue> {
    match text.trim() {
        ALL_NAMESPACES => Ok(Some(ALL_NAMESPACES.into())),
        _ => namespace_or_empty(text),
    }
}

pub fn namespace_or_empty(text: &str) -> Result<Option<String>, flags::InvalidValue> {
    (!text.is_empty()).then(|| flags::namespace(text)).transpose()
}

fn version_or_empty(text: &str) -> Result<Option<String>, &'static str> {
    match text.trim() {
        "" => Ok(None),
        text if prefix::is_version(text) => Ok(Some(text.into())),
        _ => Err("expected a version such as v1 or v2"),
    }
}
