//! The results as Markdown tables.

use crate::{
    queue::{self, Backlog},
    results::{
        CPU, MEMORY, Measure, PER_CPU_SECOND, RELIST_DECODED, RELIST_PEAK, Results, Spread, Trial,
        WALL,
    },
    targets::Target,
};

/// A heading, what it shows, and with how many decimals.
type Column = (&'static str, Measure, usize);

const SYNC: [Column; 4] = [
    ("Wall, s", WALL, 2),
    ("CPU, s", CPU, 2),
    ("Peak, MiB", MEMORY, 0),
    ("`get`, µs", |sample| Some(sample.read? * 1e6), 1),
];
const RELIST: [Column; 3] = [
    ("CPU, s", |sample| Some(sample.relist?.cost.cpu), 2),
    ("Peak / before", RELIST_PEAK, 2),
    ("Decoded", RELIST_DECODED, 0),
];
const UPDATES: [Column; 3] = [
    ("Per CPU second", PER_CPU_SECOND, 0),
    ("p50, ms", |sample| Some(sample.delays?.p50 * 1e3), 1),
    ("p99, ms", |sample| Some(sample.delays?.p99 * 1e3), 1),
];

pub fn print(results: &Results, targets: &[Target]) {
    println!("Each figure is the median, with the least and the most in brackets.");
    println!("Load average: {}.", cell(Spread::of(results.loads.iter().copied()), 1));
    let (large, small) = (results.pods, results.pods / 10);
    samples(results, &format!("First sync of {large} Pods"), Trial::Large, &SYNC);
    samples(results, &format!("First sync of {small} Pods"), Trial::Small, &SYNC);
    samples(results, "Relist with nothing changed", Trial::Large, &RELIST);
    samples(results, "Updates, from write to sync", Trial::Updates, &UPDATES);

    let mut rows = Vec::new();
    for backlog in Backlog::ALL {
        for size in queue::SIZES {
            let Some(seconds) = results.queue.get(&(backlog, size)) else { continue };
            let spread = Spread::of(seconds.iter().map(|seconds| seconds * 1e9));
            rows.push(vec![format!("{size} {}", backlog.label()), cell(spread, 0)]);
        }
    }
    table("Queue", &["Backlog", "CPU for each, ns"], &rows);

    let rows = targets.iter().map(|target| {
        let figure = |index| match target.figures.get(index) {
            Some(&Some(figure)) if target.bound.admits(figure) => format!("{figure:.3}"),
            Some(Some(figure)) => format!("{figure:.3} MISSED"),
            Some(None) => "not measured".into(),
            None => String::new(),
        };
        vec![target.what.clone(), target.bound.to_string(), figure(0), figure(1)]
    });
    table("Targets", &["Figure", "Target", "Copies", "Varied"], &Vec::from_iter(rows));
}

fn samples(results: &Results, title: &str, trial: Trial, columns: &[Column]) {
    let mut rows = Vec::new();
    for &(_, data, who) in results.samples.keys().filter(|(of, ..)| *of == trial) {
        let spread = |measure| results.spread(trial, data, who, measure);
        if columns.iter().any(|&(_, measure, _)| spread(measure).is_some()) {
            let cells = columns.iter().map(|&(_, measure, places)| cell(spread(measure), places));
            rows.push([data.to_string(), who.to_string()].into_iter().chain(cells).collect());
        }
    }
    let headings = ["Data", "Contender"].into_iter().chain(columns.iter().map(|column| column.0));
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
