use std::{num::NonZeroU32, path::PathBuf, time::Duration};

use clap::Args;

use super::{
    invocation::Invocation,
    values::{self, Address},
};
use crate::SetupError;

/// The standard flags of a controller process.
///
/// [`Manager::from_args`](crate::Manager::from_args) reads them. To add flags, flatten this into your own clap parser:
/// see [`flags::parse`](crate::flags::parse). To configure the manager in code, change the fields of `Settings::default()`.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
#[group(id = Settings::GROUP)]
#[non_exhaustive]
pub struct Settings {
    /// The kubeconfig. Default: those in KUBECONFIG, the home folder's, then in-cluster credentials
    #[arg(long, value_name = "FILE", help_heading = "Connection")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context. Default: its current one
    #[arg(long, value_name = "NAME", help_heading = "Connection")]
    pub context: Option<String>,
    /// Requests per second to each API server. Streaming lists count, but not other watches or Lease calls
    #[arg(long, value_name = "RATE", default_value = "50", value_parser = values::rate, help_heading = "Connection")]
    pub kube_api_qps: f64,
    /// Requests that may be sent at once after a quiet spell
    #[arg(long, value_name = "N", default_value = "100", help_heading = "Connection")]
    pub kube_api_burst: NonZeroU32,
    /// A connection that goes silent is replaced within this time
    #[arg(long, value_name = "DURATION", default_value = "25s", value_parser = values::period, help_heading = "Connection")]
    pub silence_timeout: Duration,
    /// Waits between failed lists and watches double up to this, plus up to as much again at random
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::period, help_heading = "Connection")]
    pub watch_max_delay: Duration,
    /// The largest object or watch event that is read. A larger one is unreadable
    #[arg(long, value_name = "BYTES", default_value = "16777216", help_heading = "Connection")]
    pub max_object_size: usize,
    /// List and watch every kind as JSON
    #[arg(long, help_heading = "Connection")]
    pub disable_protobuf: bool,
    /// List in pages, without trying a streaming list first
    #[arg(long, help_heading = "Connection")]
    pub disable_streaming_lists: bool,

    /// Watch only these namespaces, with commas between. Default: all
    #[arg(long = "namespace", value_name = "NAMESPACE", value_delimiter = ',', value_parser = listed_namespace, help_heading = "Scope")]
    pub namespaces: Vec<String>,
    /// Store nothing: send each write as a dry run, and log what it would change
    #[arg(long, help_heading = "Scope")]
    pub dry_run: bool,

    /// Where /metrics listens; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8080", help_heading = "Endpoints")]
    pub metrics_bind_address: Address,
    /// Serve /metrics over TLS, to callers that the cluster allows to get that path
    #[arg(long, help_heading = "Endpoints")]
    pub metrics_secure: bool,
    /// A folder with the tls.crt and tls.key of a secure /metrics. Default: a self-signed certificate
    #[arg(long, value_name = "FOLDER", help_heading = "Endpoints")]
    pub metrics_cert_dir: Option<PathBuf>,
    /// Where /healthz and /readyz listen; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8081", help_heading = "Endpoints")]
    pub health_probe_bind_address: Address,
    /// Where /debug/queues and /debug/informers listen. They show object names, without authentication
    #[arg(long, value_name = "ADDRESS", default_value = "0", help_heading = "Endpoints")]
    pub debug_bind_address: Address,
    /// The Pod's UID, without which it answers neither `explain` nor `log-level`. The manifests set it
    #[arg(long, value_name = "UID", help_heading = "Endpoints")]
    pub pod_uid: Option<String>,

    /// Where webhooks listen, if the program has any; 0 for nowhere
    #[cfg(feature = "webhooks")]
    #[arg(long, value_name = "ADDRESS", default_value = ":9443", help_heading = "Webhooks")]
    pub webhook_bind_address: Address,
    /// A folder with their tls.crt and tls.key. Default: the program makes and rotates its own
    #[cfg(feature = "webhooks")]
    #[arg(long, value_name = "FOLDER", help_heading = "Webhooks")]
    pub webhook_cert_dir: Option<PathBuf>,
    /// How often the program replaces its own certificate authority
    #[cfg(feature = "webhooks")]
    #[arg(long, value_name = "DURATION", default_value = "2160h", value_parser = values::period, help_heading = "Webhooks")]
    pub webhook_ca_rotation: Duration,
    /// After SIGTERM, webhooks are served until no request has come for this long
    #[cfg(feature = "webhooks")]
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = values::duration, help_heading = "Webhooks")]
    pub webhook_drain_period: Duration,
    /// Names the Pod's template, so that a restart is not taken for a new release. The manifests set it
    #[cfg(feature = "webhooks")]
    #[arg(long, value_name = "NAME", help_heading = "Webhooks")]
    pub webhook_revision: Option<String>,
    /// The name that the manifests gave the webhook configurations, before any renaming by kustomize. They set it
    #[cfg(feature = "webhooks")]
    #[arg(long, value_name = "NAME.NAMESPACE", help_heading = "Webhooks")]
    pub webhook_configuration: Option<String>,

    /// Objects rewritten in a second after a CRD's storage version has changed; 0 for none
    #[arg(long, value_name = "N", default_value = "20", help_heading = "Storage migration")]
    pub storage_migration_rate: u32,
    /// The wait before that begins, in which every API server must take up the CRD
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration, help_heading = "Storage migration")]
    pub storage_migration_delay: Duration,

    /// Sync only while holding a Lease, so that several replicas can run
    #[arg(long, help_heading = "Leader election")]
    pub leader_elect: bool,
    /// Hash keys into this many partitions, and spread those over the replicas. 64 is a good value
    #[arg(long, value_name = "N", help_heading = "Leader election")]
    pub partitions: Option<u16>,
    /// The Lease's name. Default: derived from the shard, and the program's name or else its controllers
    #[arg(long, value_name = "NAME", help_heading = "Leader election")]
    pub leader_election_id: Option<String>,
    /// The Lease's namespace. Default: the Pod's, or the kubeconfig context's
    #[arg(long, value_name = "NAMESPACE", help_heading = "Leader election")]
    pub leader_election_namespace: Option<String>,
    /// How long a standby waits for an unchanged Lease before taking it
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = values::period, help_heading = "Leader election")]
    pub leader_elect_lease_duration: Duration,
    /// How long a leader goes on without renewing
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::period, help_heading = "Leader election")]
    pub leader_elect_renew_deadline: Duration,
    /// The time between attempts to take or renew the Lease
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = values::period, help_heading = "Leader election")]
    pub leader_elect_retry_period: Duration,

    /// The wait before a key's first retry, which then doubles. Default: each controller's own
    #[arg(long, value_name = "DURATION", value_parser = values::period, help_heading = "Syncs")]
    pub failure_base_delay: Option<Duration>,
    /// The longest wait between a key's retries. Default: each controller's own
    #[arg(long, value_name = "DURATION", value_parser = values::period, help_heading = "Syncs")]
    pub failure_max_delay: Option<Duration>,
    /// Retries per second across a controller's keys. Default: each controller's own
    #[arg(long, value_name = "RATE", value_parser = values::rate, help_heading = "Syncs")]
    pub rate_limiter_frequency: Option<f64>,
    /// Retries allowed at once after a quiet spell. Default: each controller's own
    #[arg(long, value_name = "N", help_heading = "Syncs")]
    pub rate_limiter_burst: Option<NonZeroU32>,
    /// A sync that takes longer is cancelled, and fails
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = values::period, help_heading = "Syncs")]
    pub sync_timeout: Duration,
    /// How long running syncs may go on after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = values::duration, help_heading = "Syncs")]
    pub graceful_shutdown_timeout: Duration,

    #[command(flatten)]
    pub(crate) invocation: Invocation,
}

