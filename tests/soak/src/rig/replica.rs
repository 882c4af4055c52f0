//! The binary, and one process of it.

use std::{
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use anyhow::{Context, Result, ensure};
use watchkeep_testkit::{Process, Signal};

use crate::{checks::log::Log, record::Facts, repository};

/// Read at run time: a package cannot be built with a file from outside its folder.
static SETTINGS: LazyLock<String> = LazyLock::new(|| {
    let path = repository("deploy/soak/settings.env");
    std::fs::read_to_string(path).expect("the repository has deploy/soak/settings.env")
});
const SIGKILL: i32 = 9;

pub struct Binary(PathBuf);

impl Binary {
    /// A copy in `folder`, so that a build during the run changes nothing.
    pub fn copied(given: Option<&Path>, folder: &Path) -> Result<Self> {
        let source = given.map_or_else(build, |path| Ok(path.into()))?;
        let copy = folder.join("watchkeep");
        std::fs::copy(&source, &copy)
            .with_context(|| format!("cannot read {}", source.display()))?;
        Ok(Self(copy))
    }

    /// With the soak's settings, and nothing from the tester's environment.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0);
        command.env_clear().envs(settings());
        command
    }

    pub fn printed(&self, args: &[&str]) -> Result<String> {
        let output = self.command().args(args).output().context("cannot start the binary")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "watchkeep {}: {}", args.join(" "), complaint.trim());
        Ok(String::from_utf8(output.stdout)?)
    }
}

fn settings() -> impl Iterator<Item = (&'static str, &'static str)> {
    SETTINGS.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='))
}

pub fn controllers() -> &'static str {
    let setting = settings().find(|(name, _)| *name == "WATCHKEEP_CONTROLLERS");
    setting.expect("the settings name the controllers").1
}

fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // What `cargo run` says of this package would make build scripts run again.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|n| n.starts_with("CARGO_PKG_") || n.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    let status = cargo.current_dir(repository("")).args(["build", "--release"]).status()?;
    ensure!(status.success(), "cargo build --release failed");
    Ok(std::env::current_exe()?.with_file_name("watchkeep"))
}

pub struct Replica {
    pub name: String,
    pub log: Log,
    process: Process,
    read: u64,
    sent: Option<Signal>,
}

impl Replica {
    pub fn spawn(name: String, command: &mut Command) -> Result<Self> {
        let process = Process::spawn(command)?;
        Ok(Self { name, log: Log::default(), process, read: 0, sent: None })
    }

    /// Does nothing if it has just ended by itself, which `check` will judge.
    pub fn signal(&mut self, signal: Signal) {
        if self.process.signal(signal).is_ok() {
            self.sent = Some(signal);
        }
    }

    pub fn is_frozen(&self) -> bool {
        self.sent == Some(Signal::Stop)
    }

    /// Reads what is new in its log, and tells whether it still runs.
    pub fn check(&mut self, facts: &mut Facts) -> Result<bool> {
        let status = self.process.exit_status();
        let bytes = self.process.output_from(self.read)?;
        self.read += bytes.len() as u64;
        self.log.read(&bytes, facts).with_context(|| self.name.clone())?;
        let Some(status) = status else { return Ok(true) };
        let lost_lease = status.code() == Some(1) && self.log.stopped_leading;
        facts.lost_leases += u64::from(lost_lease);
        let as_told = match self.sent {
            // One that has only just started cannot catch the signal yet.
            Some(Signal::Term) => status.success() || self.log.endpoints.is_empty(),
            Some(Signal::Kill) => status.signal() == Some(SIGKILL),
            _ => false,
        };
        ensure!(lost_lease || as_told, "{} ended with {status}: {}", self.name, self.log.last_line);
        Ok(false)
    }
}
