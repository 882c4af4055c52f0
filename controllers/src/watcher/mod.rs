//! Keeps an Istio VirtualService for each Watcher, and removes it when the Watcher goes.
//!
//! An example of a controller that owns a child, holds a finalizer and records Events.

mod claim;
mod flags;
mod lifecycle;
mod metrics;
mod prefix;
mod route;
mod selection;
mod sync;
mod types;

use std::{sync::Arc, time::Duration};

use watchkeep::{
    Controller, Manager, Query, Retry,
    manifests::{Rule, Verb::*},
};

pub use self::flags::Flags;
use self::{
    selection::{Reach, Selection},
    sync::Router,
    types::{Gateway, VirtualService, Watcher},
};
use crate::setting::BadSetting;

pub(crate) const NAME: &str = "watcher";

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

pub(crate) fn add(manager: &mut Manager, flags: &Flags) -> Result<(), BadSetting> {
    check_confinement(manager, flags)?;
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
    metrics::export(manager, watchers.clone())?;

    let controller = Controller::named(NAME)
        .reconciles(&watchers)
        .watches(&gateways, move |event| selecting.watchers(event))
        .reads(&services)
        .workers(flags.max_concurrent_watcher_reconciles.get())
        .retry(Retry::Forever)
        .backoff(Duration::from_millis(100), Duration::from_secs(5))
        .retry_rate(30.0, 200)
        .needs([
            Rule::on::<Watcher>(&[Patch]),
            Rule::on_status::<Watcher>(&[Patch]),
            Rule::on::<VirtualService>(&[Get, Create, Update, Delete]),
        ])
        .does_not_need([Rule::on::<Watcher>(&[Get])]);
    manager.add(controller.sync_with(Router {
        watchers,
        selection,
        services,
        flags: flags.clone(),
    }));
    Ok(())
}
