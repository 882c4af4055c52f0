//! Sets up a cluster for some controllers, and runs the binary on it.

use std::{
    ffi::OsStr,
    net::SocketAddr,
    process::{Command, ExitStatus},
    time::Duration,
};

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::Value;
use watchkeep_testkit::{
    Access, Crds, DEADLINE, HttpProxy, Identity, Kind, Lease, Match, Metrics, Pool, Process, Scope,
    Signal, consistently, ensure, ensure_eq, eventually, free_addr, http_get, parse_yaml,
};

pub type Outcome<T = ()> = anyhow::Result<T>;

pub static POOL: Pool = Pool::new();

/// The binary, with nothing inherited from the tester's environment.
pub fn watchkeep() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_watchkeep"));
    command.env_clear();
    command
}

/// What a subcommand prints.
pub fn printed(args: &[&str]) -> Outcome<String> {
    let output = watchkeep().args(args).output()?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// The roles that `watchkeep rbac` prints, each with its namespace if it has one.
pub fn printed_roles(args: &[&str]) -> Outcome<Vec<(Option<String>, Vec<PolicyRule>)>> {
    let documents = parse_yaml(&printed(&[&["rbac"], args].concat())?)?;
    let role = |role: Value| {
        let namespace = role["metadata"]["namespace"].as_str().map(Into::into);
        Ok((namespace, serde_json::from_value(role["rules"].clone())?))
    };
    documents.into_iter().filter(|document| document["rules"].is_array()).map(role).collect()
}

/// Our minimal CRDs of a controller, or the upstream ones if `WATCHKEEP_TEST_CRDS` says where.
pub fn crds_of(controller: &str) -> Outcome<Crds> {
    Ok(Crds::choose(controller, printed(&["crds", controller])?))
}

/// Shows the watch of its kind a version of an object that the server would have refused to store.
pub async fn send_as_modified(proxy: &HttpProxy, object: &Value) {
    let kind = object["kind"].as_str().expect("an object has a kind").to_lowercase();
    let event = serde_json::json!({"type": "MODIFIED", "object": object}).to_string();
    eventually("a watch is open", async || {
        ensure!(proxy.inject(Match::path(format!("/{kind}s")), &event).await > 0);
        Ok(())
    })
    .await;
}

/// Makes the watches of a kind list again, and miss the events that the proxy holds back.
pub async fn expire_watches(proxy: &HttpProxy, plural: &str) {
    let status = serde_json::json!({
        "kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Expired", "code": 410,
    });
    let event = serde_json::json!({"type": "ERROR", "object": status}).to_string();
    assert!(proxy.inject(Match::path(format!("/{plural}")), &event).await > 0, "no watch is open");
}

/// A cluster of its own with some controllers' CRDs, and an account with exactly their roles.
pub struct Stage {
    controllers: String,
    pub identity: Identity,
    /// Last, so that it is handed on after everything else has gone.
    pub plane: Lease,
}

impl Stage {
    /// `controllers` is as for `--controllers`. No object of the `purged` kinds is left over.
    pub async fn new(controllers: &str, purged: &[Kind<'_>]) -> Outcome<Self> {
        let plane = POOL.lease().await?;
        for controller in controllers.split(',') {
            plane.install_crds(crds_of(controller)?).await?;
        }
        for &kind in purged {
            plane.purge(kind).await?;
        }
        let stage =
            Self { controllers: controllers.into(), identity: plane.identity([]).await?, plane };
        stage.grant_roles(&stage.identity, &[]).await?;
        Ok(stage)
    }

    /// Grants what `watchkeep rbac` prints for the controllers with these further flags.
    pub async fn grant_roles(&self, identity: &Identity, flags: &[&str]) -> Outcome {
        for (namespace, rules) in printed_roles(&[&[&*self.controllers], flags].concat())? {
            if let Some(namespace) = &namespace {
                self.plane.ensure_namespace(namespace).await?;
            }
            identity.grant(namespace.as_ref().map_or(Scope::Cluster, Scope::from), rules).await?;
        }
        Ok(())
    }

    pub fn launch(&self) -> Launch {
        let mut command = watchkeep();
        command.args(["run", "--controllers", &self.controllers, "--watch-max-delay=500ms"]);
        Launch { command, access: self.identity.access() }
    }

    /// Fails if the account sends a write during this time.
    pub async fn assert_no_writes_for(&self, duration: Duration) {
        let before = self.identity.writes().await.expect("the audit log is readable").len();
        consistently(duration, "no write is sent", async || {
            let writes = self.identity.writes().await?;
            ensure!(writes.len() == before, "it sent {:?}", &writes[before..]);
            Ok(())
        })
        .await;
    }
}

/// `watchkeep run`, yet to be started. A later flag overrides an earlier one.
#[must_use]
pub struct Launch {
    command: Command,
    access: Access,
}

impl Launch {
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// As another account, or through a proxy.
    pub fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// Starts it, and waits until it is ready.
    pub async fn start(self) -> Outcome<Operator> {
        let operator = self.spawn()?;
        operator.ready().await;
        Ok(operator)
    }

    /// Checks that it exits 2, with an error that has all these words.
    pub async fn refuses_to_start(self, words: &[&str]) -> Outcome<Operator> {
        let operator = self.spawn()?;
        let code = operator.process.wait(DEADLINE).await?.code();
        let errors = operator.log_lines(&[&["error: "], words].concat());
        assert_eq!((code, errors), (Some(2), 1), "{words:?}: {}", operator.process.output());
        Ok(operator)
    }

    /// Starts it without waiting.
    pub fn spawn(mut self) -> Outcome<Operator> {
        let (metrics, probes, debug) = (free_addr()?, free_addr()?, free_addr()?);
        self.command
            .arg(format!("--metrics-bind-address={metrics}"))
            .arg(format!("--health-probe-bind-address={probes}"))
            .arg(format!("--debug-bind-address={debug}"))
            .arg("--kubeconfig")
            .arg(self.access.kubeconfig_file()?);
        Ok(Operator { process: Process::spawn(&mut self.command)?, metrics, probes, debug })
    }
}

/// A running `watchkeep run`. It is killed when dropped.
pub struct Operator {
    pub process: Process,
    pub metrics: SocketAddr,
    pub probes: SocketAddr,
    pub debug: SocketAddr,
}

impl Operator {
    pub async fn ready(&self) {
        eventually("it is ready", async || {
            self.process.ensure_running()?;
            ensure_eq!(http_get(self.probes, "/readyz").await?.body, "ok\n");
            Ok(())
        })
        .await;
    }

    /// Waits until `/readyz` refuses with all these words.
    pub async fn unready_saying(&self, words: &[&str]) {
        eventually("it says why it is not ready", async || {
            let reply = http_get(self.probes, "/readyz").await?;
            ensure!(
                reply.code == 503 && words.iter().all(|w| reply.body.contains(w)),
                "{}",
                reply.body
            );
            Ok(())
        })
        .await;
    }

    /// The sum of a metric's series with these labels.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Outcome<f64> {
        Ok(Metrics::scrape(self.metrics).await?.sum(name, labels))
    }

    /// Waits until exactly one series of a gauge has these labels, and it has this value.
    pub async fn gauge_reads(&self, name: &str, labels: &[(&str, &str)], value: f64) {
        eventually(&format!("{name}{labels:?} is {value}"), async || {
            ensure_eq!(Metrics::scrape(self.metrics).await?.value(name, labels), Some(value));
            Ok(())
        })
        .await;
    }

    pub async fn syncs(&self) -> Outcome<f64> {
        self.metric("controller_runtime_reconcile_total", &[]).await
    }

    /// Waits until it has synced more than `syncs` times, and is [`idle`](Self::idle).
    pub async fn idle_after(&self, syncs: f64) {
        eventually("it has synced", async || {
            ensure!(self.syncs().await? > syncs);
            Ok(())
        })
        .await;
        self.idle().await;
    }

    /// Waits until no key is waiting, running or failing.
    pub async fn idle(&self) {
        eventually("it is idle", async || {
            let page = http_get(self.debug, "/debug/queues").await?.body;
            let queues: Vec<Value> = serde_json::from_str(&page)?;
            let mut keys = queues.iter().filter_map(|queue| queue["keys"].as_array()).flatten();
            ensure!(keys.all(|key| key["state"] == "scheduled"), "{page}");
            Ok(())
        })
        .await;
    }

    /// Waits for a log line with all these words.
    pub async fn logged(&self, words: &[&str]) {
        eventually(&format!("it logs {words:?}"), async || {
            ensure!(self.log_lines(words) > 0);
            Ok(())
        })
        .await;
    }

    /// How many log lines have all these words.
    pub fn log_lines(&self, words: &[&str]) -> usize {
        self.process.output().lines().filter(|line| words.iter().all(|w| line.contains(w))).count()
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn stop(&self) -> Outcome<ExitStatus> {
        self.process.signal(Signal::Term)?;
        Ok(self.process.wait(DEADLINE).await?)
    }
}
