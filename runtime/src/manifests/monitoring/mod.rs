//! A ServiceMonitor, the alerts and the dashboard.

use serde_json::{Value, json};

use super::Names;
use crate::{Settings, SetupError};

const PROMETHEUS_OPERATOR: &str = "monitoring.coreos.com/v1";
/// Stands for the install's job in the alerts and the dashboard.
const JOB: &str = "JOB";
/// Grafana's limit.
const LONGEST_UID: usize = 40;

/// What a program adds to those of every program.
#[derive(Default)]
pub(crate) struct Monitoring {
    pub alerts: Vec<&'static str>,
    pub panels: Vec<&'static str>,
}

fn with_job(text: &str, names: &Names) -> String {
    // In a JSON string, the quotes of a selector are escaped.
    ["\"", "\\\""].iter().fold(text.into(), |text, quote| {
        text.replace(&format!("{quote}{JOB}{quote}"), &format!("{quote}{}{quote}", names.name))
    })
}

/// `None` if the metrics cannot be scraped.
pub(crate) fn service_monitor(names: &Names, settings: &Settings) -> Option<Value> {
    settings.metrics_bind_address.exposed_port()?;
    let mut endpoint = json!({
        "port": "metrics",
        "interval": "30s",
        // The job would otherwise be the Service's name, which kustomize may change.
        "relabelings": [{"action": "replace", "targetLabel": "job", "replacement": names.name}],
        // Copies the informer metrics' own `cluster` label, which Thanos overwrites with its external one.
        "metricRelabelings": [{
            "action": "replace",
            "sourceLabels": ["__name__", "exported_cluster", "cluster"],
            "regex": "watchkeep_informer_.*;;(.+)",
            "targetLabel": "exported_cluster",
        }],
    });
    if settings.metrics_secure {
        endpoint["scheme"] = "https".into();
        endpoint["bearerTokenFile"] = "/var/run/secrets/kubernetes.io/serviceaccount/token".into();
        endpoint["tlsConfig"] = match settings.metrics_cert_dir {
            None => json!({"insecureSkipVerify": true}),
            Some(_) => json!({
                "ca": {"secret": {"name": format!("{}-metrics-tls", names.name), "key": "ca.crt"}},
                "serverName": format!("{}.svc", names.qualified()),
            }),
        };
    }
    let spec = json!({"selector": {"matchLabels": names.labels()}, "endpoints": [endpoint]});
    Some(names.object(PROMETHEUS_OPERATOR, "ServiceMonitor", &names.name, spec))
}

impl Monitoring {
    pub fn rule(&self, names: &Names) -> Result<Value, SetupError> {
        let mut rules = Vec::new();
        for text in [include_str!("alerts.yaml")].iter().chain(&self.alerts) {
            let parsed = serde_saphyr::from_str::<Vec<Value>>(&with_job(text, names));
            rules.extend(parsed.map_err(|error| SetupError::Setting {
                flag: "add_alerts",
                problem: error.without_snippet().to_string(),
            })?);
        }
        let spec = json!({"groups": [{"name": names.program, "rules": rules}]});
        Ok(names.object(PROMETHEUS_OPERATOR, "PrometheusRule", &names.name, spec))
    }

    /// A ConfigMap for Grafana's sidecar.
    pub fn dashboard(&self, names: &Names) -> Result<Value, SetupError> {
        let invalid = |error: serde_json::Error| SetupError::Setting {
            flag: "add_panels",
            problem: error.to_string(),
        };
        let text = with_job(include_str!("dashboard.json"), names);
        let mut dashboard: Value = serde_json::from_str(&text).expect("ours is valid");
        let panels = dashboard["panels"].as_array_mut().expect("ours has panels");
        for text in self.panels.iter().rev() {
            let added: Vec<Value> = serde_json::from_str(text).map_err(invalid)?;
            // Below the first row's title.
            panels.splice(1..1, added);
        }
        dashboard["title"] = json!(names.name);
        if names.instance.is_none() && names.name.len() <= LONGEST_UID {
            dashboard["uid"] = json!(names.name);
        }
        let name = format!("{}-dashboard", names.name);
        let mut map = names.object("v1", "ConfigMap", &name, Value::Null);
        map["metadata"]["labels"]["grafana_dashboard"] = "1".into();
        map["data"] = json!({format!("{}.json", names.name): format!("{dashboard}\n")});
        Ok(map)
    }
}
