//! Eviction, scale, and the apply of a status.

use k8s_openapi::api::core::v1::Pod;
use kube::core::{
    ObjectMeta,
    params::{DeleteParams, Preconditions},
};
use serde::Serialize;
use serde_json::{Value, json};
use watchkeep_client::{ApiError, AsObject, Call, CallVerb, Key, Kind, Object, Received};

use super::{
    Addressable, Cx,
    apply::ATTEMPTS,
    json::{manifest, to_json},
    send::STATUS,
    verbs::unless_gone,
};

/// # Other writes: subresources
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
        let precondition = Preconditions { uid: meta.uid.clone(), resource_version: None };
        let (key, options) = (Key::from(meta), DeleteParams::default().preconditions(precondition));
        unless_gone(
            self.write(Call::new(&kind, &key, CallVerb::Evict(&options)).on(Some("eviction")))
                .await,
        )
    }

    /// Sets the number of replicas through the scale subresource, on which it needs `patch`.
    ///
    /// Another object under the same name is a conflict.
    pub async fn scale<K: Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        replicas: i32,
    ) -> Result<(), ApiError> {
        let (kind, meta) = (Kind::of::<K>(&self.dynamic), object.as_object().meta());
        let patch = json!({"spec": {"replicas": replicas}});
        self.write_to_same_object(&kind, meta, Some("scale"), patch, |patch, _| {
            CallVerb::MergePatch(patch)
        })
        .await
        .map(drop)
    }

    /// Sets the status by a forced server-side apply. It removes the fields that this field manager no longer sends.
    ///
    /// A change since `object` was read is no conflict, but another object under the same name is.
    pub async fn apply_status<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        status: &impl Serialize,
    ) -> Result<K, ApiError> {
        let (kind, meta) = (Kind::of::<K>(&self.dynamic), object.as_object().meta());
        let body =
            manifest(&kind, &json!({"metadata": {"name": meta.name}, "status": to_json(status)?}))?;
        self.write_to_same_object(&kind, meta, STATUS, body, |body, manager| {
            CallVerb::Apply(body, manager)
        })
        .await?
        .decode()
    }

    /// A custom resource's subresources ignore a UID in the body, but not a resource version.
    async fn write_to_same_object(
        &self,
        kind: &Kind,
        read: &ObjectMeta,
        subresource: Option<&str>,
        unconditional: Value,
        verb: for<'a> fn(&'a Value, &'a str) -> CallVerb<'a>,
    ) -> Result<Received, ApiError> {
        let (key, mut body, mut attempts) =
            (Key::from(read), unconditional.clone(), 1..2 * ATTEMPTS);
        let mut version = read.resource_version.clone().filter(|_| read.uid.is_some());
        loop {
            body["metadata"]["uid"] = json!(read.uid);
            body["metadata"]["resourceVersion"] = json!(version);
            match self
                .write(Call::new(kind, &key, verb(&body, &self.field_manager)).on(subresource))
                .await
            {
                Err(error) if error.is_conflict() && attempts.next().is_some() => {}
                outcome => return outcome,
            }
            // A dry run shows which object it is now, and needs no `get` right.
            let look =
                Call::new(kind, &key, verb(&unconditional, &self.field_manager)).on(subresource);
            let now = self.dry_run().write(look).await?.metadata()?;
            if read.uid.is_some() && now.uid != read.uid {
                return Err(ApiError::conflict(format!(
                    "{kind} {key:?} is another object than the one that was read"
                )));
            }
            version = now.resource_version;
        }
    }
}
