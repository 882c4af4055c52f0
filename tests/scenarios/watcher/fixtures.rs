//! Watchers and Gateways, and waits for what the controller makes of them.

use serde_json::{Value, json};
use watchkeep::Key;
use watchkeep_testkit::{ControlPlane, Kind, ensure, ensure_eq, eventually};

use crate::harness::{Operator, Outcome, Stage};

pub const WATCHER: Kind = ("operator.kyma-project.io/v1beta2", "Watcher");
pub const GATEWAY: Kind = ("networking.istio.io/v1beta1", "Gateway");
pub const SERVICE: Kind = ("networking.istio.io/v1beta1", "VirtualService");
pub const EVENT: Kind = ("v1", "Event");
pub const KINDS: [Kind; 3] = [WATCHER, GATEWAY, SERVICE];

pub const FINALIZER: &str = "operator.kyma-project.io/watcher";
pub const MANAGED_BY: &str = "operator.kyma-project.io/managed-by";
pub const OWNED_BY: &str = "operator.kyma-project.io/owned-by";
pub const G: &str = "kcp/gw";
pub const W: &str = "kcp/w";

/// With these, only an event can bring a Watcher's next sync about in time.
pub const NO_TIMERS: [&str; 3] =
    ["--watcher-requeue-success-interval=1h", "--failure-base-delay=1h", "--failure-max-delay=1h"];

/// All routes are in one namespace, and all Gateways in another.
pub const SHARED_NAMESPACES: [&str; 2] =
    ["--virtual-service-namespace=default", "--istio-gateway-namespace=kcp"];

pub async fn stage() -> Outcome<Stage> {
    Stage::new("watcher", &KINDS).await
}

pub fn object(kind: Kind, key: &str, labels: Value, spec: Value) -> Value {
    let key = Key::from(key);
    let metadata = json!({"namespace": key.namespace(), "name": key.name(), "labels": labels});
    json!({"apiVersion": kind.0, "kind": kind.1, "metadata": metadata, "spec": spec})
}

/// With the label `gw=a`.
pub fn gateway(key: &str, hosts: &[&str]) -> Value {
    object(GATEWAY, key, json!({"gw": "a"}), json!({"servers": [{"hosts": hosts}]}))
}

/// It selects `gw=a`.
pub fn watcher(key: &str) -> Value {
    let spec = json!({
        "serviceInfo": {"name": "events", "namespace": "kcp", "port": 8082},
        "gateway": {"selector": {"matchLabels": {"gw": "a"}}},
        "labelsToWatch": {"watched": "yes"},
        "resourceToWatch": {"group": "", "version": "v1", "resource": "secrets"},
        "field": "spec",
    });
    object(WATCHER, key, json!({MANAGED_BY: "klm"}), spec)
}

/// Creates an object, and its namespace if need be.
pub async fn create(plane: &ControlPlane, object: &Value) -> Outcome<Value> {
    plane.ensure_namespace(object["metadata"]["namespace"].as_str().unwrap()).await?;
    Ok(plane.create(object).await?)
}

/// Waits until the object has `expected` at this JSON pointer, and returns the object.
pub async fn has(
    plane: &ControlPlane,
    kind: Kind<'_>,
    key: &str,
    at: &str,
    expected: Value,
) -> Value {
    eventually(&format!("{} {key} has the expected {at}", kind.1), async || {
        let object = plane.get(kind, key).await?.ok_or("it is absent")?;
        ensure_eq!(object.pointer(at), Some(&expected));
        Ok(object)
    })
    .await
}

pub async fn gone(plane: &ControlPlane, kind: Kind<'_>, key: &str) {
    eventually(&format!("{} {key} is gone", kind.1), async || {
        ensure_eq!(plane.get(kind, key).await?, None::<Value>);
        Ok(())
    })
    .await;
}

/// Waits until the current generation is `Ready` or `Error`, with the condition to match.
pub async fn reaches(plane: &ControlPlane, key: &str, state: &str) -> Value {
    let (holds, message) = match state {
        "Ready" => ("True", "VirtualService is configured"),
        _ => ("False", "VirtualService is not configured"),
    };
    eventually(&format!("Watcher {key} is {state}"), async || {
        let watcher = plane.get(WATCHER, key).await?.ok_or("it is absent")?;
        let expected = json!({
            "state": state,
            "observedGeneration": watcher["metadata"]["generation"],
            "conditions": [{
                "type": "VirtualService", "status": holds, "reason": "Ready", "message": message,
                "lastTransitionTime": watcher["status"]["conditions"][0]["lastTransitionTime"],
            }],
        });
        ensure_eq!(watcher["status"], expected);
        Ok(watcher)
    })
    .await
}

/// The Events about a stored Watcher.
pub async fn events(plane: &ControlPlane, watcher: &Value) -> Outcome<Vec<Value>> {
    let mut events = plane.list(EVENT, watcher["metadata"]["namespace"].as_str()).await?;
    events.retain(|event| event["involvedObject"]["uid"] == watcher["metadata"]["uid"]);
    Ok(events)
}

/// Waits for a Warning with exactly this message, or with this start if it ends in `…`.
pub async fn warned(plane: &ControlPlane, watcher: &Value, reason: &str, message: &str) -> Value {
    let fits =
        |text: &str| message.strip_suffix('…').map_or(text == message, |m| text.starts_with(m));
    eventually(&format!("there is an Event {reason}: {message}"), async || {
        let events = events(plane, watcher).await?;
        let found = events
            .iter()
            .find(|e| e["reason"] == reason && e["message"].as_str().is_some_and(fits));
        let found = found.ok_or_else(|| format!("only {}", json!(events)))?;
        ensure!(found["type"] == "Warning" && found["source"]["component"] == "watcher", "{found}");
        Ok(found.clone())
    })
    .await
}

/// Waits for the state `Error`, and the Event that explains it.
pub async fn fails(plane: &ControlPlane, key: &str, message: &str) -> Value {
    let watcher = reaches(plane, key, "Error").await;
    warned(plane, &watcher, "WatcherStatusUpdate", message).await;
    watcher
}

/// A running controller, a Gateway, and the VirtualService of a Ready Watcher.
pub async fn converged(flags: &[&str]) -> Outcome<(Stage, Operator, Value)> {
    let stage = stage().await?;
    create(&stage.plane, &gateway(G, &["a.example"])).await?;
    create(&stage.plane, &watcher(W)).await?;
    let operator = stage.launch().args([NO_TIMERS[0]]).args(flags).start().await?;
    reaches(&stage.plane, W, "Ready").await;
    let service = stage.plane.get(SERVICE, W).await?.expect("Ready means that it exists");
    Ok((stage, operator, service))
}
