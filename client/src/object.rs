//! What counts as an object, and the forms in which one can be passed.

use std::sync::Arc;

use kube::Resource;
use serde::de::DeserializeOwned;

/// A type that an informer can cache: any [`Resource`] that can be decoded.
///
/// It need not model the whole object. A type with only the fields that you read is quicker to decode.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Kubernetes object",
    note = "it needs `kube::Resource` and `Deserialize`"
)]
pub trait Object: Resource + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Object for K {}

/// A `K` or an `Arc<K>`, so that an object is passed in the same way whether a cache or a write returned it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a Kubernetes object nor an `Arc` of one",
    note = "an object needs `kube::Resource`"
)]
pub trait AsObject<K> {
    /// The object.
    fn as_object(&self) -> &K;

    /// The object in an `Arc`. It is copied only if it is not in one already.
    fn to_shared(&self) -> Arc<K>
    where
        K: Clone,
    {
        Arc::new(self.as_object().clone())
    }
}

#[diagnostic::do_not_recommend]
impl<K: Resource> AsObject<K> for K {
    fn as_object(&self) -> &K {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<K: Resource> AsObject<K> for Arc<K> {
    fn as_object(&self) -> &K {
        self
    }

    fn to_shared(&self) -> Self {
        self.clone()
    }
}
