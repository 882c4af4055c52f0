//! Brings one Site's children in line with its spec.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
use serde_json::{Value, from_value, json};
use watchkeep::{Informer, Next, ObjectCx, Result};

use super::api::Site;

/// Runs whenever the Site or one of its children changes. An error is retried with backoff.
///
/// The Site's status follows the result and the health of the children. The garbage collector
/// removes the children of a Site that is deleted.
pub async fn sync(site: &Site, cx: &ObjectCx<Site>, services: &Informer<Service>) -> Result<Next> {
    let children = cx.children_of(site);
    children.apply(&deployment(site)?).await?;
    if let Some(port) = site.spec.port {
        children.apply(&service(site, port)?).await?;
    }
    children.prune(services).await?;
    Ok(Next::Done)
}

/// Not the UID: a selector is immutable, and a restore from a backup changes the UID.
fn labels(site: &Site) -> Value {
    json!({"my-operator.example.com/site": site.metadata.name})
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
