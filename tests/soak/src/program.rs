//! What the soak runs, and with which flags.

use std::fmt;

/// Of the Leases, and in a cluster of the binary's Deployments.
pub const NAMESPACE: &str = "watchkeep-soak";
/// The name of the examples' program, and its namespace.
pub const EXAMPLES: &str = "soak-operators";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Program {
    /// The binary with all five controllers, under one leader.
    Controllers,
    /// `examples/soak-operators.rs`. One replica, as a local webhook has one port.
    Examples,
    /// The binary with `klusterlet` in partitions. It is on the admin cluster, where no other runs that controller.
    Partitions,
}

/// The election's timings.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Quick,
    /// A Lease that outlasts any fault.
    Steady,
}

impl Program {
    pub const ALL: [Self; 3] = [Self::Controllers, Self::Examples, Self::Partitions];

    pub fn replicas(self) -> usize {
        match self {
            Self::Controllers => 2,
            Self::Examples => 1,
            Self::Partitions => 3,
        }
    }

    /// The arguments that are the same in a process and in a Pod.
    pub fn arguments(self, pace: Pace) -> String {
        let election = |lease, renew, retry| {
            format!(
                "run --leader-elect --leader-elect-lease-duration={lease} \
                 --leader-elect-renew-deadline={renew} --leader-elect-retry-period={retry}"
            )
        };
        // As in the settings of the five controllers.
        let watches = "--log-format=json --watch-max-delay=500ms --silence-timeout=5s";
        match self {
            Self::Controllers if pace == Pace::Quick => election("8s", "6s", "1s"),
            // A leader whose caches fail for five retry periods would hand over, and exit.
            Self::Controllers => election("15m", "14m", "15s"),
            // No fault outlasts 30 retries at this delay, so no key is dropped.
            Self::Examples => format!("{watches} --failure-max-delay=4s"),
            Self::Partitions => format!(
                "{} {watches} --controllers=klusterlet --kube-api-qps=500 --leader-election-id={NAMESPACE}",
                match pace {
                    Pace::Quick => election("5s", "3500ms", "500ms"),
                    Pace::Steady => election("15m", "14m", "500ms"),
                }
            ),
        }
    }

    /// The command that prints the manifests of the examples or the partitions.
    pub fn manifests(self, image: &str) -> String {
        let (namespace, more) = match self {
            Self::Examples => (EXAMPLES, ""),
            // Their number does not change the roles.
            _ => (NAMESPACE, "--partitions=2"),
        };
        let arguments = self.arguments(Pace::Quick);
        format!("manifests --namespace={namespace} --image={image} -- {arguments} {more}")
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Controllers => "controllers",
            Self::Examples => "examples",
            Self::Partitions => "partitions",
        })
    }
}
