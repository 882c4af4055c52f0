use std::net::SocketAddr;

use crate::{Error, Result, http_get};

/// One reading of a page in Prometheus's text format.
///
/// Look-ups take the series with the given name that have at least the given labels.
///
/// ```
/// let metrics = watchkeep_testkit::Metrics::parse("adds_total{name=\"a\"} 2\nadds_total{name=\"b\"} 3\n")?;
/// assert_eq!(metrics.value("adds_total", &[("name", "b")]), Some(3.0));
/// assert_eq!(metrics.sum("adds_total", &[]), 5.0);
/// # Ok::<(), watchkeep_testkit::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Metrics {
    text: String,
    series: Vec<Series>,
}

#[derive(Clone, Debug)]
struct Series {
    name: String,
    labels: Vec<(String, String)>,
    value: f64,
}

impl Metrics {
    /// Reads `/metrics` at a plain HTTP address.
    pub async fn scrape(addr: SocketAddr) -> Result<Self> {
        Self::parse(
            &http_get(addr, "/metrics").await?.success(&format!("GET http://{addr}/metrics"))?,
        )
    }

    /// Reads the text of a page. A malformed line is an error.
    pub fn parse(text: &str) -> Result<Self> {
        let series = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(|line| parse_series(line).ok_or_else(|| Error::invalid("metrics line", line)))
            .collect::<Result<_>>()?;
        Ok(Self { text: text.to_owned(), series })
    }

    /// The value of the one matching series; `None` if there is none, or more than one.
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let mut values = self.values(name, labels);
        values.next().filter(|_| values.next().is_none())
    }

    /// The sum of the matching series; 0 if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.values(name, labels).fold(0.0, |sum, value| sum + value)
    }

    /// The number of matching series.
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> usize {
        self.values(name, labels).count()
    }

    /// The number of all series on the page.
    pub fn total_series(&self) -> usize {
        self.series.len()
    }

    /// The page as it was served.
    pub fn text(&self) -> &str {
        &self.text
    }

    fn values(&self, name: &str, labels: &[(&str, &str)]) -> impl Iterator<Item = f64> {
        self.series
            .iter()
            .filter(move |series| {
                series.name == name && labels.iter().all(|(key, value)| series.label(key) == *value)
            })
            .map(|series| series.value)
    }
}

impl Series {
    /// As in Prometheus, a missing label is an empty one.
    fn label(&self, key: &str) -> &str {
        self.labels.iter().find(|(name, _)| name == key).map_or("", |(_, value)| value)
    }
}

fn parse_series(line: &str) -> Option<Series> {
    let (name, mut rest) = line.split_at(line.find(['{', ' ', '\t'])?);
    let mut labels = Vec::new();
    if let Some(mut inside) = rest.strip_prefix('{') {
        rest = loop {
            inside = inside.trim_start_matches([',', ' ']);
            if let Some(after) = inside.strip_prefix('}') {
                break after;
            }
            let (key, quoted) = inside.split_once("=\"")?;
            let (value, after) = unquote(quoted)?;
            labels.push((key.to_owned(), value));
            inside = after;
        };
    }
    Some(Series {
        name: name.to_owned(),
        labels,
        value: rest.split_whitespace().next()?.parse().ok()?,
    })
}

/// Splits at the closing quote, and undoes the escapes before it.
fn unquote(text: &str) -> Option<(String, &str)> {
    let (mut value, mut chars) = (String::new(), text.chars());
    loop {
        value.push(match chars.next()? {
            '"' => return Some((value, chars.as_str())),
            '\\' => chars.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
            plain => plain,
        });
    }
}
