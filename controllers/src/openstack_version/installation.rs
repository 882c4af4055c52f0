//! Judges the gates of a minor update by what is installed.

use std::sync::Arc;

use super::{
    conditions::{READY, State},
    gates::{Gate, Wait},
    image::{Image, OVN_CONTROLLER},
    images::Images,
    services::SERVICES,
    types::{ControlPlane, NodeSet},
};

/// What is installed in a version's namespace.
#[derive(Clone, Copy, Debug)]
pub struct Installation<'a> {
    pub control_plane: &'a ControlPlane,
    /// `None` if any cannot be read.
    pub node_sets: Option<&'a [Arc<NodeSet>]>,
}

impl Installation<'_> {
    pub fn every_node_set(&self, test: impl Fn(&NodeSet) -> bool) -> bool {
        self.node_sets.is_some_and(|sets| sets.iter().all(|set| test(set)))
    }
}

impl Gate {
    /// Where the gate stands on the way to `target`, whose images are `wanted`.
    pub fn check(&self, installation: Installation, target: &str, wanted: &Images) -> State {
        let plane = installation.control_plane;
        let enabled = |section: Option<&str>| section.is_none_or(|name| plane.is_enabled(name));
        let running = |images: &[Image]| {
            images.iter().all(|&image| plane.status.container_images.matches(wanted, image))
        };
        let rolled_out = |test: &dyn Fn(&NodeSet) -> bool| {
            installation
                .every_node_set(|set| set.is_current() && (!set.spec.has_nodes || test(set)))
        };
        let passes = match self.wait {
            _ if !enabled(self.section) => true,
            Wait::Service(images, ready) => running(images) && plane.status.conditions.has(ready),
            // Readiness is not asked for: the last gate's rollout would throw the update back here.
            Wait::NodeSetsOvn => rolled_out(&|set| {
                set.ovn_controller().is_none_or(|image| Some(image) == wanted.get(OVN_CONTROLLER))
            }),
            Wait::AllServices if !plane.status.conditions.has(READY) => false,
            Wait::AllServices => {
                let behind = SERVICES.iter().filter(|s| enabled(s.section) && !running(s.images));
                let behind: Vec<_> = behind.map(|service| service.name).collect();
                return if behind.is_empty() { State::Completed } else { State::Mismatch(behind) };
            }
            Wait::NodeSetsDeployed => rolled_out(&|set| {
                set.status.conditions.has(READY)
                    && set.status.deployed_version.as_deref() == Some(target)
            }),
        };
        if passes { State::Completed } else { State::InProgress }
    }
}
