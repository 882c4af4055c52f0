//! The routes and the metric series. `stored` calls these while all five controllers run.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use watchkeep_testkit::{Check, Metrics, ensure, ensure_eq, http_get};

use crate::support::{Operator, recorded};

#[derive(Deserialize)]
struct Family {
    r#type: String,
    /// Each label, with those of its values that a query may name.
    labels: BTreeMap<String, Vec<String>>,
}

pub async fn serves_the_released_series(operator: &Operator) -> Check {
    let page = Metrics::scrape(operator.metrics).await?;
    for (name, family) in recorded::<BTreeMap<String, Family>>("metrics.json")? {
        if name.starts_with("process_") && !cfg!(target_os = "linux") {
            continue;
        }
        let declaration = format!("# TYPE {name} {}", family.r#type);
        ensure!(page.text().lines().any(|line| line == declaration), "no {declaration}");
        let series = if family.r#type == "histogram" { format!("{name}_bucket") } else { name };
        let all = page.count(&series, &[]);
        ensure!(all > 0, "there is no {series}");
        for (label, values) in &family.labels {
            // An empty value matches the series that lack the label.
            ensure!(page.count(&series, &[(label, "")]) < all, "{series} has no label {label}");
            for value in values {
                ensure!(
                    page.count(&series, &[(label, value)]) > 0,
                    "no {series}{{{label}={value}}}"
                );
            }
        }
    }
    Ok(())
}

pub async fn serves_the_released_routes(operator: &Operator) -> Check {
    for path in ["/healthz", "/readyz"] {
        let reply = http_get(operator.probes, path).await?;
        ensure_eq!((path, reply.code, &*reply.body), (path, 200, "ok\n"));
    }
    for (path, fields) in recorded::<BTreeMap<String, Vec<String>>>("debug-pages.json")? {
        let page: Value = serde_json::from_str(&http_get(operator.debug, &path).await?.body)?;
        for field in fields {
            ensure!(has(&page, &Vec::from_iter(field.split('.'))), "{path} has no {field}: {page}");
        }
    }
    Ok(())
}

/// Whether `value` has a field at this path, in which `[]` stands for any entry of a list.
fn has(value: &Value, path: &[&str]) -> bool {
    match path {
        [] => true,
        ["[]", rest @ ..] => value.as_array().into_iter().flatten().any(|entry| has(entry, rest)),
        [name, rest @ ..] => value.get(name).is_some_and(|field| has(field, rest)),
    }
}
