//! Conversion between the versions of a CRD, and the ConversionReview protocol.

use std::{any::Any, collections::BTreeMap, fmt, marker::PhantomData, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use watchkeep_client::Kind;

use super::{
    failure::{Failure, decode, within},
    metrics::Outcome,
};
use crate::{
    Addressable, Result, Writable,
    edit::{View, carry_across, view},
};

/// Converts a custom resource between its versions, each by way of the version `Hub`.
///
/// Pass it to [`Manager::add_conversion`](crate::Manager::add_conversion). A closure must carry the `metadata` over.
/// What the types do not model stays where it is, unless the closure drops the field that holds it.
///
/// ```no_run
/// # mod v1 {
/// #     #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// #     #[kube(group = "example.com", version = "v1", kind = "Site")]
/// #     pub struct Spec { pub size: u32 }
/// # }
/// # mod v2 {
/// #     #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// #     #[kube(group = "example.com", version = "v2", kind = "Site")]
/// #     pub struct Spec { pub replicas: u32 }
/// # }
/// use kube::{CustomResourceExt, core::crd::merge_crds};
/// use watchkeep::webhook::Conversion;
///
/// # fn example(mut manager: watchkeep::Manager) -> watchkeep::Result<()> {
/// manager.add_crd(merge_crds(vec![v1::Site::crd(), v2::Site::crd()], "v2")?);
/// manager.add_conversion(Conversion::<v2::Site>::new().version(
///     |old: v1::Site| Ok(v2::Site { metadata: old.metadata, spec: v2::Spec { replicas: old.spec.size } }),
///     |new: v2::Site| Ok(v1::Site { metadata: new.metadata, spec: v1::Spec { size: new.spec.replicas } }),
/// ));
/// # Ok(()) }
/// ```
#[must_use = "add it to a manager"]
pub struct Conversion<Hub> {
    pub(super) converter: Converter,
    hub: PhantomData<fn() -> Hub>,
}

pub(super) struct Converter {
    pub kind: Kind,
    /// By `apiVersion`.
    pub versions: BTreeMap<String, Version>,
}

type AnyHub = Box<dyn Any>;
type ToHub = Box<dyn Fn(&RawValue) -> Result<AnyHub> + Send + Sync>;

pub(super) struct Version {
    pub kind: Kind,
    view: View,
    to_hub: ToHub,
    from_hub: Box<dyn Fn(AnyHub) -> Result<Value> + Send + Sync>,
}

impl<Hub: Writable + Addressable<()>> Conversion<Hub> {
    /// A conversion that knows only the hub.
    #[expect(clippy::new_without_default, reason = "it is of no use until a version is added")]
    pub fn new() -> Self {
        let converter = Converter { kind: Kind::of::<Hub>(&()), versions: BTreeMap::new() };
        Self { converter, hub: PhantomData }.version::<Hub>(Ok, Ok)
    }

    /// Adds another version of the kind. A trip there and back should lose nothing.
    pub fn version<V: Writable + Addressable<()>>(
        mut self,
        to_hub: impl Fn(V) -> Result<Hub> + Send + Sync + 'static,
        from_hub: impl Fn(Hub) -> Result<V> + Send + Sync + 'static,
    ) -> Self {
        let (kind, decoded) = (Kind::of::<V>(&()), Kind::of::<V>(&()));
        let version = Version {
            to_hub: Box::new(move |json| Ok(Box::new(to_hub(decode(&decoded, "object", json)?)?))),
            from_hub: Box::new(move |hub| {
                let hub = hub.downcast().expect("every version converts to the same hub");
                Ok(serde_json::to_value(from_hub(*hub)?)?)
            }),
            view: view::<V>,
            kind,
        };
        self.converter.versions.insert(version.kind.resource.api_version.clone(), version);
        self
    }
}

impl<Hub> fmt::Debug for Conversion<Hub> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Conversion").field(&self.converter.versions.keys()).finish()
    }
}

#[derive(Deserialize)]
pub(super) struct Request {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    objects: Vec<Box<RawValue>>,
}

/// A whole list may be converted at once, so its objects are kept as text.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    result: Value,
    converted_objects: Vec<Box<RawValue>>,
}

impl Converter {
    pub fn path(&self) -> String {
        format!("/convert/{}", self.kind)
    }

    pub async fn review(
        self: Arc<Self>,
        Request { uid, desired, objects }: Request,
        deadline: Duration,
    ) -> (String, Outcome) {
        let kind = self.kind.to_string();
        let convert =
            move || objects.into_iter().map(|object| self.convert(object, &desired)).collect();
        let (result, converted_objects, outcome) =
            match within(deadline, tokio::task::spawn_blocking(convert)).await {
                Ok(converted) => (json!({"status": "Success"}), converted, Outcome::Allowed),
                Err(failure) => {
                    tracing::warn!(kind, error = failure.to_string(), "failed to convert");
                    (
                        json!({"status": "Failure", "message": failure.to_string()}),
                        Vec::new(),
                        Outcome::Failed(failure),
                    )
                }
            };
        let response = serde_json::to_string(&Response { uid, result, converted_objects })
            .expect("it holds only JSON");
        (
            format!(
                r#"{{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","response":{response}}}"#
            ),
            outcome,
        )
    }

    fn convert(&self, object: Box<RawValue>, desired: &str) -> Result<Box<RawValue>, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Header {
            api_version: String,
        }
        let Header { api_version } = decode(&self.kind, "object", &object)?;
        if api_version == desired {
            return Ok(object);
        }
        let version = |name: &str| {
            let unknown =
                || Failure::Error(format!("{} has no conversion for {name:?}", self.kind));
            self.versions.get(name).ok_or_else(unknown)
        };
        let (from, to) = (version(&api_version)?, version(desired)?);
        let convert = || -> Result<_> {
            let converted = (to.from_hub)((from.to_hub)(&object)?)?;
            let stored = decode(&self.kind, "object", &object)?;
            let mut converted = carry_across(from.view, to.view, &stored, converted)?;
            let fields = converted.as_object_mut().ok_or("the result is not a JSON object")?;
            fields.insert("apiVersion".into(), desired.into());
            fields.insert("kind".into(), json!(to.kind.resource.kind));
            Ok(to_raw_value(&converted)?)
        };
        convert().map_err(|error| Failure::of(&self.kind, error))
    }
}
