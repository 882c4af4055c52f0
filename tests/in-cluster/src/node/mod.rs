//! A one-node cluster that runs Pods, inside the [`sandbox`].
//!
//! It has no DNS and no Service routing. The `kubernetes` Service's address is the node's own, and
//! Pods are reached at theirs, as webhooks are by the API server. Any program started through [`Node::command`] is its administrator.

mod control_plane;
mod programs;
pub mod sandbox;
mod worker;

use std::{
    cell::RefCell,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;

pub use self::programs::Programs;
pub use self::worker::SANDBOX_IMAGE;
use crate::process::Run;

/// The bridge's address, as set in `sandbox.sh`.
const ADDRESS: &str = "10.88.0.1";
const NAME: &str = "node";
/// For one condition, on a machine that is busy with other work.
const DEADLINE: Duration = Duration::from_secs(240);
const PAUSE: Duration = Duration::from_millis(500);

pub struct Node {
    programs: Programs,
    daemons: RefCell<Vec<(&'static str, Child)>>,
}

impl Node {
    pub fn new() -> Result<Self> {
        Ok(Self { programs: Programs::find()?, daemons: RefCell::default() })
    }

    /// Returns once Pods can be scheduled.
    pub fn start(&self) -> Result<()> {
        control_plane::start(self)?;
        worker::start(self)
    }

    /// Starts a second API server with objects of its own, and returns a kubeconfig that works in Pods too.
    pub fn start_second_cluster(&self) -> Result<PathBuf> {
        control_plane::start_second(self)
    }

    /// A place for a file, which goes with the node.
    pub fn path(&self, name: &str) -> PathBuf {
        Path::new(sandbox::HOME).join(name)
    }

    pub fn write(&self, name: &str, content: impl ToString) -> Result<PathBuf> {
        let path = self.path(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(&path, content.to_string()).with_context(|| format!("cannot write {path:?}"))?;
        Ok(path)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.path("kubeconfig")
    }

    /// A program with `KUBECONFIG` set, which runs in the node's folder.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env("KUBECONFIG", self.kubeconfig()).current_dir(sandbox::HOME);
        command
    }

    /// `line` is split at spaces. Add an argument that may hold one with `arg`.
    pub fn kubectl(&self, line: &str) -> Command {
        let mut command = self.command("kubectl");
        command.arg("--request-timeout=60s").args(line.split_whitespace());
        command
    }

    /// As [`kubectl`](Self::kubectl), for Helm.
    pub fn helm(&self, line: &str) -> Command {
        let mut command = self.command("helm");
        command.env("HOME", sandbox::HOME).args(line.split_whitespace());
        command
    }

    /// What `kubectl get` finds.
    pub fn get<T: DeserializeOwned>(&self, what: &str) -> Result<T> {
        let json = self.kubectl(&format!("get {what} --output=json")).run()?;
        serde_json::from_str(&json).with_context(|| format!("cannot read {what}"))
    }

    pub fn load_image(&self, archive: &Path) -> Result<()> {
        self.command("ctr").args(["--namespace=k8s.io", "images", "import"]).arg(archive).run()?;
        Ok(())
    }

    /// Starts a program that must run for as long as the node does. `flags` are split at spaces.
    pub fn daemon(&self, program: &'static str, flags: &str) -> Result<()> {
        // A program that runs twice has one log.
        let log = File::options().create(true).append(true).open(self.log_of(program))?;
        let mut command = self.command(program);
        command.args(flags.split_whitespace()).stdin(Stdio::null());
        let child = command.stdout(log.try_clone()?).stderr(log).spawn();
        let child = child.with_context(|| format!("cannot start {program}"))?;
        self.daemons.borrow_mut().push((program, child));
        Ok(())
    }

    /// Repeats `check` until it passes. Fails at the deadline, or as soon as a daemon has ended.
    pub fn eventually<T>(&self, what: &str, mut check: impl FnMut() -> Result<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            for (program, child) in self.daemons.borrow_mut().iter_mut() {
                if let Some(status) = child.try_wait()? {
                    bail!("{program} ended ({status}): {}", tail(&self.log_of(program), 1));
                }
            }
            match check() {
                Ok(value) => return Ok(value),
                Err(error) if began.elapsed() > DEADLINE => {
                    return Err(error.context(format!("waited {DEADLINE:?} until {what}")));
                }
                Err(_) => thread::sleep(PAUSE),
            }
        }
    }

    /// Prints the end of each log, which is about to go with the node.
    pub fn print_diagnostics(&self) {
        let mut logs = Vec::from_iter(self.daemons.borrow().iter().map(|d| self.log_of(d.0)));
        let children = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
        let children = |folder| children(folder).map(|entry| entry.path());
        logs.extend(children("/var/log/pods".into()).flat_map(children).flat_map(children));
        for log in logs {
            println!("---- {}\n{}", log.display(), tail(&log, 12));
        }
        for what in ["events --field-selector=type=Warning", "pods,leases"] {
            let listing = self.kubectl(&format!("get {what} --all-namespaces")).run();
            println!("---- {what}\n{}", listing.unwrap_or_else(|error| error.to_string()));
        }
    }

    fn log_of(&self, program: &str) -> PathBuf {
        self.path(&format!("{program}.log"))
    }
}

fn tail(log: &Path, count: usize) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines = Vec::from_iter(text.lines());
    lines[lines.len().saturating_sub(count)..].join("\n")
}
