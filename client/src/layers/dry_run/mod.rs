//! Turns each write into a dry run, and logs what it would change.

mod diff;

use std::{
    hash::{BuildHasher, RandomState},
    num::NonZeroUsize,
    sync::Arc,
};

use bytes::Bytes;
use http::{Method, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use kube::client::Body;
use lru::LruCache;
use parking_lot::Mutex;
use prometheus::{IntCounterVec, Registry, register_int_counter_vec_with_registry};
use serde_json::{Value, json};
use tokio::time::timeout;

use self::diff::Diff;
use super::{Layer, Next, Request, Response, from_fn, is_write};
use crate::{ApiError, Limits, resource::ResourcePath};

/// A change is logged again once this many others have been seen since.
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();
/// The server passes these on to a container or a node, and ignores `dryRun`.
const NO_DRY_RUN: [&str; 4] = ["attach", "exec", "portforward", "proxy"];

/// Counts the changes that the clients of one process would make. See [`ClientBuilder::dry_run`](crate::ClientBuilder::dry_run).
#[derive(Clone, Debug)]
pub struct DryRun(IntCounterVec);

impl DryRun {
    /// Registers `watchkeep_dry_run_changes_total`.
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let (name, help) =
            ("watchkeep_dry_run_changes_total", "Distinct changes that were not stored.");
        register_int_counter_vec_with_registry!(name, help, &["verb", "resource"], registry)
            .map(Self)
    }

    pub(crate) fn layer(self, limits: Limits) -> Layer {
        let logged = Mutex::new(LruCache::sparse(REMEMBERED));
        let sender =
            Arc::new(Sender { changes: self.0, limits, logged, hasher: RandomState::new() });
        from_fn(move |request, next| {
            let sender = sender.clone();
            async move { sender.send(request, next).await }
        })
    }
}

struct Sender {
    changes: IntCounterVec,
    limits: Limits,
    logged: Mutex<LruCache<u64, ()>>,
    hasher: RandomState,
}

/// An object before a write.
enum Stored {
    Absent,
    Present(Value),
    Unknown,
}

impl Stored {
    fn is_other_version_than(&self, reply: &Value) -> bool {
        let version = "/metadata/resourceVersion";
        matches!(self, Self::Present(object) if object.pointer(version) != reply.pointer(version))
    }
}

impl Sender {
    async fn send(&self, request: Request, next: Next) -> Result<Response, ApiError> {
        let uri = request.uri().clone();
        let path = ResourcePath::parse(uri.path());
        if let Some(subresource) = path.and_then(|path| path.subresource)
            && NO_DRY_RUN.contains(&subresource)
            && (subresource != "proxy" || is_write(&request))
        {
            return Err(ApiError::not_sent(format!("{subresource} cannot be sent as a dry run")));
        }
        if !is_write(&request) {
            return next.send(request).await;
        }
        let path =
            path.ok_or_else(|| ApiError::not_sent("this path cannot be sent as a dry run"))?;
        let method = request.method().clone();
        let (request, was_dry_run) = as_dry_run(request).await?;
        // The program's own dry run would have changed nothing.
        if was_dry_run {
            return next.send(request).await;
        }
        let mut stored = match method {
            Method::POST | Method::DELETE => Stored::Absent,
            _ => self.stored(&path, &next).await,
        };
        let response = next.clone().send(request).await?;
        if !response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = self.read(body).await?;
        let after: Value = serde_json::from_slice(&body).unwrap_or_default();
        // Another writer's change in between must not show as ours.
        if stored.is_other_version_than(&after) {
            stored = self.stored(&path, &next).await;
        }
        let since = |before: &Value| Diff::between(before, &after, path.is_confidential());
        let (verb, diff) = match &stored {
            _ if method == Method::DELETE => ("delete", Diff::default()),
            // Its reply is no stored object, and may be a token.
            _ if method == Method::POST && path.subresource.is_some() => {
                ("create", Diff::default())
            }
            Stored::Absent => ("create", since(&Value::Null)),
            Stored::Present(before) if !stored.is_other_version_than(&after) => {
                ("update", since(before))
            }
            _ => ("write", Diff::default()),
        };
        if verb != "update" || !diff.is_empty() {
            self.log(verb, &path, &after["metadata"], &diff);
        }
        Ok(Response::from_parts(
            head,
            Full::new(body).map_err(|never| match never {}).boxed_unsync(),
        ))
    }

