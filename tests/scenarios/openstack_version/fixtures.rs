use serde_json::{Value, json};
use watchkeep_testkit::{Kind, ensure_eq, eventually};

use crate::harness::{Launch, Operator, Outcome, Stage, printed};

pub const NAME: &str = "openstack-version";
pub const FINALIZER: &str = "openstack.org/openstackversion";
pub const VERSION: Kind = ("core.openstack.org/v1beta1", "OpenStackVersion");
pub const PLANE: Kind = ("core.openstack.org/v1beta1", "OpenStackControlPlane");
pub const NODE_SET: Kind = ("dataplane.openstack.org/v1beta1", "OpenStackDataPlaneNodeSet");

pub const STEMS: &str = "
    AGENT ANSIBLEEE AODH_API AODH_EVALUATOR AODH_LISTENER AODH_NOTIFIER APACHE BARBICAN_API
    BARBICAN_KEYSTONE_LISTENER BARBICAN_WORKER CEILOMETER_CENTRAL CEILOMETER_COMPUTE
    CEILOMETER_IPMI CEILOMETER_MYSQLD_EXPORTER CEILOMETER_NOTIFICATION CEILOMETER_SGCORE CINDER_API
    CINDER_BACKUP CINDER_SCHEDULER CINDER_VOLUME DESIGNATE_API DESIGNATE_BACKENDBIND9
    DESIGNATE_CENTRAL DESIGNATE_MDNS DESIGNATE_PRODUCER DESIGNATE_UNBOUND DESIGNATE_WORKER EDPM_FRR
    EDPM_ISCSID EDPM_KEPLER EDPM_LOGROTATE_CROND EDPM_MULTIPATHD EDPM_NEUTRON_DHCP_AGENT
    EDPM_NEUTRON_METADATA_AGENT EDPM_NEUTRON_OVN_AGENT EDPM_NEUTRON_SRIOV_AGENT EDPM_NODE_EXPORTER
    EDPM_OPENSTACK_NETWORK_EXPORTER EDPM_OVN_BGP_AGENT EDPM_PODMAN_EXPORTER GLANCE_API HEAT_API
    HEAT_CFNAPI HEAT_ENGINE HORIZON INFRA_DNSMASQ INFRA_MEMCACHED INFRA_REDIS IRONIC_API
    IRONIC_CONDUCTOR IRONIC_INSPECTOR IRONIC_NEUTRON_AGENT IRONIC_PXE IRONIC_PYTHON_AGENT
    KEYSTONE_API KSM MANILA_API MANILA_SCHEDULER MANILA_SHARE MARIADB NET_UTILS NEUTRON_API
    NOVA_API NOVA_COMPUTE NOVA_CONDUCTOR NOVA_NOVNC NOVA_SCHEDULER OCTAVIA_API
    OCTAVIA_HEALTHMANAGER OCTAVIA_HOUSEKEEPING OCTAVIA_RSYSLOG OCTAVIA_WORKER OPENSTACK_CLIENT
    OPENSTACK_NETWORK_EXPORTER OS_CONTAINER OVN_CONTROLLER OVN_CONTROLLER_OVS OVN_NB_DBCLUSTER
    OVN_NORTHD OVN_SB_DBCLUSTER PLACEMENT_API RABBITMQ SWIFT_ACCOUNT SWIFT_CONTAINER SWIFT_OBJECT
    SWIFT_PROXY TELEMETRY_NODE_EXPORTER TEST_ANSIBLETEST TEST_HORIZONTEST TEST_TEMPEST TEST_TOBIKO
    WATCHER_API WATCHER_APPLIER WATCHER_DECISION_ENGINE";

pub const GATES: [&str; 8] = [
    "MinorUpdateOVNControlplane",
    "MinorUpdateOVNDataplane",
    "MinorUpdateRabbitMQ",
    "MinorUpdateMariaDB",
    "MinorUpdateMemcached",
    "MinorUpdateKeystone",
    "MinorUpdateControlplane",
    "MinorUpdateDataplane",
];
/// The conditions of a healthy control plane.
pub const HEALTHY: [&str; 6] = [
    "Ready",
    "OpenStackControlPlaneOVNReady",
    "OpenStackControlPlaneRabbitMQReady",
    "OpenStackControlPlaneMariaDBReady",
    "OpenStackControlPlaneMemcachedReady",
    "OpenStackControlPlaneKeystoneAPIReady",
];

