//! The table of gates that a minor update passes, and what each waits for.

use super::image::{
    INFRA_MEMCACHED, Image, KEYSTONE_API, MARIADB, OVN_CONTROLLER, OVN_CONTROLLER_OVS, RABBITMQ,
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
