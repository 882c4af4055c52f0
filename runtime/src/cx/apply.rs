//! Server-side apply.

use http::Method;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use watchkeep_informer::{
    ApiError, Key, Object,
    internal::{Kind, decode},
};

use super::{
    Cx, Writable,
    write::{STATUS, manifest, to_json},
};
use crate::client::Call;

/// Holds a digest of what was last applied. Comparing fields alone would miss one that is no longer wanted.
const APPLIED: &str = "watchkeep/applied-digest";

impl<D: Clone> Cx<D> {
    /// Makes an object have the fields of `wanted`, by a forced server-side apply, and returns it.
    ///
    /// Nothing is sent if this was applied before and all of it still holds; other writers' fields do not
    /// count. It looks in an informer of `K`, and asks the server if none has the object. It keeps a digest
    /// in the annotation `watchkeep/applied-digest`. Write values as the server stores them (`1`, not
    /// `1000m`; `data`, not `stringData`), or they will seem to differ and be applied at every sync.
    pub async fn apply_if_changed<K: Writable<DynamicType = D>>(
        &self,
        wanted: &K,
    ) -> Result<K, ApiError> {
        let (kind, key) = (Kind::of::<K>(&self.dynamic), Key::of(wanted));
        let mut wanted = wanted.clone();
        let digest = digest(manifest(&kind, &wanted)?);
        wanted.meta_mut().annotations.get_or_insert_default().insert(APPLIED.into(), digest);
        let body = manifest(&kind, &wanted)?;

        let current = match self.cluster.informers().cached::<K>(&kind, &key) {
            Some(cached) => Some(K::clone(&cached)),
            None => self.get(&key).await?,
        };
        if let Some(current) = current
            && holds(&body, &manifest(&kind, &current)?)
        {
            return Ok(current);
        }
        self.apply(&kind, &key, body, None).await
    }

    /// Sets the status by a forced server-side apply, which drops this field manager's other status fields.
    ///
    /// It fails if another object has taken the name since `object` was read.
    pub async fn apply_status<K: Object<DynamicType = D>>(
        &self,
        object: &K,
        status: &impl Serialize,
    ) -> Result<K, ApiError> {
        let (kind, key) = (Kind::of::<K>(&self.dynamic), Key::of(object));
        let metadata = json!({"name": key.name(), "uid": object.meta().uid});
        let body = manifest(&kind, &json!({"metadata": metadata, "status": to_json(status)?}))?;
        self.apply(&kind, &key, body, STATUS).await
    }

    async fn apply<K: Object>(
        &self,
        kind: &Kind,
        key: &Key,
        body: Value,
        subresource: Option<&'static str>,
    ) -> Result<K, ApiError> {
        let apply_as = Some(&*self.field_manager);
        let call = Call { subresource, apply_as, ..Call::write(Method::PATCH, kind, key, &body) };
        decode(kind, &self.store(call).await?)
    }
}

fn digest(mut manifest: Value) -> String {
    manifest.sort_all_objects();
    crate::hex(&Sha256::digest(manifest.to_string())[..16])
}

/// Whether all of `wanted` is in `current`. Servers omit empty values and add entries to lists of objects.
fn holds(wanted: &Value, current: &Value) -> bool {
    match (wanted, current) {
        (Value::Null, _) => true,
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| holds(value, &current[key])),
        (Value::Array(entries), Value::Array(present)) if entries.iter().any(Value::is_object) => {
            let mut present = present.iter();
            entries.iter().all(|entry| present.any(|candidate| holds(entry, candidate)))
        }
        (_, Value::Null) => [json!([]), json!(""), json!(false), json!(0)].contains(wanted),
        _ => wanted == current,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_and_injected_entries_are_no_change() {
        let wanted = json!({"on": false, "containers": [{"name": "app", "args": ["a"]}]});
        let with = |args| json!({"x": 1, "containers": [{"name": "sidecar"}, {"name": "app", "args": args}]});
        assert!(holds(&wanted, &with(json!(["a"]))));
        assert!(!holds(&wanted, &with(json!(["a", "b"]))));
        assert!(!holds(&wanted, &json!({"containers": [{"name": "sidecar"}]})));
    }
}
