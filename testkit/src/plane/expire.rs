//! Forcing a real 410.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    ControlPlane, Kind,
    crds::CRD,
    rest::{JSON, Resource},
};
use crate::{Error, Reply, Result, random::unique, wait::Poll};

/// A watch that says nothing for this long is taken to be alive, and tried again.
const QUIET_TIME: Duration = Duration::from_millis(500);

fn version_of(object: &Value) -> Result<u64> {
    parse_version(object["metadata"]["resourceVersion"].as_str())
}

fn parse_version(version: Option<&str>) -> Result<u64> {
    version.unwrap_or_default().parse().map_err(|error| Error::invalid("resourceVersion", error))
}

impl ControlPlane {
    /// Makes the server answer 410 to any watch of this kind that resumes from before this call.
    ///
    /// Call it while the client is [disconnected](crate::TcpProxy::disconnect), after the changes
    /// that it is to miss. For a custom resource this edits a description in the CRD, which is
    /// quick. For a built-in kind it **restarts the API server**, which takes seconds and affects
    /// all kinds. It returns once it has seen the 410 itself, so the kind needs a watch cache,
    /// which Events lack. Cancelling may leave the server starting.
    pub async fn expire_watches(&self, kind: Kind<'_>) -> Result<()> {
        let resource = self.resource(kind).await?;
        let crd = match kind.0.split_once('/') {
            Some((group, _)) => self.get(CRD, &format!("{}.{group}", resource.plural)).await?,
            None => None,
        };
        // Either write moves etcd past every version that a client can hold; the new cache starts there.
        let written = match &crd {
            Some(crd) => {
                let mut versions = crd["spec"]["versions"].clone();
                for version in versions.as_array_mut().into_iter().flatten() {
                    version["schema"]["openAPIV3Schema"]["description"] = json!(unique("expired"));
                }
                let name = crd["metadata"]["name"].as_str().unwrap_or_default();
                self.patch(CRD, name, &json!({"spec": {"versions": versions}})).await?
            }
            None => {
                let patch =
                    json!({"metadata": {"annotations": {"watchkeep-testkit": unique("expired")}}});
                let written = self
                    .patch(("rbac.authorization.k8s.io/v1", "ClusterRole"), "view", &patch)
                    .await?;
                self.restart_server().await?;
                written
            }
        };
        self.wait_until_expired(&resource, version_of(&written)?).await
    }

    /// Waits until the server has taken up the spec of `crd`, which defines `resource`. It then drops its watch cache.
    ///
    /// A write of the metadata or the status drops nothing, so this goes back to the write that changed the spec.
    pub(super) async fn wait_until_taken_up(&self, resource: &Resource, crd: &Value) -> Result<()> {
        let (name, mut written) =
            (crd["metadata"]["name"].as_str().unwrap_or_default(), version_of(crd)?);
        loop {
            let before = match self.crd_metadata(name, Some(written.saturating_sub(1))).await {
                // Only history that is minutes old is compacted.
                Err(error) if error.code() == Some(410) => return Ok(()),
                before => before?,
            };
            if before.generation != crd["metadata"]["generation"].as_i64() {
                return self.wait_until_expired(resource, written).await;
            }
            written = parse_version(before.resource_version.as_deref())?;
        }
    }

    /// Waits until a watch from just before `version` gets a 410.
    async fn wait_until_expired(&self, resource: &Resource, version: u64) -> Result<()> {
        let path = format!(
            "{}?watch=true&resourceVersion={}",
            resource.collection(None),
            version.saturating_sub(1)
        );
        let mut poll = Poll::new(format_args!("old watches of {} expire", resource.plural));
        loop {
            let response = self.open(&Method::GET, &path, JSON, None).await?;
            if let Ok(Ok(reply)) = timeout(QUIET_TIME, Reply::read(&path, response)).await
                && serde_json::from_str::<Value>(&reply.body)
                    .is_ok_and(|event| event["object"]["code"] == 410)
            {
                return Ok(());
            }
            poll.again("an old watch still resumes").await?;
        }
    }
}
