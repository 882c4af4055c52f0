//! Requests about one object.

use std::sync::Arc;

use http::{Method, Request, header};
use kube::core::{ObjectMeta, params::DeleteParams};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Client;
use crate::{ApiError, Encoded, Key, Kind, Query};

/// What to do with an object.
#[derive(Clone, Copy)]
#[non_exhaustive]
#[allow(missing_debug_implementations, reason = "a body may be a Secret")]
pub enum CallVerb<'a> {
    /// Read it.
    Get,
    /// Create it as this.
    Create(&'a Value),
    /// Replace it with this.
    Replace(&'a Value),
    /// Send this JSON merge patch.
    MergePatch(&'a Value),
    /// Send this JSON patch.
    JsonPatch(&'a Value),
    /// Send this strategic merge patch.
    StrategicPatch(&'a Value),
    /// Force a server-side apply of this manifest, as this field manager.
    Apply(&'a Value, &'a str),
    /// Delete it.
    Delete(&'a DeleteParams),
    /// Ask for its delete through the subresource `eviction`.
    Evict(&'a DeleteParams),
}

/// A request about one object.
#[derive(Clone, Copy)]
#[non_exhaustive]
#[allow(missing_debug_implementations, reason = "a body may be a Secret")]
pub struct Call<'a> {
    /// The object's kind.
    pub kind: &'a Kind,
    /// The object's key.
    pub key: &'a Key,
    /// What to do.
    pub verb: CallVerb<'a>,
    /// Such as `status`. Default: the object itself.
    pub subresource: Option<&'a str>,
    /// The server is to check a write and answer it, but store nothing.
    pub dry_run: bool,
    /// Who the server records as the writer of a create. Default: the program, by its User-Agent.
    pub creator: Option<&'a str>,
}

impl<'a> Call<'a> {
    /// A call about the object itself.
    pub fn new(kind: &'a Kind, key: &'a Key, verb: CallVerb<'a>) -> Self {
        Self { kind, key, verb, subresource: None, dry_run: false, creator: None }
    }

    /// The same call about a subresource.
    #[must_use]
    pub fn on(self, subresource: Option<&'a str>) -> Self {
        Self { subresource, ..self }
    }

    /// Whether it may change the object.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, CallVerb::Get) && !self.dry_run
    }

    fn request(&self) -> Result<(http::request::Builder, Vec<u8>), ApiError> {
        const JSON: &str = "application/json";
        let mut parameters = Vec::new();
        let (method, content_type, body) = match self.verb {
            CallVerb::Get => (Method::GET, JSON, String::new()),
            CallVerb::Create(object) => {
                parameters.extend(self.creator.map(|manager| ("fieldManager", manager.into())));
                (Method::POST, JSON, object.to_string())
            }
            CallVerb::Replace(object) => (Method::PUT, JSON, object.to_string()),
            CallVerb::MergePatch(patch) => {
                (Method::PATCH, "application/merge-patch+json", patch.to_string())
            }
            CallVerb::JsonPatch(patch) => {
                (Method::PATCH, "application/json-patch+json", patch.to_string())
            }
            CallVerb::StrategicPatch(patch) => {
                (Method::PATCH, "application/strategic-merge-patch+json", patch.to_string())
            }
            CallVerb::Apply(manifest, manager) => {
                parameters = vec![("fieldManager", manager.into()), ("force", "true".into())];
                (Method::PATCH, "application/apply-patch+yaml", as_yaml(manifest))
            }
            CallVerb::Evict(options) => {
                let eviction = json!({
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": self.key.name()},
                    "deleteOptions": options,
                });
                (Method::POST, JSON, eviction.to_string())
            }
            // The server ignores the query of a delete that has a body.
            CallVerb::Delete(options) => {
                let dry_run = options.dry_run || self.dry_run;
                (
                    Method::DELETE,
                    JSON,
                    json!(DeleteParams { dry_run, ..options.clone() }).to_string(),
                )
            }
        };
        if self.dry_run && method != Method::GET {
            parameters.push(("dryRun", "All".into()));
        }
        let key = self.kind.key(self.key);
        let name = (method != Method::POST || self.subresource.is_some()).then(|| key.name());
        let tail = Vec::from_iter(name.into_iter().chain(self.subresource));
        let url = self.kind.url(key.namespace(), &tail, &parameters).map_err(ApiError::not_sent)?;
        let head = Request::builder().method(method).uri(url).header(header::ACCEPT, JSON);
        Ok((head.header(header::CONTENT_TYPE, content_type), body.into()))
    }
}

/// The server parses an apply as YAML, which refuses these characters in JSON, or takes them for line breaks.
fn as_yaml(manifest: &Value) -> String {
    let mut yaml = String::new();
    for c in manifest.to_string().chars() {
        match c {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                yaml += &format!("\\u{:04x}", u32::from(c));
            }
            _ => yaml.push(c),
        }
    }
    yaml
}

/// The reply to a [`Call`]: the object or, after a delete, perhaps a Status. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Received {
    reply: Arc<(Kind, Encoded<'static>)>,
    after_write: bool,
}

impl Received {
    /// The object, without its `managedFields`.
    pub fn decode<K: DeserializeOwned>(&self) -> Result<K, ApiError> {
        let (kind, body) = &*self.reply;
        self.report(body.identify().named().and_then(|item| Ok(item.decode(kind)?)))
    }

    /// The object's metadata, without its `managedFields`.
    pub fn metadata(&self) -> Result<ObjectMeta, ApiError> {
        self.report(self.reply.1.identify().metadata())
    }

    /// All of the reply.
    pub fn whole<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        self.report(self.reply.1.decode().map_err(ApiError::bad_reply))
    }

    /// Whether the selectors of `query` match the object, which has this metadata.
    pub fn is_selected_by(&self, query: &Query, metadata: &ObjectMeta) -> bool {
        query.selects(metadata, || self.whole().unwrap_or_default())
    }

    /// The UID of the object that was deleted.
    pub fn deleted_uid(&self) -> Result<Option<String>, ApiError> {
        let reply: Value = self.whole()?;
        Ok(reply["metadata"]["uid"].as_str().or(reply["details"]["uid"].as_str()).map(Into::into))
    }

    fn report<T>(&self, read: Result<T, ApiError>) -> Result<T, ApiError> {
        read.map_err(|error| if self.after_write { error.after_write() } else { error })
    }
}

impl Client {
    /// Sends a call, which takes effect at most once. Cancelling a write may or may not stop it from taking effect.
    pub async fn call(&self, call: Call<'_>) -> Result<Received, ApiError> {
        let ((head, body), after_write) = (call.request()?, call.is_write());
        let outcome = self.send(head, body).await;
        let mut reply =
            match outcome.map_err(|error| error.about(call.kind, &call.kind.key(call.key))) {
                // A CRD that lacks the subresource answers exactly as if the object were missing.
                Err(error)
                    if error.code() == Some(404)
                        && call.subresource.is_some()
                        && !self.serves(call.kind, call.subresource).await?
                        && self.serves(call.kind, None).await? =>
                {
                    let name = call.subresource.unwrap_or_default();
                    let hint = format!("{} has no {name} subresource", call.kind);
                    return Err(error.not_about_the_object(Some(&hint)));
                }
                outcome => outcome?,
            };
        let body = reply.body().await;
        let body = body.map_err(|error| if after_write { error.after_write() } else { error })?;
        Ok(Received { reply: Arc::new((call.kind.clone(), body)), after_write })
    }
}
