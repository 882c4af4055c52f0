//! What a heartbeat writes.

use jiff::Timestamp;
use k8s_openapi::api::networking::v1::Ingress;

use crate::multicluster_agent::resources::{ManagedClusterStatus, Versioned};

/// The outcome of looking one fact up on the local cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Is(String),
    Absent,
    /// The look-up failed, so the old value stays.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub api_host: Fact,
    pub prometheus_host: Fact,
    pub thanos_host: Fact,
    pub kubernetes_version: Fact,
    pub verrazzano_version: Fact,
}

impl From<Option<String>> for Fact {
    fn from(value: Option<String>) -> Self {
        value.filter(|value| !value.is_empty()).map_or(Self::Absent, Self::Is)
    }
}

impl Fact {
    fn write_to(self, field: &mut Option<String>) {
        match self {
            Self::Is(value) => *field = Some(value),
            Self::Absent => *field = None,
            Self::Unknown => {}
        }
    }

    fn write_version_to(self, section: &mut Option<Versioned>) {
        if section.is_some() || matches!(self, Self::Is(_)) {
            self.write_to(&mut section.get_or_insert_default().version);
        }
    }
}

pub fn host(ingress: Option<Ingress>) -> Fact {
    ingress.and_then(|ingress| ingress.spec?.rules?.into_iter().next()?.host).into()
}

pub fn beat(status: &mut ManagedClusterStatus, now: Timestamp, facts: Facts) {
    status.last_agent_connect_time = Some(format!("{now:.0}"));
    // The schema requires it, and it is the admin cluster's to fill.
    status.state.get_or_insert_default();
    match facts.api_host {
        Fact::Is(host) => status.api_url = Some(format!("https://{host}")),
        other => other.write_to(&mut status.api_url),
    }
    if let Fact::Is(host) = facts.prometheus_host {
        status.prometheus_host = Some(host);
    }
    facts.thanos_host.write_to(&mut status.thanos_query_store);
    facts.kubernetes_version.write_version_to(&mut status.kubernetes);
    facts.verrazzano_version.write_version_to(&mut status.verrazzano);
}
