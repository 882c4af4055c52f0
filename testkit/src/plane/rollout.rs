//! The statuses that Kubernetes' controllers and the kubelet would give to workloads, claims and load balancers.

use serde_json::{Value, json};

use super::{ControlPlane, Kind};
use crate::Result;

/// The statuses through which an object goes after a change.
pub(crate) struct Rollout {
    /// Its controller has seen the change, and only old Pods run. `None` unless the change replaces Pods.
    pub begun: Option<Value>,
    pub finished: Value,
}

impl Rollout {
    /// `None` for an object that gets no status.
    pub fn of(object: &Value) -> Option<Self> {
        let (spec, created) = (&object["spec"], &object["metadata"]["creationTimestamp"]);
        let holds = |type_| json!({"type": type_, "status": "True"});
        let finished = match (object["apiVersion"].as_str()?, object["kind"].as_str()?) {
            ("apps/v1", kind) => return Self::of_workload(kind, object),
            ("batch/v1", "Job") if spec["suspend"] != true => json!({
                "startTime": created,
                "completionTime": created,
                "succeeded": spec["completions"].as_u64().unwrap_or(1),
                "conditions": [holds("SuccessCriteriaMet"), holds("Complete")],
            }),
            ("v1", "Pod") if spec["restartPolicy"] == "Always" => {
                json!({"phase": "Running", "conditions": [holds("Ready")]})
            }
            ("v1", "Pod") => json!({"phase": "Succeeded"}),
            ("v1", "PersistentVolumeClaim") => {
                json!({"phase": "Bound", "capacity": spec["resources"]["requests"]})
            }
            ("v1", "Service") if spec["type"] == "LoadBalancer" => {
                json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}})
            }
            _ => return None,
        };
        Some(Self { begun: None, finished })
    }

    fn of_workload(kind: &str, object: &Value) -> Option<Self> {
        let (spec, old) = (&object["spec"], &object["status"]);
        // A DaemonSet has one node to run on.
        let wanted = spec["replicas"].as_u64().unwrap_or(1);
        let generation = &object["metadata"]["generation"];
        let status = |updated: u64, ready: u64| {
            let mut status = match kind {
                "Deployment" => json!({
                    "replicas": wanted,
                    "updatedReplicas": updated,
                    "readyReplicas": ready,
                    "availableReplicas": ready,
                    "conditions": [
                        {"type": "Available", "status": if ready == wanted { "True" } else { "False" }},
                        {"type": "Progressing", "status": "True", "reason": match updated == wanted {
                            true => "NewReplicaSetAvailable",
                            false => "ReplicaSetUpdated",
                        }},
                    ],
                }),
                "StatefulSet" => json!({
                    "replicas": wanted,
                    "currentReplicas": wanted,
                    "updatedReplicas": updated,
                    "readyReplicas": ready,
                    "availableReplicas": ready,
                    "currentRevision": if updated == wanted { "new" } else { "old" },
                    "updateRevision": "new",
                }),
                "DaemonSet" => json!({
                    "desiredNumberScheduled": wanted,
                    "currentNumberScheduled": wanted,
                    "updatedNumberScheduled": updated,
                    "numberReady": ready,
                    "numberAvailable": ready,
                }),
                "ReplicaSet" => json!({
                    "replicas": wanted,
                    "fullyLabeledReplicas": wanted,
                    "readyReplicas": updated,
                    "availableReplicas": updated,
                }),
                _ => return None,
            };
            status["observedGeneration"] = generation.clone();
            Some(status)
        };
        let strategy = &spec["updateStrategy"];
        let replaces_pods = wanted > 0
            && strategy["type"] != "OnDelete"
            && strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0) < wanted;
        let ready = old["readyReplicas"].as_u64().or(old["numberReady"].as_u64()).unwrap_or(0);
        Some(Self {
            begun: status(0, ready.min(wanted)).filter(|_| replaces_pods),
            finished: status(wanted, wanted)?,
        })
    }
}

impl ControlPlane {
    /// Gives a Deployment the status of a rollout that has ended, as its controller would once the Pods are up.
    pub async fn finish_rollout(&self, key: &str) -> Result<Value> {
        const DEPLOYMENT: Kind = ("apps/v1", "Deployment");
        let deployment = self.get(DEPLOYMENT, key).await?.unwrap_or_default();
        let status = Rollout::of(&deployment).map(|rollout| rollout.finished);
        self.patch_status(DEPLOYMENT, key, &json!({"status": status})).await
    }
}
