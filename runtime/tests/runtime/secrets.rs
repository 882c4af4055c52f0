//! Secret values and credentials stay out of everything that a process shows.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::core::{NamespaceResourceScope, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::Level;
use watchkeep::{Controller, Next, Retry, Severity, kubeconfig};
use watchkeep_testkit::{Check, Kind};

use crate::{
    logs::Logs,
    support::{Running, Tally, World, manager_on, settings},
};

const SECRET: Kind = ("v1", "Secret");
const MARKER: &str = "hunter2hunter2h";
const ENCODED: &str = "aHVudGVyMmh1bnRlcjJo";

/// No Secret with data fits this type, and serde's error would quote the value.
#[derive(Clone, Debug, Deserialize, Serialize)]
struct Misfit {
    metadata: ObjectMeta,
    data: BTreeMap<String, u32>,
}

impl k8s_openapi::Resource for Misfit {
    const API_VERSION: &str = "v1";
    const GROUP: &str = "";
    const KIND: &str = "Secret";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "secrets";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for Misfit {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[tokio::test]
async fn no_secret_value_or_token_reaches_a_log_metric_page_or_event() -> Check {
    let world = World::new().await?;
    let secret: Secret = world.create_as("a", json!({"data": {"password": ENCODED}})).await?;
    let identity = world.plane.admin().await?;
    // The server quotes what it cannot parse, which shows that there is something to withhold.
    let bad_patch = json!({"data": {"password": [MARKER]}});
    let refusal = world.patch(SECRET, "a", bad_patch.clone()).await.unwrap_err();
    assert!(refusal.to_string().contains(MARKER), "{refusal}");

    let logs = Logs::capture(Level::TRACE);
    let (manager, errors) = (manager_on(identity.access(), settings()).await?, Tally::new());
    let (misfits, key, hook) = (world.informer::<Misfit>(&manager), world.key("a"), errors.clone());
    let ways = ["cached", "read", "listed", "patched", "invalid", "written"];
    let controller = ways.into_iter().fold(Controller::keyed("c"), Controller::at_start);
    let controller = controller.reads(&misfits).retry(Retry::DropAfter(1));
    let controller =
        controller.on_drop(move |_, error| _ = hook.push(format!("{error} {error:?}")));
    let query = world.here();
    let controller = controller.sync(async move |way, cx| {
        let attempt = async {
            match way {
                "cached" => drop(misfits.get(&key)?),
                "read" => drop(cx.get::<Misfit>(&key).await?),
                "listed" => drop(cx.list::<Misfit>(&query).await?.complete()?),
                "patched" => drop(cx.patch(&secret, &bad_patch).await?),
                "invalid" => drop(cx.patch(&secret, &json!({"type": MARKER})).await?),
                _ => {
                    let misfit =
                        Misfit { metadata: secret.metadata.clone(), data: BTreeMap::new() };
                    cx.patch(&misfit, &json!({})).await?;
                }
            }
            Ok(Next::Done)
        };
        attempt.await.inspect_err(|error: &watchkeep::Error| {
            cx.record(&secret, Severity::Warning, "Failed", error.to_string());
        })
    });
    let running = Running::with(manager, controller);
    let mut shown = errors.reaches(ways.len()).await;
    assert!(shown.iter().any(|error| error.contains("HTTP 422")), "{shown:?}");
    let broken = format!("users: [{{name: u, user: {{token: [{MARKER}]}}}}]");
    let error = kubeconfig::from_untrusted(broken.as_bytes()).await.unwrap_err();
    shown.push(format!("{error} {error:?}"));
    for path in ["/metrics", "/readyz", "/debug/queues", "/debug/informers"] {
        shown.push(running.page(path).await?.body);
    }
    running.stop().await?;
    assert!(!logs.lines("TRACE").is_empty() && !logs.lines("data.password").is_empty());
    shown.extend(logs.lines(""));
    drop(logs);

    let events = world.list(("v1", "Event")).await?;
    assert!(!events.is_empty());
    shown.extend(events.iter().map(ToString::to_string));
    for private in [MARKER, ENCODED, &identity.token()] {
        assert_eq!(shown.iter().find(|text| text.contains(private)), None);
    }
    Ok(())
}
