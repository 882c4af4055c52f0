//! The testkit against a real API server.

mod identities;
mod objects;

use serde_json::{Value, json};
use watchkeep_testkit::{Kind, Pool};

type Outcome = watchkeep_testkit::Check;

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
