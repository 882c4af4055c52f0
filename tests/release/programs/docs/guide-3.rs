use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;
use watchkeep::{Cx, Informer, Key, Result};

/// `secrets` is `manager.informer()`, which the controller `reads`.
async fn credentials(cx: &Cx, secrets: &Informer<PartialObjectMeta<Secret>>, name: &Key) -> Result<Option<Secret>> {
    Ok(if cx.track(secrets, name)?.is_some() { cx.get(name).await? } else { None })
}
