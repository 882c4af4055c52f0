//! The first sync as a bar chart: a row of panels for each data set.

use std::fmt::Write;

use anyhow::{Context, Result};

use crate::{
    contender::Contender::{self, ClientGo, ControllerRuntime, Kube, KubeTuned, Watchkeep},
    data::Data,
    results::{CPU, MEMORY, Measure, Results, Trial},
};

const BARS: [(Contender, &str); 5] = [
    (ClientGo, "#8c959f"),
    (ControllerRuntime, "#8c959f"),
    (Kube, "#8c959f"),
    (KubeTuned, "#8c959f"),
    (Watchkeep, "#0969da"),
];
const ROWS: [(Data, &str); 2] =
    [(Data::Copies, "Copies of one Pod"), (Data::Varied, "Varied Pods")];
/// A title, what it shows, its unit and its decimals.
const PANELS: [(&str, Measure, &str, usize); 2] =
    [("Peak memory", MEMORY, "MiB", 0), ("CPU time", CPU, "s", 2)];

const MARGIN: usize = 16;
const LABELS: usize = 170;
const PANEL: usize = 310;
const LONGEST_BAR: f64 = 230.0;
const LINE: usize = 24;
const TOP: usize = 62;
const ROW: usize = LINE * (BARS.len() + 1) + MARGIN;

pub fn draw(results: &Results) -> Result<String> {
    let median = |data, who, measure| {
        let median = results.median(Trial::Large, data, who, measure);
        median.with_context(|| format!("the chart needs the first sync of {who} on {data}"))
    };
    let (width, height) = (LABELS + PANEL * PANELS.len(), TOP + ROW * ROWS.len());
    let title =
        format!("First sync of {} Pods and one read of each (shorter is better)", results.pods);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>{title}</title>
<rect width="{width}" height="{height}" rx="6" fill="#fff"/>
<text x="{MARGIN}" y="28" font-size="16" font-weight="bold">{title}</text>
"##
    );
    let text = |svg: &mut String, x: usize, y: usize, weight: &str, text: &str| {
        writeln!(svg, r#"<text x="{x}" y="{y}" font-weight="{weight}">{text}</text>"#)
    };
    for (row, (data, heading)) in ROWS.into_iter().enumerate() {
        let baseline = |line: usize| TOP + row * ROW + line * LINE;
        text(&mut svg, MARGIN, baseline(0), "bold", heading)?;
        for (line, (who, _)) in (1..).zip(BARS) {
            text(&mut svg, MARGIN, baseline(line), "normal", &who.to_string())?;
        }
        for (column, (heading, measure, unit, places)) in PANELS.into_iter().enumerate() {
            let x = LABELS + column * PANEL;
            text(&mut svg, x, baseline(0), "bold", heading)?;
            // One scale for both data sets.
            let mut most = 0f64;
            for (data, _) in ROWS {
                for (who, _) in BARS {
                    most = most.max(median(data, who, measure)?);
                }
            }
            for (line, (who, colour)) in (1..).zip(BARS) {
                let value = median(data, who, measure)?;
                let (length, y) = ((value / most * LONGEST_BAR).ceil() as usize, baseline(line));
                let top = y - 13;
                writeln!(
                    svg,
                    r#"<rect x="{x}" y="{top}" width="{length}" height="17" fill="{colour}"/>"#
                )?;
                text(&mut svg, x + length + 6, y, "normal", &format!("{value:.places$} {unit}"))?;
            }
        }
    }
    Ok(svg + "</svg>\n")
}
