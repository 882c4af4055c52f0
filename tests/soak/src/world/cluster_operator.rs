use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::json;

use super::{
    Change, LONG_AGO, Moment, Part, pick,
    snapshot::{Snapshot, expect, expect_condition},
};
use crate::api::{Kind, Target};

pub const KIND: Kind = Kind::new("config.openshift.io/v1", "ClusterOperator", "clusteroperators");
const OURS: &str = "watchkeep-soak";
const OTHER: &str = "watchkeep-soak-other";

pub struct ClusterOperators;

impl Part for ClusterOperators {
    fn universe(&self) -> Vec<Target> {
        vec![KIND.at("", OURS), KIND.at("", OTHER)]
    }

    fn fixtures(&self) -> Vec<(Target, serde_json::Value)> {
        vec![(KIND.at("", OTHER), json!({"spec": {}}))]
    }

    fn churn(&self, rng: &mut Rng) -> Change {
        let ours = KIND.at("", OURS);
        let kind = pick(rng, &["Available", "Degraded", "Custom"]);
        let damaged = json!({"type": kind, "status": "Unknown", "message": "damaged", "lastTransitionTime": LONG_AGO});
        match rng.u8(..6) {
            0 => Change::Delete(ours),
            1 => Change::Recreate(ours, json!({"spec": {}})),
            2 => Change::MergeStatus(ours, json!({"conditions": [damaged]})),
            3 => Change::MergeStatus(ours, json!({"versions": [{"name": "x", "version": "0"}]})),
            4 => Change::MergeStatus(ours, json!({"relatedObjects": []})),
            _ => {
                let note = json!({"metadata": {"annotations": {"soak": rng.u16(..).to_string()}}});
                Change::Merge(KIND.at("", pick(rng, &[OURS, OTHER])), note)
            }
        }
    }

    fn judge(&self, seen: &Snapshot, Moment { version, .. }: &Moment) -> Result<()> {
        let (target, other) = (KIND.at("", OURS), KIND.at("", OTHER));
        let operator = seen.get(&target).with_context(|| format!("{target} is missing"))?;
        let status = json!({
            "versions": [{"name": "operator", "version": version}],
            "relatedObjects": [
                {"group": "", "resource": "namespaces", "name": "openshift-cluster-machine-approver"},
            ],
        });
        expect(&target, "status", &operator["status"], &status)?;
        for (kind, status, message) in [
            (
                "Available",
                "True",
                Some(format!("Cluster Machine Approver is available at {version}")),
            ),
            ("Degraded", "False", None),
            ("Progressing", "False", None),
            ("Upgradeable", "True", None),
        ] {
            let wanted =
                json!({"type": kind, "status": status, "reason": "AsExpected", "message": message});
            expect_condition(&target, operator, &wanted)?;
        }
        let untouched = seen.get(&other).is_none_or(|other| other["status"].is_null());
        ensure!(untouched, "{other} was given a status");
        Ok(())
    }
}
