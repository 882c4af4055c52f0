use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    Change, Moment, Part, come_or_go, grid, pick,
    snapshot::{Snapshot, expect, expect_condition, has_finalizer, is_terminating, items, text},
};
use crate::api::{Kind, Side, Target};

const WATCHER: Kind = Kind::new("operator.kyma-project.io/v1beta2", "Watcher", "watchers");
const GATEWAY: Kind = Kind::new("networking.istio.io/v1beta1", "Gateway", "gateways");
const ROUTE: Kind = Kind::new("networking.istio.io/v1beta1", "VirtualService", "virtualservices");
const FINALIZER: &str = "operator.kyma-project.io/watcher";
const MANAGED_BY: &str = "operator.kyma-project.io/managed-by";
const OWNED_BY: &str = "operator.kyma-project.io/owned-by";
/// Every selector asks for this label, so that nobody else's Gateway matches.
const TIER: &str = "soak.watchkeep/tier";
/// Each names a lasting Gateway in each namespace, so that a valid Watcher always finds one.
const TIERS: [&str; 2] = ["a", "b"];
const HOMES: [&str; 2] = ["soak-watchers-0", "soak-watchers-1"];
const NAMES: [&str; 3] = ["w0", "w1", "w2"];
const GATEWAYS: [&str; 2] = ["g0", "g1"];
const LASTING: &str = "lasting";

pub struct Watchers;

fn watcher(manager: &str, port: u16, selector: Value) -> Value {
    let service = json!({"name": "events", "namespace": "kcp", "port": port});
    json!({
        "metadata": {"labels": {MANAGED_BY: manager}},
        "spec": {
            "serviceInfo": service,
            "gateway": {"selector": selector},
            "field": "spec",
            "labelsToWatch": {},
            "resourceToWatch": {"group": "", "version": "v1", "resource": "configmaps"},
        },
    })
}

fn gateway(tier: &str, hosts: &[String]) -> Value {
    let servers = Value::from_iter(hosts.iter().map(|host| json!({"hosts": [host]})));
    json!({"metadata": {"labels": {TIER: tier}}, "spec": {"servers": servers}})
}

fn any_watcher(rng: &mut Rng) -> Value {
    let selector = match rng.u8(..4) {
        0 => json!({"matchExpressions": [{"key": TIER, "operator": "In", "values": TIERS}]}),
        _ => json!({"matchLabels": {TIER: pick(rng, &TIERS)}}),
    };
    let mut watcher = watcher(pick(rng, &["klm", "other"]), rng.u16(1..), selector);
    watcher["spec"]["manager"] = pick(rng, &["", "", "own"]).into();
    watcher
}

impl Part for Watchers {
    fn universe(&self) -> Vec<Target> {
        let mut all = grid(GATEWAY, &HOMES, &[GATEWAYS, TIERS].concat());
        for kind in [WATCHER, ROUTE] {
            all.extend(grid(kind, &HOMES, &NAMES));
            all.push(kind.at(HOMES[0], LASTING));
        }
        all
    }

    fn fixtures(&self) -> Vec<(Target, Value)> {
        let gateways = HOMES.into_iter().flat_map(|home| {
            TIERS.map(|tier| (GATEWAY.at(home, tier), gateway(tier, &["h0".into()])))
        });
        let lasting = watcher("klm", 8082, json!({"matchLabels": {TIER: TIERS[0]}}));
        gateways.chain([(WATCHER.at(HOMES[0], LASTING), lasting)]).collect()
    }

    fn lasting(&self) -> Vec<Target> {
        vec![ROUTE.at(HOMES[0], LASTING)]
    }

