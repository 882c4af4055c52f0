//! The helpers' requests, and the paths that discovery gives them.

use std::sync::LazyLock;

use http::{
    Method, Response,
    header::{ACCEPT, CONTENT_TYPE},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::{
    client::Body,
    core::{ObjectList, PartialObjectMeta},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::{Dispatch, instrument::WithSubscriber, subscriber::NoSubscriber};

use super::ControlPlane;
use crate::{Error, Reply, Result, reply::send, wait::Poll};

/// An `apiVersion` and a `kind`, such as `("apps/v1", "Deployment")`.
pub type Kind<'a> = (&'a str, &'a str);

pub(crate) const JSON: &str = "application/json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
pub(super) const APPLY_PATCH: &str = "application/apply-patch+yaml";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// kube logs an error for each poll of a server that is starting. The helpers report their own failures.
static UNLOGGED: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));

/// Where a kind is served.
#[derive(Clone)]
pub(super) struct Resource {
    root: String,
    pub(super) plural: String,
    pub(super) namespaced: bool,
}

impl Resource {
    pub(super) fn collection(&self, namespace: Option<&str>) -> String {
        match namespace.filter(|_| self.namespaced) {
            Some(namespace) => {
                format!("{}/namespaces/{}/{}", self.root, escape(namespace), self.plural)
            }
            None => format!("{}/{}", self.root, self.plural),
        }
    }

    pub(super) fn object(&self, namespace: Option<&str>, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), escape(name))
    }
}

impl ControlPlane {
    /// Sends any request as the superuser, with a JSON body unless that is empty.
    ///
    /// For what the other helpers cannot say or parse, such as the server's `/metrics` or an object
    /// nested too deep. `PATCH` is a merge patch. Any status code is a [`Reply`], not an error.
    pub async fn raw(&self, method: &str, path: &str, body: &str) -> Result<Reply> {
        let method: Method = method.parse().map_err(|error| Error::invalid("method", error))?;
        let content_type = if method == Method::PATCH { MERGE_PATCH } else { JSON };
        let response = self.open(&method, path, JSON, Some((content_type, body))).await?;
        Reply::read(&format!("{method} {path}"), response).await
    }

    /// Sends a request and returns the body of a success.
    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<String> {
        let label = format!("{method} {path}");
        let body = body.map(|(content_type, value)| (content_type, as_yaml_safe_json(value)));
        let body = body.as_ref().map(|(content_type, text)| (*content_type, text.as_str()));
        Reply::read(&label, self.open(&method, path, JSON, body).await?).await?.success(&label)
    }

    /// [`call`](Self::call), with the answer decoded.
    pub(crate) async fn json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<T> {
        decode(path, &self.call(method, path, body).await?)
    }

    /// Posts to a path that is no plain collection.
    pub(crate) async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        self.json(Method::POST, path, Some((JSON, body))).await
    }

    /// Lists without the objects' content, which may be huge or unreadable.
    pub(crate) async fn list_metadata(&self, path: &str) -> Result<ObjectList<PartialObjectMeta>> {
        let label = format!("GET {path}");
        let response = self.open(&Method::GET, path, METADATA_LIST, None).await?;
        decode(path, &Reply::read(&label, response).await?.success(&label)?)
    }

    /// Waits out any 429, which the server sends while a cache fills and which changes nothing.
    pub(crate) async fn open(
        &self,
        method: &Method,
        path: &str,
        accept: &str,
        body: Option<(&str, &str)>,
    ) -> Result<Response<Body>> {
        let label = format!("{method} {path}");
        let (content_type, body) = body.unwrap_or((JSON, ""));
        let mut poll = Poll::new(&label);
        loop {
            let request = http::Request::builder()
                .method(method)
                .uri(path)
                .header(ACCEPT, accept)
                .header(CONTENT_TYPE, content_type)
                .body(Body::from(body.as_bytes().to_vec()))
                .map_err(|error| Error::invalid(&label, error))?;
            let client = self.client()?;
            let response = send(&client, &label, request).with_subscriber(UNLOGGED.clone()).await?;
            if response.status() != http::StatusCode::TOO_MANY_REQUESTS {
                return Ok(response);
            }
            poll.again(response.status()).await?;
        }
    }

    pub(super) async fn resource(&self, (api_version, kind): Kind<'_>) -> Result<Resource> {
        let key = (api_version.to_owned(), kind.to_owned());
        if let Some(resource) = self.0.resources.lock().get(&key) {
            return Ok(resource.clone());
        }
        let root = match api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
            None => format!("/api/{}", escape(api_version)),
        };
        let served: APIResourceList =
            optional(self.json(Method::GET, &root, None).await)?.unwrap_or_default();
        let found = served
            .resources
            .into_iter()
            .find(|resource| resource.kind == kind && !resource.name.contains('/'))
            .ok_or_else(|| Error::UnknownKind {
                api_version: api_version.to_owned(),
                kind: kind.to_owned(),
            })?;
        let resource = Resource { root, plural: found.name, namespaced: found.namespaced };
        self.0.resources.lock().insert(key, resource.clone());
        Ok(resource)
    }

    pub(super) async fn object_path(&self, kind: Kind<'_>, key: &str) -> Result<String> {
        let resource = self.resource(kind).await?;
        match (key.split_once('/'), resource.namespaced) {
            (Some((namespace, name)), true) if !namespace.is_empty() && !name.is_empty() => {
                Ok(resource.object(Some(namespace), name))
            }
            (None, false) if !key.is_empty() => Ok(resource.object(None, key)),
            (_, namespaced) => {
                let form = if namespaced { "\"namespace/name\"" } else { "its name alone" };
                Err(Error::invalid(
                    format_args!("key {key:?}"),
                    format!("a {} is addressed by {form}", kind.1),
                ))
            }
        }
    }
}

/// Turns a 404 into `None`.
pub(crate) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

fn decode<T: DeserializeOwned>(path: &str, text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| Error::invalid(format_args!("answer from {path}"), error))
}

fn escape(segment: &str) -> impl std::fmt::Display {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(segment, RESERVED)
}

/// The server parses an apply as YAML, which refuses or changes some characters that JSON leaves unescaped.
fn as_yaml_safe_json(value: &Value) -> String {
    value.to_string().chars().fold(String::new(), |mut json, c| {
        match c {
            '\u{7f}'..='\u{ffff}' => json += &format!("\\u{:04x}", u32::from(c)),
            _ => json.push(c),
        }
        json
    })
}
