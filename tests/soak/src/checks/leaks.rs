//! Judges one process's use of resources, from readings taken at equal object counts.

use anyhow::{Context, Result, ensure};
use watchkeep_testkit::Metrics;

const MEMORY_ALLOWANCE: f64 = 1.1;
pub const MEMORY: &str = "process_resident_memory_bytes";

#[derive(Clone, Copy)]
pub struct Usage {
    pub memory: f64,
    pub descriptors: f64,
    pub tasks: f64,
    pub series: f64,
}

impl Usage {
    pub fn read(metrics: &Metrics) -> Result<Self> {
        let gauge =
            |name| metrics.value(name, &[]).with_context(|| format!("/metrics lacks {name}"));
        // These are bounded, but a rare pair of method and status code can first occur at any time.
        let by_code = metrics.count("rest_client_requests_total", &[]);
        Ok(Self {
            memory: gauge(MEMORY)?,
            descriptors: gauge("process_open_fds")?,
            tasks: gauge("watchkeep_tasks")?,
            series: (metrics.total_series() - by_code) as f64,
        })
    }
}

/// Compares the first third of the readings with the last, and says what it found.
pub fn judge(readings: &[Usage]) -> Result<String> {
    let third = readings.len() / 3;
    ensure!(third > 0, "{} readings are too few to judge leaks", readings.len());
    let thirds = |of: fn(&Usage) -> f64| {
        [&readings[..third], &readings[readings.len() - third..]].map(|part| {
            let mut values = Vec::from_iter(part.iter().map(of));
            values.sort_by(f64::total_cmp);
            values
        })
    };
    let [early, late] = thirds(|usage| usage.memory).map(|values| values[third / 2] / 1e6);
    let mut found = format!("memory {early:.1} to {late:.1} MB");
    ensure!(late <= early * MEMORY_ALLOWANCE, "a leak: {found}");
    for (what, [early, late]) in [
        ("descriptors", thirds(|usage| usage.descriptors)),
        ("tasks", thirds(|usage| usage.tasks)),
        ("metric series", thirds(|usage| usage.series)),
    ] {
        // Connections come and go, so it is a climb only if it never comes back down.
        let (most, least) = (early[third - 1], late[0]);
        ensure!(least <= most, "a leak: {what} climbed from at most {most} to at least {least}");
        found += &format!(", {what} {} to {}", early[third / 2], late[third / 2]);
    }
    Ok(format!("{found} (medians of the first and last third of {} readings)", readings.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(vary: fn(&mut Usage, f64)) -> Result<String, String> {
        let reading = |step: u8| {
            let mut usage = Usage { memory: 20e6, descriptors: 12.0, tasks: 80.0, series: 900.0 };
            vary(&mut usage, step.into());
            usage
        };
        judge(&Vec::from_iter((0..12).map(reading))).map_err(|error| error.to_string())
    }

    #[test]
    fn a_climb_is_a_leak_and_a_wobble_is_not() {
        assert!(verdict(|usage, step| usage.tasks += step % 3.0).is_ok());
        assert!(verdict(|usage, step| usage.memory += step * 1e5).is_ok());
        assert!(verdict(|usage, step| usage.memory += step * 1e6).unwrap_err().contains("memory"));
        assert!(
            verdict(|usage, step| usage.descriptors += step).unwrap_err().contains("descriptors")
        );
        assert!(verdict(|usage, step| usage.tasks += step).unwrap_err().contains("tasks"));
        assert!(verdict(|usage, step| usage.series += step).unwrap_err().contains("series"));
        assert!(judge(&[]).is_err());
    }
}
