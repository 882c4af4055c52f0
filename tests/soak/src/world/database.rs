//! Databases, which pass through two webhooks, and their children. None of their Pods ever runs.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    Change, Moment, Part, come_or_go, grid, pick,
    snapshot::{Snapshot, expect, expect_condition, has_finalizer, is_terminating, text},
};
use crate::api::{Kind, Target};

const DATABASE: Kind = Kind::new("example.com/v1", "Database", "databases");
const QUOTA: Kind = Kind::new("v1", "ResourceQuota", "resourcequotas");
const SECRET: Kind = Kind::new("v1", "Secret", "secrets");
const CONFIG_MAP: Kind = Kind::new("v1", "ConfigMap", "configmaps");
const SERVICE: Kind = Kind::new("v1", "Service", "services");
const SERVERS: Kind = Kind::new("apps/v1", "StatefulSet", "statefulsets");
const JOB: Kind = Kind::new("batch/v1", "Job", "jobs");
const SCALER: Kind =
    Kind::new("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
const CHILDREN: [Kind; 6] = [SECRET, CONFIG_MAP, SERVICE, SERVERS, JOB, SCALER];
const NAMESPACE: &str = "soak-databases";
/// It is edited but never deleted, so its password and its servers must last.
const LASTING: &str = "ledger";
const NAMES: [&str; 3] = [LASTING, "shop", "wiki"];
/// The first is set by the mutating webhook if it is missing.
const SETTINGS: [&str; 3] = ["TZ", "LANG", "WORK_MEM"];

pub struct Databases;

fn listing(name: &str) -> Target {
    CONFIG_MAP.at("kube-public", &format!("{name}.{NAMESPACE}.database"))
}

impl Part for Databases {
    fn universe(&self) -> Vec<Target> {
        let named = CHILDREN.into_iter().chain([DATABASE]);
        let named = named.flat_map(|kind| grid(kind, &[NAMESPACE], &NAMES));
        named.chain(NAMES.map(listing)).chain([QUOTA.at(NAMESPACE, "no-pods")]).collect()
    }

    fn fixtures(&self) -> Vec<(Target, Value)> {
        let spec = json!({"image": "none:1", "storage": "1Gi", "replicas": 1});
        vec![
            (QUOTA.at(NAMESPACE, "no-pods"), json!({"spec": {"hard": {"pods": "0"}}})),
            (DATABASE.at(NAMESPACE, LASTING), json!({"spec": spec})),
        ]
    }

    fn lasting(&self) -> Vec<Target> {
        vec![SECRET.at(NAMESPACE, LASTING), SERVERS.at(NAMESPACE, LASTING), listing(LASTING)]
    }

    fn churn(&self, rng: &mut Rng) -> Change {
        let (name, passing) = (pick(rng, &NAMES), pick(rng, &NAMES[1..]));
        let settings = SETTINGS.map(|key| (key, rng.u8(..4).to_string()));
        let spec = json!({"spec": {
            // The validating webhook refuses the last.
            "image": pick(rng, &["none:1", "none:1", "none:2", "none"]),
            "storage": "1Gi",
            "replicas": rng.u8(1..4),
            "maxReplicas": rng.bool().then_some(5),
            "settings": Value::from_iter(settings.into_iter().filter(|_| rng.bool())),
        }});
        let at = |kind: Kind| kind.at(NAMESPACE, name);
        match rng.u8(..16) {
            0..3 => come_or_go(rng, DATABASE.at(NAMESPACE, passing), spec),
            3..8 => Change::Put(at(DATABASE), spec),
            8..11 => Change::Delete(pick(rng, &CHILDREN).at(NAMESPACE, passing)),
            11 => Change::Delete(listing(passing)),
            12 => Change::Merge(at(CONFIG_MAP), json!({"data": {"TZ": "drifted"}})),
            13 => Change::Merge(at(SERVERS), json!({"spec": {"replicas": 4}})),
            14 => Change::Merge(at(SERVICE), json!({"metadata": {"labels": null}})),
            _ => Change::Merge(listing(name), json!({"data": {"host": "drifted"}})),
        }
    }

    fn judge(&self, seen: &Snapshot, _: &Moment) -> Result<()> {
        for name in NAMES {
            let (target, listing) = (DATABASE.at(NAMESPACE, name), listing(name));
            match seen.get(&target) {
                Some(database) => judge(seen, &target, database)?,
                None => ensure!(seen.get(&listing).is_none(), "{listing} outlives {target}"),
            }
        }
        Ok(())
    }
}

/// The children whose owner has gone. They keep their names from a new Database until they are deleted.
pub fn garbage(seen: &Snapshot) -> impl Iterator<Item = Target> {
    let children = CHILDREN.into_iter().flat_map(|kind| grid(kind, &[NAMESPACE], &NAMES));
    children.filter(|target| {
        let owner = seen.get(&DATABASE.at(NAMESPACE, &target.name)).unwrap_or(&Value::Null);
        let named = seen.get(target).map(|child| &child["metadata"]["ownerReferences"][0]["uid"]);
        named.is_some_and(|uid| uid.is_string() && *uid != owner["metadata"]["uid"])
    })
}

fn judge(seen: &Snapshot, target: &Target, database: &Value) -> Result<()> {
    let (name, spec, metadata) = (&*target.name, &database["spec"], &database["metadata"]);
    ensure!(!is_terminating(database), "{target} is still being deleted");
    ensure!(has_finalizer(database, "example.com/listing"), "{target} has no finalizer");
    let is_admitted = text(&spec["image"]).contains(':') && spec["settings"]["TZ"].is_string();
    ensure!(is_admitted, "{target} was stored without its webhooks: {spec}");

    let has = |kind: Kind, pointer: &str, wanted: Value| {
        let at = kind.at(NAMESPACE, name);
        let child = seen.get(&at).with_context(|| format!("{at} is missing"))?;
        let owner = &child["metadata"]["ownerReferences"][0]["uid"];
        ensure!(*owner == metadata["uid"], "{at} does not belong to {target}");
        expect(&at, pointer, child.pointer(pointer).unwrap_or(&Value::Null), &wanted)
    };
    has(SECRET, "", json!({"type": "Opaque"}))?;
    has(CONFIG_MAP, "/data", SETTINGS.iter().map(|&k| (k, spec["settings"][k].clone())).collect())?;
    has(SERVICE, "/spec/selector", json!({"example.com/database": name}))?;
    for kind in [SERVERS, JOB] {
        has(kind, "/spec/template/spec/containers/0", json!({"image": spec["image"]}))?;
    }
    if spec["maxReplicas"].is_null() {
        has(SERVERS, "/spec", json!({"replicas": spec["replicas"]}))?;
        let scaler = SCALER.at(NAMESPACE, name);
        ensure!(seen.get(&scaler).is_none(), "{scaler} was not pruned");
    } else {
        let range = json!({"minReplicas": spec["replicas"], "maxReplicas": spec["maxReplicas"]});
        has(SCALER, "/spec", range)?;
    }
    let listing = listing(name);
    let listed = seen.get(&listing).with_context(|| format!("{listing} is missing"))?;
    expect(&listing, "data", &listed["data"], &json!({"host": format!("{name}.{NAMESPACE}")}))?;
    let generation = &metadata["generation"];
    let ready = json!({"type": "Ready", "status": "False", "observedGeneration": generation});
    expect_condition(target, database, &ready)
}
