//! Looks for a controller's children in every kind that the server has.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use kube::core::{DynamicObject, ObjectMeta};
use tokio::time::sleep;
use watchkeep_client::{ApiError, Kind, Query};

use super::{Children, owner::is_made_by, prune::metadata_of};
use crate::{
    Error, Result,
    caches::list_uncached,
    cx::inventory::{GroupKind, KindsByOwner, Stage},
};

/// A server may fill its cache of a kind only when first asked, and each kind's wait for that should overlap the others'.
const LISTS_AT_ONCE: usize = 16;
/// How long one kind may keep a search waiting. The cache of a kind whose conversion webhook is down never fills.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

impl Children {
    /// Leaves out a custom kind that the server cannot list, as someone else's broken CRD or API must stop no owner.
    pub(super) async fn search_kinds_by_owner(&self) -> Result<KindsByOwner> {
        let (client, label) = (&self.cx.cluster.0.client, self.label());
        let (mut by_owner, query) = (KindsByOwner::new(), self.labelled()?);
        let mut lists = self.list_each(client.served_kinds().await?, &query);
        while let Some((kind, listed)) = lists.next().await {
            let name = GroupKind::of(&kind.resource);
            let children = match listed {
                Err(error) if name.stage() == Stage::Custom && error.code().is_some() => {
                    // The result is kept, so an outage of the whole server must not pass for a fault of one kind.
                    client.server_version().await?;
                    tracing::warn!(%kind, %error, "not looking for unrecorded children of a kind that cannot be listed");
                    continue;
                }
                listed => self.or_fail_sync(&kind, listed)?,
            };
            for owner in children.into_iter().filter_map(|child| child.labels?.remove(&label)) {
                by_owner.entry(owner).or_default().insert(name.clone());
            }
        }
        Ok(by_owner)
    }

    /// Whether any owner has a child by manifest in `namespace`. It fails if a kind cannot be listed.
    pub(super) async fn search_namespace(&self, namespace: &str) -> Result<bool> {
        let mut kinds = self.cx.cluster.0.client.served_kinds().await?;
        kinds.retain(|kind| !kind.is_cluster_scoped());
        let query = self.labelled()?.namespace(namespace);
        let mut lists = self.list_each(kinds, &query);
        while let Some((kind, listed)) = lists.next().await {
            let is_child = |object: &ObjectMeta| {
                object.deletion_timestamp.is_none()
                    && is_made_by(&self.controllers(), &kind, object) == Some(true)
            };
            if self.or_fail_sync(&kind, listed)?.iter().any(is_child) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn list_each(
        &self,
        kinds: Vec<Kind>,
        query: &Query,
    ) -> impl Stream<Item = (Kind, Result<Vec<ObjectMeta>, ApiError>)> {
        let list = move |mut kind: Kind| async move {
            kind.metadata_only = true;
            let listed = self.list_when_ready(&kind, query).await;
            (kind, listed)
        };
        stream::iter(kinds).map(list).buffer_unordered(LISTS_AT_ONCE)
    }

    async fn list_when_ready(
        &self,
        kind: &Kind,
        query: &Query,
    ) -> Result<Vec<ObjectMeta>, ApiError> {
        let (cluster, mut waited) = (&self.cx.cluster, Duration::ZERO);
        loop {
            let listed =
                list_uncached::<DynamicObject>(&cluster.0.client, cluster.factory(), kind, query);
            let error = match listed.await {
                Ok(listed) => return Ok(metadata_of(listed)),
                // The kind has gone, or the program may not list it and so cannot have made children of it.
                Err(error) if matches!(error.code(), Some(403..=405)) => return Ok(Vec::new()),
                Err(error) => error,
            };
            match error.retry_after().map(|wait| wait.max(SHORTEST_WAIT)) {
                Some(wait) if waited + wait <= LONGEST_WAIT => {
                    waited += wait;
                    sleep(wait).await;
                }
                _ => return Err(error),
            }
        }
    }

    fn or_fail_sync<T>(&self, kind: &Kind, listed: Result<T, ApiError>) -> Result<T> {
        let listed = self.cx.obey_retry_after(listed).map_err(Error::from);
        listed.map_err(|error| error.context(format!("looking for children among {kind}")))
    }
}
