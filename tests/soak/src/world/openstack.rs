use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::{
    Change, LONG_AGO, Moment, Part, come_or_go, grid, pick,
    snapshot::{
        Snapshot, condition, expect, expect_condition, has_finalizer, is_terminating, items, text,
    },
};
use crate::api::{Kind, Side, Target};

const CORE: &str = "core.openstack.org/v1beta1";
const VERSION: Kind = Kind::new(CORE, "OpenStackVersion", "openstackversions");
const PLANE: Kind = Kind::new(CORE, "OpenStackControlPlane", "openstackcontrolplanes");
const NODE_SET: Kind = Kind::new(
    "dataplane.openstack.org/v1beta1",
    "OpenStackDataPlaneNodeSet",
    "openstackdataplanenodesets",
);
const FINALIZER: &str = "openstack.org/openstackversion";
const HOMES: [&str; 2] = ["soak-openstack-0", "soak-openstack-1"];
const NAMES: [&str; 2] = ["o0", "o1"];
/// The release and the images of `deploy/soak/settings.env`.
const AVAILABLE: &str = "2.0.0";
const IMAGES: [&str; 6] = [
    "apacheImage",
    "cinderVolumeImage",
    "glanceAPIImage",
    "keystoneAPIImage",
    "ovnControllerImage",
    "rabbitmqImage",
];
/// Known only to a version whose status remembers it.
const EARLIER: &str = "1.0.0";
/// An image that only a later release of the original knows. The churn publishes it.
const LATER_IMAGE: &str = "cloudkittyAPIImage";
/// The gates that wait for one service: its section, image and condition.
const SERVICES: [(&str, &str, &str); 5] = [
    ("ovn", "ovnControllerImage", "OpenStackControlPlaneOVNReady"),
    ("rabbitmq", "rabbitmqImage", "OpenStackControlPlaneRabbitMQReady"),
    ("galera", "mariadbImage", "OpenStackControlPlaneMariaDBReady"),
    ("memcached", "infraMemcachedImage", "OpenStackControlPlaneMemcachedReady"),
    ("keystone", "keystoneAPIImage", "OpenStackControlPlaneKeystoneAPIReady"),
];

pub struct Versions;

fn defaults(release: &str) -> Value {
    Value::from_iter(IMAGES.map(|image| (image, format!("{image}:{release}"))))
}

fn any_release(rng: &mut Rng) -> &'static str {
    pick(rng, &[AVAILABLE, AVAILABLE, AVAILABLE, EARLIER])
}

fn mostly_true(rng: &mut Rng, kind: &str) -> Value {
    let status = if rng.u8(..10) == 0 { "False" } else { "True" };
    json!({"type": kind, "status": status, "lastTransitionTime": LONG_AGO})
}

impl Part for Versions {
    fn universe(&self) -> Vec<Target> {
        [VERSION, PLANE, NODE_SET].map(|kind| grid(kind, &HOMES, &NAMES)).concat()
    }

    fn churn(&self, rng: &mut Rng) -> Change {
        let (home, name) = (pick(rng, &HOMES), pick(rng, &NAMES));
        let [version, plane, node_set] = [VERSION, PLANE, NODE_SET].map(|kind| kind.at(home, name));
        let release = any_release(rng);
        match rng.u8(..24) {
            0..5 => {
                let custom = match rng.u8(..5) {
                    0 => json!({"glanceAPIImage": "own", "apacheImage": "own"}),
                    1 => json!({"cinderVolumeImages": {"fast": "own", "default": "ignored"}}),
                    _ => json!({}),
                };
                let spec = json!({"targetVersion": release, "customContainerImages": custom});
                come_or_go(rng, version, json!({"spec": spec}))
            }
            5..9 => {
                let sections = SERVICES.iter().map(|service| service.0).chain(["glance"]);
                let mut spec =
                    Value::from_iter(sections.map(|s| (s, json!({"enabled": rng.bool()}))));
                (spec["secret"], spec["storageClass"]) = (json!("none"), json!("none"));
                come_or_go(rng, plane, json!({"spec": spec}))
            }
            9..13 => {
                let kinds = SERVICES.iter().map(|service| service.2).chain(["Ready"]);
                let conditions = Value::from_iter(kinds.map(|kind| mostly_true(rng, kind)));
                let mut status =
                    json!({"conditions": conditions, "containerImages": defaults(release)});
                if rng.u8(..4) > 0 {
                    status["deployedVersion"] = release.into();
                }
                Change::Status(plane, status)
            }
            13..15 => {
                let nodes = pick(rng, &[json!({}), json!({"n1": {}}), json!({"n1": {}})]);
                let template = json!({"ansibleSSHPrivateKeySecret": "none"});
                come_or_go(
                    rng,
                    node_set,
                    json!({"spec": {"nodes": nodes, "nodeTemplate": template}}),
                )
            }
            15..18 => {
                let status = json!({
                    "observedGeneration": pick(rng, &[1, 1, 1, 2]),
                    "deployedVersion": release,
                    "conditions": [mostly_true(rng, "Ready")],
                    "containerImages": {"OvnControllerImage": defaults(any_release(rng))["ovnControllerImage"]},
                });
                Change::Status(node_set, status)
            }
            // As an earlier release would have left it, which starts an update.
            18..21 => Change::MergeStatus(
                version,
                json!({"deployedVersion": EARLIER, "containerImageVersionDefaults": {EARLIER: defaults(EARLIER)}}),
            ),
            21 => Change::MergeStatus(
                version,
                json!({"conditions": [mostly_true(rng, "Foreign")], "containerImages": {"novaAPIImage": "damaged", LATER_IMAGE: "later"}}),
            ),
            22 => Change::Merge(version, json!({"metadata": {"finalizers": null}})),
            _ => {
                let values = [json!(7), Value::Null];
                let target = pick(rng, &[version, plane, node_set]);
                let undecodable =
                    |value| Change::MergeStatus(target.clone(), json!({"deployedVersion": value}));
                Change::Spoil(Box::new(values.map(undecodable)))
            }
        }
    }

