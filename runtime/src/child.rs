use kube::{Resource, core::ObjectMeta};
use watchkeep_informer::AsObject;

/// The metadata of an object that `owner` controls: this name, the owner's namespace and a reference to it.
///
/// The reference is what [`Controller::owns`](crate::Controller::owns) and the garbage collector follow.
/// If `owner` was not read from a server it lacks a UID, and the server will refuse the child. Under a
/// cluster-scoped owner, set the namespace of a child that needs one.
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
    // An empty reference is refused, whereas none would leave an orphan.
    let reference = owner.controller_owner_ref(&()).unwrap_or_default();
    ObjectMeta {
        name: Some(name.into()),
        namespace: owner.meta().namespace.clone(),
        owner_references: Some(vec![reference]),
        ..ObjectMeta::default()
    }
}
