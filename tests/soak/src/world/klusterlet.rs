use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    Change, LONG_AGO, Moment, Part, come_or_go, grid, pick,
    snapshot::{Snapshot, condition, expect_condition, text},
};
use crate::api::{Kind, Side, Target};

const KLUSTERLET: Kind =
    Kind::new("operator.open-cluster-management.io/v1", "Klusterlet", "klusterlets");
const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment", "deployments");
const NAMES: [&str; 3] = ["soak-k0", "soak-k1", "soak-k2"];
/// Shared by all the Klusterlets that are not hosted.
const SHARED: &str = "open-cluster-management-soak";
/// The endings of the Deployments' names: one for each agent, and the one that stands for both.
const AGENTS: [&str; 3] = ["registration-agent", "work-agent", "agent"];
const MODES: [&str; 6] = ["Default", "Default", "Hosted", "Singleton", "SingletonHosted", UNKNOWN];
const UNKNOWN: &str = "FromALaterRelease";

pub struct Klusterlets;

fn deployment(namespace: &str, klusterlet: &str, agent: &str) -> Target {
    DEPLOYMENT.at(namespace, &format!("{klusterlet}-{agent}"))
}

fn deployments() -> Vec<Target> {
    let places = NAMES.iter().flat_map(|name| [(SHARED, name), (name, name)]);
    places.flat_map(|(home, name)| AGENTS.map(|agent| deployment(home, name, agent))).collect()
}

impl Part for Klusterlets {
    fn universe(&self) -> Vec<Target> {
        [grid(KLUSTERLET, &[""], &NAMES), deployments()].concat()
    }

    fn churn(&self, rng: &mut Rng) -> Change {
        let (klusterlet, agent) = (KLUSTERLET.at("", pick(rng, &NAMES)), pick(rng, &deployments()));
        match rng.u8(..16) {
            0..4 => {
                let mode = pick(rng, &MODES);
                let spec = json!({"namespace": SHARED, "deployOption": {"mode": mode}});
                come_or_go(rng, klusterlet, json!({"spec": spec}))
            }
            4..10 => {
                let labels = json!({"app": agent.name});
                let containers = json!([{"name": "none", "image": "none"}]);
                // Paused, so that a real cluster starts no Pods for it.
                let spec = json!({
                    "paused": true,
                    "replicas": rng.u8(..4),
                    "selector": {"matchLabels": labels},
                    "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
                });
                come_or_go(rng, agent, json!({"spec": spec}))
            }
            10..14 => {
                let n = rng.u8(..4);
                let status = json!({"replicas": n, "readyReplicas": n, "availableReplicas": n});
                Change::Status(agent, status)
            }
            14 => {
                let kind = pick(rng, &["Available", "WorkDesiredDegraded", "Applied"]);
                let damaged = json!({"type": kind, "status": "Unknown", "reason": "Damaged", "message": "", "lastTransitionTime": LONG_AGO});
                Change::MergeStatus(klusterlet, json!({"conditions": [damaged]}))
            }
            _ => {
                let [harm, mend] =
                    [json!(7), json!(SHARED)].map(|n| json!({"spec": {"namespace": n}}));
                Change::spoil(klusterlet, harm, mend)
            }
        }
    }

    fn judge(&self, seen: &Snapshot, _: &Moment) -> Result<()> {
        for (target, klusterlet) in seen.all(Side::Local, KLUSTERLET) {
            let (name, spec) = (target.name.as_str(), &klusterlet["spec"]);
            let mode = text(&spec["deployOption"]["mode"]);
            if mode == UNKNOWN {
                // Whatever it shows is from an earlier spec, or from the churn.
                let generation = &klusterlet["metadata"]["generation"];
                let judged =
                    condition(klusterlet, "Available")["observedGeneration"] == *generation;
                ensure!(!judged, "{target} was judged in a mode that is not known");
                continue;
            }
            let home = if mode.ends_with("Hosted") { name } else { text(&spec["namespace"]) };
            let single = mode.starts_with("Singleton");
            let agents = if single { [AGENTS[2]; 2] } else { [AGENTS[0], AGENTS[1]] };
            let [registration, work] = agents.map(|agent| Agent::read(seen, home, name, agent));
            let available = match registration.outage().or_else(|| work.outage()) {
                Some((reason, message)) => ("False", reason, message),
                None => (
                    "True",
                    "klusterletAvailable",
                    format!("deployments are ready: {name}-{},{name}-{}", agents[0], agents[1]),
                ),
            };
            for (kind, (status, reason, message)) in [
                ("Available", available),
                ("RegistrationDesiredDegraded", registration.degraded()),
                ("WorkDesiredDegraded", work.degraded()),
            ] {
                let generation = &klusterlet["metadata"]["generation"];
                let wanted = json!({"type": kind, "status": status, "reason": reason, "message": message, "observedGeneration": generation});
                expect_condition(target, klusterlet, &wanted)?;
            }
        }
        Ok(())
    }
}

struct Agent {
    /// As messages name it.
    quoted: String,
    missing: String,
    /// Available and desired.
    counts: Option<(i64, i64)>,
}

impl Agent {
    fn read(seen: &Snapshot, home: &str, klusterlet: &str, agent: &str) -> Self {
        let target = deployment(home, klusterlet, agent);
        let counts = |found: &Value| {
            let available = found["status"]["availableReplicas"].as_i64().unwrap_or(0);
            (available, found["spec"]["replicas"].as_i64().unwrap_or(1))
        };
        let name = &target.name;
        let quoted = format!("deployment {home:?} {name:?}");
        let missing = format!("Failed to get {quoted}: deployments.apps {name:?} not found");
        Self { quoted, missing, counts: seen.get(&target).map(counts) }
    }

    fn outage(&self) -> Option<(&'static str, String)> {
        let none = format!("0 of requested instances are available of {}", self.quoted);
        match self.counts {
            None => Some(("GetDeploymentFailed", self.missing.clone())),
            Some((0, _)) => Some(("NoAvailablePods", none)),
            Some(_) => None,
        }
    }

    fn degraded(&self) -> (&'static str, &'static str, String) {
        let Some((available, desired)) = self.counts else {
            return ("True", "GetDeploymentFailed", self.missing.clone());
        };
        match desired - available {
            short @ 1.. => (
                "True",
                "UnavailablePods",
                format!("{short} of requested instances are unavailable of {}", self.quoted),
            ),
            _ => (
                "False",
                "DeploymentsFunctional",
                format!("deployments replicas are desired: {desired}"),
            ),
        }
    }
}
