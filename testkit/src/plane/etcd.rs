//! The etcd process, and copies of its data.

use std::{fmt, fs, io, path::PathBuf, process::Command};

use parking_lot::Mutex;

use super::{ControlPlane, START_DEADLINE};
use crate::{Process, Result, Signal, error::IoContext, wait::Poll};

pub(super) const DATA_FOLDER: &str = "etcd";

pub(super) struct Etcd {
    process: Mutex<Option<Process>>,
    command: Mutex<Command>,
}

impl Etcd {
    pub fn new(command: Command) -> Self {
        Self { process: Mutex::new(None), command: Mutex::new(command) }
    }

    pub async fn start(&self) -> Result<()> {
        *self.process.lock() = Some(Process::spawn(&mut self.command.lock())?.quiet());
        // Its log, not its port: after a lost race for the port, another test's etcd would answer there.
        let mut poll = Poll::within(START_DEADLINE, "etcd is ready");
        loop {
            self.ensure_running()?;
            let output = self.process.lock().as_ref().map(Process::output).unwrap_or_default();
            if output.contains("ready to serve client requests") {
                return Ok(());
            }
            poll.again(output.lines().last().unwrap_or("no output")).await?;
        }
    }

    pub fn ensure_running(&self) -> Result<()> {
        self.process.lock().as_ref().map_or(Ok(()), Process::ensure_running)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        self.process.lock().as_ref().map_or(Ok(()), |process| process.signal(signal))
    }
}

/// A copy of a control plane's data. Made by [`ControlPlane::snapshot`].
pub struct Snapshot(fs::File);

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}

impl ControlPlane {
    /// Copies etcd's data, which is frozen meanwhile.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let copy = || {
            let mut archive = tar::Builder::new(tempfile::tempfile()?);
            archive.append_dir_all(".", self.etcd_folder())?;
            archive.into_inner()
        };
        self.0.etcd.signal(Signal::Stop)?;
        let archive = copy().doing("copy etcd's data");
        self.0.etcd.signal(Signal::Cont)?;
        archive.map(Snapshot)
    }

    /// Restarts etcd and the API server on a snapshot, so that resource versions go back in time.
    ///
    /// Cancelling leaves the servers stopped or starting.
    pub async fn restore(&self, Snapshot(archive): &Snapshot) -> Result<()> {
        self.stop_server();
        *self.0.etcd.process.lock() = None;
        let unpack = |mut archive: &fs::File| {
            fs::remove_dir_all(self.etcd_folder())?;
            io::Seek::rewind(&mut archive)?;
            tar::Archive::new(archive).unpack(self.etcd_folder())
        };
        unpack(archive).doing("restore etcd's data")?;
        self.0.etcd.start().await?;
        self.start_server().await
    }

    fn etcd_folder(&self) -> PathBuf {
        self.0.access.scratch.path().join(DATA_FOLDER)
    }
}
