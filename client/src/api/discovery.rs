//! Which kinds the server has, from its aggregated discovery.
//!
//! The server answers that from memory, and marks an aggregated API that it cannot reach as stale. So one broken API
//! delays and fails no other.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderValue, Request, header};
use k8s_openapi::apimachinery::pkg::{apis::meta::v1::APIResourceList, version::Info};
use kube::core::{ApiResource, GroupVersionKind, ObjectMeta};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use super::Client;
use crate::{ApiError, Kind, layers::Unlimited};

/// How often to ask while waiting for a kind. With the age of an answer, a new CRD is then noticed within 2 s.
pub const DISCOVERY_PERIOD: Duration = Duration::from_secs(1);
/// How old an answer may be that lacks the kind which is wanted, and one that has it.
const FRESH: Duration = Duration::from_millis(500);
const TRUSTED: Duration = Duration::from_secs(60);
const LARGEST_DOCUMENT: usize = 64 << 20;
/// Servers before 1.30 have only the beta, which has the same fields.
const ACCEPT: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                      application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

/// The cache that the clones of a client share.
#[derive(Default, derive_more::Debug)]
#[debug("Discovery")]
pub(super) struct Discovery {
    core: Document,
    groups: Document,
}

#[derive(Default)]
struct Document {
    latest: parking_lot::Mutex<Latest>,
    /// Held during a refresh, so that those who wait share its answer.
    refreshing: tokio::sync::Mutex<()>,
    is_doubted: AtomicBool,
}

#[derive(Clone, Default)]
struct Latest {
    asked: Option<Instant>,
    etag: Option<HeaderValue>,
    /// Each group's versions come in the order of preference.
    versions: Arc<[GroupVersion]>,
    failure: Option<ApiError>,
}

struct GroupVersion {
    group: String,
    version: String,
    /// The kinds are then those that it had when it last answered.
    is_stale: bool,
    kinds: Vec<Kind>,
}

impl Discovery {
    /// A kind may have gone, so the next look-up asks again.
    pub fn doubt(&self) {
        self.groups.is_doubted.store(true, Relaxed);
    }
}

impl Client {
    /// The kind of this name, with its resource and scope, if the server lets it be listed and watched.
    ///
    /// Without `version`, it is the preferred one. A kind that was found is remembered for a minute, or until a request
    /// finds a kind missing. It fails if the kind may belong to an aggregated API that does not answer.
    pub async fn find_kind(
        &self,
        group: &str,
        version: Option<&str>,
        kind: &str,
    ) -> Result<Option<Kind>, ApiError> {
        let is_candidate = |served: &&GroupVersion| {
            served.group == group && version.is_none_or(|version| served.version == version)
        };
        let find = |all: &[GroupVersion]| {
            let mut kinds = all.iter().filter(is_candidate).flat_map(|served| &served.kinds);
            kinds.find(|served| served.resource.kind == kind).cloned()
        };
        if let Some(found) = self.document(group.is_empty()).0.trusted().and_then(|all| find(&all))
        {
            return Ok(Some(found));
        }
        let all = self.discover(group.is_empty()).await?;
        match (find(&all), all.iter().filter(is_candidate).find(|served| served.is_stale)) {
            (None, Some(GroupVersion { version, .. })) => Err(ApiError::bad_reply(format!(
                "the aggregated API {group}/{version} does not answer, so its kinds are not known"
            ))),
            (found, _) => Ok(found),
        }
    }

    /// Waits until [`find_kind`](Self::find_kind) finds the kind, however long that takes. It first waits one period.
    pub async fn until_served(&self, group: &str, version: Option<&str>, kind: &str) {
        loop {
            sleep(DISCOVERY_PERIOD).await;
            if let Ok(Some(_)) = self.find_kind(group, version, kind).await {
                return;
            }
        }
    }

    /// Each kind that can be listed and watched, in its preferred version, as of at most half a second ago.
    ///
    /// An aggregated API that does not answer keeps the kinds that it was last seen with.
    pub async fn served_kinds(&self) -> Result<Vec<Kind>, ApiError> {
        let (core, groups) = (self.discover(true).await?, self.discover(false).await?);
        let all = core.iter().chain(&*groups).flat_map(|served| &served.kinds);
        let mut seen = HashSet::new();
        let is_first = |kind: &&Kind| seen.insert(kind.to_string());
        Ok(all.filter(is_first).cloned().collect())
    }

