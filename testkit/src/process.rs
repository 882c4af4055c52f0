use std::{
    fs::File,
    os::unix::{fs::FileExt, process::CommandExt},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use nix::{sys::signal, unistd::Pid};
use parking_lot::Mutex;

use crate::{
    Error, Result,
    error::{IoContext, describe},
    wait::Poll,
    watchdog::Watchdog,
};

/// How much output goes into an error or a panic report.
const REPORTED_BYTES: u64 = 32 << 10;

/// A signal for [`Process::signal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// SIGTERM.
    Term,
    /// SIGINT, as from Ctrl-C.
    Int,
    /// SIGKILL.
    Kill,
    /// SIGSTOP: freezes the program.
    Stop,
    /// SIGCONT: thaws it.
    Cont,
    /// SIGHUP.
    Hup,
}

/// A running program that cannot outlive the test.
///
/// It is killed, with its process group, when this handle is dropped or this process ends in any
/// way. If the drop is part of a panic, the end of its output is printed.
#[derive(Debug)]
pub struct Process {
    program: String,
    child: Mutex<Child>,
    output: File,
    report_on_panic: bool,
    _watchdog: Watchdog,
}

impl Process {
    /// Starts `command` with no input, and captures its standard output and error.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let program = command.get_program().to_string_lossy().into_owned();
        // A nameless file needs no reader, never blocks the program and leaves nothing behind.
        let output = tempfile::tempfile().doing("create a temporary file")?;
        let sink = || output.try_clone().doing("share a temporary file");
        let watchdog = Watchdog::for_group()?;
        let child = command
            .stdin(Stdio::null())
            .stdout(sink()?)
            .stderr(sink()?)
            .process_group(watchdog.group())
            .spawn()
            .doing(format_args!("start {program}"))?;
        Ok(Self {
            program,
            child: Mutex::new(child),
            output,
            report_on_panic: true,
            _watchdog: watchdog,
        })
    }

    /// For servers, whose logs would bury the test's own failure.
    pub(crate) fn quiet(mut self) -> Self {
        self.report_on_panic = false;
        self
    }

    /// The id of the program itself, not of a wrapper.
    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// Sends a signal. Fails with [`Error::Exited`] if the program has ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let signal = match signal {
            Signal::Term => signal::SIGTERM,
            Signal::Int => signal::SIGINT,
            Signal::Kill => signal::SIGKILL,
            Signal::Stop => signal::SIGSTOP,
            Signal::Cont => signal::SIGCONT,
            Signal::Hup => signal::SIGHUP,
        };
        // Held throughout, so that nobody reaps the child and frees its id for reuse.
        let mut child = self.child.lock();
        match child.try_wait().doing("check on a process")? {
            Some(status) => Err(self.exited(status)),
            None => signal::kill(Pid::from_raw(child.id().cast_signed()), signal)
                .doing(format_args!("send {signal} to {}", self.program)),
        }
    }

    /// How the program ended, or `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().ok().flatten()
    }

    /// Fails with [`Error::Exited`], which shows the last output, if the program has ended.
    pub fn ensure_running(&self) -> Result<()> {
        self.exit_status().map_or(Ok(()), |status| Err(self.exited(status)))
    }

    /// Waits for the program to end. Cancelling, or running out of time, leaves it running.
    pub async fn wait(&self, deadline: Duration) -> Result<ExitStatus> {
        let mut poll = Poll::within(deadline, format_args!("{} ends", self.program));
        loop {
            match self.exit_status() {
                Some(status) => return Ok(status),
                None => poll.again("it still runs").await?,
            }
        }
    }

    /// All standard output and error so far, in the order written.
    pub fn output(&self) -> String {
        self.last_output(u64::MAX)
    }

    /// The [`output`](Self::output) from this byte on, to follow a long one without rereading it.
    pub fn output_from(&self, offset: u64) -> Result<Vec<u8>> {
        const ACTION: &str = "read a process's output";
        let length = self.output.metadata().doing(ACTION)?.len();
        let mut bytes = vec![0; length.saturating_sub(offset) as usize];
        self.output.read_exact_at(&mut bytes, offset).doing(ACTION)?;
        Ok(bytes)
    }

    pub(crate) fn exited(&self, status: ExitStatus) -> Error {
        Error::Exited {
            program: self.program.clone(),
            status,
            output: self.last_output(REPORTED_BYTES / 8),
        }
    }

    fn last_output(&self, limit: u64) -> String {
        let length = self.output.metadata().map_or(0, |metadata| metadata.len());
        match self.output_from(length.saturating_sub(limit)) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => format!("({})", describe(&error)),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        let _ = child.wait();
        if self.report_on_panic && std::thread::panicking() {
            eprintln!(
                "---- last output of {} ----\n{}",
                self.program,
                self.last_output(REPORTED_BYTES)
            );
        }
    }
}
