use k8s_openapi::api::core::v1::{ConfigMap, Service};
use watchkeep::{Cx, Informer, Result};

async fn publish(cx: &Cx, site: &Service, pages: &[ConfigMap], maps: &Informer<ConfigMap>) -> Result<()> {
    let children = cx.children_of(site);
    for page in pages {
        children.apply(page).await?;
    }
    children.prune(maps).await
}
