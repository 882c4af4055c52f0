//! The table of images.

use std::fmt;

use serde::Serialize;

/// A kind of container image. It serializes as the field that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Image(&'static str);

impl Image {
    /// The image that this field holds, if it is one that we know.
    pub fn named(field: &str) -> Option<Self> {
        let all = RELEASED.iter().map(|(_, image)| image).chain(&APACHE_ALIASES);
        all.copied().find(|image| image.0 == field)
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// Makes each row a constant, so that the compiler checks the other tables against this one.
macro_rules! released {
    ($($stem:ident => $field:literal,)*) => {
        $(pub const $stem: Image = Image($field);)*
        /// The images that a release brings, each with the stem of its environment variable.
        pub const RELEASED: &[(&str, Image)] = &[$((stringify!($stem), $stem)),*];
    };
}

released! {
    AGENT => "agentImage",
    ANSIBLEEE => "ansibleeeImage",
    AODH_API => "aodhAPIImage",
    AODH_EVALUATOR => "aodhEvaluatorImage",
    AODH_LISTENER => "aodhListenerImage",
    AODH_NOTIFIER => "aodhNotifierImage",
    APACHE => "apacheImage",
    BARBICAN_API => "barbicanAPIImage",
    BARBICAN_KEYSTONE_LISTENER => "barbicanKeystoneListenerImage",
    BARBICAN_WORKER => "barbicanWorkerImage",
    CEILOMETER_CENTRAL => "ceilometerCentralImage",
    CEILOMETER_COMPUTE => "ceilometerComputeImage",
    CEILOMETER_IPMI => "ceilometerIpmiImage",
    CEILOMETER_MYSQLD_EXPORTER => "ceilometerMysqldExporterImage",
    CEILOMETER_NOTIFICATION => "ceilometerNotificationImage",
    CEILOMETER_SGCORE => "ceilometerSgcoreImage",
    CINDER_API => "cinderAPIImage",
    CINDER_BACKUP => "cinderBackupImage",
    CINDER_SCHEDULER => "cinderSchedulerImage",
    CINDER_VOLUME => "cinderVolumeImage",
    DESIGNATE_API => "designateAPIImage",
    DESIGNATE_BACKENDBIND9 => "designateBackendbind9Image",
    DESIGNATE_CENTRAL => "designateCentralImage",
    DESIGNATE_MDNS => "designateMdnsImage",
    DESIGNATE_PRODUCER => "designateProducerImage",
    DESIGNATE_UNBOUND => "designateUnboundImage",
    DESIGNATE_WORKER => "designateWorkerImage",
    EDPM_FRR => "edpmFrrImage",
    EDPM_ISCSID => "edpmIscsidImage",
    EDPM_KEPLER => "edpmKeplerImage",
    EDPM_LOGROTATE_CROND => "edpmLogrotateCrondImage",
    EDPM_MULTIPATHD => "edpmMultipathdImage",
    EDPM_NEUTRON_DHCP_AGENT => "edpmNeutronDhcpAgentImage",
    EDPM_NEUTRON_METADATA_AGENT => "edpmNeutronMetadataAgentImage",
    EDPM_NEUTRON_OVN_AGENT => "edpmNeutronOvnAgentImage",
    EDPM_NEUTRON_SRIOV_AGENT => "edpmNeutronSriovAgentImage",
    EDPM_NODE_EXPORTER => "edpmNodeExporterImage",
    EDPM_OPENSTACK_NETWORK_EXPORTER => "edpmOpenstackNetworkExporterImage",
    EDPM_OVN_BGP_AGENT => "edpmOvnBgpAgentImage",
    EDPM_PODMAN_EXPORTER => "edpmPodmanExporterImage",
    GLANCE_API => "glanceAPIImage",
    HEAT_API => "heatAPIImage",
    HEAT_CFNAPI => "heatCfnapiImage",
    HEAT_ENGINE => "heatEngineImage",
    HORIZON => "horizonImage",
    INFRA_DNSMASQ => "infraDnsmasqImage",
    INFRA_MEMCACHED => "infraMemcachedImage",
    INFRA_REDIS => "infraRedisImage",
    IRONIC_API => "ironicAPIImage",
    IRONIC_CONDUCTOR => "ironicConductorImage",
    IRONIC_INSPECTOR => "ironicInspectorImage",
    IRONIC_NEUTRON_AGENT => "ironicNeutronAgentImage",
    IRONIC_PXE => "ironicPxeImage",
    IRONIC_PYTHON_AGENT => "ironicPythonAgentImage",
    KEYSTONE_API => "keystoneAPIImage",
    KSM => "ksmImage",
    MANILA_API => "manilaAPIImage",
    MANILA_SCHEDULER => "manilaSchedulerImage",
    MANILA_SHARE => "manilaShareImage",
    MARIADB => "mariadbImage",
    NET_UTILS => "netUtilsImage",
    NEUTRON_API => "neutronAPIImage",
    NOVA_API => "novaAPIImage",
    NOVA_COMPUTE => "novaComputeImage",
    NOVA_CONDUCTOR => "novaConductorImage",
    NOVA_NOVNC => "novaNovncImage",
    NOVA_SCHEDULER => "novaSchedulerImage",
    OCTAVIA_API => "octaviaAPIImage",
    OCTAVIA_HEALTHMANAGER => "octaviaHealthmanagerImage",
    OCTAVIA_HOUSEKEEPING => "octaviaHousekeepingImage",
    OCTAVIA_RSYSLOG => "octaviaRsyslogImage",
    OCTAVIA_WORKER => "octaviaWorkerImage",
    OPENSTACK_CLIENT => "openstackClientImage",
    OPENSTACK_NETWORK_EXPORTER => "openstackNetworkExporterImage",
    OS_CONTAINER => "osContainerImage",
    OVN_CONTROLLER => "ovnControllerImage",
    OVN_CONTROLLER_OVS => "ovnControllerOvsImage",
    OVN_NB_DBCLUSTER => "ovnNbDbclusterImage",
    OVN_NORTHD => "ovnNorthdImage",
    OVN_SB_DBCLUSTER => "ovnSbDbclusterImage",
    PLACEMENT_API => "placementAPIImage",
    RABBITMQ => "rabbitmqImage",
    SWIFT_ACCOUNT => "swiftAccountImage",
    SWIFT_CONTAINER => "swiftContainerImage",
    SWIFT_OBJECT => "swiftObjectImage",
    SWIFT_PROXY => "swiftProxyImage",
    TELEMETRY_NODE_EXPORTER => "telemetryNodeExporterImage",
    TEST_ANSIBLETEST => "testAnsibletestImage",
    TEST_HORIZONTEST => "testHorizontestImage",
    TEST_TEMPEST => "testTempestImage",
    TEST_TOBIKO => "testTobikoImage",
    WATCHER_API => "watcherAPIImage",
    WATCHER_APPLIER => "watcherApplierImage",
    WATCHER_DECISION_ENGINE => "watcherDecisionEngineImage",
}

pub const CEILOMETER_PROXY: Image = Image("ceilometerProxyImage");
pub const OCTAVIA_APACHE: Image = Image("octaviaApacheImage");
/// Published copies of [`APACHE`].
pub const APACHE_ALIASES: [Image; 2] = [CEILOMETER_PROXY, OCTAVIA_APACHE];

/// Images that are published as a map from storage backend to image, with the field of that map.
pub const BY_BACKEND: [(Image, &str); 2] =
    [(CINDER_VOLUME, "cinderVolumeImages"), (MANILA_SHARE, "manilaShareImages")];