    fn judge(&self, seen: &Snapshot, _: &Moment) -> Result<()> {
        for (target, version) in seen.all(Side::Local, VERSION) {
            let plane = seen.get(&PLANE.at(&target.namespace, &target.name));
            if is_terminating(version) {
                ensure!(plane.is_some(), "{target} is stuck on its finalizer");
            }
            ensure!(has_finalizer(version, FINALIZER), "{target} lacks the finalizer");
            let beside =
                seen.all(Side::Local, NODE_SET).filter(|(at, _)| at.namespace == target.namespace);
            let node_sets = beside.map(|(_, node_set)| node_set).collect();
            let (status, mut conditions) = Site { version, plane, node_sets }.after_a_sync();
            expect(target, "status", &version["status"], &status)?;
            for field in ["containerImageVersionDefaults", "availableServiceDefaults"] {
                let wanted = match field {
                    "availableServiceDefaults" => json!({"glanceWsgi": "true"}),
                    _ => defaults(AVAILABLE),
                };
                expect(target, field, &version["status"][field], &json!({AVAILABLE: wanted}))?;
            }

            let worst =
                conditions.iter().map(|(_, state)| state.clone()).max().unwrap_or(State::Completed);
            conditions.sort();
            conditions.insert(
                0,
                ("Ready", if worst <= State::Completed { State::AllWell } else { worst }),
            );
            let found = items(&version["status"]["conditions"]).iter().map(|c| text(&c["type"]));
            let (found, wanted) =
                (Vec::from_iter(found), Vec::from_iter(conditions.iter().map(|c| c.0)));
            ensure!(
                found == wanted,
                "{target}: the conditions are {found:?}, but should be {wanted:?}"
            );
            for (kind, state) in conditions {
                expect_condition(target, version, &state.condition(kind))?;
            }
        }
        Ok(())
    }
}

/// From best to worst.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    AllWell,
    OnOffer,
    Completed,
    NotStarted,
    InProgress,
    Error(String),
}

impl State {
    fn condition(&self, kind: &str) -> Value {
        let (status, reason, severity, message) = match self {
            Self::AllWell => ("True", "Ready", None, "Setup complete".into()),
            Self::OnOffer => ("True", "Ready", None, "update available".into()),
            Self::Completed => ("True", "Ready", None, "completed".into()),
            Self::NotStarted => ("Unknown", "Init", None, "not started".into()),
            Self::InProgress => ("False", "Requested", Some("Info"), "in progress".into()),
            Self::Error(what) => {
                ("False", "Error", Some("Warning"), format!("error occured {what}"))
            }
        };
        json!({"type": kind, "status": status, "reason": reason, "severity": severity, "message": message})
    }
}

struct Site<'a> {
    version: &'a Value,
    plane: Option<&'a Value>,
    node_sets: Vec<&'a Value>,
}

