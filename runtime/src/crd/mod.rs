//! The versions of a program's own CRDs: what they store, how one is retired, and what is left after an uninstall.

pub(crate) mod detach;
pub(crate) mod migration;
mod ownership;
pub(crate) mod schema;

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};
use watchkeep_client::{ApiError, Call, CallVerb, Client, Key, Kind};

use crate::Result;

/// Converts an object, or a part of one, to an `apiVersion`.
pub(crate) type Convert = Arc<dyn Fn(&Value, &str) -> Result<Value> + Send + Sync>;

/// A CRD, as the program defines it or as the server has it.
#[derive(Clone)]
pub(crate) struct Crd {
    pub definition: CustomResourceDefinition,
    /// By version.
    schemas: BTreeMap<String, Value>,
    convert: Option<Convert>,
}

/// Sends a call about a CRD, and returns that as it then is.
pub(crate) async fn call(
    client: &Client,
    name: &str,
    verb: CallVerb<'_>,
    subresource: Option<&str>,
) -> Result<Crd, ApiError> {
    let (kind, key) = (Kind::of::<CustomResourceDefinition>(&()), Key::named(name));
    let reply = client.call(Call::new(&kind, &key, verb).on(subresource)).await?;
    Ok(Crd::new(reply.whole()?, None))
}

/// `None` if it is not installed.
pub(crate) async fn read(client: &Client, name: &str) -> Result<Option<Crd>, ApiError> {
    match call(client, name, CallVerb::Get, None).await {
        Err(error) if error.is_not_found() => Ok(None),
        crd => crd.map(Some),
    }
}

impl Crd {
    pub fn new(definition: CustomResourceDefinition, convert: Option<Convert>) -> Self {
        let schemas = (definition.spec.versions.iter())
            .map(|version| (version.name.clone(), json!(version.schema)["openAPIV3Schema"].take()));
        Self { schemas: schemas.collect(), definition, convert }
    }

    /// The same, converted as `ours` is.
    pub fn converted_like(self, ours: &Self) -> Self {
        Self { convert: ours.convert.clone(), ..self }
    }

    pub fn name(&self) -> &str {
        self.definition.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn is_namespaced(&self) -> bool {
        self.definition.spec.scope == "Namespaced"
    }

    /// Whether this program has a conversion for it.
    pub fn has_conversion(&self) -> bool {
        self.convert.is_some()
    }

    pub fn calls_a_webhook(&self) -> bool {
        self.definition.spec.conversion.as_ref().is_some_and(|it| it.webhook.is_some())
    }

    pub fn versions(&self) -> impl Iterator<Item = &str> {
        self.definition.spec.versions.iter().map(|version| &*version.name)
    }

    pub fn storage_version(&self) -> &str {
        let mut versions = self.definition.spec.versions.iter();
        versions.find(|version| version.storage).map_or("", |version| &version.name)
    }

    /// The versions in which etcd may still have objects.
    pub fn stored_versions(&self) -> impl Iterator<Item = &str> {
        let status = self.definition.status.iter();
        status.flat_map(|status| status.stored_versions.iter().flatten()).map(String::as_str)
    }

    pub fn serves(&self, version: &str) -> bool {
        self.definition.spec.versions.iter().any(|it| it.name == version && it.served)
    }

    /// Null if it lacks the version.
    pub fn schema(&self, version: &str) -> &Value {
        self.schemas.get(version).unwrap_or(&Value::Null)
    }

    pub fn api_version(&self, version: &str) -> String {
        format!("{}/{version}", self.definition.spec.group)
    }

    pub fn kind(&self, version: &str) -> Kind {
        let spec = &self.definition.spec;
        let gvk = GroupVersionKind::gvk(&spec.group, version, &spec.names.kind);
        Kind::of::<DynamicObject>(&ApiResource::from_gvk_with_plural(&gvk, &spec.names.plural))
    }

    /// The object in another version, without what that version's schema lacks.
    pub fn convert(&self, object: &Value, version: &str) -> Result<Value> {
        let api_version = self.api_version(version);
        let mut converted = match &self.convert {
            Some(convert) => convert(object, &api_version)?,
            None => object.clone(),
        };
        converted["apiVersion"] = api_version.into();
        schema::prune(&mut converted, self.schema(version));
        Ok(converted)
    }

    /// Fails if `converted` does not give back all of `original`, which is in `version`.
    pub fn check_round_trip(
        &self,
        original: &Value,
        version: &str,
        converted: &Value,
    ) -> Result<()> {
        let (mut back, schema) = (self.convert(converted, version)?, self.schema(version));
        schema::fill_defaults(&mut back, schema);
        match schema::first_lost(original, &back, schema) {
            Some(field) => {
                Err(format!("{field} would be lost in the conversion from {version}").into())
            }
            None => Ok(()),
        }
    }
}
