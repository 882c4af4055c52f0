//! Turns each write into a dry run, and logs what it would change. Sends no dry run that the server might ignore.

mod diff;
mod support;

use std::{
    hash::{BuildHasher, RandomState},
    num::NonZeroUsize,
    sync::Arc,
};

use bytes::Bytes;
use http::{Method, header};
use http_body_util::{BodyExt, Full};
use kube::client::Body;
use lru::LruCache;
use parking_lot::Mutex;
use prometheus::{IntCounterVec, Registry, register_int_counter_vec_with_registry};
use serde_json::{Value, json};

pub use self::diff::changed_fields;
use self::{diff::Diff, support::Support};
use super::{Layer, NextLayer, Request, Response, from_fn, is_write};
use crate::{
    ApiError, Encoding, Limits, error::Asked, reply::Reply, resource::ResourcePath,
    service::has_parameter,
};

/// A change is logged again once this many others have been seen since.
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();
const DRY_RUN: &str = "dryRun=All";

/// Counts the changes that the clients of one process would make. See [`ClientBuilder::dry_run`](crate::ClientBuilder::dry_run).
#[derive(Clone, Debug)]
pub struct DryRun {
    changes: IntCounterVec,
    record: Option<Arc<Mutex<Vec<Change>>>>,
}

/// A distinct write that a dry run has not stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// What it would do.
    pub verb: ChangeVerb,
    /// The plural and the group, as in `deployments.apps`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: Option<String>,
    /// The object's key, as it prints.
    pub object: String,
    /// The path of each field that would change, and that change in words. A confidential value is withheld.
    pub fields: Vec<(String, String)>,
}

/// See [`Change`].
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the verb of that name")]
pub enum ChangeVerb {
    Create,
    Update,
    Delete,
    /// A write whose effect is not known.
    Write,
    Connect,
}

impl ChangeVerb {
    /// As the log and the metric have it.
    fn label(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Write => "write",
            Self::Connect => "connect",
        }
    }
}

impl DryRun {
    /// Registers `watchkeep_dry_run_changes_total`.
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let (name, help) =
            ("watchkeep_dry_run_changes_total", "Distinct changes that were not stored.");
        register_int_counter_vec_with_registry!(name, help, &["verb", "resource"], registry)
            .map(|changes| Self { changes, record: None })
    }

    /// Also keeps each change until it is [taken](Self::take_changes).
    #[must_use]
    pub fn recording(self) -> Self {
        Self { record: Some(Arc::default()), ..self }
    }

    /// The changes so far, or `None` if it is not recording.
    pub fn take_changes(&self) -> Option<Vec<Change>> {
        Some(std::mem::take(&mut self.record.as_ref()?.lock()))
    }

    /// Without `all_writes`, it only guards the dry runs that the program asks for itself.
    pub(crate) fn layer(all_writes: Option<Self>, limits: Limits) -> Layer {
        let (logged, hasher) = (Mutex::new(LruCache::sparse(REMEMBERED)), RandomState::new());
        let sender =
            Arc::new(Sender { all_writes, limits, support: Support::default(), logged, hasher });
        from_fn(move |request, next| {
            let sender = sender.clone();
            async move {
                match sender.all_writes.is_some() || has_parameter(request.uri(), DRY_RUN) {
                    // Boxed, so that other requests do not carry its state.
                    true => Box::pin(sender.send(request, next)).await,
                    false => next.send(request).await,
                }
            }
        })
    }
}

struct Sender {
    all_writes: Option<DryRun>,
    limits: Limits,
    support: Support,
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
    async fn send(&self, request: Request, next: NextLayer) -> Result<Response, ApiError> {
        let uri = request.uri().clone();
        let path = ResourcePath::parse(uri.path());
        let refusal = || ApiError::not_sent(format!("{} cannot be sent as a dry run", uri.path()));
        if is_connection(&request, path.and_then(|path| path.subresource)) {
            path.inspect(|path| {
                self.log(ChangeVerb::Connect, path, &Value::Null, &Diff::default(), false)
            });
            return Err(refusal());
        }
        if !is_write(&request) {
            return next.send(request).await;
        }
        let (path, method) = (path.ok_or_else(refusal)?, request.method().clone());
        let is_sent = self.support.covers(&path, &next, self.limits).await?;
        let (request, was_dry_run) = as_dry_run(request).await?;
        // The program's own dry run would have changed nothing, and only the server's verdict is of use to it.
        if was_dry_run {
            return if is_sent { next.send(request).await } else { Err(refusal()) };
        }
        let is_action = !is_sent && !matches!(path.subresource, None | Some("status" | "scale"));
        let mut stored = match method {
            _ if is_action => Stored::Unknown,
            Method::POST | Method::DELETE => Stored::Absent,
            _ => self.stored(&path, &next).await,
        };
        let response = match is_sent {
            true => next.clone().send(request).await?,
            false => answer_unsent(request, &stored).await?,
        };
        if !response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let asked = Asked { method: method.clone(), uri: uri.clone() };
        let body =
            Reply::new(asked, Encoding::Json, Response::new(body), self.limits).body().await?;
        let after: Value = body.decode().unwrap_or_default();
        // Another writer's change in between must not show as ours.
        if is_sent && stored.is_other_version_than(&after) {
            stored = self.stored(&path, &next).await;
        }
        let since = |before: &Value| Diff::between(before, &after, path.is_confidential());
        let (verb, diff) = match &stored {
            _ if method == Method::DELETE => (ChangeVerb::Delete, Diff::default()),
            // Its reply is no stored object, and may be a token.
            _ if method == Method::POST && path.subresource.is_some() => {
                (ChangeVerb::Create, Diff::default())
            }
            // Only the server knows what it makes of a patch.
            _ if method == Method::PATCH && !is_sent => (ChangeVerb::Write, Diff::default()),
            Stored::Absent => (ChangeVerb::Create, since(&Value::Null)),
            Stored::Present(before) if !stored.is_other_version_than(&after) => {
                (ChangeVerb::Update, since(before))
            }
            _ => (ChangeVerb::Write, Diff::default()),
        };
        if verb != ChangeVerb::Update || !diff.is_empty() {
            self.log(verb, &path, &after["metadata"], &diff, is_sent);
        }
        Ok(with_body(http::Response::from_parts(head, body.bytes.into_owned().into())))
    }

