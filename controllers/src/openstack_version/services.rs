//! The table of the control plane's services.

use super::image::*;

/// A service whose images must match the target's before the control plane counts as updated.
#[derive(Debug)]
pub struct Service {
    pub name: &'static str,
    /// The section of the control plane's spec that enables it. Without one, it always runs.
    pub section: Option<&'static str>,
    pub images: &'static [Image],
}

const fn service(
    name: &'static str,
    section: Option<&'static str>,
    images: &'static [Image],
) -> Service {
    Service { name, section, images }
}

/// In the order in which messages list them.
#[rustfmt::skip]
pub const SERVICES: &[Service] = &[
    service("Barbican", Some("barbican"), &[
        BARBICAN_API, BARBICAN_WORKER, BARBICAN_KEYSTONE_LISTENER,
    ]),
    service("Cinder", Some("cinder"), &[
        CINDER_API, CINDER_SCHEDULER, CINDER_BACKUP, CINDER_VOLUME,
    ]),
    service("Designate", Some("designate"), &[
        DESIGNATE_API, DESIGNATE_CENTRAL, DESIGNATE_MDNS, DESIGNATE_PRODUCER, DESIGNATE_WORKER,
        DESIGNATE_BACKENDBIND9, DESIGNATE_UNBOUND,
    ]),
    service("Dnsmasq", Some("dns"), &[INFRA_DNSMASQ]),
    service("Galera", Some("galera"), &[MARIADB]),
    service("Glance", Some("glance"), &[GLANCE_API]),
    service("Heat", Some("heat"), &[HEAT_API, HEAT_CFNAPI, HEAT_ENGINE]),
    service("Horizon", Some("horizon"), &[HORIZON]),
    service("Ironic", Some("ironic"), &[
        IRONIC_API, IRONIC_CONDUCTOR, IRONIC_INSPECTOR, IRONIC_NEUTRON_AGENT, IRONIC_PXE,
        IRONIC_PYTHON_AGENT,
    ]),
    service("Keystone", Some("keystone"), &[KEYSTONE_API]),
    service("Manila", Some("manila"), &[MANILA_API, MANILA_SCHEDULER, MANILA_SHARE]),
    service("Memcached", Some("memcached"), &[INFRA_MEMCACHED]),
    service("Redis", Some("redis"), &[INFRA_REDIS]),
    service("Neutron", Some("neutron"), &[NEUTRON_API]),
    service("Nova", Some("nova"), &[
        NOVA_API, NOVA_COMPUTE, NOVA_CONDUCTOR, NOVA_NOVNC, NOVA_SCHEDULER,
    ]),
    service("Octavia", Some("octavia"), &[
        OCTAVIA_API, OCTAVIA_WORKER, OCTAVIA_HEALTHMANAGER, OCTAVIA_HOUSEKEEPING, OCTAVIA_RSYSLOG,
        OCTAVIA_APACHE,
    ]),
    service("OpenstackClient", None, &[OPENSTACK_CLIENT]),
    service("OVNController", Some("ovn"), &[OVN_CONTROLLER, OVN_CONTROLLER_OVS]),
    service("OVNNorth", Some("ovn"), &[OVN_NORTHD]),
    service("OVNDbCluster", Some("ovn"), &[OVN_NB_DBCLUSTER, OVN_SB_DBCLUSTER]),
    service("Placement", Some("placement"), &[PLACEMENT_API]),
    service("Rabbitmq", Some("rabbitmq"), &[RABBITMQ]),
    service("Swift", Some("swift"), &[SWIFT_ACCOUNT, SWIFT_CONTAINER, SWIFT_OBJECT, SWIFT_PROXY]),
    service("Telemetry", Some("telemetry"), &[
        CEILOMETER_CENTRAL, CEILOMETER_COMPUTE, CEILOMETER_IPMI, CEILOMETER_NOTIFICATION,
        CEILOMETER_SGCORE, CEILOMETER_PROXY, CEILOMETER_MYSQLD_EXPORTER, AODH_API, AODH_EVALUATOR,
        AODH_NOTIFIER, AODH_LISTENER,
    ]),
    service("Watcher", Some("watcher"), &[WATCHER_API, WATCHER_APPLIER, WATCHER_DECISION_ENGINE]),
];
