//! Publishes the container images of OpenStack releases, and reports a minor update's way through its gates.

mod conditions;
mod gates;
mod image;
mod images;
mod patch;
#[cfg(test)]
mod properties;
mod release;
mod services;
mod status;
mod types;

use jiff::Timestamp;
use watchkeep::{
    Controller, Cx, Error, Informer, Key, Manager, Next, Result, Retry, Runnable, Syncer,
};

use self::{
    gates::Installation,
    patch::status_patch,
    release::Release,
    status::next_status,
    types::{ControlPlane, NodeSet, Version},
};
use crate::{
    Definition,
    rights::{Reach, Role, Rule, Verb::*},
};

const FINALIZER: &str = "openstack.org/openstackversion";

/// The `openstack-version` controller.
pub const DEFINITION: Definition = Definition {
    name: "openstack-version",
    crds: include_str!("crds.yaml"),
    shardable: true,
    roles: |_| roles(),
    add: |manager, _| {
        let release = Release::read(|name| std::env::var_os(name))?;
        manager.add(controller(manager, release));
        Ok(())
    },
};

fn roles() -> Vec<Role> {
    let rules = [
        Rule::on::<Version>(&[List, Watch, Patch]),
        Rule::on_status::<Version>(&[Patch]),
        Rule::on::<ControlPlane>(&[List, Watch]),
        Rule::on::<NodeSet>(&[List, Watch]),
    ];
    vec![Role::new(Reach::Cluster, rules)]
}

fn controller(manager: &Manager, release: Release) -> Runnable {
    let versions = manager.informers().of::<Version>().matching(manager.shard()).start();
    let control_planes = manager.informer::<ControlPlane>();
    let node_sets = manager.informer::<NodeSet>();
    let (for_planes, for_sets) = (versions.clone(), versions.clone());

    Controller::named(DEFINITION.name)
        .reconciles(&versions)
        .watches(&control_planes, move |event| beside(&event.key(), &for_planes))
        .watches(&node_sets, move |event| beside(&event.key(), &for_sets))
        .retry(Retry::Forever)
        .sync_with(Publisher { release, versions, control_planes, node_sets })
}

/// The versions in the namespace of `key`.
fn beside(key: &Key, versions: &Informer<Version>) -> Vec<Key> {
    let versions = versions.list_in(key.namespace().unwrap_or_default()).readable();
    versions.iter().map(Key::of).collect()
}

struct Publisher {
    release: Release,
    versions: Informer<Version>,
    control_planes: Informer<ControlPlane>,
    node_sets: Informer<NodeSet>,
}

impl Syncer for Publisher {
    // An unreadable object is a terminal error, as mending it triggers the next sync.
    async fn sync(&self, key: Key, cx: Cx) -> Result<Next> {
        let Some(mut version) = self.versions.get(&key).map_err(Error::terminal)? else {
            return Ok(Next::Done);
        };
        let control_plane = self.control_planes.get(&key);
        if version.metadata.deletion_timestamp.is_none() {
            let Some(held) = cx.add_finalizer(&version, FINALIZER).await? else {
                return Ok(Next::Done);
            };
            version = held;
        } else if let Ok(plane) = &control_plane
            && plane.as_ref().is_none_or(|plane| plane.metadata.deletion_timestamp.is_some())
        {
            cx.remove_finalizer(&version, FINALIZER).await?;
            return Ok(Next::Done);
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
        control_plane.and(node_sets).map_err(Error::terminal)?;
        Ok(Next::Done)
    }
}
