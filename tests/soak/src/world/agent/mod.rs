//! The multi-cluster agent's objects, on both clusters.

mod oracle;

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Change, LONG_AGO, Moment, Part, Snapshot, come_or_go, grid, harmless_churn, pick};
use crate::api::{Kind, NAMESPACE, Side, Target};

const fn multicluster(name: &'static str, plural: &'static str) -> Kind {
    Kind::new("clusters.verrazzano.io/v1alpha1", name, plural)
}

const PROJECT: Kind = multicluster("VerrazzanoProject", "verrazzanoprojects");
const MC_SECRET: Kind = multicluster("MultiClusterSecret", "multiclustersecrets");
const MC_CONFIG_MAP: Kind = multicluster("MultiClusterConfigMap", "multiclusterconfigmaps");
const MC_COMPONENT: Kind = multicluster("MultiClusterComponent", "multiclustercomponents");
const APP: Kind =
    multicluster("MultiClusterApplicationConfiguration", "multiclusterapplicationconfigurations");
const MANAGED_CLUSTER: Kind = multicluster("VerrazzanoManagedCluster", "verrazzanomanagedclusters");
const COMPONENT: Kind = Kind::new("core.oam.dev/v1alpha2", "Component", "components");
const SECRET: Kind = Kind::new("v1", "Secret", "secrets");
const INGRESS: Kind = Kind::new("networking.k8s.io/v1", "Ingress", "ingresses");
const INSTALL: Kind = Kind::new("install.verrazzano.io/v1beta1", "Verrazzano", "verrazzanos");
const WRAPPERS: [Kind; 5] = [PROJECT, MC_SECRET, MC_CONFIG_MAP, MC_COMPONENT, APP];

const CLUSTER: &str = "soak";
const HOME: &str = "verrazzano-mc";
const SYSTEM: &str = "verrazzano-system";
const MANAGED: &str = "verrazzano-managed";
/// The managed namespaces.
pub const APPS: [&str; 2] = ["soak-apps-0", "soak-apps-1"];
const NAMES: [&str; 2] = ["soak-0", "soak-1"];
const LASTING: &str = "soak-lasting";
/// In a burst, each group of app configs comes to name one of twice as many Secrets and Components.
const GROUPS: usize = 4;
const GROUP_SIZE: usize = 3;
const INGRESSES: [&str; 3] = ["verrazzano-ingress", "vmi-system-prometheus", "thanos-query-store"];

pub struct Agent {
    /// The data of the agent's Secret.
    credentials: Value,
}

impl Agent {
    pub fn new(admin_kubeconfig: &str) -> Self {
        let [kubeconfig, name] = [admin_kubeconfig, CLUSTER].map(|text| STANDARD.encode(text));
        Self { credentials: json!({"admin-kubeconfig": kubeconfig, "managed-cluster-name": name}) }
    }
}

fn homes(kind: Kind) -> &'static [&'static str] {
    if kind == PROJECT { &[HOME] } else { &APPS }
}

fn copied_kinds() -> impl Iterator<Item = Kind> {
    WRAPPERS.into_iter().chain([SECRET, COMPONENT])
}

fn lasting_copy(kind: Kind) -> Target {
    kind.at(homes(kind)[0], LASTING)
}

fn grouped_app(number: usize) -> Target {
    APP.at(APPS[1], &format!("soak-grouped-{number}"))
}

fn shared(number: usize) -> [Target; 2] {
    [SECRET, COMPONENT].map(|kind| kind.at(APPS[1], &format!("soak-shared-{number}")))
}

/// Every copy that there may be.
fn copies() -> impl Iterator<Item = Target> {
    (copied_kinds().flat_map(|kind| grid(kind, homes(kind), &NAMES)))
        .chain(copied_kinds().map(lasting_copy))
        .chain((0..GROUPS * GROUP_SIZE).map(grouped_app))
        .chain((0..2 * GROUPS).flat_map(shared))
}

fn agent_secret() -> Target {
    SECRET.at(SYSTEM, "verrazzano-cluster-agent")
}

fn managed_cluster() -> Target {
    MANAGED_CLUSTER.at(HOME, CLUSTER).on(Side::Admin)
}

fn install() -> Target {
    INSTALL.at(APPS[0], "soak")
}

fn by_hand() -> Target {
    MC_CONFIG_MAP.at(APPS[0], "soak-by-hand")
}

fn placement(cluster: &str) -> Value {
    json!({"clusters": [{"name": "elsewhere"}, {"name": cluster}]})
}

/// An object of a copied kind. `content` makes it differ, and an app config names `uses`.
fn source(kind: Kind, cluster: &str, content: u16, uses: &[&str]) -> Value {
    let content = content.to_string();
    let metadata = json!({"labels": {"soak": content}, "annotations": {"soak": content}});
    let data = json!({"key": STANDARD.encode(&content)});
    let workload = json!({"workload": {"apiVersion": "v1", "kind": "ConfigMap", "data": data}});
    let template = match kind {
        SECRET => return json!({"metadata": metadata, "type": "Opaque", "data": data}),
        COMPONENT => return json!({"metadata": metadata, "spec": workload}),
        // Every project names them all, so that losing rights there never means that they were withdrawn.
        PROJECT => json!({"namespaces": APPS.map(|name| json!({"metadata": {"name": name}}))}),
        MC_COMPONENT => json!({"spec": workload}),
        APP => {
            let components =
                Value::from_iter(uses.iter().map(|name| json!({"componentName": name})));
            json!({"spec": {"components": components}})
        }
        _ => json!({"data": data}),
    };
    let mut spec = json!({"placement": placement(cluster), "template": template});
    if kind == APP {
        spec["secrets"] = json!(uses);
    }
    json!({"metadata": metadata, "spec": spec})
}

