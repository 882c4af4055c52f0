//! Registers an operator's webhooks at an address on loopback.
//!
//! Its Service becomes an ExternalName for `localhost`. So the API server still checks the certificate against the
//! Service's name, and the operator keeps each `caBundle` as it would in a cluster.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{ControlPlane, crds::CRD};
use crate::{Error, Result, random::unique, wait::Poll};

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const PROBE_LABEL: &str = "watchkeep-testkit-probe";
/// How the API server reports the 404 with which an operator answers a probe.
const REACHED: &str = "could not find the requested resource";

pub(crate) struct Webhooks {
    pub plane: ControlPlane,
    pub addr: SocketAddr,
    configurations: Vec<Configuration>,
    /// The names of the CRDs that have a conversion.
    converted: Vec<String>,
}

struct Configuration {
    kind: String,
    name: String,
    /// It has one more webhook, for ConfigMaps with this value of the label. A call of that shows that it is in force.
    probe: String,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

impl Webhooks {
    pub async fn register(
        plane: &ControlPlane,
        manifests: &[Value],
        addr: SocketAddr,
    ) -> Result<Self> {
        let mut webhooks =
            Self { plane: plane.clone(), addr, configurations: Vec::new(), converted: Vec::new() };
        for mut object in manifests.iter().cloned() {
            let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
            if let Some(entry) = object.pointer_mut("/spec/conversion/webhook") {
                webhooks.redirect(entry).await?;
                entry["clientConfig"]["caBundle"] = Value::Null;
                plane
                    .patch(
                        CRD,
                        &name,
                        &json!({"spec": {"conversion": object["spec"]["conversion"]}}),
                    )
                    .await?;
                webhooks.converted.push(name);
            } else if let Some(entries) = object.get_mut("webhooks").and_then(Value::as_array_mut) {
                let (Some(first), probe) = (entries.first(), unique("probe")) else { continue };
                entries.push(probe_entry(first, &probe));
                for entry in entries {
                    webhooks.redirect(entry).await?;
                }
                plane.apply(&object).await?;
                webhooks.configurations.push(Configuration { kind, name, probe });
            }
        }
        Ok(webhooks)
    }

    async fn redirect(&self, entry: &mut Value) -> Result<()> {
        let service =
            entry.pointer_mut("/clientConfig/service").filter(|service| service.is_object());
        let service = service.ok_or_else(|| Error::invalid("webhook", "it names no Service"))?;
        service["port"] = self.addr.port().into();
        let metadata = json!({"namespace": service["namespace"], "name": service["name"]});
        let spec = json!({"type": "ExternalName", "externalName": "localhost"});
        self.plane
            .apply(
                &json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
            )
            .await
            .map(drop)
    }

    pub async fn wait_until_in_force(&self) -> Result<()> {
        let mut poll = Poll::new("the API server reaches the operator's webhooks");
        for Configuration { probe, .. } in &self.configurations {
            loop {
                match self.probe(probe).await? {
                    Some(refusal) if refusal.contains(REACHED) => break,
                    refusal => poll.again(refusal.unwrap_or("they are not called".into())).await?,
                }
            }
        }
        for name in &self.converted {
            let crd = loop {
                let crd = self.plane.get(CRD, name).await?.unwrap_or_default();
                if crd.pointer("/spec/conversion/webhook/clientConfig/caBundle").is_some() {
                    break crd;
                }
                poll.again(format!("{name} has no caBundle")).await?;
            };
            let (spec, version) = (&crd["spec"], text(&crd["status"]["storedVersions"][0]));
            let kind =
                (&*format!("{}/{version}", text(&spec["group"])), &*text(&spec["names"]["kind"]));
            self.plane.wait_until_taken_up(&self.plane.resource(kind).await?, &crd).await?;
        }
        Ok(())
    }

    pub async fn unregister(&self) -> Result<()> {
        let mut poll = Poll::new("the operator's webhooks are no longer called");
        for Configuration { kind, name, probe } in &self.configurations {
            self.plane.delete((ADMISSION, kind), name).await?;
            while let Some(refusal) = self.probe(probe).await? {
                poll.again(refusal).await?;
            }
        }
        for name in &self.converted {
            self.plane
                .patch(
                    CRD,
                    name,
                    &json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}),
                )
                .await?;
        }
        Ok(())
    }

    /// Why a ConfigMap with this label would be refused, if it would. Manifests spare `kube-system` their own webhooks.
    async fn probe(&self, probe: &str) -> Result<Option<String>> {
        let map = json!({"metadata": {"name": probe, "labels": {PROBE_LABEL: probe}}}).to_string();
        let reply = self
            .plane
            .raw("POST", "/api/v1/namespaces/kube-system/configmaps?dryRun=All", &map)
            .await?;
        Ok((reply.code != 201).then_some(reply.body))
    }
}

fn probe_entry(model: &Value, probe: &str) -> Value {
    let service = &model["clientConfig"]["service"];
    json!({
        "name": "probe.testkit.watchkeep",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": service["namespace"], "name": service["name"], "path": "/testkit-probe"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": {PROBE_LABEL: probe}},
        "sideEffects": "None",
    })
}
