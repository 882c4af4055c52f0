use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::version::Info;
use watchkeep_informer::{
    ApiError, Key, Listing, Object, Query,
    internal::{Kind, decode},
};

use super::Cx;
use crate::client::Call;

impl<D: Clone> Cx<D> {
    /// Reads an object from the server, not from a cache. `None` means that it does not exist.
    pub async fn get<K: Object<DynamicType = D>>(&self, key: &Key) -> Result<Option<K>, ApiError> {
        let kind = Kind::of::<K>(&self.dynamic);
        match self.fetch(&kind, key).await {
            Ok(json) => decode(&kind, &json).map(Some),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Lists objects from the server, not from a cache.
    pub async fn list<K: Object<DynamicType = D>>(
        &self,
        query: &Query,
    ) -> Result<Listing<K>, ApiError> {
        self.heed(self.cluster.informers().list(&Kind::of::<K>(&self.dynamic), query).await)
    }

    /// The API server's version.
    pub async fn server_version(&self) -> Result<Info, ApiError> {
        let mut request = http::Request::new(kube::client::Body::empty());
        *request.uri_mut() = http::Uri::from_static("/version");
        let json = self.heed(self.cluster.0.caller.send(request, false).await)?;
        serde_json::from_slice(&json).map_err(|_| ApiError::bad_reply("/version is malformed"))
    }

    pub(super) async fn fetch(&self, kind: &Kind, key: &Key) -> Result<Arc<[u8]>, ApiError> {
        let json: Arc<[u8]> = self.call(Call::get(kind, key)).await?.into();
        self.ledger.lock().remember(&self.cluster, kind, key.clone(), json.clone());
        Ok(json)
    }

    pub(super) async fn call(&self, call: Call<'_>) -> Result<Vec<u8>, ApiError> {
        self.heed(self.cluster.0.caller.call(call).await)
    }

    /// Notes a `Retry-After` here, so that it is honoured whatever the sync does with the error.
    fn heed<T>(&self, result: Result<T, ApiError>) -> Result<T, ApiError> {
        if let Some(wait) = result.as_ref().err().and_then(ApiError::retry_after) {
            self.ledger.lock().hold_for(wait);
        }
        result
    }
}
