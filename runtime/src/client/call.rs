use std::time::Duration;

use http::{Method, Request, header};
use serde_json::Value;
use watchkeep_informer::{
    ApiError, Key, Options,
    internal::{Kind, Reply},
};

/// A request about one object.
pub(crate) struct Call<'a> {
    pub method: Method,
    pub kind: &'a Kind,
    pub key: &'a Key,
    pub subresource: Option<&'static str>,
    /// Makes a patch a forced server-side apply. Other patches are JSON merge patches.
    pub apply_as: Option<&'a str>,
    pub body: Option<&'a Value>,
}

impl<'a> Call<'a> {
    pub fn get(kind: &'a Kind, key: &'a Key) -> Self {
        Self { method: Method::GET, kind, key, subresource: None, apply_as: None, body: None }
    }

    pub fn write(method: Method, kind: &'a Kind, key: &'a Key, body: &'a Value) -> Self {
        Self { method, body: Some(body), ..Self::get(kind, key) }
    }

    fn request(&self) -> Result<Request<kube::client::Body>, ApiError> {
        let name = (self.method != Method::POST).then(|| self.key.name());
        let tail = Vec::from_iter(name.into_iter().chain(self.subresource));
        let (content_type, parameters) = match self.apply_as {
            Some(manager) => (
                "application/apply-patch+yaml",
                vec![("fieldManager", manager.to_owned()), ("force", "true".to_owned())],
            ),
            None if self.method == Method::PATCH => ("application/merge-patch+json", Vec::new()),
            None => ("application/json", Vec::new()),
        };
        let body = self.body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        Request::builder()
            .method(&self.method)
            .uri(self.kind.url(self.key.namespace(), &tail, &parameters)?)
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, content_type)
            .body(body.into())
            .map_err(|error| ApiError::not_sent(error.to_string()))
    }
}

/// Sends each call once, and reads its reply within bounds.
#[derive(Clone)]
pub(crate) struct Caller {
    pub client: kube::Client,
    patience: Duration,
    largest: usize,
}

impl Caller {
    pub fn new(client: kube::Client, options: &Options) -> Self {
        Self { client, patience: options.patience(), largest: options.max_object_size }
    }

    pub async fn call(&self, call: Call<'_>) -> Result<Vec<u8>, ApiError> {
        self.send(call.request()?, call.kind.is_sensitive()).await
    }

    pub async fn send(
        &self,
        request: Request<kube::client::Body>,
        sensitive: bool,
    ) -> Result<Vec<u8>, ApiError> {
        let response = self.client.send(request).await?;
        Reply::check(response, self.patience, sensitive).await?.bytes(self.largest).await
    }
}
