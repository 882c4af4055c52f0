use kube::{Resource, core::ObjectMeta};
use watchkeep_informer::AsObject;

/// Metadata for a child of `owner`: the given name, the owner's namespace, and a controller reference to the owner.
///
/// Prefer [`Cx::children_of`](crate::Cx::children_of), which also checks whose an object is.
///
/// [`Controller::owns`](crate::Controller::owns) and the garbage collector follow that reference. If `owner` was not
/// read from a server it has no UID, and the server will refuse the child. If `owner` is cluster-scoped and the child
/// is not, set the child's namespace yourself.
///
/// ```
/// # use {k8s_openapi::api::core::v1::{ConfigMap, Service}, serde_json::json};
/// # let metadata = json!({"namespace": "web", "name": "shop", "uid": "1"});
/// # let shop: Service = serde_json::from_value(json!({"metadata": metadata})).unwrap();
/// let pages = ConfigMap { metadata: watchkeep::child_of(&shop, "pages"), ..Default::default() };
/// assert_eq!(pages.metadata.namespace, shop.metadata.namespace);
/// assert_eq!(pages.metadata.owner_references.unwrap()[0].controller, Some(true));
/// ```
pub fn child_of<K: Resource<DynamicType = ()>>(
    owner: &impl AsObject<K>,
    name: impl Into<String>,
) -> ObjectMeta {
    let owner = owner.as_object();
    // With no reference the child would be an orphan. An empty one makes the server refuse it instead.
    let reference = owner.controller_owner_ref(&()).unwrap_or_default();
    ObjectMeta {
        name: Some(name.into()),
        namespace: owner.meta().namespace.clone(),
        owner_references: Some(vec![reference]),
        ..ObjectMeta::default()
    }
}
