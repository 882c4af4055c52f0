use std::sync::Arc;

use kube::ResourceExt;
use serde_json::json;
use watchkeep_informer::{ApiError, AsObject, Object};

use super::{Addressable, Cx, write::version_read};
use crate::Result;

impl<D: Clone> Cx<D> {
    /// Guards an object with a finalizer, and runs `clean_up` before letting it go.
    ///
    /// Returns the live object, with the finalizer on it, or `None` if there is nothing more to do because
    /// it is being deleted. If `clean_up` fails, the finalizer stays. It may run more than once.
    ///
    /// ```no_run
    /// # use {k8s_openapi::api::core::v1::ConfigMap, std::sync::Arc, watchkeep::*};
    /// # async fn delete_bucket(_: &ConfigMap) -> Result<()> { Ok(()) }
    /// # async fn sync(cx: Cx, site: Arc<ConfigMap>) -> Result<Next> {
    /// let Some(site) = cx.with_finalizer(&site, "example.com/bucket", delete_bucket(&site)).await? else {
    ///     return Ok(Next::Done);
    /// };
    /// # Ok(Next::Done) }
    /// ```
    pub async fn with_finalizer<K: Object + Clone + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        finalizer: &str,
        clean_up: impl Future<Output = Result<()>>,
    ) -> Result<Option<Arc<K>>> {
        if object.as_object().meta().deletion_timestamp.is_none() {
            return Ok(self.add_finalizer(object, finalizer).await?);
        }
        if has(object.as_object(), finalizer) {
            clean_up.await?;
            self.remove_finalizer(object, finalizer).await?;
        }
        Ok(None)
    }

    /// Adds a finalizer unless it is there. Returns the object as it now is, or `None` if it is gone.
    ///
    /// It needs `patch`, and fails with a conflict if the object has changed since it was read.
    pub async fn add_finalizer<K: Object + Clone + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        finalizer: &str,
    ) -> Result<Option<Arc<K>>, ApiError> {
        if has(object.as_object(), finalizer) {
            return Ok(Some(object.to_shared()));
        }
        let object = object.as_object();
        let all = object.finalizers().iter().map(String::as_str).chain([finalizer]).collect();
        Ok(self.set_finalizers(object, all).await?.map(Arc::new))
    }

    /// Removes a finalizer if it is there, and no other. An object that is already gone is no error.
    ///
    /// It needs `patch`, and fails with a conflict if the object has changed since it was read.
    pub async fn remove_finalizer<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        finalizer: &str,
    ) -> Result<(), ApiError> {
        let object = object.as_object();
        if has(object, finalizer) {
            let others = object.finalizers().iter().map(String::as_str).filter(|f| *f != finalizer);
            let others = others.collect();
            self.set_finalizers(object, others).await?;
        }
        Ok(())
    }

    async fn set_finalizers<K: Object<DynamicType = D>>(
        &self,
        object: &K,
        finalizers: Vec<&str>,
    ) -> Result<Option<K>, ApiError> {
        // The patch replaces the whole list, so without a version it could erase another's entry.
        let version = version_read(object.meta())?;
        let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
        match self.patch(object, &patch).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }
}

fn has(object: &impl ResourceExt, finalizer: &str) -> bool {
    object.finalizers().iter().any(|present| present == finalizer)
}
