//! The objects that tell the API server to call our Service, and which authorities to trust for it.

use std::fmt;

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{MatchCondition, WebhookClientConfig},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use watchkeep_client::{ApiError, Call, CallVerb, Client, Key, Kind};

use super::{
    configuration::{NAMESPACE_NAME, conversion, user_name},
    naming::Naming,
};
use crate::crd::detach::{self, set};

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
    /// The steps of a JSON patch for what kustomize has not renamed, or what a detach has undone.
    repairs: Vec<Value>,
    /// The position in `managedFields` of an entry of ours that would get in the way of the next apply.
    claim: Option<usize>,
    /// It is a CRD whose conversion another install serves.
    pub is_anothers: bool,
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
    namespace_selector: LabelSelector,
    match_conditions: Vec<MatchCondition>,
}

impl Entry {
    /// Makes it spare the namespace and the account that we have, in place of those that were printed.
    fn repairs(&self, path: &str, naming: &Naming) -> Vec<Value> {
        let (printed, mut steps) = (&naming.printed, Vec::new());
        for (at, term) in self.namespace_selector.match_expressions.iter().flatten().enumerate() {
            let mut spared = term.values.clone().unwrap_or_default();
            if (&*term.key, &*term.operator) == (NAMESPACE_NAME, "NotIn")
                && !spared.contains(&naming.namespace)
                && let Some(old) = spared.iter_mut().rfind(|name| **name == printed.namespace)
            {
                old.clone_from(&naming.namespace);
                steps.push(set(
                    format!("{path}/namespaceSelector/matchExpressions/{at}/values"),
                    spared,
                ));
            }
        }
        let [old, new] = [Key::new(&printed.namespace, &printed.name), naming.account()]
            .map(|account| json!(user_name(&account)).to_string());
        for (at, MatchCondition { expression, .. }) in self.match_conditions.iter().enumerate() {
            if old != new && expression.contains(&old) {
                let path = format!("{path}/matchConditions/{at}/expression");
                steps.push(set(path, expression.replace(&old, &new)));
            }
        }
        steps
    }
}

impl Holder {
    pub fn is_crd(&self) -> bool {
        self.kind == Kind::of::<CustomResourceDefinition>(&())
    }

    /// An object that does not exist has none. With `may_attach`, a CRD that was detached gets its conversion back.
    pub async fn read(
        &self,
        client: &Client,
        naming: &Naming,
        may_attach: bool,
    ) -> Result<Bundles, ApiError> {
        let reply = match client.call(Call::new(&self.kind, &self.key, CallVerb::Get)).await {
            Err(error) if error.is_not_found() => return Ok(Bundles::default()),
            reply => reply?,
        };
        let (object, service): (Object, _) = (reply.whole()?, naming.service());
        let mut bundles = Bundles::default();
        if may_attach && detach::is_marked(&object.metadata) {
            bundles.repairs = detach::undo(&reply.whole()?, conversion(&service, self.key.name()));
        }
        let entries = object.webhooks.into_iter().enumerate();
        let entries = entries.map(|(at, entry)| (format!("/webhooks/{at}"), entry));
        for (path, entry) in
            entries.chain([("/spec/conversion/webhook".into(), object.spec.conversion.webhook)])
        {
            let WebhookClientConfig { service: called, ca_bundle, .. } = &entry.client_config;
            let called = called.as_ref().map(|called| Key::new(&called.namespace, &called.name));
            if called.as_ref() != Some(&service) {
                if !self.is_crd() || called != Some(naming.service_in_crds()) {
                    bundles.is_anothers = self.is_crd() && ca_bundle.is_some();
                    continue;
                }
                bundles
                    .repairs
                    .push(set(format!("{path}/clientConfig/service/name"), service.name()));
            }
            bundles.repairs.extend(entry.repairs(&path, naming));
            let bundle = ca_bundle.clone().unwrap_or_default();
            bundles.fields.push((format!("{path}/clientConfig/caBundle"), bundle));
        }
        // An apply that drops a conversion would leave our `caBundle` behind, and one that undoes a repair is a conflict.
        let is_in_the_way = !bundles.is_empty() && (self.is_crd() || naming.is_renamed());
        bundles.claim =
            detach::claim_of(&naming.printed.program, &object.metadata).filter(|_| is_in_the_way);
        Ok(Bundles { resource_version: object.metadata.resource_version, ..bundles })
    }

    /// Returns whether it changed a bundle. Fails with a conflict if the object has changed since `read`.
    pub async fn trust(
        &self,
        client: &Client,
        read: &Bundles,
        pem: &str,
    ) -> Result<bool, ApiError> {
        let wanted = ByteString(pem.into());
        let stale = read.fields.iter().filter(|(_, bundle)| *bundle != wanted);
        let edits = Vec::from_iter(stale.map(|(path, _)| set(path.clone(), &wanted)));
        let is_changed = !edits.is_empty();
        let edits = match read.claim {
            _ if is_changed => edits,
            Some(at) => vec![detach::give_up(at)],
            None => return Ok(false),
        };
        self.patch(client, read, edits).await.map(|()| is_changed)
    }

    /// Returns whether there was anything to repair.
    pub async fn repair(&self, client: &Client, read: &Bundles) -> Result<bool, ApiError> {
        if read.repairs.is_empty() {
            return Ok(false);
        }
        self.patch(client, read, read.repairs.clone()).await?;
        tracing::info!(object = %self, "made it fit the names of this install");
        Ok(true)
    }

    async fn patch(
        &self,
        client: &Client,
        read: &Bundles,
        edits: Vec<Value>,
    ) -> Result<(), ApiError> {
        let unchanged = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": read.resource_version});
        let patch = Value::from_iter([unchanged].into_iter().chain(edits));
        client.call(Call::new(&self.kind, &self.key, CallVerb::JsonPatch(&patch))).await.map(drop)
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
