//! A kind cluster's one node, which is a container of the Docker engine.

use std::{process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    task::JoinHandle,
    time::timeout,
};
use watchkeep_testkit::{Request, Signal};

const DEADLINE: Duration = Duration::from_secs(60);
/// As `cargo kind` sets it.
const AUDIT_LOG: &str = "/var/log/kubernetes/audit.log";

#[derive(Clone)]
pub struct Node(pub String);

/// What becomes of packets to the API server.
#[derive(Clone, Copy)]
pub enum Block {
    Reset,
    Drop,
}

impl Node {
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("docker");
        command.args(["exec", &self.0]).args(line.split_whitespace());
        // In a group of its own, so that Ctrl-C reaches the soak alone.
        command.stdin(Stdio::null()).process_group(0).kill_on_drop(true);
        command
    }

    async fn run(&self, line: &str) -> Result<String> {
        let failed = || format!("`{line}` on {}", self.0);
        let output = timeout(DEADLINE, self.command(line).output()).await;
        let output = output.with_context(failed)?.with_context(failed)?;
        ensure!(
            output.status.success(),
            "{}: {}",
            failed(),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// `container` is an id as a Pod's status gives it. Does nothing to one that has ended.
    pub async fn signal(&self, container: &str, signal: Signal) -> Result<()> {
        let name = match signal {
            Signal::Kill => "SIGKILL",
            Signal::Stop => "SIGSTOP",
            Signal::Cont => "SIGCONT",
            other => bail!("the soak sends no {other:?} to a container"),
        };
        let id = container.trim_start_matches("containerd://");
        let sent = self.run(&format!("ctr -n k8s.io tasks kill --signal {name} {id}")).await;
        match sent {
            Err(error) if self.running().await?.contains(id) => Err(error),
            _ => Ok(()),
        }
    }

    /// Kills the container of this name, such as `etcd`. The kubelet starts it again.
    pub async fn kill(&self, name: &str) -> Result<()> {
        let filter = format!(r#"labels."io.kubernetes.container.name"=={name}"#);
        let all = self.run(&format!("ctr -n k8s.io containers list --quiet {filter}")).await?;
        let running = self.running().await?;
        let id = all.lines().find(|id| running.contains(id));
        self.signal(id.with_context(|| format!("{name} is not running"))?, Signal::Kill).await
    }

    /// The ids of the containers that run, one on each line.
    async fn running(&self) -> Result<String> {
        let tasks = self.run("ctr -n k8s.io tasks list").await?;
        Ok(Vec::from_iter(tasks.lines().filter(|task| task.contains("RUNNING"))).join("\n"))
    }

    /// Keeps an address or a network from the API server.
    pub async fn block(&self, source: &str, how: Block) -> Result<()> {
        self.filter("--insert", source, how).await
    }

    pub async fn unblock(&self, source: &str, how: Block) -> Result<()> {
        self.filter("--delete", source, how).await
    }

    async fn filter(&self, action: &str, source: &str, how: Block) -> Result<()> {
        let target = match how {
            Block::Reset => "REJECT --reject-with tcp-reset",
            Block::Drop => "DROP",
        };
        let rule = format!("INPUT -s {source} -p tcp --dport 6443 -j {target}");
        self.run(&format!("iptables --wait {action} {rule}")).await.map(drop)
    }

    pub fn audit_log(&self) -> Result<AuditLog> {
        let mut tail = self.command(&format!("tail --lines=0 --follow=name --retry {AUDIT_LOG}"));
        let mut tail = tail.stdout(Stdio::piped()).spawn().context("cannot start docker")?;
        let mut lines = BufReader::new(tail.stdout.take().context("no pipe")?).split(b'\n');
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let noted = requests.clone();
        let reader = tokio::spawn(async move {
            let _killed_on_drop = tail;
            while let Ok(Some(line)) = lines.next_segment().await {
                noted.lock().extend(Request::from_audit_line(&line));
            }
        });
        Ok(AuditLog { requests, reader })
    }
}

pub struct AuditLog {
    requests: Arc<Mutex<Vec<(String, Request)>>>,
    reader: JoinHandle<()>,
}

impl AuditLog {
    /// The requests that have ended since the last call, each with its user.
    pub fn take(&self) -> Result<Vec<(String, Request)>> {
        ensure!(!self.reader.is_finished(), "the audit log can no longer be read");
        Ok(std::mem::take(&mut self.requests.lock()))
    }
}

impl Drop for AuditLog {
    fn drop(&mut self) {
        self.reader.abort();
    }
}
