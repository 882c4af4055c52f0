//! Values over time as inline SVG, with the faults behind them.

use std::time::Duration;

use super::{clock, escape, family};
use crate::record::Facts;

const LEFT: f64 = 44.0;
const TOP: f64 = 8.0;
const WIDTH: f64 = 890.0;
const HEIGHT: f64 = 130.0;

#[derive(Clone, Copy)]
pub enum Style {
    Line,
    Faint,
    Dots,
}

struct Series {
    label: &'static str,
    style: Style,
    points: Vec<(Duration, f64)>,
}

pub struct Plot {
    title: &'static str,
    series: Vec<Series>,
}

impl Plot {
    pub fn new(title: &'static str) -> Self {
        Self { title, series: Vec::new() }
    }

    pub fn with(mut self, label: &'static str, style: Style, points: Vec<(Duration, f64)>) -> Self {
        self.series.push(Series { label, style, points });
        self
    }

    pub fn html(&self, facts: &Facts) -> String {
        let seconds = facts.length.as_secs().max(1);
        let values = self.series.iter().flat_map(|series| &series.points).map(|point| point.1);
        let most = values.fold(1.0, f64::max);
        let step = round_step(most / 4.0);
        let steps = (most / step).ceil();
        let x = |at: Duration| LEFT + WIDTH * at.as_secs_f64() / seconds as f64;
        let y = |value: f64| TOP + HEIGHT * (1.0 - value / (steps * step));

        let mut marks = Vec::new();
        for span in &facts.faults {
            let (left, class) = (x(span.from), family(span.fault).0);
            let (width, tip) =
                ((x(span.to) - left).max(1.0), format!("{} at {}", span.name, clock(span.from)));
            marks.push(format!(
                r#"<rect class="{class}" x="{left:.1}" y="{TOP}" width="{width:.1}" height="{HEIGHT}"><title>{}</title></rect>"#,
                escape(&tip)
            ));
        }
        for value in (0..=steps as u32).map(|n| f64::from(n) * step) {
            let (left, y) = (LEFT - 6.0, y(value));
            marks.push(format!(
                r#"<path class="grid" d="M{LEFT} {y:.1}h{WIDTH}"/><text x="{left}" y="{y:.1}" dy="4" text-anchor="end">{value}</text>"#
            ));
        }
        let tick =
            if seconds < 300 { 20 } else { 60 * round_step(seconds as f64 / 600.0) as usize };
        for at in (0..=seconds).step_by(tick).map(Duration::from_secs) {
            let (x, y) = (x(at), TOP + HEIGHT + 16.0);
            marks.push(format!(
                r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{}</text>"#,
                clock(at)
            ));
        }
        let mut legend = String::new();
        for Series { label, style, points } in &self.series {
            // A round cap makes a dot of a stroke with no length.
            let (class, first, next, after) = match style {
                Style::Line => ("line", 'M', 'L', ""),
                Style::Faint => ("faint", 'M', 'L', ""),
                Style::Dots => ("dots", 'M', 'M', "h0"),
            };
            let path = points.iter().enumerate().map(|(index, &(at, value))| {
                format!(
                    "{}{:.1} {:.1}{after}",
                    if index == 0 { first } else { next },
                    x(at),
                    y(value)
                )
            });
            marks.push(format!(r#"<path class="{class}" d="{}"/>"#, String::from_iter(path)));
            if !label.is_empty() {
                legend += &format!(r#"<span><i class="{class}"></i>{label}</span>"#);
            }
        }
        let (title, marks) = (self.title, marks.concat());
        format!(
            r#"<figure><figcaption class="legend"><b>{title}</b>{legend}</figcaption><svg viewBox="0 0 960 160" role="img" aria-label="{title}">{marks}</svg></figure>"#
        )
    }
}

/// The least of 1, 2, 5, 10, 20 and so on that is at least `rough`.
fn round_step(rough: f64) -> f64 {
    let power = 10f64.powf(rough.max(1.0).log10().floor());
    [1.0, 2.0, 5.0]
        .map(|digit| digit * power)
        .into_iter()
        .find(|&step| step >= rough)
        .unwrap_or(10.0 * power)
}
