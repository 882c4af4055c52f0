//! Scale and memory figures of a release build: `cargo figures [FILTER]`. Each prints, then checks its target.

// Shared with the scenarios, which use the rest of it.
#[allow(dead_code)]
#[path = "../scenarios/harness.rs"]
mod harness;

mod children;
mod cluster_operator;
mod clusters;
mod klusterlet;
mod multicluster_agent;
mod partitions;
mod relist;
mod template;
mod watcher;

use anyhow::Context;

use self::harness::Outcome;

/// This process's, in user and in kernel mode, which Linux counts in hundredths of a second.
fn cpu_seconds() -> Outcome<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let (_, fields) = stat.rsplit_once(')').context("no process name")?;
    let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / 100.0)
}

/// A process's resident memory in MiB.
#[derive(Debug)]
struct Memory {
    now: f64,
    peak: f64,
    /// Without the pages of the program's file, which processes share.
    anonymous: f64,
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
        Ok(Self {
            now: mebibytes("VmRSS:")?,
            peak: mebibytes("VmHWM:")?,
            anonymous: mebibytes("RssAnon:")?,
        })
    }
}

/// An operator's, in user and kernel mode together.
fn cpu_time(operator: &harness::Operator) -> Outcome<std::time::Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", operator.process.pid()))?;
    let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<u64>);
    Ok(std::time::Duration::from_millis(10 * ticks.sum::<Result<u64, _>>()?))
}
