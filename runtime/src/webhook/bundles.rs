//! The objects that tell the API server which authorities to trust for our Service.

use std::fmt;

use k8s_openapi::{ByteString, api::admissionregistration::v1::WebhookClientConfig};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use watchkeep_client::{ApiError, Call, CallVerb, Client, Key, Kind};

/// A webhook configuration, or a CRD with a conversion.
pub(super) struct Holder {
    pub kind: Kind,
    pub key: Key,
}

/// The `caBundle`s for our Service in one version of a [`Holder`].
#[derive(Default)]
pub(super) struct Bundles {
    resource_version: Option<String>,
    /// The JSON pointer of each, and its content.
    fields: Vec<(String, ByteString)>,
    /// The position in `managedFields` of an entry that owns a conversion's `caBundle` and nothing else.
    claim: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: ObjectMeta,
    webhooks: Vec<Entry>,
    spec: CrdSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdSpec {
    conversion: CrdConversion,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdConversion {
    webhook: Entry,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    /// A CRD's has the same fields.
    client_config: WebhookClientConfig,
}

impl Holder {
    /// An object that does not exist has none.
    pub async fn read(&self, client: &Client, service: &Key) -> Result<Bundles, ApiError> {
        let object: Object =
            match client.call(Call::new(&self.kind, &self.key, CallVerb::Get)).await {
                Err(error) if error.is_not_found() => return Ok(Bundles::default()),
                reply => reply?.whole()?,
            };
        let entries = object
            .webhooks
            .into_iter()
            .enumerate()
            .map(|(at, entry)| (format!("/webhooks/{at}"), entry));
        let entries =
            entries.chain([("/spec/conversion/webhook".into(), object.spec.conversion.webhook)]);
        let fields = entries.filter_map(|(path, Entry { client_config })| {
            let called = client_config.service?;
            (Key::new(&called.namespace, &called.name) == *service).then(|| {
                (
                    format!("{path}/clientConfig/caBundle"),
                    client_config.ca_bundle.unwrap_or_default(),
                )
            })
        });
        let alone = json!({"f:spec": {"f:conversion": {"f:webhook": {"f:clientConfig": {"f:caBundle": {}}}}}});
        let ObjectMeta { resource_version, managed_fields, .. } = object.metadata;
        let claim = managed_fields.into_iter().flatten().position(|entry| {
            entry.operation.as_deref() == Some("Update")
                && entry.fields_v1.is_some_and(|fields| fields.0 == alone)
        });
        Ok(Bundles { resource_version, fields: fields.collect(), claim })
    }

    /// Returns whether it changed a bundle. Fails with a conflict if the object has changed since `read`.
    pub async fn trust(
        &self,
        client: &Client,
        read: &Bundles,
        pem: &str,
    ) -> Result<bool, ApiError> {
        let wanted = ByteString(pem.into());
        let is_stale = read.fields.iter().any(|(_, bundle)| *bundle != wanted);
        let edits = match read.claim {
            _ if is_stale => Vec::from_iter(
                read.fields
                    .iter()
                    .map(|(path, _)| json!({"op": "add", "path": path, "value": wanted})),
            ),
            // While we own it, a server-side apply that drops the conversion leaves it behind, and is refused.
            Some(at) if !read.is_empty() => {
                vec![json!({"op": "remove", "path": format!("/metadata/managedFields/{at}")})]
            }
            _ => return Ok(false),
        };
        let unchanged = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": read.resource_version});
        let patch = Value::from_iter([unchanged].into_iter().chain(edits));
        client
            .call(Call::new(&self.kind, &self.key, CallVerb::JsonPatch(&patch)))
            .await
            .map(|_| is_stale)
    }
}

impl Bundles {
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// What the first of them trusts, as PEM.
    pub fn pem(&self) -> Option<String> {
        let (_, bundle) = self.fields.iter().find(|(_, bundle)| !bundle.0.is_empty())?;
        String::from_utf8(bundle.0.clone()).ok()
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.resource.kind, self.key)
    }
}
