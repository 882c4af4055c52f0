//! What this process has used, as Linux counts it. `go/usage.go` reads the same counters.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::{
    time::{ClockId, clock_getcpuclockid, clock_gettime},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};

/// The cost of one piece of work. Times are in seconds, and resident memory is in MiB.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Cost {
    pub wall: f64,
    /// User and system time of all threads.
    pub cpu: f64,
    /// The same of the API server, without etcd.
    pub server_cpu: Option<f64>,
    pub memory_before: f64,
    pub memory_peak: f64,
}

pub struct Meter {
    began: Instant,
    cpu: f64,
    memory: f64,
    /// The API server's process, and its CPU time at the start.
    server: Option<(i32, f64)>,
}

impl Meter {
    pub fn start(server: Option<i32>) -> Result<Self> {
        std::fs::write("/proc/self/clear_refs", "5").context("cannot reset the peak memory")?;
        let server = server.map(|pid| cpu_of(pid).map(|cpu| (pid, cpu))).transpose()?;
        Ok(Self { server, memory: memory("VmRSS:")?, cpu: cpu()?, began: Instant::now() })
    }

    pub fn stop(self) -> Result<Cost> {
        let (wall, cpu) = (self.began.elapsed().as_secs_f64(), cpu()? - self.cpu);
        let server_cpu =
            self.server.map(|(pid, before)| cpu_of(pid).map(|now| now - before)).transpose()?;
        Ok(Cost {
            wall,
            cpu,
            server_cpu,
            memory_before: self.memory,
            memory_peak: memory("VmHWM:")?,
        })
    }
}

pub fn cpu() -> Result<f64> {
    Ok(Duration::from(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID)?).as_secs_f64())
}

fn cpu_of(pid: i32) -> Result<f64> {
    let time = clock_getcpuclockid(Pid::from_raw(pid)).and_then(clock_gettime);
    Ok(Duration::from(time.with_context(|| format!("cannot read the CPU time of process {pid}"))?)
        .as_secs_f64())
}

fn memory(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let line = line.with_context(|| format!("the process's status has no {field}"))?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// The machine's load average over the last minute.
pub fn load() -> Result<f64> {
    let text = std::fs::read_to_string("/proc/loadavg")?;
    Ok(text.split(' ').next().unwrap_or_default().parse()?)
}
