//! The "mark": an annotation with a digest of the manifest that a field manager applied last.

use kube::core::ObjectMeta;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use watchkeep_client::Kind;

use crate::caches::DIGEST_ANNOTATION_PREFIX;

/// Left out of the digest: a manifest copied from a live object may have these fields, and writes change them.
const VOLATILE: [&str; 2] = ["resourceVersion", "generation"];

pub(in crate::cx) struct Marked {
    pub manifest: Value,
    /// The digest of the whole manifest, even a Secret's values. Unlike the mark, it never leaves the process.
    pub digest: String,
    annotation: String,
    mark: String,
}

impl Marked {
    /// A change to `earlier_managers` changes the mark, so that their fields are taken over even if all else is the same.
    pub fn new(
        kind: &Kind,
        field_manager: &str,
        mut manifest: Value,
        earlier_managers: &[String],
    ) -> Self {
        // Drop marks copied from a live object, or two field managers would keep overwriting each other's.
        if let Some(Value::Object(annotations)) = manifest.pointer_mut("/metadata/annotations") {
            annotations.retain(|name, _| !name.starts_with(DIGEST_ANNOTATION_PREFIX));
        }
        manifest.sort_all_objects();
        let mut left_out = Vec::new();
        if let Some(Value::Object(metadata)) = manifest.get_mut("metadata") {
            metadata.retain(|name, value| {
                let is_stable = !VOLATILE.contains(&&**name) && *value != json!({});
                left_out.extend((!is_stable).then(|| (name.clone(), value.take())));
                is_stable
            });
        }
        let earlier = String::from_iter(earlier_managers.iter().flat_map(|name| ["\n", name]));
        let digest_of = |manifest: &Value| {
            // Much quicker than `Display`, and it cannot fail for a `Value`.
            hash(&(serde_json::to_string(manifest).unwrap_or_default() + &earlier), 16)
        };
        let digest = digest_of(&manifest);
        let mark = match kind.is_confidential() {
            true => digest_of(&without_values(manifest.clone())),
            false => digest.clone(),
        };
        let annotation = annotation_name(DIGEST_ANNOTATION_PREFIX, field_manager);
        if let Some(Value::Object(metadata)) = manifest.get_mut("metadata") {
            metadata.extend(left_out);
            let annotations = metadata.entry("annotations").or_insert(Value::Null);
            if annotations.is_null() || annotations.is_object() {
                annotations[&annotation] = json!(mark);
            }
        }
        Self { manifest, digest, annotation, mark }
    }

    pub fn is_on(&self, object: &ObjectMeta) -> bool {
        object.annotations.as_ref().and_then(|all| all.get(&self.annotation)) == Some(&self.mark)
    }

    /// Whether the object has this field manager's mark, of whichever manifest.
    pub fn has_any_mark(&self, object: &ObjectMeta) -> bool {
        object.annotations.as_ref().is_some_and(|all| all.contains_key(&self.annotation))
    }
}

/// A manager's name may have characters, or a length, that an annotation's may not.
pub(in crate::cx) fn annotation_name(prefix: &str, manager: &str) -> String {
    format!("{prefix}{}", hash(manager, 6))
}

fn hash(text: &str, bytes: usize) -> String {
    hex::encode(&Sha256::digest(text)[..bytes])
}

/// Blanks a Secret's values. Otherwise anyone who may list metadata could test guesses against the digest.
fn without_values(manifest: Value) -> Value {
    match manifest {
        Value::Object(fields) => fields.into_iter().map(|(k, v)| (k, without_values(v))).collect(),
        Value::Array(entries) => entries.into_iter().map(without_values).collect(),
        scalar => scalar.is_null().into(),
    }
}