impl Part for Agent {
    fn universe(&self) -> Vec<Target> {
        let both = copies().flat_map(|copy| [copy.on(Side::Admin), copy]);
        both.chain(grid(INGRESS, &[SYSTEM], &INGRESSES))
            .chain(grid(NAMESPACE, &[""], &APPS))
            .chain([agent_secret(), managed_cluster(), install(), by_hand()])
            .collect()
    }

    fn fixtures(&self) -> Vec<(Target, Value)> {
        let lasting =
            |kind| (lasting_copy(kind).on(Side::Admin), source(kind, CLUSTER, 0, &[LASTING]));
        let managed = json!({"metadata": {"labels": {MANAGED: "true"}}});
        (copied_kinds().map(lasting))
            .chain(APPS.map(|name| (NAMESPACE.at("", name), managed.clone())))
            .chain([
                (by_hand(), source(MC_CONFIG_MAP, CLUSTER, 0, &[])),
                (managed_cluster(), json!({"spec": {}})),
                (agent_secret(), json!({"data": self.credentials})),
            ])
            .collect()
    }

    fn lasting(&self) -> Vec<Target> {
        copied_kinds().map(lasting_copy).collect()
    }

    fn churn(&self, rng: &mut Rng) -> Change {
        let kind = pick(rng, &Vec::from_iter(copied_kinds().chain([APP])));
        let copy = kind.at(pick(rng, homes(kind)), pick(rng, &NAMES));
        let either = pick(rng, &[copy.clone(), lasting_copy(kind)]);
        let (content, is_wrapper) = (rng.u16(..), WRAPPERS.contains(&kind));
        match rng.u8(..80) {
            0..40 => {
                let uses = Vec::from_iter(NAMES.into_iter().filter(|_| rng.bool()));
                let cluster = pick(rng, &[CLUSTER, CLUSTER, CLUSTER, "another"]);
                let mut object = source(kind, cluster, content, &uses);
                if kind == SECRET && rng.u8(..3) == 0 {
                    object["type"] = "soak/other".into();
                    return Change::Recreate(copy.on(Side::Admin), object);
                }
                come_or_go(rng, copy.on(Side::Admin), object)
            }
            40..46 => Change::Put(
                lasting_copy(kind).on(Side::Admin),
                source(kind, CLUSTER, content, &[LASTING]),
            ),
            46..50 => Change::Delete(copy),
            50..55 => Change::Merge(
                either,
                match kind {
                    SECRET => json!({"data": {"drift": ""}}),
                    COMPONENT => json!({"spec": {"workload": {"data": {"drift": ""}}}}),
                    _ => json!({"spec": {"placement": placement("drift")}}),
                },
            ),
            55..57 => Change::hold(copy),
            57..65 if is_wrapper => {
                let (state, message) =
                    (pick(rng, &["Succeeded", "Failed", "Pending"]), content.to_string());
                let entry = json!({"name": CLUSTER, "state": state, "message": message, "lastUpdateTime": LONG_AGO});
                Change::Status(either, json!({"clusters": [entry]}))
            }
            65..67 if is_wrapper => Change::Status(either.on(Side::Admin), json!({})),
            67..71 if is_wrapper => {
                let [harm, mend] = [json!({"clusters": "undecodable"}), placement(CLUSTER)]
                    .map(|placement| json!({"spec": {"placement": placement}}));
                Change::spoil(
                    either.on(pick(rng, &[Side::Admin, Side::Admin, Side::Local])),
                    harm,
                    mend,
                )
            }
            71 => {
                let label = |value: Value| json!({"metadata": {"labels": {MANAGED: value}}});
                Change::spoil(
                    NAMESPACE.at("", pick(rng, &APPS)),
                    label(Value::Null),
                    label(json!("true")),
                )
            }
            72 => {
                let broken = json!({"data": {"admin-kubeconfig": STANDARD.encode("{unusable")}});
                Change::spoil(agent_secret(), broken, json!({"data": self.credentials}))
            }
            73 => come_or_go(rng, install(), json!({"spec": {}})),
            74 => Change::Status(install(), json!({"version": format!("1.{content}.0")})),
            75 => {
                Change::Status(managed_cluster(), json!({"state": "Active", "apiUrl": "damaged"}))
            }
            _ => {
                let ingress = INGRESS.at(SYSTEM, pick(rng, &INGRESSES));
                come_or_go(
                    rng,
                    ingress,
                    json!({"spec": {"rules": [{"host": format!("h{content}.example")}]}}),
                )
            }
        }
    }

    fn burst(&self, rng: &mut Rng) -> Vec<Change> {
        let put = |copy: &Target, content, uses: &[&str]| {
            Change::Put(copy.on(Side::Admin), source(copy.kind, CLUSTER, content, uses))
        };
        let (mut changes, mut apps) = (harmless_churn(self, rng), Vec::new());
        for group in 0..GROUPS {
            let (needed, content) = (shared(2 * group + rng.usize(..2)), rng.u16(..));
            changes.extend(needed.iter().map(|copy| put(copy, content, &[])));
            let members = (group * GROUP_SIZE..).take(GROUP_SIZE).map(grouped_app);
            apps.extend(members.map(|app| put(&app, content, &[&needed[0].name])));
        }
        [changes, apps].concat()
    }

    fn judge(&self, seen: &Snapshot, now: &Moment) -> Result<()> {
        oracle::judge(seen, now)
    }
}
