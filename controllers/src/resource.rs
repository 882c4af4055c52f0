//! What the controllers' resource types have in common.

use std::sync::Arc;

use kube::{
    Resource,
    core::{FinalizerExt, PartialObjectMeta, PartialObjectMetaExt},
};
use watchkeep::CacheError;

/// Makes a struct with a `metadata: ObjectMeta` field a [`kube::Resource`].
///
/// kube's derive would generate a whole object. Ours model only the fields that are read or written.
macro_rules! resource {
    ($type:ty, $scope:ident, $group:literal, $version:literal, $kind:literal, $plural:literal) => {
        impl kube::Resource for $type {
            type DynamicType = ();
            type Scope = kube::core::$scope;

            fn group(_: &()) -> std::borrow::Cow<'_, str> {
                $group.into()
            }

            fn version(_: &()) -> std::borrow::Cow<'_, str> {
                $version.into()
            }

            fn kind(_: &()) -> std::borrow::Cow<'_, str> {
                $kind.into()
            }

            fn plural(_: &()) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &kube::core::ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut kube::core::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

pub(crate) use resource;

/// The metadata of an object that cannot be decoded, if its deletion waits for `finalizer`.
///
/// Cleaning up needs no more than that, so no field of a later release can make a deletion hang.
pub(crate) fn unreadable_and_deleted<K: Resource<DynamicType = ()>>(
    cached: &Result<Option<Arc<K>>, CacheError>,
    finalizer: &str,
) -> Option<PartialObjectMeta<K>> {
    let Err(CacheError::Unreadable(unreadable)) = cached else { return None };
    let object = unreadable.metadata().clone().into_response_partial::<K>();
    let held = object.has_finalizer(finalizer);
    (held && object.metadata.deletion_timestamp.is_some()).then_some(object)
}
