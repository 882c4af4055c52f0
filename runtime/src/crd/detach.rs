//! Makes a CRD work without its conversion webhook, for after an uninstall.
//!
//! Without a conversion, only the storage version can be read. The others are no longer served, so that kubectl, the
//! garbage collector and the deletion of namespaces do not choose one of them and fail.

use kube::core::ObjectMeta;
use serde_json::{Value, json};
use watchkeep_client::{CallVerb, Client};

use crate::Result;

/// Holds the versions that were served, with commas between. This is a stored format.
const ANNOTATION: &str = "watchkeep/detached";

/// Returns what has become of the CRD, in words.
pub(crate) async fn detach(
    client: &Client,
    name: &str,
    program: &str,
    namespace: &str,
) -> Result<String> {
    let Some(mut crd) = super::read(client, name).await? else {
        return Ok("is not installed".into());
    };
    let storage = crd.storage_version().to_owned();
    if crd.calls_a_webhook() {
        let conversion = json!(crd.definition.spec.conversion);
        if conversion["webhook"]["clientConfig"]["service"]["namespace"] != namespace {
            return Ok(
                "is converted by an install in another namespace, and is left as it is".into()
            );
        }
        if let Some(old) = crd.stored_versions().find(|version| *version != storage) {
            return Err(format!(
                "objects may still be stored as {old}, and could not be read; wait for the storage migration"
            )
            .into());
        }
        let served = Vec::from_iter(crd.versions().filter(|version| crd.serves(version))).join(",");
        let mut versions = crd.definition.spec.versions.clone();
        versions.iter_mut().for_each(|version| version.served = version.storage);
        let version = &crd.definition.metadata.resource_version;
        let patch = json!({
            "metadata": {"resourceVersion": version, "annotations": {ANNOTATION: served}},
            "spec": {"versions": versions, "conversion": {"strategy": "None", "webhook": null}},
        });
        crd = super::call(client, name, CallVerb::MergePatch(&patch), None).await?;
    }
    // Otherwise the apply of a later install would be a conflict.
    if let Some(at) = claim_of(program, &crd.definition.metadata) {
        let entry = json!({"op": "test", "path": format!("/metadata/managedFields/{at}/manager"), "value": program});
        super::call(client, name, CallVerb::JsonPatch(&json!([entry, give_up(at)])), None).await?;
    }
    Ok(format!("needs no conversion, and is served as {storage}"))
}

/// The position in `managedFields` of what `program` has patched.
pub(crate) fn claim_of(program: &str, metadata: &ObjectMeta) -> Option<usize> {
    metadata.managed_fields.iter().flatten().position(|entry| {
        (entry.manager.as_deref(), entry.operation.as_deref()) == (Some(program), Some("Update"))
            && entry.subresource.is_none()
    })
}

/// The step of a JSON patch that removes that entry.
pub(crate) fn give_up(claim: usize) -> Value {
    json!({"op": "remove", "path": format!("/metadata/managedFields/{claim}")})
}

/// The step of a JSON patch that sets a field.
#[cfg(feature = "webhooks")]
pub(crate) fn set(path: String, value: impl serde::Serialize) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

#[cfg(feature = "webhooks")]
pub(crate) fn is_marked(metadata: &ObjectMeta) -> bool {
    metadata.annotations.as_ref().is_some_and(|all| all.contains_key(ANNOTATION))
}

/// The steps of a JSON patch that undo a detach. An apply does that too, but Helm 3 adopts a CRD without changing it.
#[cfg(feature = "webhooks")]
pub(crate) fn undo(crd: &Value, conversion: Value) -> Vec<Value> {
    let annotation = format!("/metadata/annotations/{}", ANNOTATION.replace('/', "~1"));
    let mut steps = vec![json!({"op": "remove", "path": annotation})];
    if crd["spec"]["conversion"]["webhook"].is_null() {
        steps.push(set("/spec/conversion".into(), conversion));
        let served = crd["metadata"]["annotations"][ANNOTATION].as_str().unwrap_or_default();
        for (at, version) in crd["spec"]["versions"].as_array().into_iter().flatten().enumerate() {
            let was_served = served.split(',').any(|name| version["name"] == name);
            steps.push(set(format!("/spec/versions/{at}/served"), was_served));
        }
    }
    steps
}