    /// Whether the server has this version of a kind, or this subresource of it. It asks discovery, which needs no right.
    ///
    /// The answer is never cached, as callers act on a kind that has just come or gone.
    pub async fn serves(&self, kind: &Kind, subresource: Option<&str>) -> Result<bool, ApiError> {
        let served: APIResourceList = match self.get_path(&kind.discovery_url()).await {
            // The 404 is the API server's, and no proxy's, if the server answers another request.
            Err(error) if error.code() == Some(404) => {
                return self.server_version().await.map(|_| false);
            }
            served => served?,
        };
        let name =
            Vec::from_iter([&*kind.resource.plural].into_iter().chain(subresource)).join("/");
        Ok(served.resources.iter().any(|resource| resource.name == name))
    }

    /// The API server's version.
    pub async fn server_version(&self) -> Result<Info, ApiError> {
        self.get_path("/version").await
    }

    async fn get_path<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.send(Request::get(path), Vec::new()).await?.decode().await
    }

    fn document(&self, is_core: bool) -> (&Document, &'static str) {
        if is_core { (&self.discovery.core, "/api") } else { (&self.discovery.groups, "/apis") }
    }

    /// A fresh answer. A failure is shared just as a success is, so that callers do not wait for a timeout each.
    async fn discover(&self, is_core: bool) -> Result<Arc<[GroupVersion]>, ApiError> {
        let ((document, path), called) = (self.document(is_core), Instant::now());
        let _refreshing = document.refreshing.lock().await;
        let mut latest = document.latest.lock().clone();
        if latest.asked.is_none_or(|asked| asked + FRESH < called) {
            latest.asked = Some(Instant::now());
            document.is_doubted.store(false, Relaxed);
            latest.failure = self.refresh(path, &mut latest).await.err();
            *document.latest.lock() = latest.clone();
        }
        latest.failure.map_or(Ok(latest.versions), Err)
    }

    async fn refresh(&self, path: &str, latest: &mut Latest) -> Result<(), ApiError> {
        // The cache limits these requests, and a backlog of writes must not hide a new kind.
        let head = Request::get(path).header(header::ACCEPT, ACCEPT).extension(Unlimited);
        let head =
            latest.etag.iter().fold(head, |head, etag| head.header(header::IF_NONE_MATCH, etag));
        let mut reply = match self.send(head, Vec::new()).await {
            Err(error) if error.code() == Some(304) => return Ok(()),
            reply => reply?,
        };
        let list: GroupList =
            reply.body_within(LARGEST_DOCUMENT).await?.decode().map_err(|_| {
                ApiError::bad_reply(format!(
                    "{path} is no aggregated discovery, as of Kubernetes 1.27"
                ))
            })?;
        (latest.etag, latest.versions) = (reply.etag(), list.into_versions(&latest.versions));
        Ok(())
    }
}

impl Document {
    fn trusted(&self) -> Option<Arc<[GroupVersion]>> {
        let latest = self.latest.lock();
        let is_recent = latest.failure.is_none() && latest.asked?.elapsed() < TRUSTED;
        (is_recent && !self.is_doubted.load(Relaxed)).then(|| latest.versions.clone())
    }
}

#[derive(Deserialize)]
struct GroupList {
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: ObjectMeta,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    freshness: String,
    resources: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Resource {
    resource: String,
    response_kind: Option<ResponseKind>,
    scope: String,
    verbs: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

impl GroupList {
    fn into_versions(self, before: &[GroupVersion]) -> Arc<[GroupVersion]> {
        let mut all = Vec::new();
        for Group { metadata, versions } in self.items {
            let group = metadata.name.unwrap_or_default();
            for Version { version, freshness, resources } in versions {
                let is_stale = freshness == "Stale";
                let known = before.iter().find(|old| {
                    is_stale && resources.is_empty() && old.group == group && old.version == version
                });
                let kinds = match known {
                    Some(known) => known.kinds.clone(),
                    None => resources.iter().filter_map(|one| one.kind(&group, &version)).collect(),
                };
                all.push(GroupVersion { group: group.clone(), version, is_stale, kinds });
            }
        }
        all.into()
    }
}

impl Resource {
    fn kind(&self, group: &str, version: &str) -> Option<Kind> {
        let has = |verb| self.verbs.iter().flatten().any(|other| other == verb);
        let name = &self.response_kind.as_ref().filter(|_| has("list") && has("watch"))?.kind;
        let names = GroupVersionKind::gvk(group, version, name);
        let resource = ApiResource::from_gvk_with_plural(&names, &self.resource);
        Some(Kind::discovered(resource, self.scope == "Cluster"))
    }
}
