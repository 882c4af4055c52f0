//! Keeps an Istio VirtualService for each Watcher, and removes it when the Watcher goes.
//!
//! An example of a controller that owns a child, holds a finalizer and records Events.

mod lifecycle;
mod route;
mod sync;
mod types;

use std::{num::NonZeroUsize, time::Duration};

use k8s_openapi::api::core::v1 as core;
use watchkeep::{Controller, Event, Index, Key, Manager, Retry, Runnable, Selector, flags};

use self::{
    sync::Router,
    types::{Gateway, VirtualService, Watcher},
};
use crate::{
    Definition,
    rights::{Reach, Role, Rule, Verb::*},
};

/// The `watcher` controller.
pub const DEFINITION: Definition = Definition {
    name: "watcher",
    crds: include_str!("crds.yaml"),
    shardable: true,
    roles: |_| roles(),
    add: |manager, flags| {
        manager.add(controller(manager, flags.watcher.clone()));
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
}

impl Default for Flags {
    fn default() -> Self {
        crate::defaults()
    }
}

fn namespace_or_empty(text: &str) -> Result<Option<String>, flags::InvalidValue> {
    (!text.is_empty()).then(|| flags::namespace(text)).transpose()
}

fn roles() -> Vec<Role> {
    let rules = [
        Rule::on::<Watcher>(&[List, Watch, Patch]),
        Rule::on_status::<Watcher>(&[Patch]),
        Rule::on::<Gateway>(&[List, Watch]),
        Rule::on::<VirtualService>(&[Get, List, Watch, Create, Update, Delete]),
        Rule::on::<core::Event>(&[Create, Patch]),
    ];
    vec![Role::new(Reach::Cluster, rules)]
}

fn controller(manager: &Manager, flags: Flags) -> Runnable {
    let watchers = manager.informers().of::<Watcher>().matching(manager.shard()).start();
    let gateways = manager.informer::<Gateway>();
    let services = manager.informer::<VirtualService>();
    let by_selector = watchers.index(|watcher| watcher.selector().ok());

    Controller::named(DEFINITION.name)
        .reconciles(&watchers)
        .watches(&gateways, move |event| selecting(&by_selector, event))
        .watches(&services, |event| Vec::from_iter(event.metadata().filter_map(types::owner)))
        .workers(flags.max_concurrent_watcher_reconciles.get())
        .retry(Retry::Forever)
        .backoff(Duration::from_millis(100), Duration::from_secs(5))
        .retry_rate(30.0, 200)
        .sync_with(Router { watchers, gateways, services, flags })
}

/// The Watchers that select a Gateway's old or new labels. Each distinct selector is tried once.
fn selecting(watchers: &Index<Watcher, Selector>, event: &Event<Gateway>) -> Vec<Key> {
    let selects = |selector: &Selector| event.metadata().any(|gateway| selector.selects(gateway));
    let selectors = watchers.values().into_iter().filter(selects);
    selectors.flat_map(|selector| watchers.keys(&selector)).collect()
}
