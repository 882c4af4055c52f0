//! The verdict line and the HTML report.

mod plot;

use std::{collections::BTreeMap, time::Duration};

use self::plot::{Plot, Style};
use crate::{
    checks::leaks::Usage,
    program::Program,
    record::{Facts, Sample, Verdict},
    schedule::Fault,
};

const STYLE: &str = include_str!("style.css");

/// Such as `61:05`.
pub fn clock(time: Duration) -> String {
    format!("{}:{:02}", time.as_secs() / 60, time.as_secs() % 60)
}

pub fn verdict(facts: &Facts) -> String {
    let Facts { seed, changes, syncs, drops, .. } = facts;
    let (length, faults) = (clock(facts.length), facts.faults.len() + facts.partition_faults.len());
    let leaks = if facts.leaks.is_empty() { "leaks not judged" } else { "no leak" };
    let figures = format!("{changes} changes, {faults} faults, {syncs} syncs, {drops} dropped");
    let outcome = match &facts.verdict {
        Verdict::Passed => format!("passed in {length}: {figures}; {leaks}"),
        Verdict::Interrupted => {
            format!("interrupted at {length}, with nothing wrong so far: {figures}")
        }
        Verdict::Failed(cause) => {
            format!("FAILED at {length}: {}", Vec::from_iter(cause.split_whitespace()).join(" "))
        }
    };
    format!("{outcome}; replay with --seed {seed}")
}