pub const NOT_STARTED: &str = "Unknown/Init//not started";
pub const IN_PROGRESS: &str = "False/Requested/Info/in progress";
pub const COMPLETED: &str = "True/Ready//completed";
pub const ALL_WELL: &str = "True/Ready//Setup complete";
pub const SETTLED: [(&str, &str); 2] = [("Ready", ALL_WELL), ("Initialized", COMPLETED)];
pub const ON_OFFER: [(&str, &str); 3] =
    [SETTLED[0], SETTLED[1], ("MinorUpdateAvailable", "True/Ready//update available")];
pub const LONG_AGO: &str = "2020-01-01T00:00:00Z";

pub fn variable(stem: &str) -> String {
    format!("RELATED_IMAGE_{stem}_IMAGE_URL_DEFAULT")
}

/// A list of conditions, of which all but the `failing` are true.
pub fn conditions(types: &[&str], failing: &[&str]) -> Value {
    let condition = |type_| {
        let status = if failing.contains(type_) { "False" } else { "True" };
        json!({"type": type_, "status": status, "lastTransitionTime": LONG_AGO})
    };
    types.iter().map(condition).collect()
}

/// Each condition's type and `status/reason/severity/message`, in order.
pub fn summary(version: &Value) -> Vec<(&str, String)> {
    let all = version["status"]["conditions"].as_array().into_iter().flatten();
    all.map(|condition| {
        let text = |field: &str| condition[field].as_str().unwrap_or("");
        (text("type"), ["status", "reason", "severity", "message"].map(text).join("/"))
    })
    .collect()
}

/// A namespace in which the version, its control plane and a node set are all called `main`.
pub struct Cloud {
    pub namespace: String,
    pub stage: Stage,
}

impl Cloud {
    pub async fn new() -> Outcome<Self> {
        let stage = Stage::new(NAME, &[VERSION, PLANE, NODE_SET]).await?;
        Ok(Self { namespace: stage.plane.fresh_namespace().await?, stage })
    }

    /// On our own CRDs in any case, as the upstream ones refuse or prune what is malformed or unknown.
    pub async fn lenient() -> Outcome<Self> {
        let cloud = Self::new().await?;
        cloud.stage.plane.install_crds(printed(&["crds", NAME])?).await?;
        Ok(cloud)
    }

    /// Release `<number>.0.0`, with each image but the `omitted` at `img/<stem>:<number>`.
    pub fn release_without(&self, number: u8, omitted: &[&str]) -> Launch {
        let launch = self.stage.launch().env("OPENSTACK_RELEASE_VERSION", format!("{number}.0.0"));
        let stems = STEMS.split_whitespace().filter(|stem| !omitted.contains(stem));
        stems
            .fold(launch, |launch, stem| launch.env(variable(stem), format!("img/{stem}:{number}")))
    }

