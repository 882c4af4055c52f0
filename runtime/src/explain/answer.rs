//! What `explain` asks of a replica, what it is told, and how it prints that.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

/// It is followed by the parts of a [`Question`].
pub(crate) const EXPLAIN_PATH: &str = "/debug/explain";
/// It is followed by the level.
pub(crate) const LOG_LEVEL_PATH: &str = "/debug/log-level";
/// The header by which a caller shows that the cluster has let it read the Pod.
pub(crate) const POD_UID: &str = "watchkeep-pod-uid";

#[derive(Deserialize)]
pub(crate) struct Question {
    /// A kind, or a controller's name.
    pub kind: String,
    /// It is ignored if the object has none.
    pub namespace: String,
    pub name: String,
}

/// Fields may be added, as the program that asks may be of another release.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Answer {
    /// One for each controller of that kind.
    pub explanations: Vec<Explanation>,
    /// The kinds and controllers that the replica could be asked about.
    pub known: Vec<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Explanation {
    pub controller: String,
    pub serves: bool,
    pub state: String,
    pub next_sync_in: Option<Duration>,
    pub waits_for: Vec<String>,
    /// Those that no sync has followed yet.
    pub triggers: Vec<String>,
    /// Newest first.
    pub syncs: Vec<SyncSummary>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct SyncSummary {
    pub ago: Duration,
    pub took: Option<Duration>,
    pub triggers: String,
    pub result: String,
    pub writes: Vec<String>,
}

/// To the millisecond if it is short, and else to the second.
pub(crate) fn rounded(time: Duration) -> impl fmt::Display {
    humantime::format_duration(match time.as_secs() {
        0 => Duration::from_millis(time.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    })
}

/// Messages come from objects and servers, and must not be able to steer a terminal.
pub(super) fn escaped(text: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect()
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  State:      {}", escaped(&self.state))?;
        if let Some(time) = self.next_sync_in {
            writeln!(f, "  Next sync:  in {}", rounded(time))?;
        }
        for wait in &self.waits_for {
            writeln!(f, "  Waits for:  {}", escaped(wait))?;
        }
        if !self.triggers.is_empty() {
            writeln!(f, "  Triggered:  {}", escaped(&self.triggers.join(", ")))?;
        }
        for SyncSummary { ago, took, triggers, result, writes } in &self.syncs {
            let took = took.map(|time| format!(", in {}", rounded(time))).unwrap_or_default();
            writeln!(f, "  {} ago{took}: {}", rounded(*ago), escaped(result))?;
            writeln!(f, "      after {}", escaped(triggers))?;
            writes.iter().try_for_each(|write| writeln!(f, "      {}", escaped(write)))?;
        }
        Ok(())
    }
}
