//! Eviction and scale.

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use watchkeep_client::{ApiError, AsObject, Call, Key, Kind, Verb};

use super::{Addressable, Cx};

impl<D: Clone> Cx<D> {
    /// Deletes a Pod if its PodDisruptionBudgets allow that. It needs `create` on `pods/eviction`.
    ///
    /// A budget's refusal has the [code](ApiError::code) 429. A Pod that is already gone is no error, and
    /// another Pod under its name is a conflict. `pod` may be of any type for Pods, such as their metadata alone.
    pub async fn evict<K: Addressable<D>>(&self, pod: &impl AsObject<K>) -> Result<(), ApiError> {
        let (kind, meta) = (Kind::of::<K>(&self.dynamic), pod.as_object().meta());
        if !kind.same_objects(&Kind::of::<Pod>(&())) {
            return Err(ApiError::not_sent(format!("only pods can be evicted, not {kind}")));
        }
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": meta.name},
            "deleteOptions": {"preconditions": {"uid": meta.uid}},
        });
        let key = Key::from(meta);
        match self.call(Call::new(&kind, &key, Verb::Create(&eviction)).on(Some("eviction"))).await
        {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => self.note_deleted(&kind, meta),
        }
        Ok(())
    }

    /// Sets the number of replicas through the scale subresource, on which it needs `patch`.
    pub async fn scale<K: Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        replicas: i32,
    ) -> Result<(), ApiError> {
        let (kind, meta) = (Kind::of::<K>(&self.dynamic), object.as_object().meta());
        let patch = json!({"metadata": {"uid": meta.uid}, "spec": {"replicas": replicas}});
        let key = Key::from(meta);
        self.store(Call::new(&kind, &key, Verb::MergePatch(&patch)).on(Some("scale"))).await?;
        Ok(())
    }
}