pub fn html(facts: &Facts) -> String {
    let class = match facts.verdict {
        Verdict::Passed => "passed",
        Verdict::Failed(_) => "failed",
        Verdict::Interrupted => "interrupted",
    };
    let legend = [Fault::Kill, Fault::Rights, Fault::Cut, Fault::Restart].map(|fault| {
        let (class, label) = family(fault);
        format!(r#"<span><i class="{class}"></i>{label}</span>"#)
    });
    let mut counts = BTreeMap::<_, u32>::new();
    let of_partitions = facts.partition_faults.iter().map(|fault| format!("partitions: {fault}"));
    for name in facts.faults.iter().map(|span| span.name.clone()).chain(of_partitions) {
        *counts.entry(name).or_default() += 1;
    }
    let mut sections = vec![
        format!(r#"<p class="verdict {class}">{}</p>"#, escape(&verdict(facts))),
        table(figures(facts)),
        format!(r#"<h2>Over time</h2><p class="legend">Faults: {}</p>"#, legend.concat()),
        plots(facts),
        format!(
            "<h2>Faults</h2>{}",
            table(counts.into_iter().map(|(name, n)| (name, n.to_string())))
        ),
    ];
    if !facts.not_run.is_empty() {
        let items = facts.not_run.iter().map(|what| format!("<li>{}</li>", escape(what)));
        sections.push(format!("<h2>Not run</h2><ul>{}</ul>", String::from_iter(items)));
    }
    if matches!(facts.verdict, Verdict::Failed(_)) {
        let lines = Vec::from_iter(facts.log_tail.iter().map(|line| escape(line))).join("\n");
        sections.push(format!("<h2>The replicas' last warnings</h2><pre>{lines}</pre>"));
    }
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>watchkeep soak: {class}</title>
<style>{STYLE}</style>
<h1>watchkeep soak</h1>
{}
</html>
"#,
        sections.join("\n")
    )
}

pub fn figures(facts: &Facts) -> Vec<(String, String)> {
    let mut times = Vec::from_iter(facts.convergences.iter().map(|(_, took)| took.as_secs_f64()));
    times.sort_by(f64::total_cmp);
    let convergence = times
        .last()
        .map(|slowest| format!("median {:.1} s, slowest {slowest:.1} s", times[times.len() / 2]));
    let Facts { streamed_lists, paged_lists, partition_writes, handovers, .. } = facts;
    let audited = |text: String| (facts.audited_writes > 0).then_some(text);
    let partitions = format!(
        "{} faults, {partition_writes} writes, {handovers} changes of a key's writer",
        facts.partition_faults.len()
    );
    let rows = [
        ("Changes", Some(facts.changes.to_string())),
        ("Faults", Some(facts.faults.len().to_string())),
        ("Syncs", Some(format!("{}, of which {} failed", facts.syncs, facts.failed_syncs))),
        ("Drops", Some(facts.drops.to_string())),
        ("Exits after losing the Lease", Some(facts.lost_leases.to_string())),
        ("Writes audited", audited(facts.audited_writes.to_string())),
        ("Lists", audited(format!("{streamed_lists} streamed, {paged_lists} others"))),
        ("Partitions", audited(partitions)),
        ("Time to converge", convergence),
    ];
    let mut rows =
        Vec::from_iter(rows.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    let unjudged = "not judged: that takes a finished run of 30 minutes or more";
    for (program, readings) in &facts.usage {
        let megabytes = |reading: Option<&(_, Usage)>| reading.map_or(0.0, |it| it.1.memory / 1e6);
        let (first, last) = (megabytes(readings.first()), megabytes(readings.last()));
        let memory = format!("{first:.1} MB at the start, {last:.1} MB at the end");
        rows.push((format!("Memory of the {program}"), memory));
        let leaks = facts.leaks.get(program).map_or(unjudged, String::as_str);
        rows.push((format!("Leaks of the {program}"), leaks.into()));
    }
    rows
}

fn plots(facts: &Facts) -> String {
    let over_time = |of: fn(&Sample) -> Option<f64>| {
        Vec::from_iter(facts.samples.iter().filter_map(|sample| Some((sample.at, of(sample)?))))
    };
    let rates = facts.samples.array_windows().map(|[before, now]| {
        (now.at, (now.retries - before.retries) / (now.at - before.at).as_secs_f64())
    });
    let times = facts.convergences.iter().map(|(at, took)| (*at, took.as_secs_f64()));
    let readings = |program| {
        let all = facts.usage.get(&program).into_iter().flatten();
        Vec::from_iter(all.map(|(at, usage)| (*at, usage.memory / 1e6)))
    };
    let plots = [
        Plot::new("Queue depth, in keys").with("", Style::Line, over_time(|s| Some(s.depth))),
        Plot::new("Retries and timed requeues per second").with("", Style::Line, rates.collect()),
        Plot::new("Drops so far").with("", Style::Line, over_time(|s| Some(s.drops))),
        Plot::new("Resident memory, in MB")
            .with("standby", Style::Faint, over_time(|s| Some(s.standby_memory? / 1e6)))
            .with("leader", Style::Line, over_time(|s| Some(s.leader_memory? / 1e6)))
            .with("leader, with only the fixtures", Style::Dots, readings(Program::Controllers)),
        Plot::new("Resident memory of the others, with only the fixtures, in MB")
            .with("examples", Style::Line, readings(Program::Examples))
            .with("partitions", Style::Faint, readings(Program::Partitions)),
        Plot::new("Time to converge after healing, in seconds").with(
            "",
            Style::Dots,
            times.collect(),
        ),
    ];
    plots.map(|plot| plot.html(facts)).concat()
}

/// The class and the label of a fault's colour.
fn family(fault: Fault) -> (&'static str, &'static str) {
    match fault {
        _ if fault.ends_a_replica() => ("replica", "the leader is ended"),
        Fault::Drop | Fault::Rights | Fault::Answer(_) => ("refusal", "requests are refused"),
        Fault::Expire | Fault::Restart | Fault::RestartEtcd => ("gap", "watches expire"),
        _ => ("network", "connections break"),
    }
}

fn table(rows: impl IntoIterator<Item = (String, String)>) -> String {
    let row = |(name, value): (String, String)| {
        format!("<tr><th>{}<td>{}", escape(&name), escape(&value))
    };
    format!("<table>{}</table>", String::from_iter(rows.into_iter().map(row)))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_failed_at_once_has_a_report_and_its_cause_stays_text() {
        let facts =
            Facts { verdict: Verdict::Failed("<b>\n  bad".into()), seed: 7, ..Facts::default() };
        assert_eq!(verdict(&facts), "FAILED at 0:00: <b> bad; replay with --seed 7");
        let page = html(&facts);
        assert!(page.contains("&lt;b&gt; bad") && !page.contains("NaN"), "{page}");
    }
}
