//! The testkit against a real API server.

#[cfg(target_os = "linux")]
mod cleanup;
mod http_proxy;
mod identities;
mod metrics;
mod objects;
mod processes;
mod sweep;
mod tcp_proxy;
mod waits;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, ResourceExt, api::WatchEvent};
use serde_json::{Value, json};
use tokio::time::timeout;
use watchkeep_testkit::{Check, DEADLINE, Kind, Pool};

type Outcome = Check;

static POOL: Pool = Pool::new();
const CONFIG_MAP: Kind = ("v1", "ConfigMap");

fn config_map(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}})
}

/// The status code of a call's failure.
fn refusal<T>(result: kube::Result<T>) -> Option<u16> {
    match result {
        Err(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

/// Whether a future is still waiting after a while in which it would normally be done.
async fn is_stuck(future: impl Future) -> bool {
    timeout(Duration::from_millis(400), future).await.is_err()
}

/// A watch of one namespace's ConfigMaps.
struct Watch(BoxStream<'static, kube::Result<WatchEvent<ConfigMap>>>);

impl Watch {
    async fn open(client: &Client, namespace: &str) -> Check<Self> {
        let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
        let version =
            api.list(&Default::default()).await?.metadata.resource_version.unwrap_or_default();
        Ok(Self(api.watch(&Default::default(), &version).await?.boxed()))
    }

    /// The name of the next added object; `None` at a clean end.
    async fn next(&mut self) -> Check<Option<String>> {
        loop {
            match timeout(DEADLINE, self.0.try_next()).await?? {
                Some(WatchEvent::Added(object)) => return Ok(Some(object.name_any())),
                Some(WatchEvent::Error(status)) => return Err(status.message.into()),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }
}
