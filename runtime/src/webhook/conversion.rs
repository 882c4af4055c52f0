//! Conversion between the versions of a CRD, and the ConversionReview protocol.

use std::{
    any::Any,
    collections::BTreeMap,
    iter,
    marker::PhantomData,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::Status;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::{
    runtime::Handle,
    time::{Instant, timeout_at},
};
use watchkeep_client::Kind;

use super::{
    failure::{Failure, decode, within},
    memory::{Exhausted, Memory, TO_EDIT, Text},
    metrics::Outcome,
    partial,
};
use crate::{
    Addressable, Result, Writable,
    edit::{View, carry_across, is_same, view},
};

/// Converts a custom resource between its versions, each by way of the version `Hub`.
///
/// Pass it to [`Manager::add_conversion`](crate::Manager::add_conversion). A closure must carry the `metadata` over.
/// What the types do not model stays where it is, unless the closure drops the field that holds it.
///
/// A server-side apply has parts of objects converted. A closure then gets stand-ins for the missing fields, so it must
/// have no side effects.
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
#[derive(derive_more::Debug)]
#[debug("Conversion({})", converter.kind)]
#[must_use = "add it to a manager"]
pub struct Conversion<Hub> {
    pub(crate) converter: Converter,
    hub: PhantomData<fn() -> Hub>,
}

#[derive(Clone)]
pub(crate) struct Converter {
    pub kind: Kind,
    /// By `apiVersion`.
    pub(super) versions: BTreeMap<String, Version>,
}

type AnyHub = Box<dyn Any>;
type ToHub = Arc<dyn Fn(&Value) -> Result<AnyHub> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Version {
    pub kind: Kind,
    /// From the CRD, or null.
    schema: Value,
    view: View,
    to_hub: ToHub,
    from_hub: Arc<dyn Fn(AnyHub) -> Result<Value> + Send + Sync>,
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
            to_hub: Arc::new(move |json| Ok(Box::new(to_hub(decode(&decoded, "object", json)?)?))),
            from_hub: Arc::new(move |hub| {
                let hub = hub.downcast().expect("every version converts to the same hub");
                Ok(serde_json::to_value(from_hub(*hub)?)?)
            }),
            schema: Value::Null,
            view: view::<V>,
            kind,
        };
        self.converter.versions.insert(version.kind.resource.api_version.clone(), version);
        self
    }
}

/// A whole list may be converted at once, so its objects are decoded one by one. kube's `ConversionRequest` and
/// `ConversionResponse` would hold them all decoded, beyond the bound on memory.
#[derive(Deserialize)]
pub(super) struct Request {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    objects: Box<RawValue>,
}

fn entries(list: &RawValue) -> impl Iterator<Item = &RawValue> {
    let mut rest = list.get();
    iter::from_fn(move || {
        rest = rest.trim_start().strip_prefix(['[', ','])?;
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let entry = values.next()?.ok()?;
        rest = &rest[values.byte_offset()..];
        Some(entry)
    })
}

/// A ConversionReview, up to where its objects go.
fn answer(memory: &Memory, uid: &Value, result: Status) -> Result<Text, Exhausted> {
    let (mut text, result) = (memory.text(), json!(result));
    text.push(r#"{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","response":"#)?;
    text.push(format!(r#"{{"uid":{uid},"result":{result},"convertedObjects":["#))?;
    Ok(text)
}

pub(super) fn conversion_path(crd: &str) -> String {
    format!("/convert/{crd}")
}

impl Converter {
    pub fn path(&self) -> String {
        conversion_path(&self.kind.to_string())
    }

    /// Converts one object as the webhook would.
    pub fn convert_here(&self, object: &Value, api_version: &str) -> Result<Value> {
        let object = serde_json::value::to_raw_value(object)?;
        let converted = catch_unwind(AssertUnwindSafe(|| self.convert(&object, api_version)));
        Ok(serde_json::from_str(&converted.unwrap_or(Err(Failure::Panic))?)?)
    }

    pub fn take_schemas_from(&mut self, crds: &[CustomResourceDefinition]) {
        let ours = crds.iter().filter(|crd| crd.metadata.name == Some(self.kind.to_string()));
        for defined in ours.flat_map(|crd| &crd.spec.versions) {
            let api_version = format!("{}/{}", self.kind.resource.group, defined.name);
            if let Some(version) = self.versions.get_mut(&api_version) {
                version.schema = json!(defined.schema)["openAPIV3Schema"].take();
            }
        }
    }

    pub(super) async fn review(
        self: Arc<Self>,
        Request { uid, desired, objects }: Request,
        memory: &Memory,
        deadline: Duration,
    ) -> Result<(Text, Outcome), Exhausted> {
        let (kind, uid, end) = (self.kind.to_string(), json!(uid), Instant::now() + deadline);
        let (mut text, room) = (answer(memory, &uid, Status::success())?, memory.clone());
        let convert = move || {
            for (at, object) in entries(&objects).enumerate() {
                // Nothing else can stop this thread.
                let held = Handle::current()
                    .block_on(timeout_at(end, room.hold_decoded(&[(object.get(), TO_EDIT)])));
                let _held = held
                    .ok()
                    .filter(|_| Instant::now() < end)
                    .ok_or(Failure::Deadline(deadline))??;
                let converted = self.convert(object, &desired)?;
                let pushed = text.push(if at == 0 { "" } else { "," }).and(text.push(converted));
                pushed.map_err(|error| Failure::Error(error.to_string()))?;
            }
            Ok(text)
        };
        let (mut text, outcome) = match within(deadline, tokio::task::spawn_blocking(convert)).await
        {
            Ok(text) => (text, Outcome::Allowed),
            Err(failure) => {
                tracing::warn!(kind, error = failure.to_string(), "failed to convert");
                let result = Status::failure(&failure.to_string(), "");
                (answer(memory, &uid, result)?, Outcome::Failed(failure))
            }
        };
        text.push("]}}")?;
        Ok((text, outcome))
    }

    fn convert(&self, object: &RawValue, desired: &str) -> Result<String, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Header {
            api_version: String,
        }
        let Header { api_version } = decode(&self.kind, "object", object)?;
        if api_version == desired {
            return Ok(object.get().into());
        }
        let version = |name: &str| {
            let unknown =
                || Failure::Error(format!("{} has no conversion for {name:?}", self.kind));
            self.versions.get(name).ok_or_else(unknown)
        };
        let (from, to) = (version(&api_version)?, version(desired)?);
        let convert_whole = |stored: &Value| {
            let converted = (to.from_hub)((from.to_hub)(stored)?)?;
            let converted = carry_across(from.view, to.view, stored, converted)?;
            let mut lean = converted.clone();
            partial::remove_new_nulls(&mut lean, stored);
            // A type may tell a null from an absent field.
            let means_the_same = lean == converted
                || ((to.view)(&lean).zip((to.view)(&converted)))
                    .is_some_and(|(lean, full)| is_same(to.view, &lean, &full));
            Ok(if means_the_same { lean } else { converted })
        };
        let convert = || -> Result<_> {
            let stored = decode(&self.kind, "object", object)?;
            let mut converted = partial::convert(stored, &from.schema, convert_whole)?;
            let fields = converted.as_object_mut().ok_or("the result is not a JSON object")?;
            fields.insert("apiVersion".into(), desired.into());
            fields.insert("kind".into(), json!(to.kind.resource.kind));
            Ok(converted.to_string())
        };
        convert().map_err(|error| Failure::of(&self.kind, error))
    }
}
