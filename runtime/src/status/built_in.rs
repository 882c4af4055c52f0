//! The rules of kstatus for built-in kinds.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    apps::v1::{DaemonSetStatus, DeploymentStatus, ReplicaSetStatus, StatefulSetStatus},
    batch::v1::JobStatus,
    core::v1::{PersistentVolumeClaimStatus, PodStatus},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Result, Value, value::RawValue};

use super::Health::{self, Current, Failed, InProgress};
use crate::conditions::{
    Condition,
    ConditionStatus::{self, False, True},
};

/// How long a Pod may be unschedulable before it counts as failed.
const SCHEDULING_TIME: SignedDuration = SignedDuration::from_secs(15);

pub(super) struct Judge<'a> {
    pub spec: Option<&'a RawValue>,
    pub status: &'a Value,
    pub conditions: &'a [Condition],
    /// Whether it has a generation, and a status that names it.
    pub is_observed: bool,
    pub created: Option<Timestamp>,
}

/// The few fields of the specs that matter, which spares decoding a Pod template.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    replicas: Option<i32>,
    progress_deadline_seconds: Option<i32>,
    update_strategy: Option<k8s_openapi::api::apps::v1::StatefulSetUpdateStrategy>,
    #[serde(rename = "type")]
    type_: Option<String>,
    #[serde(rename = "clusterIP")]
    cluster_ip: Option<String>,
}

/// A condition's message, or what there is in its place.
pub(super) fn why(condition: &Condition) -> String {
    let mut texts = [&condition.message, &condition.reason].into_iter().flatten();
    let text = texts.find(|text| !text.is_empty()).cloned();
    text.unwrap_or_else(|| format!("{} is {:?}", condition.type_, condition.status))
}

fn fewer(count: impl Into<Option<i32>>, wanted: i32, what: &str) -> Option<String> {
    let count = count.into().unwrap_or(0);
    (count < wanted).then(|| format!("{count} of {wanted} {what}"))
}

fn surplus(count: impl Into<Option<i32>>, wanted: i32) -> Option<String> {
    let extra = count.into().unwrap_or(0).saturating_sub(wanted);
    (extra > 0).then(|| format!("old replicas have yet to end: {extra}"))
}

fn unless(is_fine: bool, problem: &str) -> Option<String> {
    (!is_fine).then(|| problem.into())
}

/// The first problem is the one that is named.
fn progress(problems: impl IntoIterator<Item = Option<String>>) -> Health {
    problems.into_iter().flatten().next().map_or(Current, InProgress)
}

