//! A real Prometheus on a cluster's node, set up from a ServiceMonitor and a PrometheusRule.
//!
//! This stands in for the Prometheus Operator, and gives targets the labels that it would.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    kind::{Cluster, eventually},
    process::Run,
    repository,
    workload::NAMESPACE,
};

pub struct Prometheus<'a> {
    cluster: &'a Cluster<'a>,
    pub address: String,
}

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
    pub fn as_applied(cluster: &'a Cluster) -> Result<Self> {
        let rules: Object<Value> =
            cluster.get(&format!("-n {NAMESPACE} prometheusrule watchkeep"))?;
        let monitor = cluster.get(&format!("-n {NAMESPACE} servicemonitor watchkeep"))?;
        Self::start(cluster, NAMESPACE, monitor, rules.spec)
    }

    pub fn for_the_soak(cluster: &'a Cluster) -> Result<Self> {
        let monitor =
            std::fs::read_to_string(repository("deploy/monitoring/service-monitor.yaml"))?;
        Self::start(cluster, "watchkeep-soak", serde_saphyr::from_str(&monitor)?, json!({}))
    }

    fn start(
        cluster: &'a Cluster,
        namespace: &str,
        monitor: Object<Monitor>,
        rules: Value,
    ) -> Result<Self> {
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
            "kubeconfig_file": "/etc/kubernetes/admin.conf",
            "namespaces": {"names": [namespace]},
        });
        let config = json!({
            "global": {"scrape_interval": "2s", "scrape_timeout": "2s", "evaluation_interval": "2s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [
                {"job_name": "monitor", "kubernetes_sd_configs": [discovery], "relabel_configs": relabel},
            ],
        });
        let files =
            [cluster.write("rules.json", rules)?, cluster.write("prometheus.json", config)?];
        cluster.start_on_node("prometheus", &files, "--config.file=prometheus.json")?;
        Ok(Self { cluster, address: format!("{}:9090", cluster.address()?) })
    }

    pub fn query(&self, query: &str) -> Result<Vec<Sample>> {
        let mut promtool = self.cluster.command("promtool");
        let url = format!("http://{}", self.address);
        promtool.args(["query", "instant", "--format=json", &url, query]);
        serde_json::from_str(&promtool.run()?).with_context(|| format!("the answer to {query}"))
    }

    /// Waits until the query finds at least one number.
    pub fn finds(&self, query: &str) -> Result<Vec<Sample>> {
        eventually(&format!("Prometheus finds {query}"), || {
            let samples = self.query(query)?;
            ensure!(samples.iter().any(|sample| sample.value().is_finite()), "got {samples:?}");
            Ok(samples)
        })
    }

    /// Waits until the query finds nothing.
    pub fn finds_no(&self, query: &str) -> Result<()> {
        eventually(&format!("Prometheus finds no {query}"), || {
            let samples = self.query(query)?;
            ensure!(samples.is_empty(), "got {samples:?}");
            Ok(())
        })
    }
}
