use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    APP, CLUSTER, COMPONENT, INGRESS, INGRESSES, MANAGED, MC_COMPONENT, PROJECT, SYSTEM, WRAPPERS,
    copies, install, managed_cluster,
};
use crate::{
    api::{Side, Target},
    world::{
        Moment,
        snapshot::{Snapshot, condition, entry, expect, is_terminating, items, text},
    },
};

const USERS: &str = "verrazzano.io/mc-app-configs";

pub fn judge(seen: &Snapshot, now: &Moment) -> Result<()> {
    for copy in copies() {
        ensure!(!seen.get(&copy).is_some_and(is_terminating), "{copy} is stuck terminating");
        match WRAPPERS.contains(&copy.kind) {
            true => wrapper(seen, &copy)?,
            false => dependency(seen, &copy)?,
        }
    }
    heartbeat(seen, now)
}

fn is_placed(wrapper: &Value) -> bool {
    !entry(&wrapper["spec"]["placement"]["clusters"], "name", CLUSTER).is_null()
}

fn wrapper(seen: &Snapshot, target: &Target) -> Result<()> {
    let origin = target.on(Side::Admin);
    let (source, copy) =
        match (seen.get(&origin).filter(|found| is_placed(found)), seen.get(target)) {
            (Some(source), Some(copy)) => (source, copy),
            (Some(_), None) => bail!("{target} is missing"),
            (None, Some(_)) => bail!("{target} is no longer wanted"),
            (None, None) => return Ok(()),
        };
    let spec =
        json!({"placement": source["spec"]["placement"], "template": source["spec"]["template"]});
    expect(target, "", copy, &json!({"spec": spec}))?;
    let annotations = (target.kind == PROJECT).then_some(&source["metadata"]["annotations"]);
    let mut metadata = json!({"labels": source["metadata"]["labels"], "annotations": annotations});
    metadata["labels"][MANAGED] = "true".into();
    expect(target, "metadata", &copy["metadata"], &metadata)?;

    let [result, reported] =
        [copy, source].map(|of| entry(&of["status"]["clusters"], "name", CLUSTER));
    let kind = match result["state"].as_str() {
        None => return Ok(()),
        Some("Succeeded") => "DeployComplete",
        Some("Failed") => "DeployFailed",
        Some(_) => "DeployPending",
    };
    let message = &result["message"];
    expect(&origin, "entry", reported, &json!({"state": result["state"], "message": message}))?;
    expect(&origin, kind, condition(source, kind), &json!({"status": "True", "message": message}))
}

/// A Secret or a Component.
fn dependency(seen: &Snapshot, target: &Target) -> Result<()> {
    let names_it = |app: &Value| match target.kind {
        COMPONENT => {
            let components = &app["spec"]["template"]["spec"]["components"];
            !entry(components, "componentName", &target.name).is_null()
        }
        _ => items(&app["spec"]["secrets"]).contains(&target.name.as_str().into()),
    };
    let apps = seen.all(Side::Admin, APP).filter(|(at, _)| at.namespace == target.namespace);
    let users = apps.filter(|(_, app)| is_placed(app) && names_it(app));
    let users = Vec::from_iter(users.map(|(at, _)| at.name.as_str()));
    let Some(first) = users.first() else {
        let wrapped = seen.get(&MC_COMPONENT.at(&target.namespace, &target.name));
        let may_stay = target.kind == COMPONENT && wrapped.is_some();
        ensure!(may_stay || seen.get(target).is_none(), "{target} is no longer wanted");
        return Ok(());
    };
    // Without a source, whatever is there stays.
    let Some(source) = seen.get(&target.on(Side::Admin)) else { return Ok(()) };
    let copy = seen.get(target).with_context(|| format!("{target} is missing"))?;
    let content =
        Value::from_iter(["spec", "type", "data"].map(|field| (field, source[field].clone())));
    expect(target, "", copy, &content)?;
    let labels = json!({MANAGED: "true", "verrazzano.io/managed-cluster": CLUSTER, USERS: first});
    for (field, tracking) in [("labels", labels), ("annotations", json!({USERS: users.join(",")}))]
    {
        expect(target, field, &copy["metadata"][field], &source["metadata"][field])?;
        expect(target, field, &copy["metadata"][field], &tracking)?;
    }
    Ok(())
}

fn heartbeat(seen: &Snapshot, now: &Moment) -> Result<()> {
    let target = managed_cluster();
    let status = &seen.get(&target).with_context(|| format!("{target} is missing"))?["status"];
    let beat = text(&status["lastAgentConnectTime"]).parse::<Timestamp>().ok();
    let fresh = beat.is_some_and(|beat| beat.as_second() >= now.healed.as_second());
    ensure!(fresh, "{target} has had no heartbeat since the faults ended");
    let [api, prometheus, thanos] = INGRESSES.map(|name| {
        seen.get(&INGRESS.at(SYSTEM, name)).map(|found| text(&found["spec"]["rules"][0]["host"]))
    });
    let mut hosts =
        json!({"apiUrl": api.map(|host| format!("https://{host}")), "thanosQueryStore": thanos});
    if let Some(host) = prometheus {
        hosts["prometheusHost"] = host.into();
    }
    expect(&target, "status", status, &hosts)?;
    let version = seen.get(&install()).map(|install| &install["status"]["version"]);
    expect(&target, "status.verrazzano", &status["verrazzano"], &json!({"version": version}))
}
