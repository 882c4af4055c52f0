use anyhow::Result;
use serde_json::{Value, json};
use watchkeep_controllers::WATCHER as CONTROLLER;
use watchkeep_testkit::{Check, ControlPlane, Kind, ensure, ensure_eq};

use super::stage::Stage;

const WATCHER: Kind = ("operator.kyma-project.io/v1beta2", "Watcher");
const GATEWAY: Kind = ("networking.istio.io/v1beta1", "Gateway");
const SERVICE: Kind = ("networking.istio.io/v1beta1", "VirtualService");
const KEY: &str = "default/events";
const HOST: &str = "events.example";

fn watcher() -> Value {
    json!({
        "apiVersion": WATCHER.0, "kind": WATCHER.1,
        "metadata": {"name": "events", "labels": {"operator.kyma-project.io/managed-by": "demo"}},
        "spec": {
            "serviceInfo": {"name": "listener", "namespace": "default", "port": 8082},
            "gateway": {"selector": {"matchLabels": {"gateway": "public"}}},
        },
    })
}

async fn in_state(plane: &ControlPlane, state: &str) -> Check<String> {
    let watcher = plane.get(WATCHER, KEY).await?.ok_or("there is no Watcher")?;
    ensure_eq!(watcher["status"]["state"], state);
    Ok(format!("state {state}"))
}

async fn warned(plane: &ControlPlane) -> Check<String> {
    let events = plane.list(("v1", "Event"), Some("default")).await?;
    let event = events.iter().find(|event| event["reason"] == "WatcherStatusUpdate");
    let message = event.and_then(|event| event["message"].as_str()).ok_or("there is no Event")?;
    Ok(format!("{}, with the Event: {message}", in_state(plane, "Error").await?))
}

async fn routed(plane: &ControlPlane) -> Check<String> {
    let spec = &plane.get(SERVICE, KEY).await?.ok_or("there is no VirtualService")?["spec"];
    ensure_eq!(spec["hosts"], json!([HOST]));
    let route = &spec["http"][0];
    let (prefix, to) =
        (&route["match"][0]["uri"]["prefix"], &route["route"][0]["destination"]["host"]);
    Ok(format!("{}; {prefix} on {} goes to {to}", in_state(plane, "Ready").await?, spec["hosts"]))
}

pub async fn tour(stage: &mut Stage) -> Result<()> {
    let identity = stage.introduce(&CONTROLLER, "keeps an Istio route for each Watcher").await?;
    stage.launch(&CONTROLLER, &identity, |command| command)?;
    let plane = &stage.plane.clone();

    plane.create(&watcher()).await?;
    stage.show("A Watcher is created before its Gateway.", async || warned(plane).await).await?;

    let gateway = json!({
        "apiVersion": GATEWAY.0, "kind": GATEWAY.1,
        "metadata": {"name": "public", "labels": {"gateway": "public"}},
        "spec": {"servers": [{"hosts": [HOST]}]},
    });
    plane.create(&gateway).await?;
    stage
        .show("The Gateway appears, and so does a VirtualService.", async || routed(plane).await)
        .await?;

    let edited = plane.patch(SERVICE, KEY, &json!({"spec": {"hosts": ["wrong.example"]}})).await?;
    let step = format!("Its hosts are set to {}, and repaired.", edited["spec"]["hosts"]);
    stage.show(&step, async || routed(plane).await).await?;

    plane.delete(WATCHER, KEY).await?;
    stage
        .show("The Watcher is deleted. Its finalizer takes the route with it.", async || {
            let (watchers, routes) =
                (plane.list(WATCHER, None).await?, plane.list(SERVICE, None).await?);
            ensure!(watchers.is_empty() && routes.is_empty());
            Ok(format!("{} Watchers, {} VirtualServices", watchers.len(), routes.len()))
        })
        .await?;

    plane.create(&watcher()).await?;
    stage.show("It is created again.", async || routed(plane).await).await?;
    stage.keep(identity);
    Ok(())
}
