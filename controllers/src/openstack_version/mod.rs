//! Publishes the container images of OpenStack releases, and reports a minor update's way through its gates.

mod conditions;
mod gates;
mod image;
mod images;
mod installation;
mod metrics;
mod patch;
#[cfg(test)]
mod properties;
mod release;
mod services;
mod status;
mod types;
mod warnings;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use watchkeep::{
    CacheError, Controller, Cx, Error, Informer, Key, Manager, Next, Result, Retry, Syncer,
    manifests::{Rule, Verb::*},
};

use self::{
    installation::Installation,
    patch::status_patch,
    release::Release,
    status::next_status,
    types::{ControlPlane, NodeSet, Version},
    warnings::Warnings,
};
use crate::{resource::unreadable_and_deleted, setting::BadSetting};

pub(crate) const NAME: &str = "openstack-version";
const FINALIZER: &str = "openstack.org/openstackversion";

pub(crate) fn add(manager: &mut Manager) -> Result<(), BadSetting> {
    let release = match manager.is_offline() {
        true => Release::default(),
        false => Release::read(std::env::vars_os())?,
    };
    let versions = manager.informers().of::<Version>().matching(manager.shard()).start();
    let control_planes = manager.informer::<ControlPlane>();
    let node_sets = manager.informer::<NodeSet>();
    let (for_planes, for_sets) = (versions.clone(), versions.clone());
    let warnings = Warnings::default();
    metrics::export(manager, versions.clone())?;

    let controller = Controller::named(NAME)
        .reconciles(&versions)
        .watches(&control_planes, move |event| beside(&event.key(), &for_planes))
        .watches(&node_sets, move |event| beside(&event.key(), &for_sets))
        .retry(Retry::Forever)
        .needs([Rule::on::<Version>(&[Patch]), Rule::on_status::<Version>(&[Patch])])
        .does_not_need([Rule::on::<Version>(&[Get]), Rule::on::<Event>(&[Create, Patch])])
        .sync_with(Publisher { release, versions, control_planes, node_sets, warnings });
    manager.add(controller);
    Ok(())
}

/// The versions in the namespace of `key`, also the unreadable ones, whose deletion may be waiting.
fn beside(key: &Key, versions: &Informer<Version>) -> Vec<Key> {
    let versions = versions.list_in(key.namespace().unwrap_or_default());
    let unreadable = versions.gaps().iter().filter_map(|gap| match gap {
        CacheError::Unreadable(version) => Some(version.key()),
        _ => None,
    });
    let mut keys = Vec::from_iter(unreadable);
    keys.extend(versions.readable().iter().map(Key::of));
    keys
}

struct Publisher {
    release: Release,
    versions: Informer<Version>,
    control_planes: Informer<ControlPlane>,
    node_sets: Informer<NodeSet>,
    warnings: Warnings,
}

impl Syncer for Publisher {
    // An unreadable object is a terminal error, as mending it triggers the next sync.
    async fn sync(&self, key: Key, cx: Cx) -> Result<Next> {
        let (cached, control_plane) = (self.versions.get(&key), self.control_planes.get(&key));
        let unused = control_plane.as_ref().is_ok_and(|plane| {
            plane.as_ref().is_none_or(|plane| plane.metadata.deletion_timestamp.is_some())
        });
        if unused && let Some(deleted) = unreadable_and_deleted(&cached, FINALIZER) {
            cx.remove_finalizer(&deleted, FINALIZER).await?;
            return Ok(Next::Done);
        }
        let Some(mut version) = cached.map_err(Error::terminal)? else {
            self.warnings.forget(&key);
            return Ok(Next::Done);
        };
        // A deleted version is served as a live one for as long as its control plane uses it.
        if unused || version.metadata.deletion_timestamp.is_none() {
            let Some(live) = cx.with_finalizer(&version, FINALIZER, async { Ok(()) }).await? else {
                return Ok(Next::Done);
            };
            version = live;
        }

        // What cannot be read is reported only after the write, which takes back any gate that it passed.
        let node_sets = self.node_sets.list_in(key.namespace().unwrap_or_default()).complete();
        let readable = control_plane.as_ref().ok().and_then(Option::as_deref);
        let installation = readable.map(|control_plane| Installation {
            control_plane,
            node_sets: node_sets.as_deref().ok(),
        });
        let status = next_status(&self.release, &version, installation, Timestamp::now());
        if let Some(patch) = status_patch(&version, &status)?
            && let Err(error) = cx.patch_status(&version, &patch).await
            && !error.is_not_found()
        {
            return Err(error.into());
        }
        self.warnings.after_sync(&key, &self.release, &version.status, &status);
        control_plane.and(node_sets).map_err(Error::terminal)?;
        Ok(Next::Done)
    }
}
