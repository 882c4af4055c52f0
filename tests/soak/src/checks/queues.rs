//! Reads `/debug/queues`.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::HEARTBEAT;

#[derive(Deserialize)]
struct Queue {
    controller: String,
    keys: Vec<Key>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Key {
    key: String,
    state: String,
    retries: u32,
    last_error: Option<String>,
}

/// Fails unless every key is just waiting for its next periodic sync, or is a healthy heartbeat.
pub fn idle(page: &str) -> Result<()> {
    for Queue { controller, keys } in serde_json::from_str::<Vec<Queue>>(page)? {
        for Key { key, state, retries, last_error } in keys {
            let error = last_error.map(|error| format!(": {error}")).unwrap_or_default();
            ensure!(
                (state == "scheduled" || controller == HEARTBEAT) && retries == 0,
                "{controller} still has the key {key:?}, {state} after {retries} retries{error}"
            );
        }
    }
    Ok(())
}
