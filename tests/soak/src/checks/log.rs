//! Follows one process's JSON log: panics, undeclared reads, and the count of failures before a drop.

use std::{collections::HashMap, net::SocketAddr};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::HEARTBEAT;
use crate::{program::Program, record::Facts};

const FAILURES_TO_DROP: u32 = 31;
/// The others retry for ever.
const DROPPING_CONTROLLER: &str = "cluster-operator";
const TAIL_LINES: usize = 40;

#[derive(Deserialize)]
struct Line {
    level: String,
    message: Message,
    span: Option<Sync>,
    endpoint: Option<Endpoint>,
    address: Option<SocketAddr>,
}

#[derive(Deserialize, PartialEq)]
enum Message {
    #[serde(rename = "starting")]
    Starting,
    #[serde(rename = "synced")]
    Synced,
    #[serde(rename = "sync failed")]
    Failed,
    #[serde(rename = "sync failed, and retrying cannot help")]
    Abandoned,
    #[serde(rename = "sync failed for the last time; dropping the key")]
    Dropped,
    #[serde(rename = "stopped leading")]
    StoppedLeading,
    #[serde(
        rename = "this sync reads an informer that its controller does not wait for: pass it to `reads`"
    )]
    UndeclaredRead,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Sync {
    controller: String,
    key: String,
    attempt: u32,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Metrics,
    Probes,
    Debug,
}

#[derive(Default)]
pub struct Log {
    /// Only the controllers log each sync, and keep each key for as long as they run.
    counts_syncs: bool,
    /// Failures in a row, by controller and key.
    failures: HashMap<(String, String), u32>,
    /// The beginning was not seen, so a key's first line is taken at its word.
    midway: bool,
    unfinished: Vec<u8>,
    pub endpoints: HashMap<Endpoint, SocketAddr>,
    pub stopped_leading: bool,
    pub last_line: String,
}

impl Log {
    pub fn new(program: Program) -> Self {
        Self { counts_syncs: program == Program::Controllers, ..Self::default() }
    }

    pub fn midway(program: Program) -> Self {
        Self { midway: true, ..Self::new(program) }
    }

    pub fn read(&mut self, bytes: &[u8], facts: &mut Facts) -> Result<()> {
        let mut all = std::mem::take(&mut self.unfinished);
        all.extend(bytes);
        let whole = all.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        self.unfinished = all.split_off(whole);
        String::from_utf8_lossy(&all).lines().try_for_each(|line| self.line(line, facts))
    }

    pub fn line(&mut self, text: &str, facts: &mut Facts) -> Result<()> {
        text.clone_into(&mut self.last_line);
        let line = serde_json::from_str::<Line>(text).ok();
        if line.as_ref().is_none_or(|line| matches!(&*line.level, "WARN" | "ERROR")) {
            facts.log_tail.push_back(text.into());
            facts.log_tail.drain(..facts.log_tail.len().saturating_sub(TAIL_LINES));
        }
        let Some(Line { message, span, endpoint, address, .. }) = line else {
            ensure!(!text.contains("panicked at"), "a panic: {text}");
            return Ok(());
        };
        ensure!(message != Message::UndeclaredRead, "an undeclared read: {text}");
        self.endpoints.extend(endpoint.zip(address));
        self.stopped_leading |= message == Message::StoppedLeading;
        if message == Message::Starting {
            // A Pod's log goes on with its next process.
            (self.failures, self.midway) = Default::default();
        }
        match (message, span.filter(|_| self.counts_syncs)) {
            (Message::StoppedLeading | Message::Other, _) | (_, None) => Ok(()),
            (outcome, Some(sync)) => self.count(&outcome, sync, facts),
        }
    }

    fn count(&mut self, outcome: &Message, sync: Sync, facts: &mut Facts) -> Result<()> {
        let Sync { controller, key, attempt } = sync;
        let unseen = if self.midway { attempt.saturating_sub(1) } else { 0 };
        let failures = self.failures.entry((controller.clone(), key.clone())).or_insert(unseen);
        let this = *failures + 1;
        *failures = if *outcome == Message::Failed { this } else { 0 };
        facts.syncs += 1;
        if controller != HEARTBEAT {
            facts.last_sync = Some(format!("{controller} synced {key:?}"));
        }
        facts.failed_syncs += u64::from(*outcome != Message::Synced);
        facts.drops += u64::from(*outcome == Message::Dropped);

        let last = controller == DROPPING_CONTROLLER && this == FAILURES_TO_DROP;
        match outcome {
            Message::Dropped => {
                ensure!(last, "{controller} dropped {key:?} after {this} failures in a row")
            }
            Message::Failed => {
                ensure!(!last, "{controller} kept {key:?} after {this} failures in a row")
            }
            _ => {}
        }
        ensure!(
            attempt == this,
            "{controller} counts attempt {attempt} for {key:?}, after {} failures in a row",
            this - 1
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const DROP: &str = "sync failed for the last time; dropping the key";

    /// Each step is a message with the attempts that get it. It is read a few bytes at a time.
    fn judge(steps: &[(&str, std::ops::RangeInclusive<u32>)]) -> Result<u64, String> {
        let (mut log, mut facts) = (Log::new(Program::Controllers), Facts::default());
        for (message, attempts) in steps {
            for attempt in attempts.clone() {
                let span =
                    json!({"controller": DROPPING_CONTROLLER, "key": "k", "attempt": attempt});
                let line =
                    format!("{}\n", json!({"level": "WARN", "message": message, "span": span}));
                for piece in line.as_bytes().chunks(50) {
                    log.read(piece, &mut facts).map_err(|error| error.to_string())?;
                }
            }
        }
        Ok(facts.drops)
    }

    #[test]
    fn a_drop_must_follow_exactly_31_failures_in_a_row() {
        let failed = |attempts| ("sync failed", attempts);
        assert_eq!(
            judge(&[failed(1..=3), ("synced", 4..=4), failed(1..=30), (DROP, 31..=31)]),
            Ok(1)
        );
        assert!(judge(&[failed(1..=29), (DROP, 30..=30)]).unwrap_err().contains("after 30"));
        assert!(judge(&[failed(1..=31)]).unwrap_err().contains("kept"));
        let unforgotten = judge(&[failed(1..=3), ("synced", 4..=4), failed(4..=4)]);
        assert!(unforgotten.unwrap_err().contains("attempt 4"));
    }

    #[test]
    fn a_panic_fails_the_run() {
        let line = b"thread 'tokio-rt-worker' (7) panicked at src/run.rs:1:1:\n";
        assert!(Log::default().read(line, &mut Facts::default()).is_err());
    }
}
