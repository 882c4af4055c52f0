//! Which writes are known to honour `dryRun`. A server that does not know the parameter ignores it, and writes.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{ApiError, Limits, layers::NextLayer, resource::ResourcePath};

/// Besides `status` and `scale`. Any other subresource is an action, with code of its own.
const SUBRESOURCES: [(&str, &str, &str); 6] = [
    ("", "namespaces", "finalize"),
    ("", "pods", "binding"),
    ("", "pods", "ephemeralcontainers"),
    ("", "pods", "eviction"),
    ("", "pods", "resize"),
    ("certificates.k8s.io", "certificatesigningrequests", "approval"),
];
/// An aggregated API may take the place of a CRD.
const KEPT_FOR: Duration = Duration::from_secs(60);

/// What discovery has said of each resource, and when.
#[derive(Default)]
pub(super) struct Support(Mutex<HashMap<String, (bool, Instant)>>);

impl Support {
    /// Discovery, which needs no right, gives a `storageVersionHash` to the resources in the API server library's own
    /// storage, and that is what implements `dryRun`. OpenAPI cannot tell: it lists the parameter for any storage.
    pub async fn covers(
        &self,
        path: &ResourcePath<'_>,
        next: &NextLayer,
        limits: Limits,
    ) -> Result<bool, ApiError> {
        if let Some(subresource) = path.subresource
            && !matches!(subresource, "status" | "scale")
        {
            return Ok(SUBRESOURCES.contains(&(path.group, path.plural, subresource)));
        }
        let resource = format!("{}/{}", path.discovery(), path.plural);
        if let Some(&(is_covered, asked)) = self.0.lock().get(&resource)
            && asked.elapsed() < KEPT_FOR
        {
            return Ok(is_covered);
        }
        let unknown =
            |cause| ApiError::not_sent(format!("cannot tell if {resource} has dry runs: {cause}"));
        let served: APIResourceList =
            next.get(path.discovery(), limits).await.map_err(|error| unknown(error.to_string()))?;
        let found = served.resources.into_iter().find(|served| served.name == path.plural);
        let found = found.ok_or_else(|| unknown("the server does not serve it".into()))?;
        let is_covered = found.storage_version_hash.is_some_and(|hash| !hash.is_empty());
        self.0.lock().insert(resource, (is_covered, Instant::now()));
        Ok(is_covered)
    }
}
