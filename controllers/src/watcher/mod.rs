//! Keeps an Istio VirtualService for each Watcher, and removes it when the Watcher goes.
//!
//! An example of a controller that owns a child, holds a finalizer and records Events.

mod claim;
mod lifecycle;
mod metrics;
mod prefix;
mod route;
mod selection;
mod sync;
mod types;

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1 as core;
use watchkeep::{
    Controller, Manager, Query, Retry, Runnable, flags,
    manifests::{Rule, Verb::*},
};

use self::{
    selection::{Reach, Selection},
    sync::Router,
    types::{Gateway, VirtualService, Watcher},
};
use crate::{BadSetting, Definition};

/// The `watcher` controller.
pub const DEFINITION: Definition = Definition {
    name: "watcher",
    crds: include_str!("crds.yaml"),
    shardable: true,
    confinable: true,
    rules: |flags| rules(&flags.watcher),
    add: |manager, flags| {
        check_confinement(manager, &flags.watcher)?;
        let controller = controller(manager, flags.watcher.clone());
        manager.add(controller);
        Ok(())
    },
};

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
        watchkeep::flags::defaults()
    }
}

const ALL_NAMESPACES: &str = "*";

impl Flags {
    /// The one namespace that has all the Gateways, if there is one.
    fn gateway_namespace(&self) -> Option<&str> {
        self.istio_gateway_namespace.as_deref().filter(|&namespace| namespace != ALL_NAMESPACES)
    }
}

fn namespace_or_all(text: &str) -> Result<Option<String>, flags::InvalidValue> {
    match text.trim() {
        ALL_NAMESPACES => Ok(Some(ALL_NAMESPACES.into())),
        _ => namespace_or_empty(text),
    }
}

fn namespace_or_empty(text: &str) -> Result<Option<String>, flags::InvalidValue> {
    (!text.is_empty()).then(|| flags::namespace(text)).transpose()
}

fn version_or_empty(text: &str) -> Result<Option<String>, &'static str> {
    match text.trim() {
        "" => Ok(None),
        text if prefix::is_version(text) => Ok(Some(text.into())),
        _ => Err("expected a version such as v1 or v2"),
    }
}

fn rules(flags: &Flags) -> Vec<Rule> {
    let gateways = Rule::on::<Gateway>(&[List, Watch]);
    vec![
        Rule::on::<Watcher>(&[List, Watch, Patch]),
        Rule::on_status::<Watcher>(&[Patch]),
        flags.gateway_namespace().into_iter().fold(gateways, Rule::in_namespace),
        Rule::on::<VirtualService>(&[Get, List, Watch, Create, Update, Delete]),
        Rule::on::<core::Event>(&[Create, Patch]),
    ]
}

/// The routes must be where the cache can see them.
fn check_confinement(manager: &Manager, flags: &Flags) -> Result<(), BadSetting> {
    let watched = &manager.informers().options().namespaces;
    match &flags.virtual_service_namespace {
        Some(namespace) if !watched.is_empty() && !watched.contains(namespace) => {
            Err(BadSetting::new("--virtual-service-namespace", "must be one of --namespace"))
        }
        _ => Ok(()),
    }
}

fn controller(manager: &mut Manager, flags: Flags) -> Runnable {
    let watchers = manager.informers().of::<Watcher>().matching(manager.shard()).start();
    let among = flags.gateway_namespace().into_iter().fold(Query::all(), Query::namespace);
    let gateways = manager.informers().of::<Gateway>().matching(among).start();
    let services = manager.informer::<VirtualService>();
    let reach = match flags.istio_gateway_namespace {
        Some(_) => Reach::AllCached,
        None => {
            tracing::info!(
                "--istio-gateway-namespace is unset; a Watcher selects Gateways in its own namespace"
            );
            Reach::OwnNamespace
        }
    };
    let selection = Arc::new(Selection::new(&watchers, &gateways, reach));
    let selecting = selection.clone();
    metrics::export(manager, watchers.clone());

    Controller::named(DEFINITION.name)
        .reconciles(&watchers)
        .watches(&gateways, move |event| selecting.watchers(event))
        .reads(&services)
        .workers(flags.max_concurrent_watcher_reconciles.get())
        .retry(Retry::Forever)
        .backoff(Duration::from_millis(100), Duration::from_secs(5))
        .retry_rate(30.0, 200)
        .sync_with(Router { watchers, selection, services, flags })
}
