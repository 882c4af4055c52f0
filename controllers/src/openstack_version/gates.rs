//! The table of gates that a minor update passes, and what each waits for.

use std::sync::Arc;

use super::{
    conditions::{READY, State},
    image::{
        INFRA_MEMCACHED, Image, KEYSTONE_API, MARIADB, OVN_CONTROLLER, OVN_CONTROLLER_OVS, RABBITMQ,
    },
    images::Images,
    services::SERVICES,
    types::{ControlPlane, NodeSet},
};

#[derive(Debug)]
pub struct Gate {
    /// The type of the condition that reports it.
    pub condition: &'static str,
    /// It passes outright when this section of the control plane's spec is not enabled.
    pub section: Option<&'static str>,
    pub wait: Wait,
}

#[derive(Debug)]
pub enum Wait {
    /// The control plane has these images, and this condition of it is true.
    Service(&'static [Image], &'static str),
    /// The node sets run the target's OVN controller.
    NodeSetsOvn,
    /// The control plane is ready, with the images of all its enabled services.
    AllServices,
    /// The node sets are ready at the target version.
    NodeSetsDeployed,
}

const fn gate(condition: &'static str, section: Option<&'static str>, wait: Wait) -> Gate {
    Gate { condition, section, wait }
}

#[rustfmt::skip]
pub const GATES: &[Gate] = &[
    gate("MinorUpdateOVNControlplane", Some("ovn"), Wait::Service(&[OVN_CONTROLLER, OVN_CONTROLLER_OVS], "OpenStackControlPlaneOVNReady")),
    gate("MinorUpdateOVNDataplane", Some("ovn"), Wait::NodeSetsOvn),
    gate("MinorUpdateRabbitMQ", Some("rabbitmq"), Wait::Service(&[RABBITMQ], "OpenStackControlPlaneRabbitMQReady")),
    gate("MinorUpdateMariaDB", Some("galera"), Wait::Service(&[MARIADB], "OpenStackControlPlaneMariaDBReady")),
    gate("MinorUpdateMemcached", Some("memcached"), Wait::Service(&[INFRA_MEMCACHED], "OpenStackControlPlaneMemcachedReady")),
    gate("MinorUpdateKeystone", Some("keystone"), Wait::Service(&[KEYSTONE_API], "OpenStackControlPlaneKeystoneAPIReady")),
    gate("MinorUpdateControlplane", None, Wait::AllServices),
    gate("MinorUpdateDataplane", None, Wait::NodeSetsDeployed),
];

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
