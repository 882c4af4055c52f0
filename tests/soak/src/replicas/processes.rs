//! Replicas as processes of this machine.

use std::{os::unix::process::ExitStatusExt, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use watchkeep_testkit::{
    Access, ControlPlane, Fault, HttpProxy, Match, Process, Rule, Signal, TcpProxy, http_get,
};

use super::{PAGE_DEADLINE, Replicas};
use crate::{
    binary::Binary,
    checks::log::{Endpoint, Log},
    program::Program,
    record::{Facts, Record},
};

const SIGKILL: i32 = 9;

/// How the processes reach their API server.
pub enum Route {
    /// All by this kubeconfig.
    Shared(PathBuf),
    /// Each through proxies of its own.
    Own(ControlPlane, Access),
}

pub struct Processes {
    program: Program,
    binary: Binary,
    released: Option<Binary>,
    route: Route,
    /// What only a process needs.
    local_arguments: Vec<String>,
    state: Mutex<State>,
    /// Held while a replica is started or retired, so that two callers do not both do it.
    adjusting: tokio::sync::Mutex<()>,
    record: Arc<Record>,
}

#[derive(Default)]
struct State {
    replicas: Vec<Replica>,
    wanted: usize,
    started: u32,
    rollout: u32,
    arguments: String,
    use_released: bool,
}

struct Replica {
    name: String,
    rollout: u32,
    log: Log,
    process: Process,
    read: u64,
    /// SIGTERM or SIGKILL, once it has been sent.
    ended_by: Option<Signal>,
    proxies: Option<Arc<(TcpProxy, HttpProxy)>>,
}

impl Processes {
    pub fn new(program: Program, binary: Binary, route: Route, record: Arc<Record>) -> Self {
        let binds = ["metrics", "health-probe", "debug"];
        Self {
            local_arguments: binds.map(|e| format!("--{e}-bind-address=127.0.0.1:0")).into(),
            released: None,
            state: Mutex::default(),
            adjusting: Default::default(),
            program,
            binary,
            route,
            record,
        }
    }

    pub fn with_argument(mut self, argument: String) -> Self {
        self.local_arguments.push(argument);
        self
    }

    pub fn with_released(self, released: Option<Binary>) -> Self {
        Self { released, ..self }
    }

    fn find<T>(&self, name: &str, read: impl FnOnce(&mut Replica) -> Option<T>) -> Option<T> {
        self.state.lock().replicas.iter_mut().find(|one| one.name == name).and_then(read)
    }

    async fn spawn(&self) -> Result<()> {
        let (kubeconfig, proxies) = match &self.route {
            Route::Shared(kubeconfig) => (kubeconfig.clone(), None),
            Route::Own(plane, access) => {
                let http = HttpProxy::start(plane).await?;
                let tcp = TcpProxy::start(&http).await?;
                (access.clone().via(&tcp).kubeconfig_file()?, Some(Arc::new((tcp, http))))
            }
        };
        let mut state = self.state.lock();
        let released = self.released.as_ref().filter(|_| state.use_released);
        let mut command = released.unwrap_or(&self.binary).command();
        command.args(state.arguments.split_whitespace()).args(&self.local_arguments);
        state.started += 1;
        let replica = Replica {
            process: Process::spawn(command.arg("--kubeconfig").arg(kubeconfig))?,
            name: format!("replica {} of the {}", state.started, self.program),
            rollout: state.rollout,
            log: Log::new(self.program),
            read: 0,
            ended_by: None,
            proxies,
        };
        state.replicas.push(replica);
        Ok(())
    }

    /// Ends the oldest of an earlier rollout, or else the newest, once those that stay are ready.
    async fn retire_one(&self) -> Result<()> {
        let (surplus, current) = {
            let State { replicas, rollout, .. } = &*self.state.lock();
            if replicas.iter().any(|one| one.ended_by.is_some()) {
                return Ok(());
            }
            let surplus = replicas.iter().find(|one| one.rollout != *rollout).or(replicas.last());
            let current = replicas.iter().filter(|one| one.rollout == *rollout);
            (surplus.map(|one| one.name.clone()), Vec::from_iter(current.map(|c| c.name.clone())))
        };
        for name in current {
            if self.page(&name, Endpoint::Probes, "/readyz").await.is_err() {
                return Ok(());
            }
        }
        self.signal(&surplus.unwrap_or_default(), Signal::Term).await
    }
}

impl Replicas for Processes {
    fn names(&self) -> Vec<String> {
        self.state.lock().replicas.iter().map(|replica| replica.name.clone()).collect()
    }

    fn ensure_complete(&self) -> Result<()> {
        let State { replicas, wanted, rollout, .. } = &*self.state.lock();
        let stays = |one: &Replica| one.rollout == *rollout && one.ended_by.is_none();
        let is_complete = replicas.len() == *wanted && replicas.iter().all(stays);
        ensure!(is_complete, "the {} are being replaced", self.program);
        Ok(())
    }

    async fn page(&self, replica: &str, endpoint: Endpoint, path: &str) -> Result<String> {
        let address = self.find(replica, |one| one.log.endpoints.get(&endpoint).copied());
        let address = address.with_context(|| format!("{replica} does not listen"))?;
        let reply = timeout(PAGE_DEADLINE, http_get(address, path)).await;
        let reply = reply.with_context(|| format!("{replica}: {path}"))??;
        ensure!(reply.code == 200, "{replica}: {path}: {}", reply.body.trim());
        Ok(reply.body)
    }

    async fn supervise(&self) -> Result<()> {
        let _alone = self.adjusting.lock().await;
        let (running, wanted, surge) = {
            let mut state = self.state.lock();
            for mut replica in std::mem::take(&mut state.replicas) {
                if replica.check(&mut self.record.facts())? {
                    state.replicas.push(replica);
                }
            }
            let is_rolling = state.replicas.iter().any(|one| one.rollout != state.rollout);
            (state.replicas.len(), state.wanted, usize::from(is_rolling))
        };
        for _ in running..wanted + surge {
            self.spawn().await?;
        }
        if running > wanted { self.retire_one().await } else { Ok(()) }
    }

    async fn roll_out(&self, arguments: &str) -> Result<()> {
        let mut state = self.state.lock();
        (state.arguments, state.rollout) = (arguments.into(), state.rollout + 1);
        Ok(())
    }

    fn use_released(&self, released: bool) {
        self.state.lock().use_released = released;
    }

    async fn scale(&self, count: usize) -> Result<()> {
        self.state.lock().wanted = count;
        Ok(())
    }

    async fn signal(&self, replica: &str, signal: Signal) -> Result<()> {
        self.find(replica, |one| {
            // It may just have ended by itself, which `check` will judge.
            one.process.signal(signal).ok()?;
            matches!(signal, Signal::Term | Signal::Kill).then(|| one.ended_by = Some(signal))
        });
        Ok(())
    }

    async fn cut_off(&self, replica: &str, length: Duration) -> Result<()> {
        if let Some(proxies) = self.find(replica, |one| one.proxies.clone()) {
            proxies.0.disconnect();
            sleep(length).await;
            proxies.0.heal();
        }
        Ok(())
    }

    fn hold_back(&self, replica: &str, resource: &str) -> Option<Rule> {
        let proxies = self.find(replica, |one| one.proxies.clone())?;
        Some(proxies.1.add(Match::path(format!("/{resource}")), Fault::HoldEvents))
    }
}

impl Replica {
    /// Reads what is new in its log, and tells whether it still runs.
    fn check(&mut self, facts: &mut Facts) -> Result<bool> {
        self.proxies.iter().for_each(|proxies| proxies.1.clear_seen());
        let status = self.process.exit_status();
        let bytes = self.process.output_from(self.read)?;
        self.read += bytes.len() as u64;
        self.log.read(&bytes, facts).with_context(|| self.name.clone())?;
        let Some(status) = status else { return Ok(true) };
        let lost_lease = status.code() == Some(1) && self.log.stopped_leading;
        facts.lost_leases += u64::from(lost_lease);
        let as_told = match self.ended_by {
            // One that has only just started cannot catch the signal yet.
            Some(Signal::Term) => status.success() || self.log.endpoints.is_empty(),
            Some(Signal::Kill) => status.signal() == Some(SIGKILL),
            _ => false,
        };
        ensure!(lost_lease || as_told, "{} ended with {status}: {}", self.name, self.log.last_line);
        Ok(false)
    }
}