    fn log(&self, verb: &str, path: &ResourcePath, metadata: &Value, diff: &Diff) {
        // A generated name differs at each attempt.
        let name = path.name.or(metadata["generateName"].as_str()).or(metadata["name"].as_str());
        let name = name.unwrap_or("*");
        let change = (verb, path.collection, name, path.subresource, diff.identity());
        if self.logged.lock().put(self.hasher.hash_one(change), ()).is_some() {
            return;
        }
        let mut resource = path.plural.to_owned();
        resource.extend((!path.group.is_empty()).then(|| format!(".{}", path.group)));
        resource.extend(path.subresource.map(|subresource| format!("/{subresource}")));
        let object = path.namespace.map_or(name.into(), |namespace| format!("{namespace}/{name}"));
        self.changes.with_label_values(&[verb, &resource]).inc();
        let diff = (!diff.is_empty()).then(|| tracing::field::display(diff));
        tracing::info!(resource, object, diff, "dry run: would {verb}");
    }

    async fn stored(&self, path: &ResourcePath<'_>, next: &Next) -> Stored {
        let (collection, name) = (path.collection, path.name.unwrap_or_default());
        // Any other subresource answers with the whole object.
        let scale = if path.subresource == Some("scale") { "/scale" } else { "" };
        match self.get(format!("{collection}/{name}{scale}"), next).await {
            Ok(object) => Stored::Present(object),
            Err(Some(StatusCode::NOT_FOUND)) => Stored::Absent,
            // A controller that reads only through its cache may list, but not get.
            Err(Some(StatusCode::FORBIDDEN)) if scale.is_empty() => {
                let by_name = format!("{collection}?fieldSelector=metadata.name%3D{name}");
                match self.get(by_name, next).await {
                    Ok(list) => {
                        list["items"].get(0).cloned().map_or(Stored::Absent, Stored::Present)
                    }
                    Err(_) => Stored::Unknown,
                }
            }
            Err(_) => Stored::Unknown,
        }
    }

    /// Fails with the status of a refusal, if there was one.
    async fn get(&self, uri: String, next: &Next) -> Result<Value, Option<StatusCode>> {
        let request = http::Request::get(uri).header(header::ACCEPT, "application/json");
        let request = request.body(Body::empty()).map_err(|_| None)?;
        let response = next.clone().send(request).await.map_err(|_| None)?;
        if !response.status().is_success() {
            return Err(Some(response.status()));
        }
        let body = self.read(response.into_body()).await.map_err(|_| None)?;
        serde_json::from_slice(&body).map_err(|_| None)
    }

    async fn read(&self, body: impl BodyExt<Error = ApiError>) -> Result<Bytes, ApiError> {
        let (deadline, body) =
            (self.limits.response_timeout(), Limited::new(body, self.limits.max_object_size));
        let read =
            timeout(deadline, body.collect()).await.map_err(|_| ApiError::timed_out(deadline))?;
        Ok(read.map_err(ApiError::transport)?.to_bytes())
    }
}

/// Also tells whether it was a dry run already.
async fn as_dry_run(request: Request) -> Result<(Request, bool), ApiError> {
    let (mut head, mut body) = request.into_parts();
    let query = head.uri.query().unwrap_or_default();
    let mut was_dry_run = query.split('&').any(|parameter| parameter == "dryRun=All");
    if !was_dry_run {
        let uri = format!("{}?dryRun=All&{query}", head.uri.path()).parse();
        head.uri = uri.map_err(|_| ApiError::not_sent("the URL is too long for a dry run"))?;
    }
    // The server ignores the query of a delete that has a body.
    if head.method == Method::DELETE {
        let options = body.collect_bytes().await?;
        let mut options = match &*options {
            [] => serde_json::Map::new(),
            options => serde_json::from_slice(options)
                .map_err(|_| ApiError::not_sent("a dry run needs a delete's options as JSON"))?,
        };
        was_dry_run |= options.insert("dryRun".into(), json!(["All"])) == Some(json!(["All"]));
        head.headers
            .insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
        head.headers.remove(header::CONTENT_LENGTH);
        body = Body::from(Value::from(options).to_string().into_bytes());
    }
    Ok((Request::from_parts(head, body), was_dry_run))
}
