//! A real Prometheus, set up from the applied ServiceMonitor and PrometheusRule.
//!
//! This stands in for the Prometheus Operator, and gives targets the labels that it would.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{node::Node, process::Run, workload::NAMESPACE};

const ADDRESS: &str = "127.0.0.1:9090";

pub struct Prometheus<'a>(&'a Node);

#[derive(Debug, Deserialize)]
pub struct Sample {
    metric: BTreeMap<String, String>,
    value: (f64, String),
}

impl Sample {
    pub fn label(&self, name: &str) -> &str {
        self.metric.get(name).map_or("", String::as_str)
    }

    pub fn value(&self) -> f64 {
        self.value.1.parse().unwrap_or(f64::NAN)
    }
}

#[derive(Deserialize)]
struct Object<Spec> {
    spec: Spec,
}

#[derive(Deserialize)]
struct Monitor {
    selector: Selector,
    endpoints: [Endpoint; 1],
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Selector {
    match_labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Endpoint {
    port: String,
}

/// The operator's two kinds, with no schema.
pub fn crds() -> Value {
    let crd = |kind: &str| {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
            "spec": {
                "group": "monitoring.coreos.com",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [
                    {"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}},
                ],
            },
        })
    };
    json!({"apiVersion": "v1", "kind": "List", "items": [crd("ServiceMonitor"), crd("PrometheusRule")]})
}

impl<'a> Prometheus<'a> {
    pub fn start(node: &'a Node) -> Result<Self> {
        let rules: Object<Value> = node.get(&format!("-n {NAMESPACE} prometheusrule watchkeep"))?;
        let monitor: Object<Monitor> =
            node.get(&format!("-n {NAMESPACE} servicemonitor watchkeep"))?;
        let Monitor { selector, endpoints: [endpoint] } = monitor.spec;

        let meta =
            |name: &str| [format!("__meta_kubernetes_{}", name.replace(['.', '/', '-'], "_"))];
        let keep = |name: &str, value: &str| json!({"action": "keep", "source_labels": meta(name), "regex": value});
        let copy = |name, label| json!({"source_labels": meta(name), "target_label": label});
        let mut relabel = vec![
            keep("endpoint_port_name", &endpoint.port),
            copy("namespace", "namespace"),
            copy("service_name", "job"),
            copy("pod_name", "pod"),
        ];
        for (label, value) in &selector.match_labels {
            relabel.push(keep(&format!("service_label_{label}"), value));
        }
        let discovery = json!({
            "role": "endpoints",
            "kubeconfig_file": node.kubeconfig(),
            "namespaces": {"names": [NAMESPACE]},
        });
        let config = json!({
            "global": {"scrape_interval": "2s", "scrape_timeout": "2s", "evaluation_interval": "2s"},
            "rule_files": [node.write("rules.json", rules.spec)?],
            "scrape_configs": [
                {"job_name": "monitor", "kubernetes_sd_configs": [discovery], "relabel_configs": relabel},
            ],
        });
        node.write("prometheus.json", config)?;
        let files = "--config.file=prometheus.json --storage.tsdb.path=prometheus";
        node.daemon("prometheus", &format!("{files} --web.listen-address={ADDRESS}"))?;
        Ok(Self(node))
    }

    pub fn query(&self, query: &str) -> Result<Vec<Sample>> {
        let mut promtool = self.0.command("promtool");
        promtool.args(["query", "instant", "--format=json", &format!("http://{ADDRESS}"), query]);
        serde_json::from_str(&promtool.run()?).with_context(|| format!("the answer to {query}"))
    }

    /// Waits until the query finds at least one number.
    pub fn finds(&self, query: &str) -> Result<Vec<Sample>> {
        self.0.eventually(&format!("Prometheus finds {query}"), || {
            let samples = self.query(query)?;
            ensure!(samples.iter().any(|sample| sample.value().is_finite()), "got {samples:?}");
            Ok(samples)
        })
    }

    /// Waits until the query finds nothing.
    pub fn finds_no(&self, query: &str) -> Result<()> {
        self.0.eventually(&format!("Prometheus finds no {query}"), || {
            let samples = self.query(query)?;
            ensure!(samples.is_empty(), "got {samples:?}");
            Ok(())
        })
    }
}
