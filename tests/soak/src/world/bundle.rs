//! Manifests of several kinds, which a tenant applies in either cluster.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    Change, Moment, Part, come_or_go, pick,
    snapshot::{Snapshot, expect, expect_condition, is_terminating, items},
};
use crate::api::{self, Clusters, Kind, Side, Target};

const BUNDLE: Kind = Kind::new("example.com/v1", "Bundle", "bundles");
/// One of each stage in which kinds are applied, so that a finalizer on one holds up the prune of the next.
const KINDS: [Kind; 3] = [
    Kind::new("v1", "ServiceAccount", "serviceaccounts"),
    Kind::new("v1", "Secret", "secrets"),
    Kind::new("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
];
/// It is in both clusters, with the tenant's rights and the kubeconfig.
const NAMESPACE: &str = "bundles";
const TENANT: &str = "tenant";
const KUBECONFIG: &str = "admin";
const BUNDLES: [(&str, Side); 3] =
    [("here", Side::Local), ("near", Side::Local), ("far", Side::Admin)];

pub struct Bundles;

/// Lets the tenant do anything in its namespace of both clusters, and tells the example how to reach the admin one.
pub async fn admit_tenant(clusters: &Clusters, admin_kubeconfig: &str) -> Result<()> {
    let rbac = "rbac.authorization.k8s.io";
    for api in [Side::Local, Side::Admin].map(|side| clusters.on(side)) {
        api.create(&api::NAMESPACE.at("", NAMESPACE), json!({})).await?;
        let binding = json!({
            "apiVersion": format!("{rbac}/v1"),
            "kind": "RoleBinding",
            "metadata": {"name": TENANT, "namespace": NAMESPACE},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": TENANT, "namespace": NAMESPACE}],
        });
        api.apply(&binding).await?;
    }
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": KUBECONFIG, "namespace": NAMESPACE, "labels": {"example.com/kubeconfig": ""}},
        "stringData": {"value": admin_kubeconfig},
    });
    clusters.local.apply(&kubeconfig).await
}

fn children((bundle, side): (&str, Side)) -> Vec<Target> {
    let pair = |kind: Kind| {
        ["a", "b"].map(|name| kind.at(NAMESPACE, &format!("{bundle}-{name}")).on(side))
    };
    KINDS.map(pair).concat()
}

fn manifest(Target { kind, name, .. }: &Target, rng: &mut Rng) -> Value {
    let metadata = json!({"name": name, "labels": {"colour": pick(rng, &["red", "green"])}});
    let mut manifest =
        json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata});
    if kind.name == "HorizontalPodAutoscaler" {
        manifest["apiVersion"] = pick(rng, &["autoscaling/v1", "autoscaling/v2"]).into();
        let scaled = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        manifest["spec"] = json!({"scaleTargetRef": scaled, "maxReplicas": 2});
    }
    manifest
}

impl Part for Bundles {
    fn universe(&self) -> Vec<Target> {
        [BUNDLES.map(|(name, _)| BUNDLE.at(NAMESPACE, name)).into(), BUNDLES.map(children).concat()]
            .concat()
    }

    fn churn(&self, rng: &mut Rng) -> Change {
        let (name, side) = pick(rng, &BUNDLES);
        let (bundle, mut all) = (BUNDLE.at(NAMESPACE, name), children((name, side)));
        let child = pick(rng, &all);
        all.retain(|_| rng.u8(..3) == 0);
        let spec = json!({"spec": {
            "serviceAccount": TENANT,
            "kubeconfigSecret": (side == Side::Admin).then_some(KUBECONFIG),
            "manifests": Value::from_iter(all.iter().map(|child| manifest(child, rng))),
        }});
        match rng.u8(..16) {
            0..4 => come_or_go(rng, bundle, spec),
            4..8 => Change::Put(bundle, spec),
            8..11 => Change::Delete(child),
            11..14 => Change::Merge(child, json!({"metadata": {"labels": {"colour": "drifted"}}})),
            14 => Change::Merge(child, json!({"metadata": {"annotations": null}})),
            _ => Change::hold(child),
        }
    }

    fn judge(&self, seen: &Snapshot, _: &Moment) -> Result<()> {
        for (name, side) in BUNDLES {
            let target = BUNDLE.at(NAMESPACE, name);
            let bundle = seen.get(&target).unwrap_or(&Value::Null);
            ensure!(!is_terminating(bundle), "{target} is still being deleted");
            for at in children((name, side)) {
                let mut manifests = items(&bundle["spec"]["manifests"]).iter();
                let is_it = |one: &&Value| {
                    one["kind"] == at.kind.name && one["metadata"]["name"] == at.name
                };
                let Some(wanted) = manifests.find(is_it) else {
                    ensure!(seen.get(&at).is_none(), "{at} was not pruned");
                    continue;
                };
                let child = seen.get(&at).with_context(|| format!("{at} is missing"))?;
                expect(&at, "labels", &child["metadata"]["labels"], &wanted["metadata"]["labels"])?;
            }
            if !bundle.is_null() {
                let generation = &bundle["metadata"]["generation"];
                let ready =
                    json!({"type": "Ready", "status": "True", "observedGeneration": generation});
                expect_condition(&target, bundle, &ready)?;
            }
        }
        Ok(())
    }
}
