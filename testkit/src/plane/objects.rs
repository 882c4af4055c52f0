//! Reading and writing objects as JSON values.

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ControlPlane,
    rest::{APPLY_PATCH, JSON, Kind, MERGE_PATCH, Resource, optional},
};
use crate::{Error, Result};

const PARALLEL_CREATES: usize = 16;

/// The documents of a YAML (or JSON) text, without the empty ones.
pub fn parse_yaml(text: &str) -> Result<Vec<Value>> {
    let mut documents: Vec<Value> =
        serde_saphyr::from_str_multiple(text).map_err(|error| Error::invalid("YAML", error))?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

fn to_json(object: &impl Serialize) -> Result<Value> {
    serde_json::to_value(object).map_err(|error| Error::invalid("object", error))
}

impl ControlPlane {
    /// Creates an object, typed or JSON, and returns it as stored. One that needs a namespace and has none goes in `default`.
    pub async fn create(&self, object: &impl Serialize) -> Result<Value> {
        let object = &to_json(object)?;
        let (resource, namespace) = self.locate(object).await?;
        self.post(&resource.collection(Some(namespace)), object).await
    }

    /// Creates many objects, several at a time and so in no order.
    pub async fn create_all(
        &self,
        objects: impl IntoIterator<Item = impl Serialize>,
    ) -> Result<()> {
        stream::iter(objects)
            .map(Ok)
            .try_for_each_concurrent(PARALLEL_CREATES, |object| async move {
                self.create(&object).await.map(drop)
            })
            .await
    }

    /// Creates or updates an object by a forced server-side apply, and returns it as stored.
    pub async fn apply(&self, object: &impl Serialize) -> Result<Value> {
        let object = &to_json(object)?;
        let path = format!("{}?fieldManager=testkit&force=true", self.path_of(object).await?);
        self.json(Method::PATCH, &path, Some((APPLY_PATCH, object))).await
    }

    /// [Applies](Self::apply) each document of a YAML text in turn.
    pub async fn apply_yaml(&self, text: &str) -> Result<Vec<Value>> {
        let mut stored = Vec::new();
        for object in parse_yaml(text)? {
            stored.push(self.apply(&object).await?);
        }
        Ok(stored)
    }

    /// Replaces an object whole (a PUT), and returns it as stored.
    pub async fn replace(&self, object: &Value) -> Result<Value> {
        self.json(Method::PUT, &self.path_of(object).await?, Some((JSON, object))).await
    }

    /// Reads an object; `None` if it does not exist.
    pub async fn get(&self, kind: Kind<'_>, key: &str) -> Result<Option<Value>> {
        optional(self.json(Method::GET, &self.object_path(kind, key).await?, None).await)
    }

    /// Lists the objects of a kind in one namespace, or with `None` in all.
    pub async fn list(&self, kind: Kind<'_>, namespace: Option<&str>) -> Result<Vec<Value>> {
        #[derive(Deserialize)]
        struct List {
            items: Option<Vec<Value>>,
        }
        let list: List =
            self.json(Method::GET, &self.resource(kind).await?.collection(namespace), None).await?;
        let mut items = list.items.unwrap_or_default();
        // The server leaves these out of the items of built-in kinds.
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            item.extend([
                ("apiVersion".to_owned(), kind.0.into()),
                ("kind".to_owned(), kind.1.into()),
            ]);
        }
        Ok(items)
    }

    /// Sends a JSON merge patch (`null` removes a field, a list replaces a list), and returns the result.
    pub async fn patch(&self, kind: Kind<'_>, key: &str, patch: &Value) -> Result<Value> {
        self.json(Method::PATCH, &self.object_path(kind, key).await?, Some((MERGE_PATCH, patch)))
            .await
    }

    /// [`patch`](Self::patch) on the status subresource. The patch has the form `{"status": {...}}`.
    pub async fn patch_status(&self, kind: Kind<'_>, key: &str, patch: &Value) -> Result<Value> {
        if patch.get("status").is_none() {
            return Err(Error::invalid(
                "status patch",
                r#"it must have the form {"status": {...}}"#,
            ));
        }
        let path = format!("{}/status", self.object_path(kind, key).await?);
        self.json(Method::PATCH, &path, Some((MERGE_PATCH, patch))).await
    }

    /// Asks for an object's deletion, and tells whether it existed. Finalizers may keep it for now.
    pub async fn delete(&self, kind: Kind<'_>, key: &str) -> Result<bool> {
        // Some kinds would otherwise get a finalizer that only the garbage collector removes.
        let path = format!("{}?propagationPolicy=Background", self.object_path(kind, key).await?);
        Ok(optional(self.call(Method::DELETE, &path, None).await)?.is_some())
    }

    async fn locate<'a>(&self, object: &'a Value) -> Result<(Resource, &'a str)> {
        let resource =
            self.resource((field(object, "/apiVersion")?, field(object, "/kind")?)).await?;
        Ok((resource, field(object, "/metadata/namespace").unwrap_or("default")))
    }

    pub(crate) async fn path_of(&self, object: &Value) -> Result<String> {
        let (resource, namespace) = self.locate(object).await?;
        Ok(resource.object(Some(namespace), field(object, "/metadata/name")?))
    }
}

fn field<'a>(object: &'a Value, pointer: &str) -> Result<&'a str> {
    let text = object.pointer(pointer).and_then(Value::as_str);
    text.ok_or_else(|| {
        Error::invalid("object", format!("it has no {}", pointer[1..].replace('/', ".")))
    })
}