impl Judge<'_> {
    /// `None` for a kind that has no rules of its own.
    pub fn by_kind(&self, group: &str, kind: &str) -> Result<Option<Health>> {
        Ok(Some(match (group, kind) {
            ("apps", "Deployment") => self.deployment(self.spec()?, self.status()?),
            ("apps", "StatefulSet") => stateful_set(self.spec()?, self.status()?),
            ("apps", "ReplicaSet") => self.replica_set(self.spec()?, self.status()?),
            ("apps", "DaemonSet") => self.daemon_set(self.status()?),
            ("batch", "Job") => self.job(self.status()?),
            ("", "Pod") => self.pod(self.status()?),
            ("", "Service") => service(self.spec()?),
            ("", "PersistentVolumeClaim") => claim(self.status()?),
            ("apiextensions.k8s.io", "CustomResourceDefinition") => self.crd(),
            ("", "ConfigMap" | "Secret")
            | ("batch", "CronJob")
            | ("policy", "PodDisruptionBudget") => Current,
            _ => return Ok(None),
        }))
    }

    fn spec<T: Default + DeserializeOwned>(&self) -> Result<T> {
        self.spec.map_or_else(|| Ok(T::default()), T::deserialize)
    }

    fn status<T: Default + DeserializeOwned>(&self) -> Result<T> {
        Ok(Option::deserialize(self.status)?.unwrap_or_default())
    }

    fn find(&self, type_: &str, status: ConditionStatus) -> Option<&Condition> {
        self.conditions.iter().find(|one| one.type_ == type_ && one.status == status)
    }

    fn deployment(&self, spec: Spec, status: DeploymentStatus) -> Health {
        let progressing = |reason| {
            let mut all = self.conditions.iter();
            all.find(|one| one.type_ == "Progressing" && one.reason.as_deref() == Some(reason))
        };
        if let Some(overdue) = progressing("ProgressDeadlineExceeded") {
            return Failed(why(overdue));
        }
        // With no deadline, the controller sets no such condition.
        let has_rolled_out = spec.progress_deadline_seconds.is_none_or(|time| time == i32::MAX)
            || progressing("NewReplicaSetAvailable").is_some_and(|done| done.status == True);
        let (wanted, updated) = (spec.replicas.unwrap_or(1), status.updated_replicas.unwrap_or(0));
        progress([
            fewer(status.replicas, wanted, "replicas exist"),
            fewer(updated, wanted, "replicas are updated"),
            surplus(status.replicas, wanted),
            fewer(status.available_replicas, updated, "replicas are available"),
            fewer(status.ready_replicas, wanted, "replicas are ready"),
            unless(has_rolled_out, "its new ReplicaSet is not available"),
            unless(self.find("Available", True).is_some(), "it is not available"),
        ])
    }

    fn replica_set(&self, spec: Spec, status: ReplicaSetStatus) -> Health {
        let wanted = spec.replicas.unwrap_or(1);
        progress([
            self.find("ReplicaFailure", True).map(why),
            fewer(status.fully_labeled_replicas, wanted, "replicas have its labels"),
            fewer(status.available_replicas, wanted, "replicas are available"),
            fewer(status.ready_replicas, wanted, "replicas are ready"),
            surplus(status.replicas, wanted),
        ])
    }

    fn daemon_set(&self, status: DaemonSetStatus) -> Health {
        let is_counted = !self.status["desiredNumberScheduled"].is_null();
        let wanted = status.desired_number_scheduled;
        progress([
            unless(self.is_observed && is_counted, "its controller has not yet seen it"),
            fewer(status.current_number_scheduled, wanted, "Pods are scheduled"),
            fewer(status.updated_number_scheduled, wanted, "Pods are updated"),
            fewer(status.number_available, wanted, "Pods are available"),
            fewer(status.number_ready, wanted, "Pods are ready"),
        ])
    }

    fn job(&self, status: JobStatus) -> Health {
        let holding = self.conditions.iter().filter(|condition| condition.status == True);
        let mut ends = holding.filter_map(|condition| match &*condition.type_ {
            "Complete" => Some(Current),
            "Failed" => Some(Failed(why(condition))),
            _ => None,
        });
        let running = || progress([unless(status.start_time.is_some(), "it has not started")]);
        ends.next().unwrap_or_else(running)
    }

    fn pod(&self, status: PodStatus) -> Health {
        match status.phase.as_deref().unwrap_or_default() {
            "Succeeded" | "Failed" => Current,
            "Running" if self.find("Ready", True).is_some() => Current,
            "Running" => {
                let crashing = status.container_statuses.iter().flatten().find(|container| {
                    let waiting = container.state.as_ref().and_then(|state| state.waiting.as_ref());
                    waiting.is_some_and(|wait| wait.reason.as_deref() == Some("CrashLoopBackOff"))
                });
                match crashing {
                    Some(container) => {
                        Failed(format!("the container {} keeps crashing", container.name))
                    }
                    None => InProgress("it is running, but not ready".into()),
                }
            }
            "Pending" => {
                let is_new = self
                    .created
                    .is_some_and(|at| Timestamp::now().duration_since(at) < SCHEDULING_TIME);
                let unscheduled = self.find("PodScheduled", False);
                match unscheduled.filter(|one| one.reason.as_deref() == Some("Unschedulable")) {
                    Some(condition) if is_new => InProgress(why(condition)),
                    Some(condition) => Failed(why(condition)),
                    None => InProgress("it is pending".into()),
                }
            }
            "" => InProgress("it has no phase yet".into()),
            phase => Health::Unknown(format!("its phase is {phase}")),
        }
    }

    fn crd(&self) -> Health {
        let mut verdicts = self.conditions.iter().filter_map(|condition| {
            match (&*condition.type_, &condition.status, condition.reason.as_deref()) {
                ("Established", True, _) => Some(Current),
                ("Established", False, Some("Installing")) => None,
                ("Established" | "NamesAccepted", False, _) => Some(Failed(why(condition))),
                _ => None,
            }
        });
        verdicts.next().unwrap_or_else(|| InProgress("it is not yet established".into()))
    }
}

fn stateful_set(spec: Spec, status: StatefulSetStatus) -> Health {
    let (wanted, strategy) = (spec.replicas.unwrap_or(1), spec.update_strategy.unwrap_or_default());
    if strategy.type_.as_deref() == Some("OnDelete") {
        return Current;
    }
    let update = match strategy.rolling_update.and_then(|update| update.partition) {
        Some(kept) => {
            fewer(status.updated_replicas, wanted.saturating_sub(kept), "replicas are updated")
        }
        None => fewer(status.current_replicas, wanted, "replicas are current").or(unless(
            status.current_revision == status.update_revision,
            "its update has not ended",
        )),
    };
    progress([
        fewer(status.replicas, wanted, "replicas exist"),
        fewer(status.ready_replicas, wanted, "replicas are ready"),
        surplus(status.replicas, wanted),
        update,
    ])
}

fn service(spec: Spec) -> Health {
    let has_address = spec.cluster_ip.is_some_and(|address| !address.is_empty());
    let is_balanced = spec.type_.as_deref() == Some("LoadBalancer");
    progress([unless(has_address || !is_balanced, "it has no cluster IP")])
}

fn claim(status: PersistentVolumeClaimStatus) -> Health {
    progress([unless(status.phase.as_deref() == Some("Bound"), "it is not bound")])
}