    fn log(
        &self,
        verb: ChangeVerb,
        path: &ResourcePath,
        metadata: &Value,
        diff: &Diff,
        is_sent: bool,
    ) {
        let Some(DryRun { changes, record }) = &self.all_writes else { return };
        // A generated name differs at each attempt.
        let name = path.name.or(metadata["generateName"].as_str()).or(metadata["name"].as_str());
        let name = name.unwrap_or("*");
        let change = (verb, path.collection, name, path.subresource, diff.identity());
        if self.logged.lock().put(self.hasher.hash_one(change), ()).is_some() {
            return;
        }
        let resource = path.resource();
        let object = path.namespace.map_or(name.into(), |namespace| format!("{namespace}/{name}"));
        if let Some(record) = record {
            let whole = ResourcePath { subresource: None, ..*path };
            let (resource, object, fields) = (whole.resource(), object.clone(), diff.fields());
            let subresource = path.subresource.map(Into::into);
            record.lock().push(Change { verb, resource, subresource, object, fields });
        }
        let verb = verb.label();
        changes.with_label_values(&[verb, &resource]).inc();
        let diff = (!diff.is_empty()).then(|| tracing::field::display(diff));
        let sent = (!is_sent).then_some(false);
        tracing::info!(resource, object, diff, sent, "dry run: would {verb}");
    }

    async fn stored(&self, path: &ResourcePath<'_>, next: &NextLayer) -> Stored {
        let (collection, name) = (path.collection, path.name.unwrap_or_default());
        // Any other subresource answers with the whole object.
        let scale = if path.subresource == Some("scale") { "/scale" } else { "" };
        match next.get(&format!("{collection}/{name}{scale}"), self.limits).await {
            Ok(object) => Stored::Present(object),
            Err(error) if error.code() == Some(404) => Stored::Absent,
            // A controller that reads only through its cache may list, but not get.
            Err(error) if error.code() == Some(403) && scale.is_empty() => {
                let by_name = format!("{collection}?fieldSelector=metadata.name%3D{name}");
                match next.get::<Value>(&by_name, self.limits).await {
                    Ok(list) => {
                        list["items"].get(0).cloned().map_or(Stored::Absent, Stored::Present)
                    }
                    Err(_) => Stored::Unknown,
                }
            }
            Err(_) => Stored::Unknown,
        }
    }
}

/// Whether the server passes the request on to a container, a node or a console, whose answer cannot be made up.
fn is_connection(request: &Request, subresource: Option<&str>) -> bool {
    let is_passed_on = matches!(subresource, Some("attach" | "exec" | "portforward" | "proxy"));
    is_write(request) && (is_passed_on || request.method().is_safe())
}

/// Answers in the server's place, so that the sync goes on to its other writes: with the object that it sent or,
/// after a patch, with the one that is stored.
async fn answer_unsent(request: Request, stored: &Stored) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let sent = Encoding::Json.decode::<Value>(&body.collect_bytes().await?).unwrap_or_default();
    let answer = match stored {
        Stored::Present(object) if head.method == Method::PATCH => object.clone(),
        _ if sent["metadata"].is_object() => sent,
        _ => json!({"apiVersion": "v1", "kind": "Status", "status": "Success", "code": 200}),
    };
    Ok(with_body(http::Response::new(answer.to_string().into())))
}

fn with_body(response: http::Response<Bytes>) -> Response {
    response.map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync())
}

/// Also tells whether it was a dry run already.
async fn as_dry_run(request: Request) -> Result<(Request, bool), ApiError> {
    let (mut head, mut body) = request.into_parts();
    let query = head.uri.query().unwrap_or_default();
    let mut was_dry_run = has_parameter(&head.uri, DRY_RUN);
    if !was_dry_run {
        let uri = format!("{}?{DRY_RUN}&{query}", head.uri.path()).parse();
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
