//! Brings one Site's children and status in line with its spec.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
use serde_json::{Value, from_value, json};
use watchkeep::conditions::{Condition, Timestamp};
use watchkeep::{Cx, Informer, Key, Next, Result};

use crate::api::Site;

#[derive(Clone)]
pub struct Caches {
    pub sites: Informer<Site>,
    pub deployments: Informer<Deployment>,
    pub services: Informer<Service>,
}

impl Caches {
    /// Runs whenever the Site or one of its children changes. An error is retried with backoff.
    pub async fn sync(&self, key: Key, cx: Cx) -> Result<Next> {
        // The garbage collector removes the children of a Site that is deleted.
        let site = self.sites.get(&key)?;
        let Some(site) = site.filter(|site| site.metadata.deletion_timestamp.is_none()) else {
            return Ok(Next::Done);
        };

        let children = cx.children_of(&site);
        let deployment = children.apply(&deployment(&site)?).await?;
        if let Some(port) = site.spec.port {
            children.apply(&service(&site, port)?).await?;
        }
        children.prune(&self.services).await?;

        let ready = readiness(&site, &deployment);
        cx.update_status(&site, |site| {
            let status = site.status.get_or_insert_default();
            status.conditions.set(ready, Timestamp::now());
        })
        .await?;
        Ok(Next::Done)
    }
}

/// The UID, since a name may be too long for a label.
fn labels(site: &Site) -> Value {
    json!({"my-operator.example.com/site": site.metadata.uid})
}

fn deployment(site: &Site) -> Result<Deployment> {
    Ok(from_value(json!({
        "metadata": {"name": site.metadata.name},
        "spec": {
            "replicas": site.spec.replicas,
            "selector": {"matchLabels": labels(site)},
            "template": {
                "metadata": {"labels": labels(site)},
                "spec": {"containers": [{"name": "web", "image": site.spec.image}]},
            },
        },
    }))?)
}

fn service(site: &Site, port: u16) -> Result<Service> {
    Ok(from_value(json!({
        "metadata": {"name": site.metadata.name},
        "spec": {"selector": labels(site), "ports": [{"name": "web", "port": port}]},
    }))?)
}

fn readiness(site: &Site, deployment: &Deployment) -> Condition {
    let status = deployment.status.as_ref();
    let ready = status.and_then(|status| status.ready_replicas).unwrap_or(0);
    Condition::new("Ready", ready >= site.spec.replicas.into())
        .reason("Replicas")
        .message(format!("{ready} of {} are ready", site.spec.replicas))
        .observed_generation(site.metadata.generation)
}
