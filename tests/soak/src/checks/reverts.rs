//! Looks for reverted work. Some Klusterlets have a Deployment that only grows, and their statuses quote its size.

use std::collections::HashMap;

use anyhow::{Result, bail};
use serde_json::{Value, json};

/// Where a Klusterlet's agents are by default.
pub const AGENTS: &str = "open-cluster-management-agent";

/// The work agent of this Klusterlet. It is paused, so that it has no Pods.
pub fn deployment(klusterlet: &str, size: u32) -> Value {
    let (labels, container) = (json!({"app": "a"}), json!({"name": "a", "image": "none"}));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": AGENTS, "name": format!("{klusterlet}-work-agent")},
        "spec": {"paused": true, "replicas": size, "selector": {"matchLabels": labels}, "template": template},
    })
}

#[derive(Default)]
pub struct Sizes {
    largest: HashMap<String, u32>,
    first_revert: Option<String>,
    /// Statuses that quoted a larger size than the one before.
    pub rises: u64,
}

impl Sizes {
    /// Call it with each version of each Klusterlet, in order.
    pub fn saw(&mut self, name: &str, status: &Value) {
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let work = conditions.find(|condition| condition["type"] == "WorkDesiredDegraded");
        let Some(message) = work.and_then(|work| work["message"].as_str()) else { return };
        // A message about a missing Deployment is from before it was created.
        let size = message.split(' ').next().and_then(|word| word.parse().ok()).unwrap_or(0);
        let largest = self.largest.entry(name.into()).or_default();
        self.rises += u64::from(size > *largest);
        if size < *largest {
            let revert = format!("{name} was set back from a size of {largest} to {size}");
            self.first_revert.get_or_insert(revert);
        }
        *largest = size.max(*largest);
    }

    pub fn check(&self) -> Result<()> {
        self.first_revert.iter().try_for_each(|revert| bail!("reverted work: {revert}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_may_be_damaged_or_repeated_but_never_quote_a_smaller_size() {
        let status =
            |text: &str| json!({"conditions": [{"type": "WorkDesiredDegraded", "message": text}]});
        for older in ["2 of requested instances", "Failed to get deployment"] {
            let mut sizes = Sizes::default();
            for seen in [status("3 of requested"), Value::Null, status("3 of requested")] {
                sizes.saw("a", &seen);
            }
            sizes.saw("b", &status(older));
            assert!(sizes.check().is_ok());
            sizes.saw("a", &status(older));
            assert!(sizes.check().is_err());
        }
    }
}
