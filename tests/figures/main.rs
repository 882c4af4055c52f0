//! Scale and memory figures of a release build: `cargo figures [FILTER]`. Each prints, then checks its target.

// Shared with the scenarios, which use the rest of it.
#[allow(dead_code)]
#[path = "../scenarios/harness.rs"]
mod harness;

mod cluster_operator;
mod klusterlet;
mod multicluster_agent;
mod relist;
mod watcher;

use anyhow::Context;

use self::harness::Outcome;

/// A process's resident memory in MiB.
#[derive(Debug)]
struct Memory {
    now: f64,
    peak: f64,
}

impl Memory {
    fn of(pid: u32) -> Outcome<Self> {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
        let mebibytes = |field: &str| -> Outcome<f64> {
            let line = status
                .lines()
                .find_map(|line| line.strip_prefix(field))
                .context("no such field")?;
            Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
        };
        Ok(Self { now: mebibytes("VmRSS:")?, peak: mebibytes("VmHWM:")? })
    }
}
