//! Owners that compete for names, and their children. The local servers collect no garbage, so there a deleted owner's children stay.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    Change, Moment, Part, come_or_go, grid, pick,
    snapshot::{Snapshot, expect_condition, items, text},
};
use crate::api::{Api, Kind, Side, Target};

const FLEET: Kind = Kind::new("example.com/v1", "Fleet", "fleets");
const CONFIG_MAP: Kind = Kind::new("v1", "ConfigMap", "configmaps");
const SERVICE: Kind = Kind::new("v1", "Service", "services");
const NAMESPACE: &str = "soak-fleets";
const FLEETS: [&str; 3] = ["north", "south", "east"];
const MEMBERS: [&str; 5] = ["a", "b", "c", "d", "e"];

pub struct Fleets;

impl Part for Fleets {
    fn universe(&self) -> Vec<Target> {
        let children = [CONFIG_MAP, SERVICE].map(|kind| grid(kind, &[NAMESPACE], &MEMBERS));
        [grid(FLEET, &[NAMESPACE], &FLEETS), children.concat()].concat()
    }

    fn churn(&self, rng: &mut Rng) -> Change {
        let (fleet, member) = (FLEET.at(NAMESPACE, pick(rng, &FLEETS)), pick(rng, &MEMBERS));
        let [map, service] = [CONFIG_MAP, SERVICE].map(|kind| kind.at(NAMESPACE, member));
        let members = Vec::from_iter(MEMBERS.into_iter().filter(|_| rng.u8(..5) < 2));
        let spec = json!({"spec": {"members": members, "port": rng.u16(80..83)}});
        match rng.u8(..16) {
            0 => come_or_go(rng, fleet, spec),
            1..6 => Change::Put(fleet, spec),
            6..8 => Change::Delete(map),
            8..10 => Change::Delete(service),
            10 => Change::Merge(map, json!({"data": {"port": "drifted"}})),
            11 => Change::Merge(map, json!({"data": {"port": null, "theirs": "stays"}})),
            12 | 13 => Change::Merge(service, json!({"spec": {"selector": {"extra": "key"}}})),
            14 => Change::Merge(service, json!({"metadata": {"annotations": null}})),
            _ => Change::Merge(map, json!({"metadata": {"ownerReferences": null}})),
        }
    }

    fn judge(&self, seen: &Snapshot, _: &Moment) -> Result<()> {
        for (target, fleet) in seen.all(Side::Local, FLEET) {
            let members = items(&fleet["spec"]["members"]);
            for (at, child) in
                [CONFIG_MAP, SERVICE].iter().flat_map(|&kind| seen.all(Side::Local, kind))
            {
                let is_wanted = members.contains(&child["metadata"]["name"]);
                ensure!(is_wanted || !owns(fleet, child), "{at} was not pruned from {target}");
            }
            let is_complete = applied(seen, fleet)?.len() == 2 * members.len();
            let (status, reason) =
                if is_complete { ("True", "Synced") } else { ("False", "Taken") };
            let generation = &fleet["metadata"]["generation"];
            let ready = json!({"type": "Ready", "status": status, "reason": reason, "observedGeneration": generation});
            expect_condition(target, fleet, &ready)?;
        }
        Ok(())
    }
}

fn owns(fleet: &Value, child: &Value) -> bool {
    child["metadata"]["ownerReferences"][0]["uid"] == fleet["metadata"]["uid"]
}

/// The children that `fleet` keeps current: each member's ConfigMap if that is its own, and then its Service likewise.
fn applied<'a>(seen: &'a Snapshot, fleet: &Value) -> Result<Vec<(Target, &'a Value)>> {
    let mut children = Vec::new();
    for member in items(&fleet["spec"]["members"]) {
        for target in [CONFIG_MAP, SERVICE].map(|kind| kind.at(NAMESPACE, text(member))) {
            let child = seen.get(&target).with_context(|| format!("{target} is missing"))?;
            if !owns(fleet, child) {
                break;
            }
            children.push((target, child));
        }
    }
    Ok(children)
}

/// The server is the oracle: a forced apply of what each child should be must change nothing.
pub async fn judge_by_dry_runs(api: &Api, seen: &Snapshot) -> Result<()> {
    for (_, fleet) in seen.all(Side::Local, FLEET) {
        let port = &fleet["spec"]["port"];
        for (target, child) in applied(seen, fleet)? {
            let (field, wanted) = match target.kind {
                SERVICE => (
                    "spec",
                    json!({"selector": {"member": target.name}, "ports": [{"name": "main", "port": port}]}),
                ),
                _ => ("data", json!({"port": port.to_string()})),
            };
            let manifest = json!({"metadata": {"name": target.name}, field: wanted});
            let (is, would_be) =
                (&child[field], &api.dry_run_apply(&target, "fleet", manifest).await?[field]);
            ensure!(
                is == would_be,
                "{target}: {field} is {is}, but an apply would make it {would_be}"
            );
        }
    }
    Ok(())
}