fn listed_namespace(text: &str) -> Result<String, values::InvalidValue> {
    values::namespace(text.trim())
}

impl Default for Settings {
    fn default() -> Self {
        values::defaults()
    }
}

impl Settings {
    /// Marks the clap command that has these flags.
    pub(super) const GROUP: &str = "watchkeep-settings";

    /// The defaults, but with no endpoint listening.
    pub fn without_endpoints() -> Self {
        let off = Address::Off;
        Self {
            metrics_bind_address: off,
            health_probe_bind_address: off,
            #[cfg(feature = "webhooks")]
            webhook_bind_address: off,
            ..Self::default()
        }
    }

    /// The same for a plan, which is a dry run that listens nowhere and takes no Lease.
    pub(crate) fn for_plan(self) -> Self {
        let off = Address::Off;
        Self {
            dry_run: true,
            metrics_bind_address: off,
            health_probe_bind_address: off,
            debug_bind_address: off,
            ..self
        }
    }

    pub(crate) fn check(&self) -> Result<(), SetupError> {
        let require = |holds: bool, flag, problem: &str| {
            holds.then_some(()).ok_or_else(|| SetupError::Setting { flag, problem: problem.into() })
        };
        require(self.kube_api_qps >= 0.001, "--kube-api-qps", "must be at least 0.001")?;
        let second = Duration::from_secs(1);
        require(self.silence_timeout >= second, "--silence-timeout", "must be at least 1s")?;
        require(self.max_object_size >= 1024, "--max-object-size", "must be at least 1024")?;
        require(
            self.failure_base_delay
                .zip(self.failure_max_delay)
                .is_none_or(|(base, max)| base <= max),
            "--failure-base-delay",
            "must not exceed --failure-max-delay",
        )?;
        require(
            self.metrics_secure || self.metrics_cert_dir.is_none(),
            "--metrics-cert-dir",
            "needs --metrics-secure",
        )?;
        #[cfg(feature = "webhooks")]
        require(
            self.webhook_ca_rotation >= second,
            "--webhook-ca-rotation",
            "must be at least 1s",
        )?;
        require(
            self.partitions.is_none_or(|count| (1..=1024).contains(&count)),
            "--partitions",
            "must be from 1 to 1024",
        )?;
        require(
            self.leader_elect || self.partitions.is_none(),
            "--partitions",
            "needs --leader-elect",
        )?;
        // The Lease stores whole seconds, so it is the rounded-down duration that must exceed the deadline.
        let published = Duration::from_secs(self.leader_elect_lease_duration.as_secs());
        require(
            published > self.leader_elect_renew_deadline,
            "--leader-elect-lease-duration",
            "in whole seconds, must exceed --leader-elect-renew-deadline",
        )?;
        require(
            self.leader_elect_renew_deadline > self.leader_elect_retry_period.mul_f64(1.2),
            "--leader-elect-renew-deadline",
            "must exceed 1.2 times --leader-elect-retry-period",
        )?;
        let names = [
            ("--leader-election-id", self.leader_election_id.as_deref().map(values::name)),
            (
                "--leader-election-namespace",
                self.leader_election_namespace.as_deref().map(values::namespace),
            ),
        ];
        let namespaces =
            self.namespaces.iter().map(|name| ("--namespace", Some(values::namespace(name))));
        names.into_iter().chain(namespaces).try_for_each(|(flag, checked)| match checked {
            Some(Err(problem)) => Err(SetupError::Setting { flag, problem: problem.to_string() }),
            _ => Ok(()),
        })
    }
}
