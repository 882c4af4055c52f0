use std::{sync::Arc, time::Duration};

use kube::{
    ResourceExt,
    core::{FinalizerExt, ObjectMeta},
};
use serde_json::json;
use watchkeep_informer::{ApiError, AsObject, Object};

use super::{Addressable, Cx, send::version_read};
use crate::Result;

/// Keeps a clean-up that asks for no delay from running in a tight loop.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);

/// How far a clean-up has come. See [`Cx::with_clean_up`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum CleanUp {
    /// Nothing is left, and the finalizer may go.
    Done,
    /// Not yet: look again after this time, or at the key's next trigger. Less than 100 ms counts as that.
    After(Duration),
}

impl From<()> for CleanUp {
    fn from((): ()) -> Self {
        Self::Done
    }
}

/// # Finalizers
impl<D: Clone> Cx<D> {
    /// Adds `finalizer` to a live object. If the object is being deleted, runs `clean_up` and then removes `finalizer`.
    ///
    /// Returns the live object with the finalizer on it, or `None` if it is gone or being deleted. If `clean_up` fails,
    /// the finalizer stays. `clean_up` may run in more than one sync, so it must be safe to repeat.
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
        self.with_clean_up(object, finalizer, async { clean_up.await.map(|()| CleanUp::Done) })
            .await
    }

    /// As [`with_finalizer`](Self::with_finalizer), for a clean-up that takes more than one sync.
    ///
    /// On [`CleanUp::After`] the finalizer stays and this schedules the next sync, which counts as no retry.
    /// `clean_up` may write to the object, as to its status.
    ///
    /// ```no_run
    /// # use {k8s_openapi::api::core::v1::ConfigMap, std::{sync::Arc, time::Duration}, watchkeep::*};
    /// # async fn bucket_is_gone(_: &ConfigMap) -> Result<bool> { Ok(true) }
    /// # async fn sync(cx: Cx, site: Arc<ConfigMap>) -> Result<Next> {
    /// let clean_up = async {
    ///     Ok(if bucket_is_gone(&site).await? { CleanUp::Done } else { CleanUp::After(Duration::from_secs(30)) })
    /// };
    /// let Some(site) = cx.with_clean_up(&site, "example.com/bucket", clean_up).await? else {
    ///     return Ok(Next::Done);
    /// };
    /// # Ok(Next::Done) }
    /// ```
    pub async fn with_clean_up<K: Object + Clone + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        finalizer: &str,
        clean_up: impl Future<Output = Result<CleanUp>>,
    ) -> Result<Option<Arc<K>>> {
        if object.as_object().meta().deletion_timestamp.is_none() {
            return Ok(self.add_finalizer(object, finalizer).await?);
        }
        if object.as_object().has_finalizer(finalizer) {
            match clean_up.await? {
                CleanUp::Done => self.remove_finalizer(object, finalizer).await?,
                CleanUp::After(wait) => self.look_again_in(wait.max(SHORTEST_WAIT)),
            }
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
        if object.as_object().has_finalizer(finalizer) {
            return Ok(Some(object.to_shared()));
        }
        let object = object.as_object();
        let all = object.finalizers().iter().map(String::as_str).chain([finalizer]).collect();
        Ok(self.set_finalizers(object, object.meta(), all).await?.map(Arc::new))
    }

    /// Removes a finalizer if it is there, and no other. An object that is already gone is no error.
    ///
    /// It needs `patch`, and fails with a conflict if the object has changed since it was read. For an object that is
    /// being deleted, this sync's own writes do not count as changes.
    pub async fn remove_finalizer<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        finalizer: &str,
    ) -> Result<(), ApiError> {
        let object = object.as_object();
        let written = self.written_since(object.meta());
        let latest = written.as_ref().unwrap_or(object.meta());
        let all = latest.finalizers.iter().flatten().map(String::as_str);
        let (ours, others): (Vec<_>, _) = all.partition(|name| *name == finalizer);
        if !ours.is_empty() {
            self.set_finalizers(object, latest, others).await?;
        }
        Ok(())
    }

    /// A terminating object's metadata after this sync's last write to it, if that is newer than `read`.
    fn written_since(&self, read: &ObjectMeta) -> Option<ObjectMeta> {
        let version = |meta: &ObjectMeta| meta.resource_version.as_ref()?.parse::<u64>().ok();
        let written = self.pending().terminating.get(read.uid.as_ref()?)?.clone();
        (version(&written)? > version(read)?).then_some(written)
    }

    async fn set_finalizers<K: Object<DynamicType = D>>(
        &self,
        object: &K,
        latest: &ObjectMeta,
        finalizers: Vec<&str>,
    ) -> Result<Option<K>, ApiError> {
        // The patch replaces the whole list, so without a resource version it could erase another's finalizer.
        let version = version_read(latest)?;
        let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
        match self.patch(object, &patch).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }
}
