use k8s_openapi::apimachinery::pkg::version::Info;
use watchkeep_client::{ApiError, Key, Kind, Object, Query};
use watchkeep_informer::Listing;

use super::Cx;
use crate::caches::list_uncached;

/// # Reads from the server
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
        self.list_kind(&Kind::of::<K>(&self.dynamic), query).await
    }

    pub(super) async fn list_kind<K: Object>(
        &self,
        kind: &Kind,
        query: &Query,
    ) -> Result<Listing<K>, ApiError> {
        self.obey_retry_after(
            list_uncached(&self.client(), self.cluster.factory(), kind, query).await,
        )
    }

    /// The API server's version.
    pub async fn server_version(&self) -> Result<Info, ApiError> {
        self.obey_retry_after(self.cluster.0.client.server_version().await)
    }
}