    pub fn release(&self, number: u8) -> Launch {
        self.release_without(number, &[])
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace)
    }

    pub async fn create(&self, kind: Kind<'_>, name: &str, spec: Value) -> Outcome {
        let metadata = json!({"namespace": self.namespace, "name": name});
        let mut object = json!({"apiVersion": kind.0, "kind": kind.1, "metadata": metadata});
        if !spec.is_null() {
            object["spec"] = spec;
        }
        Ok(self.stage.plane.create(&object).await.map(drop)?)
    }

    pub async fn create_version(&self, target: &str) -> Outcome {
        self.create(VERSION, "main", json!({"targetVersion": target})).await
    }

    pub async fn create_plane(&self, name: &str) -> Outcome {
        // These sections are enabled by the CRD's defaults.
        let spec = json!({
            "secret": "s", "storageClass": "c", "ovn": {}, "rabbitmq": {}, "galera": {},
            "memcached": {}, "keystone": {}, "glance": {}, "nova": {}, "heat": {"enabled": false},
        });
        self.create(PLANE, name, spec).await
    }

    pub async fn create_node_set(&self, name: &str, nodes: Value) -> Outcome {
        let template = json!({"ansibleSSHPrivateKeySecret": "s"});
        self.create(NODE_SET, name, json!({"nodeTemplate": template, "nodes": nodes})).await
    }

    pub async fn patch(&self, kind: Kind<'_>, patch: Value) -> Outcome<Value> {
        Ok(self.stage.plane.patch(kind, &self.key("main"), &patch).await?)
    }

    pub async fn report_as(&self, kind: Kind<'_>, name: &str, status: Value) -> Outcome {
        let patch = json!({"status": status});
        Ok(self.stage.plane.patch_status(kind, &self.key(name), &patch).await.map(drop)?)
    }

    pub async fn report(&self, kind: Kind<'_>, status: Value) -> Outcome {
        self.report_as(kind, "main", status).await
    }

    pub async fn target(&self, target: &str) -> Outcome {
        self.patch(VERSION, json!({"spec": {"targetVersion": target}})).await.map(drop)
    }

    pub async fn version(&self) -> Outcome<Value> {
        Ok(self.stage.plane.get(VERSION, &self.key("main")).await?.unwrap_or_default())
    }

    /// Waits until the version has this value at this JSON pointer, and returns the version.
    pub async fn has(&self, pointer: &str, expected: impl Into<Value>) -> Value {
        let expected = expected.into();
        eventually(&format!("{pointer} is {expected}"), async || {
            let version = self.version().await?;
            ensure_eq!(version.pointer(pointer).cloned().unwrap_or_default(), expected);
            Ok(version)
        })
        .await
    }

    /// Waits for exactly these conditions at the present generation, and returns the status.
    pub async fn shows(&self, expected: &[(&str, &str)]) -> Value {
        let expected = Vec::from_iter(expected.iter().map(|&(type_, state)| (type_, state.into())));
        eventually("the version has its conditions", async || {
            let version = self.version().await?;
            ensure_eq!(summary(&version), expected);
            ensure_eq!(version["status"]["observedGeneration"], version["metadata"]["generation"]);
            Ok(version["status"].clone())
        })
        .await
    }

    /// Waits until the update stands in `state` at this gate, counted from 1.
    pub async fn stands_at(&self, gate: usize, state: &str) -> Value {
        let states =
            std::iter::repeat_n(COMPLETED, gate - 1).chain([state]).chain([NOT_STARTED; 8]);
        let mut gates = Vec::from_iter(GATES.into_iter().zip(states));
        gates.sort();
        let status = self.shows(&[&[("Ready", state), SETTLED[1]], &*gates].concat()).await;
        assert_eq!(status["deployedVersion"], "1.0.0");
        status
    }

    pub async fn waits_at(&self, gate: usize) -> Value {
        self.stands_at(gate, IN_PROGRESS).await
    }

    /// Fails if what `change` does to one object makes the controller touch the version.
    pub async fn ignores<T>(
        &self,
        operator: &Operator,
        change: impl Future<Output = Outcome<T>>,
    ) -> Outcome {
        operator.idle_after(0.0).await;
        let (before, syncs) = (self.version().await?, operator.syncs().await?);
        change.await?;
        operator.idle_after(syncs).await;
        assert_eq!(self.version().await?, before);
        Ok(())
    }

    /// Reports these published images as running on the control plane.
    pub async fn roll_out(&self, fields: &[&str]) -> Outcome {
        let images = &self.version().await?["status"]["containerImages"];
        let images = Value::from_iter(fields.iter().map(|&field| (field, images[field].clone())));
        self.report(PLANE, json!({"containerImages": images})).await
    }

    pub async fn roll_out_all_but(&self, kept: &[&str]) -> Outcome {
        let version = self.version().await?;
        let all = version["status"]["containerImages"].as_object().into_iter().flatten();
        let fields = all.map(|(field, _)| &**field).filter(|field| !kept.contains(field));
        self.roll_out(&Vec::from_iter(fields)).await
    }

    pub async fn roll_out_ovn_on_nodes(&self) -> Outcome {
        let images = json!({"OvnControllerImage": "img/OVN_CONTROLLER:2"});
        self.report(NODE_SET, json!({"containerImages": images})).await
    }

    /// Leaves release 1 deployed everywhere, and no controller running.
    pub async fn install(&self) -> Outcome {
        let _operator = self.release(1).start().await?;
        self.create_version("1.0.0").await?;
        self.shows(&SETTLED).await;
        self.create_plane("main").await?;
        self.roll_out_all_but(&[]).await?;
        self.create_node_set("main", json!({"n1": {}})).await?;
        let node_set = json!({
            "observedGeneration": 1, "deployedVersion": "1.0.0", "conditions": conditions(&["Ready"], &[]),
            "containerImages": {"OvnControllerImage": "img/OVN_CONTROLLER:1"},
        });
        self.report(NODE_SET, node_set).await?;
        let plane = json!({"deployedVersion": "1.0.0", "conditions": conditions(&HEALTHY, &[])});
        self.report(PLANE, plane).await?;
        self.has("/status/deployedVersion", "1.0.0").await;
        Ok(())
    }

    /// Installs release 1, and starts the update to what `release` brings.
    pub async fn start_update_to(&self, release: Launch) -> Outcome<Operator> {
        self.install().await?;
        let operator = release.start().await?;
        self.target("2.0.0").await?;
        self.waits_at(1).await;
        Ok(operator)
    }

    pub async fn start_update(&self) -> Outcome<Operator> {
        self.start_update_to(self.release(2)).await
    }
}
