//! Writes log lines on tracing-appender's thread, so that a standard error that nobody reads blocks no worker.
//!
//! The backlog is counted here because the appender bounds only the number of lines and ignores failed writes. Its
//! guard can also flush only once, which ends the log, and then prints to standard output if the backlog is full.

use std::{
    io::{self, IsTerminal, Write},
    sync::LazyLock,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use prometheus::IntCounter;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

const LARGEST_BACKLOG: usize = 1 << 20;
/// A shorter line counts as this long, so that the backlog is full before the appender's channel is.
const SHORTEST_LINE: usize = 256;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// The size of the lines that have been logged and not yet written.
static BACKLOG: Mutex<usize> = Mutex::new(0);
static EMPTIED: Condvar = Condvar::new();

pub(crate) static DROPPED_LINES: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Log lines lost because standard error was closed or not read.";
    IntCounter::new("watchkeep_log_lines_dropped_total", help).expect("the name is valid")
});

/// Takes a whole line in each `write`, and neither waits nor fails.
#[derive(Clone)]
pub(super) struct Writer(NonBlocking);

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut backlog = BACKLOG.lock();
        if *backlog >= LARGEST_BACKLOG {
            DROPPED_LINES.inc();
            return Ok(line.len());
        }
        *backlog += line.len().max(SHORTEST_LINE);
        self.0.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The appender's thread gives it a whole line in each `write`.
struct Output<W>(W);

impl<W: Write> Write for Output<W> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.write_all(line).is_err() {
            DROPPED_LINES.inc();
        }
        let mut backlog = BACKLOG.lock();
        *backlog -= line.len().max(SHORTEST_LINE);
        if *backlog == 0 {
            EMPTIED.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn open() -> io::Result<(Writer, WorkerGuard)> {
    // A blocked write through `io::stderr` would hold its lock against all other threads.
    #[cfg(unix)]
    let stderr = std::fs::File::from(std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned()?);
    #[cfg(not(unix))]
    let stderr = io::stderr();
    let builder = NonBlockingBuilder::default().thread_name("log");
    let (lines, thread) =
        builder.buffered_lines_limit(LARGEST_BACKLOG / SHORTEST_LINE).finish(Output(stderr));
    Ok((Writer(lines), thread))
}

/// Keeps the appender's thread until the process exits, and flushes when the calling thread ends, as `main` does.
pub(super) fn keep_until_exit(thread: WorkerGuard) {
    thread_local!(static AT_EXIT: FlushOnDrop = const { FlushOnDrop });
    AT_EXIT.with(|_| ());
    std::mem::forget(thread);
    // The panic hook writes to standard error directly, which must not block the thread that panicked.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        static REPORTING: Mutex<()> = Mutex::new(());
        let _alone = REPORTING.lock();
        set_blocking(false);
        report(panic);
        set_blocking(true);
    }));
}

/// When dropped, it waits briefly for the backlog to be written. If that times out, it makes standard error
/// non-blocking, so that whatever the program still prints is lost and cannot keep it from exiting.
pub(crate) struct FlushOnDrop;

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        if EMPTIED.wait_while_for(&mut BACKLOG.lock(), |size| *size > 0, FLUSH_TIMEOUT).timed_out()
        {
            set_blocking(false);
        }
    }
}

/// Does nothing to a terminal, because the shell would be affected too.
#[cfg_attr(not(unix), expect(unused_variables))]
fn set_blocking(blocking: bool) {
    if !io::stderr().is_terminal() {
        // There is nowhere to report a failure.
        #[cfg(unix)]
        let _ = rustix::io::ioctl_fionbio(io::stderr(), !blocking);
    }
}
