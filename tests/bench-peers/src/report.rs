//! The results as Markdown tables.

use crate::{
    contender::Contender::{ClientGo, Watchkeep},
    queue::Trip,
    results::{
        CPU, HOT_GET, LIST, MEMORY, Measure, P99, PER_CPU_SECOND, REQUESTS, Results, SERVER_CPU,
        Spread, Trial, WALL,
    },
    targets::Target,
};

/// A heading, what it shows, and with how many decimals.
type Column = (&'static str, Measure, usize);

const SYNC: [Column; 5] = [
    ("Wall, s", WALL, 2),
    ("CPU, s", CPU, 2),
    ("Peak, MiB", MEMORY, 0),
    ("Server's CPU, s", SERVER_CPU, 2),
    ("First `get`, µs", |sample| Some(sample.first_get? * 1e6), 1),
];
const CONTROLLER: [Column; 5] = [SYNC[0], SYNC[1], SYNC[2], SYNC[3], ("Requests", REQUESTS, 0)];
const RELIST: [Column; 2] = [
    ("CPU, s", |sample| Some(sample.relist?.cpu), 2),
    ("Peak / before", |sample| sample.relist.map(|cost| cost.memory_peak / cost.memory_before), 2),
];
const READS: [Column; 2] = [
    ("`list`, µs", |sample| Some(LIST(sample)? * 1e6), 1),
    ("`get`, ns", |sample| Some(HOT_GET(sample)? * 1e9), 0),
];
const UPDATES: [Column; 1] = [("Per CPU second", PER_CPU_SECOND, 0)];
const LATENCY: [Column; 2] = [
    ("p50, ms", |sample| Some(sample.delays?.p50 * 1e3), 1),
    ("p99, ms", |sample| Some(P99(sample)? * 1e3), 1),
];

pub fn print(results: &Results, targets: &[Target]) {
    println!("Each figure is the median, with the least and the most in brackets.");
    if let Some(load) = Spread::of(results.loads.iter().copied()) {
        println!("Load average: {}.", cell(Some(load), 1));
    }
    let (pods, owners) = (results.pods, results.pods / 4);
    let sync = |count, what| format!("First sync of {count} {what}, and one read of each");
    samples(results, &sync(pods, "Pods"), Trial::Large, &SYNC);
    samples(results, &sync(pods * 5, "Pods"), Trial::Huge, &SYNC);
    samples(results, "Relist with nothing changed", Trial::Large, &RELIST);
    samples(results, &format!("Repeated reads of {} Pods", pods / 10), Trial::Reads, &READS);
    samples(results, "A flood of updates", Trial::Updates, &UPDATES);
    samples(results, "From write to sync", Trial::Latency, &LATENCY);
    samples(results, &sync(pods, "custom resources"), Trial::Custom, &SYNC);
    let title = format!("A whole controller: {owners} owners with 2 children each");
    samples(results, &title, Trial::Controller, &CONTROLLER);
    queues(results);

    let (on_pods, others): (Vec<_>, Vec<_>) =
        targets.iter().partition(|target| target.figures.len() > 1);
    let rows = |targets: Vec<&Target>| Vec::from_iter(targets.into_iter().map(target_row));
    table("Targets on Pods", &["Figure", "Target", "Copies", "Varied"], &rows(on_pods));
    table("Other targets", &["Figure", "Target", "Measured"], &rows(others));
    let met = targets.iter().filter(|target| target.is_met()).count();
    println!("\n{met} of {} targets are met.", targets.len());
}

fn target_row(target: &Target) -> Vec<String> {
    let shown = |figure: &Option<f64>| match *figure {
        Some(value) if target.bound.admits(value) => format!("{value:.3}"),
        Some(value) => format!("{value:.3} **missed**"),
        None => "not measured".into(),
    };
    [target.what.clone(), target.bound.to_string()]
        .into_iter()
        .chain(target.figures.iter().map(shown))
        .collect()
}

fn queues(results: &Results) {
    let nanoseconds = |seconds: Option<&Vec<f64>>| {
        cell(Spread::of(seconds.into_iter().flatten().map(|seconds| seconds * 1e9)), 0)
    };
    let mut rows = Vec::new();
    for trip in Trip::ALL {
        let [ours, theirs] =
            [Watchkeep, ClientGo].map(|who| nanoseconds(results.trips.get(&(trip, who))));
        rows.push(vec![format!("Add, get and done, {}", trip.label()), ours, theirs]);
    }
    rows.retain(|row| row[1..].iter().any(|cell| !cell.is_empty()));
    table("Queue", &["Case", "watchkeep, ns a key", "client-go, ns a key"], &rows);
}

fn samples(results: &Results, title: &str, trial: Trial, columns: &[Column]) {
    // Custom resources come in one set only.
    let hidden = usize::from(matches!(trial, Trial::Custom | Trial::Controller));
    let mut rows = Vec::new();
    for &(_, data, who) in results.samples.keys().filter(|(of, ..)| *of == trial) {
        let spread = |measure| results.spread(trial, data, who, measure);
        if columns.iter().any(|&(_, measure, _)| spread(measure).is_some()) {
            let cells = columns.iter().map(|&(_, measure, places)| cell(spread(measure), places));
            rows.push(
                [data.to_string(), who.to_string()].into_iter().skip(hidden).chain(cells).collect(),
            );
        }
    }
    let headings =
        ["Data", "Contender"].into_iter().skip(hidden).chain(columns.iter().map(|column| column.0));
    table(title, &Vec::from_iter(headings), &rows);
}

fn cell(spread: Option<Spread>, places: usize) -> String {
    let Some(Spread { least, median, most }) = spread else { return String::new() };
    let [least, median, most] = [least, median, most].map(|value| format!("{value:.places$}"));
    if least == most { median } else { format!("{median} ({least}–{most})") }
}

fn table(title: &str, headings: &[&str], rows: &[Vec<String>]) {
    if rows.is_empty() {
        return;
    }
    let headings = Vec::from_iter(headings.iter().map(ToString::to_string));
    let widths = Vec::from_iter((0..headings.len()).map(|column| {
        rows.iter().chain([&headings]).map(|row| row[column].chars().count()).max().unwrap_or(0)
    }));
    let rule = Vec::from_iter(widths.iter().map(|width| "-".repeat(*width)));
    println!("\n## {title}\n");
    for row in [&headings, &rule].into_iter().chain(rows) {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
        println!("| {} |", Vec::from_iter(cells).join(" | "));
    }
}
