//! Captures one test's log lines. Each test has a single-threaded runtime, so its thread identifies it.

use std::{cell::RefCell, io, sync::Once};

use tracing::{Level, Metadata};
use tracing_subscriber::{filter::dynamic_filter_fn, fmt, prelude::*};

thread_local! {
    static CAPTURE: RefCell<Option<(Level, Vec<u8>)>> = const { RefCell::new(None) };
}

/// Collects what any crate logs on this thread, until it is dropped.
pub struct Logs;

impl Logs {
    pub fn capture(level: Level) -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let wanted = |line: &Metadata| {
                let test = |capture: &RefCell<Option<(Level, _)>>| {
                    capture.borrow().as_ref().is_some_and(|(level, _)| line.level() <= level)
                };
                CAPTURE.try_with(test).unwrap_or(false)
            };
            let lines = fmt::layer().with_ansi(false).with_writer(|| Sink);
            let lines = lines.with_filter(dynamic_filter_fn(move |line, _| wanted(line)));
            tracing_subscriber::registry().with(lines).init();
        });
        CAPTURE.set(Some((level, Vec::new())));
        Self
    }

    /// The lines that contain `part`.
    pub fn lines(&self, part: &str) -> Vec<String> {
        CAPTURE.with_borrow(|capture| {
            let text = String::from_utf8_lossy(&capture.as_ref().unwrap().1);
            text.lines().filter(|line| line.contains(part)).map(Into::into).collect()
        })
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        CAPTURE.set(None);
    }
}

struct Sink;

impl io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        CAPTURE
            .with_borrow_mut(|capture| capture.iter_mut().for_each(|(_, text)| text.extend(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