impl Site<'_> {
    /// The status fields and the conditions, but for `Ready`. A settled version has them already.
    fn after_a_sync(&self) -> (Value, Vec<(&'static str, State)>) {
        let (target, stored) =
            (text(&self.version["spec"]["targetVersion"]), &self.version["status"]);
        let generation = &self.version["metadata"]["generation"];
        let mut status = json!({"availableVersion": AVAILABLE, "observedGeneration": generation});
        let mut deployed = text(&stored["deployedVersion"]);
        let defaults = &stored["containerImageVersionDefaults"][target];
        let images = effective(&self.version["spec"]["customContainerImages"], defaults);

        let known = !defaults.is_null();
        let unknown = State::Error(format!("targetVersion {target:?} is not a known version"));
        let mut conditions = vec![("Initialized", if known { State::Completed } else { unknown })];
        if known {
            status["containerImages"] = images.clone();
            if let Some(later) = stored["containerImages"].get(LATER_IMAGE) {
                status["containerImages"][LATER_IMAGE] = later.clone();
            }
        }
        let undeployed = |object: &Value| text(&object["status"]["deployedVersion"]).is_empty();
        let installing =
            |plane: &Value| undeployed(plane) && self.node_sets.iter().any(|n| undeployed(n));
        let mut open = known && self.plane.is_some_and(|plane| !installing(plane));
        let plane = self.plane.unwrap_or(&Value::Null);
        if !deployed.is_empty() && deployed != target {
            for (gate, state) in self.gates(plane, &images, target) {
                let passed = state == State::Completed;
                conditions.push((gate, if open { state } else { State::NotStarted }));
                open &= passed;
            }
        }
        if open && is_true(plane, "Ready") {
            deployed = target;
            status["deployedVersion"] = target.into();
        }
        if open && !deployed.is_empty() && deployed != AVAILABLE {
            conditions.push(("MinorUpdateAvailable", State::OnOffer));
        }
        (status, conditions)
    }

    /// Each as it would stand if all before it had passed.
    fn gates(&self, plane: &Value, images: &Value, target: &str) -> [(&'static str, State); 8] {
        let enabled = |section: &str| plane["spec"][section]["enabled"] == true;
        let matches = |image: &str| plane["status"]["containerImages"][image] == images[image];
        let state = |passes| if passes { State::Completed } else { State::InProgress };
        let [ovn, rabbitmq, galera, memcached, keystone] =
            SERVICES.map(|(section, image, ready)| {
                state(!enabled(section) || matches(image) && is_true(plane, ready))
            });
        let every_node_set = |done: &dyn Fn(&Value) -> bool| {
            self.node_sets.iter().all(|set| {
                let empty = set["spec"]["nodes"].as_object().is_none_or(Map::is_empty);
                set["status"]["observedGeneration"] == set["metadata"]["generation"]
                    && (empty || done(set))
            })
        };
        let has_ovn = |set: &Value| {
            let image = &set["status"]["containerImages"]["OvnControllerImage"];
            text(image).is_empty() || *image == images["ovnControllerImage"]
        };
        let rolled_out =
            |set: &Value| is_true(set, "Ready") && set["status"]["deployedVersion"] == target;
        // Of the services that the churn enables, only Glance has no earlier gate.
        let control_plane = match is_true(plane, "Ready") {
            true if enabled("glance") && !matches("glanceAPIImage") => State::Error(
                "Controlplane images do not match the target version for the following services: Glance".into(),
            ),
            ready => state(ready),
        };
        [
            ("MinorUpdateOVNControlplane", ovn),
            ("MinorUpdateOVNDataplane", state(!enabled("ovn") || every_node_set(&has_ovn))),
            ("MinorUpdateRabbitMQ", rabbitmq),
            ("MinorUpdateMariaDB", galera),
            ("MinorUpdateMemcached", memcached),
            ("MinorUpdateKeystone", keystone),
            ("MinorUpdateControlplane", control_plane),
            ("MinorUpdateDataplane", state(every_node_set(&rolled_out))),
        ]
    }
}

fn is_true(object: &Value, kind: &str) -> bool {
    condition(object, kind)["status"] == "True"
}

fn effective(custom: &Value, defaults: &Value) -> Value {
    let first =
        |image: &str| if custom[image].is_null() { &defaults[image] } else { &custom[image] };
    let common = IMAGES.into_iter().filter(|&image| image != "cinderVolumeImage");
    let mut images = Value::from_iter(common.map(|image| (image, first(image).clone())));
    for alias in ["octaviaApacheImage", "ceilometerProxyImage"] {
        images[alias] = first("apacheImage").clone();
    }
    images["cinderVolumeImages"] = custom["cinderVolumeImages"].clone();
    images["cinderVolumeImages"]["default"] = defaults["cinderVolumeImage"].clone();
    images
}
