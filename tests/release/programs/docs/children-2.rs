use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use watchkeep::{Cluster, Cx, Informer, Next, Result};

const FINALIZER: &str = "example.com/copies";

async fn copy(cx: Cx, site: Arc<Service>, page: ConfigMap, edge: &Cluster, copies: &Informer<ConfigMap>) -> Result<Next> {
    let children_of = |site: &Arc<Service>| cx.in_cluster(edge).children_of(site).held_by_label(FINALIZER);
    if let Some(site) = cx.with_clean_up(&site, FINALIZER, children_of(&site).remove_all(copies)).await? {
        children_of(&site).apply(&page).await?;
    }
    Ok(Next::Done)
}