    fn churn(&self, rng: &mut Rng) -> Change {
        let (home, name) = (pick(rng, &HOMES), pick(rng, &NAMES));
        let (passing, route) = (WATCHER.at(home, name), ROUTE.at(home, name));
        let either = pick(rng, &[passing.clone(), WATCHER.at(HOMES[0], LASTING)]);
        let (entrance, valid) = (GATEWAY.at(home, pick(rng, &GATEWAYS)), any_watcher(rng));
        match rng.u8(..20) {
            0..7 => come_or_go(rng, passing, valid),
            7 => Change::Put(either, valid),
            8..12 => {
                let hosts = Vec::from_iter((0..rng.u8(1..4)).map(|_| format!("h{}", rng.u8(..5))));
                let object = gateway(pick(rng, &["a", "b", "unselected"]), &hosts);
                come_or_go(rng, entrance, object)
            }
            12 => Change::Delete(route),
            13 => Change::Merge(route, json!({"spec": {"hosts": ["drift"], "exportTo": ["."]}})),
            14 => Change::Status(
                either,
                json!({"state": pick(rng, &["Deleting", "Error", "", "Warning"])}),
            ),
            15..18 => {
                let port = |port: Value| json!({"spec": {"serviceInfo": {"port": port}}});
                let selector =
                    |selector: Value| json!({"spec": {"gateway": {"selector": selector}}});
                let manager =
                    |manager: Value| json!({"metadata": {"labels": {MANAGED_BY: manager}}});
                let terms =
                    |operator| json!({"matchExpressions": [{"key": TIER, "operator": operator}]});
                let (harm, mend) = match rng.u8(..5) {
                    0 => (port(json!(70_000)), port(json!(80))),
                    1 => (port(json!("undecodable")), port(json!(80))),
                    2 => (manager(Value::Null), manager(json!("klm"))),
                    3 => (selector(terms("Bogus")), selector(terms("Exists"))),
                    _ => (
                        selector(json!({"matchLabels": {TIER: "nowhere"}})),
                        selector(json!({"matchLabels": {TIER: TIERS[1]}})),
                    ),
                };
                Change::spoil(either, harm, mend)
            }
            18 => {
                let servers = |servers: Value| json!({"spec": {"servers": servers}});
                let harm = pick(rng, &[json!([]), json!("undecodable")]);
                Change::spoil(entrance, servers(harm), servers(json!([{"hosts": ["mended"]}])))
            }
            _ => {
                let foreign = json!({"metadata": {"annotations": {OWNED_BY: "someone/else"}}});
                Change::Spoil(Box::new([
                    Change::Merge(route.clone(), foreign),
                    Change::Delete(route),
                ]))
            }
        }
    }

    fn judge(&self, seen: &Snapshot, _: &Moment) -> Result<()> {
        for (target, watcher) in seen.all(Side::Local, WATCHER) {
            ensure!(!is_terminating(watcher), "{target} is stuck on its finalizer");
            ensure!(has_finalizer(watcher, FINALIZER), "{target} lacks the finalizer");
            let generation = &watcher["metadata"]["generation"];
            let status = json!({"state": "Ready", "observedGeneration": generation});
            expect(target, "status", &watcher["status"], &status)?;
            let configured = json!({"type": "VirtualService", "status": "True", "reason": "Ready", "message": "VirtualService is configured"});
            expect_condition(target, watcher, &configured)?;
            judge_route(seen, &ROUTE.at(&target.namespace, &target.name), watcher)?;
        }
        for (route, _) in seen.all(Side::Local, ROUTE) {
            let owner = seen.get(&WATCHER.at(&route.namespace, &route.name));
            ensure!(owner.is_some(), "{route} has outlived its Watcher");
        }
        Ok(())
    }
}

fn judge_route(seen: &Snapshot, target: &Target, watcher: &Value) -> Result<()> {
    let route = seen.get(target).with_context(|| format!("{target} is missing"))?;
    let (mut gateways, mut hosts) = (Vec::new(), Vec::new());
    for (place, gateway) in seen.all(Side::Local, GATEWAY) {
        let (selector, labels) =
            (&watcher["spec"]["gateway"]["selector"], &gateway["metadata"]["labels"]);
        if place.namespace == target.namespace && selects(selector, &labels[TIER]) {
            gateways.push(format!("{}/{}", place.namespace, place.name));
            for host in items(&gateway["spec"]["servers"]).iter().flat_map(|s| items(&s["hosts"])) {
                if !hosts.contains(&host) {
                    hosts.push(host);
                }
            }
        }
    }
    let key = format!("{}/{}", target.namespace, target.name);
    let manager = match text(&watcher["spec"]["manager"]) {
        "" => text(&watcher["metadata"]["labels"][MANAGED_BY]),
        manager => manager,
    };
    let prefix = format!("/v1/{manager}/event");
    let port = &watcher["spec"]["serviceInfo"]["port"];
    let destination = json!({"host": "events.kcp.svc.cluster.local", "port": {"number": port}});
    let http = json!({"name": key, "match": [{"uri": {"prefix": prefix}}], "route": [{"destination": destination}]});
    let spec = json!({"gateways": gateways, "hosts": hosts, "http": [http]});
    expect(target, "", route, &json!({"spec": spec}))?;
    let metadata = &route["metadata"];
    expect(target, "annotations", &metadata["annotations"], &json!({OWNED_BY: key}))?;
    let owners =
        Value::from_iter(items(&metadata["ownerReferences"]).iter().map(|o| o["uid"].clone()));
    expect(target, "", &json!({"owners": owners}), &json!({"owners": [watcher["metadata"]["uid"]]}))
}

/// For the selectors that the churn leaves, all of which are about the tier.
fn selects(selector: &Value, tier: &Value) -> bool {
    let (equal, terms) = (&selector["matchLabels"][TIER], items(&selector["matchExpressions"]));
    (equal.is_null() || equal == tier)
        && terms
            .iter()
            .all(|term| term["operator"] == "Exists" || items(&term["values"]).contains(tier))
}
