//! Writes log lines on a separate thread, so that the program does not block if nobody reads standard error. The caller
//! still waits briefly for each line to be written, so that normally none is lost at exit.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal, Write},
    sync::LazyLock,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use prometheus::IntCounter;

const LARGEST_BACKLOG: usize = 1 << 20;
const LINE_TIMEOUT: Duration = Duration::from_millis(100);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

struct Backlog {
    lines: VecDeque<Vec<u8>>,
    /// The size of `lines` plus the line that is being written.
    bytes: usize,
    /// Set when a line takes too long to write. Callers then stop waiting until the backlog is empty.
    is_stuck: bool,
}

static BACKLOG: Mutex<Backlog> =
    Mutex::new(Backlog { lines: VecDeque::new(), bytes: 0, is_stuck: false });
static ADDED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();

pub(crate) fn dropped_lines() -> IntCounter {
    static DROPPED: LazyLock<IntCounter> = LazyLock::new(|| {
        let help = "Log lines lost because standard error was closed or not read.";
        IntCounter::new("watchkeep_log_lines_dropped_total", help).expect("the name is valid")
    });
    DROPPED.clone()
}

/// Takes a whole line in each `write`, and never fails.
pub(super) struct Writer;

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut backlog = BACKLOG.lock();
        if backlog.bytes > LARGEST_BACKLOG {
            dropped_lines().inc();
            return Ok(line.len());
        }
        backlog.bytes += line.len();
        backlog.lines.push_back(line.into());
        ADDED.notify_one();
        if !backlog.is_stuck {
            EMPTIED.wait_while_for(&mut backlog, |backlog| backlog.bytes > 0, LINE_TIMEOUT);
            backlog.is_stuck = backlog.bytes > 0;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn start() -> io::Result<()> {
    let stderr = platform::open()?;
    std::thread::Builder::new().name("log".into()).spawn(|| write_lines(stderr))?;
    // The panic hook writes to standard error directly, which must not block the thread that panicked.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        static REPORTING: Mutex<()> = Mutex::new(());
        let _alone = REPORTING.lock();
        set_blocking(false);
        report(panic);
        set_blocking(true);
    }));
    Ok(())
}

fn write_lines(mut stderr: impl Write) {
    let mut backlog = BACKLOG.lock();
    loop {
        let Some(line) = backlog.lines.pop_front() else {
            backlog.is_stuck = false;
            EMPTIED.notify_all();
            ADDED.wait(&mut backlog);
            continue;
        };
        if parking_lot::MutexGuard::unlocked(&mut backlog, || stderr.write_all(&line)).is_err() {
            dropped_lines().inc();
        }
        backlog.bytes -= line.len();
    }
}

/// Waits briefly for the backlog to be written. If that times out, it makes standard error non-blocking, so that
/// whatever the program still prints is lost and cannot keep it from exiting.
pub(crate) async fn flush() {
    if BACKLOG.lock().bytes == 0 {
        return;
    }
    let wait = || EMPTIED.wait_while_for(&mut BACKLOG.lock(), |b| b.bytes > 0, FLUSH_TIMEOUT);
    if tokio::task::spawn_blocking(wait).await.is_ok_and(|waited| waited.timed_out()) {
        set_blocking(false);
    }
}

/// Does nothing to a terminal, because the shell would be affected too.
fn set_blocking(blocking: bool) {
    if !io::stderr().is_terminal() {
        platform::set_blocking(blocking);
    }
}

#[cfg(unix)]
mod platform {
    use std::{fs::File, io, os::fd::AsFd};

    /// Duplicates the descriptor. A blocked write through `io::stderr` would hold its lock against all other threads.
    pub fn open() -> io::Result<File> {
        io::stderr().as_fd().try_clone_to_owned().map(File::from)
    }

    pub fn set_blocking(blocking: bool) {
        // There is nowhere to report a failure.
        let _ = rustix::io::ioctl_fionbio(io::stderr(), !blocking);
    }
}

#[cfg(not(unix))]
mod platform {
    pub fn open() -> std::io::Result<std::io::Stderr> {
        Ok(std::io::stderr())
    }

    pub fn set_blocking(_: bool) {}
}
