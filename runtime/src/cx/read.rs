use k8s_openapi::apimachinery::pkg::version::Info;
use watchkeep_client::{ApiError, Call, Key, Kind, Object, Query, Received, Verb};
use watchkeep_informer::Listing;

use super::Cx;
use crate::lease::Fence;

impl<D: Clone> Cx<D> {
    /// Reads an object from the server, not from a cache. `None` means that it does not exist.
    ///
    /// A cluster-scoped type ignores a namespace in the key, here and in every write.
    pub async fn get<K: Object<DynamicType = D>>(&self, key: &Key) -> Result<Option<K>, ApiError> {
        match self.fetch(&Kind::of::<K>(&self.dynamic), key).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => reply?.decode().map(Some),
        }
    }

    /// Lists objects from the server, not from a cache.
    pub async fn list<K: Object<DynamicType = D>>(
        &self,
        query: &Query,
    ) -> Result<Listing<K>, ApiError> {
        let kind = Kind::of::<K>(&self.dynamic);
        self.obey_retry_after(self.cluster.informers().list_uncached(&kind, query).await)
    }

    /// The API server's version.
    pub async fn server_version(&self) -> Result<Info, ApiError> {
        self.obey_retry_after(self.cluster.0.client.server_version().await)
    }

    pub(super) async fn fetch(&self, kind: &Kind, key: &Key) -> Result<Received, ApiError> {
        let reply = self.call(Call::new(kind, key, Verb::Get)).await?;
        self.pending().keep_reply(self.id(kind, key), kind, reply.clone());
        reply.metadata().iter().for_each(|meta| self.expect_in_caches(kind, meta, &reply, false));
        Ok(reply)
    }

    pub(super) async fn call(&self, call: Call<'_>) -> Result<Received, ApiError> {
        let mut call = call;
        (call.dry_run, call.creator) = (self.dry_run, Some(&*self.field_manager));
        // Record the write before sending it, as the call may be cancelled.
        if call.is_write() {
            self.pending().wrote(self.id(call.kind, call.key), None);
            self.sync.journal.iter().for_each(|journal| journal.lock().note_write(&call));
        }
        // The context may have been moved to another task.
        self.obey_retry_after(
            Fence::guard(self.sync.fence.clone(), self.cluster.0.client.call(call)).await,
        )
    }

    /// Delays the key's next sync by the error's `Retry-After`, even if the sync then ignores the error.
    pub(super) fn obey_retry_after<T>(&self, result: Result<T, ApiError>) -> Result<T, ApiError> {
        if let Some(wait) = result.as_ref().err().and_then(ApiError::retry_after) {
            self.hold_for(wait);
        }
        result
    }
}
