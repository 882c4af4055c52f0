//! Has the API server validate objects by a schema that is not installed.
//!
//! It validates the defaults in a CRD's schema as it would objects, with their formats, patterns and CEL rules. So the
//! objects are sent as the default of a made-up CRD, in a dry run of its create.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api,
    api::PostParams,
    core::{ApiResource, DynamicObject, response::StatusCause},
};
use serde_json::{Value, json};
use watchkeep_client::{Client, Key};

use crate::{
    Result,
    crd::{Crd, schema},
};

const MOST_OBJECTS: usize = 256;
/// The server takes a request of 3 MiB, and a schema may take half of that.
const MOST_BYTES: usize = 1 << 20;
/// In a cause's field, an object's name in the default follows this.
const DEFAULT: &str = "properties[objects].default";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Violation {
    pub key: Key,
    /// The field, and what it breaks. It does not quote the value, so that objects which break one rule are listed together.
    pub rule: String,
}

pub(super) struct Validator<'a> {
    crds: Api<DynamicObject>,
    crd: &'a Crd,
    version: &'a str,
    /// The server estimates the cost of a CEL rule for all objects together, and may refuse that.
    most_objects: usize,
    waiting: Vec<(Key, Value)>,
    waiting_bytes: usize,
    violations: BTreeSet<Violation>,
}

impl<'a> Validator<'a> {
    pub fn new(client: &Client, crd: &'a Crd, version: &'a str) -> Self {
        let crds =
            Api::all_with(client.to_kube(), &ApiResource::erase::<CustomResourceDefinition>(&()));
        let (waiting, waiting_bytes, violations) = Default::default();
        Self { crds, crd, version, most_objects: MOST_OBJECTS, waiting, waiting_bytes, violations }
    }

    /// The object must have been pruned, and have its defaults.
    pub async fn add(&mut self, key: &Key, mut object: Value) -> Result<()> {
        if self.crd.kind(self.version).is_confidential() {
            return Err(
                "its objects are confidential, so they were not sent to be validated".into()
            );
        }
        // The one check that the server leaves out for a default.
        for list in schema::lists_with_repeats(&object, self.crd.schema(self.version)) {
            self.violations.insert(Violation {
                key: key.clone(),
                rule: format!("{list}: has an entry twice"),
            });
        }
        // A schema sees no other metadata.
        object["metadata"] = json!({"name": key.name()});
        let bytes = object.to_string().len();
        if self.waiting.len() >= MOST_OBJECTS || self.waiting_bytes + bytes > MOST_BYTES {
            self.flush().await?;
        }
        self.waiting.push((key.clone(), object));
        self.waiting_bytes += bytes;
        Ok(())
    }

    pub async fn finish(mut self) -> Result<BTreeSet<Violation>> {
        self.flush().await.map(|()| self.violations)
    }

    async fn flush(&mut self) -> Result<()> {
        let mut waiting =
            BTreeMap::from_iter(std::mem::take(&mut self.waiting).into_iter().enumerate());
        self.waiting_bytes = 0;
        while !waiting.is_empty() {
            let sent = Vec::from_iter(waiting.keys().copied().take(self.most_objects));
            let objects = sent.iter().map(|at| (format!("o{at}"), waiting[at].1.clone()));
            let causes = self.causes(Value::from_iter(objects), sent.len()).await?;
            let broken = Vec::from_iter(causes.iter().filter_map(violation));
            let broken = Vec::from_iter(broken.into_iter().filter(|(at, _)| sent.contains(at)));
            match causes.first() {
                None => waiting.retain(|at, _| !sent.contains(at)),
                // The others are sent again, as no CEL rule is run while any object breaks the rest of the schema.
                Some(_) if !broken.is_empty() => {
                    for (at, rule) in &broken {
                        self.violations
                            .insert(Violation { key: waiting[at].0.clone(), rule: rule.clone() });
                    }
                    broken.iter().for_each(|(at, _)| _ = waiting.remove(at));
                }
                Some(_) if sent.len() > 1 => self.most_objects = sent.len().div_ceil(4),
                Some(cause) => {
                    return Err(format!(
                        "the server cannot validate by its schema: {}",
                        cause.message
                    )
                    .into());
                }
            }
        }
        Ok(())
    }

    async fn causes(&self, objects: Value, count: usize) -> Result<Vec<StatusCause>> {
        let mut schema = self.crd.schema(self.version).clone();
        schema["x-kubernetes-embedded-resource"] = true.into();
        let objects = json!({"type": "object", "additionalProperties": schema, "maxProperties": count, "default": objects});
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "properties": {"objects": objects}}});
        let crd = serde_json::from_value(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "validations.plan.watchkeep.invalid"},
            "spec": {
                "group": "plan.watchkeep.invalid",
                "scope": "Cluster",
                "names": {"kind": "Validation", "plural": "validations"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        }))?;
        match self.crds.create(&PostParams { dry_run: true, field_manager: None }, &crd).await {
            Ok(_) => Ok(Vec::new()),
            Err(kube::Error::Api(status))
                if status.code == 422 && status.details.iter().any(|it| !it.causes.is_empty()) =>
            {
                Ok(status.details.into_iter().flat_map(|details| details.causes).collect())
            }
            Err(error) => {
                Err(crate::Error::from(error).context("cannot have its objects validated"))
            }
        }
    }
}

/// The number of the object that a cause is about, and the rule that it breaks.
fn violation(StatusCause { field, message, .. }: &StatusCause) -> Option<(usize, String)> {
    // The schema's own rules write `.o7`, and CEL's `[o7]`.
    let rest = field.split_once(DEFAULT)?.1.trim_start_matches(['.', '[']).strip_prefix('o')?;
    let (number, path) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    let path = path.trim_start_matches([']', '.']);
    let rule = message.rsplit_once(" in body ").map_or(&**message, |(_, rule)| rule);
    let rule = if path.is_empty() { rule.into() } else { format!("{path}: {rule}") };
    Some((number.parse().ok()?, rule))
}
