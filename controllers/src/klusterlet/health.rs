//! From a Klusterlet's Deployments to its three conditions. No I/O.

use watchkeep::{Key, conditions::Condition};

use super::types::Deployment;

pub const AVAILABLE: &str = "Available";

/// One of a Klusterlet's agents, as the cache shows it.
#[derive(Clone, Copy)]
pub struct Agent<'a> {
    pub key: &'a Key,
    /// `None` only if it does not exist, never because it could not be read.
    pub deployment: Option<&'a Deployment>,
}

/// The conditions, in the order in which they are merged.
pub fn conditions(registration: Agent, work: Agent) -> [Condition; 3] {
    let ready = || {
        let names = [registration.key.name(), work.key.name()].join(",");
        Condition::new(AVAILABLE, true)
            .reason("klusterletAvailable")
            .message(format!("deployments are ready: {names}"))
    };
    [
        registration.outage().or_else(|| work.outage()).unwrap_or_else(ready),
        registration.degraded("RegistrationDesiredDegraded"),
        work.degraded("WorkDesiredDegraded"),
    ]
}

impl Agent<'_> {
    /// `Available=False`, if this agent has no Pod at all.
    fn outage(self) -> Option<Condition> {
        let condition = Condition::new(AVAILABLE, false);
        let Some(deployment) = self.deployment else { return Some(self.missing(condition)) };
        let available = deployment.available();
        (available <= 0).then(|| {
            condition.reason("NoAvailablePods").message(format!(
                "{available} of requested instances are available of deployment {}",
                self.quoted()
            ))
        })
    }

    fn degraded(self, type_: &str) -> Condition {
        let Some(deployment) = self.deployment else {
            return self.missing(Condition::new(type_, true));
        };
        match deployment.replicas() - deployment.available() {
            ..=0 => Condition::new(type_, false)
                .reason("DeploymentsFunctional")
                .message(format!("deployments replicas are desired: {}", deployment.replicas())),
            short => Condition::new(type_, true).reason("UnavailablePods").message(format!(
                "{short} of requested instances are unavailable of deployment {}",
                self.quoted()
            )),
        }
    }

    fn missing(self, condition: Condition) -> Condition {
        condition.reason("GetDeploymentFailed").message(format!(
            "Failed to get deployment {}: deployments.apps {:?} not found",
            self.quoted(),
            self.key.name()
        ))
    }

    fn quoted(self) -> String {
        format!("{:?} {:?}", self.key.namespace().unwrap_or_default(), self.key.name())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pods(available: i32, replicas: i32) -> Value {
        json!({"metadata": {}, "spec": {"replicas": replicas}, "status": {"availableReplicas": available}})
    }

    /// Each condition as "status reason: message". `null` is a missing Deployment.
    fn summary(registration: Value, work: Value) -> [String; 3] {
        let [registration, work]: [Option<Deployment>; 2] =
            [registration, work].map(|json| serde_json::from_value(json).unwrap());
        let conditions = conditions(
            Agent { key: &"ns/r".into(), deployment: registration.as_ref() },
            Agent { key: &"ns/w".into(), deployment: work.as_ref() },
        );
        conditions.map(|c| format!("{:?} {}: {}", c.status, c.reason.unwrap(), c.message.unwrap()))
    }

    #[test]
    fn the_first_agent_without_a_pod_decides_availability() {
        let missing = |name| {
            format!(
                r#"False GetDeploymentFailed: Failed to get deployment "ns" "{name}": deployments.apps "{name}" not found"#
            )
        };
        let empty = |name| {
            format!(
                r#"False NoAvailablePods: 0 of requested instances are available of deployment "ns" "{name}""#
            )
        };
        for (registration, work, expected) in [
            (Value::Null, Value::Null, missing("r")),
            (Value::Null, pods(0, 3), missing("r")),
            (pods(0, 3), Value::Null, empty("r")),
            (pods(3, 3), Value::Null, missing("w")),
            (pods(3, 3), pods(0, 0), empty("w")),
            (pods(1, 3), pods(1, 3), "True klusterletAvailable: deployments are ready: r,w".into()),
        ] {
            assert_eq!(summary(registration, work)[0], expected);
        }
    }

    #[test]
    fn each_agent_is_degraded_by_its_own_shortfall_alone() {
        let fine =
            |n| format!("False DeploymentsFunctional: deployments replicas are desired: {n}");
        let short = |n: i64| {
            format!(
                r#"True UnavailablePods: {n} of requested instances are unavailable of deployment "ns" "w""#
            )
        };
        let missing = r#"True GetDeploymentFailed: Failed to get deployment "ns" "w": deployments.apps "w" not found"#;
        for (work, expected) in [
            (Value::Null, missing.into()),
            (pods(1, 3), short(2)),
            (pods(3, 3), fine(3)),
            (pods(4, 3), fine(3)),
            (pods(0, 0), fine(0)),
            (pods(i32::MIN, i32::MAX), short(u32::MAX.into())),
            (json!({"metadata": {}}), short(1)),
            (json!({"metadata": {}, "spec": {}, "status": {"availableReplicas": 1}}), fine(1)),
        ] {
            assert_eq!(summary(pods(7, 7), work)[1..], [fine(7), expected]);
        }
    }
}
