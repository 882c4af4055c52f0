//! Objects that Go has encoded both ways must read the same. `tests/vectors/README.md` describes the recording.

use std::{env, fmt::Debug, fs, path::Path, sync::LazyLock};

use k8s_openapi::{ByteString, api, apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry};
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::super::{
    Schema,
    content::Content,
    decode::{Decoder, Decoding, Entries, Fields, Items},
    table::Message,
};
use crate::{
    Encoding, Item, Kind, Object,
    format::{budget::Budget, invariants::split_page},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Recorded {
    api_version: String,
    kind: String,
    json: Box<RawValue>,
    protobuf: ByteString,
}

static RECORDING: LazyLock<Vec<Recorded>> = LazyLock::new(|| {
    let committed = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/vectors/protobuf.jsonl");
    let path = env::var_os("WATCHKEEP_TEST_PROTOBUF_RECORDING").map_or(committed, Into::into);
    let lines = fs::read_to_string(path).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
});

impl Recorded {
    /// Each object as JSON and as protobuf.
    fn objects(&self, encoding: Encoding) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        let split = |encoding, body| split_page(encoding, body, 1000, 1 << 20).expect(&self.kind).0;
        let (json, protobuf) =
            (split(Encoding::Json, self.json.get().as_bytes()), split(encoding, &self.protobuf.0));
        assert!(!json.is_empty() && json.len() == protobuf.len(), "{}", self.kind);
        json.into_iter().zip(protobuf)
    }
}

/// All that the decoder would offer a type. It does not offer a `Value` that much.
fn everything(decoder: Decoder) -> Value {
    let (mut object, mut array) = (Map::new(), Vec::new());
    match decoder.content {
        Content::Message(message, bytes) => {
            let mut fields = Fields::new(message, bytes, decoder.decoding);
            while fields.advance().unwrap() {
                object.insert(fields.name.into(), everything(fields.value));
            }
            // Go's JSON has these only where a server has set them.
            if message.api_version.is_some() {
                assert!(object.remove("apiVersion").and(object.remove("kind")).is_some());
            }
        }
        Content::Map(run) => {
            let mut entries = Entries::new(run, decoder.decoding);
            while let Some(key) = entries.advance().unwrap() {
                object.insert(String::deserialize(key).unwrap(), everything(entries.value));
            }
        }
        Content::List(run) => {
            let mut items = Items::new(run, decoder.decoding);
            while let Some(item) = items.advance().unwrap() {
                array.push(everything(item));
            }
            return array.into();
        }
        _ => return Value::deserialize(decoder).unwrap(),
    }
    object.into()
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => (fields.into_iter().filter(|(_, value)| !value.is_null()))
            .map(|(name, value)| (name, without_nulls(value)))
            .collect(),
        scalar => scalar,
    }
}

#[test]
fn every_field_of_every_kind_has_the_value_that_it_has_in_json() {
    assert!(RECORDING.len() > 100);
    for list in &*RECORDING {
        let message = Message::of_kind(&list.api_version, &list.kind).expect(&list.kind);
        for (json, protobuf) in list.objects(Encoding::Protobuf(Schema(message))) {
            let ours = Budget::bound(&protobuf, |budget| {
                let content = Content::Message(message, &protobuf);
                Ok(everything(Decoder::new(content, &Decoding { budget, trial: None })))
            })
            .unwrap();
            let theirs = without_nulls(serde_json::from_slice(&json).unwrap());
            assert!(ours == theirs, "{} {}:\n{ours}\n{theirs}", list.api_version, list.kind);
        }
    }
}

fn compare<K: Object<DynamicType = ()> + PartialEq + Debug>(served_by_json: &mut Vec<String>) {
    let kind = Kind::of::<K>(&());
    let encoding = Encoding::best_for::<K>(&kind);
    if let Encoding::Json = encoding {
        return served_by_json.push(kind.resource.kind);
    }
    let is_ours =
        |list: &&Recorded| list.api_version == K::api_version(&()) && list.kind == K::kind(&());
    // The recording lacks the alpha versions that Kubernetes has since removed.
    let Some(list) = RECORDING.iter().find(is_ours) else {
        return assert!(kind.resource.version.contains("alpha"), "{kind:?} is not recorded");
    };
    for (json, protobuf) in list.objects(encoding) {
        let (json, protobuf) = (Item::read(Encoding::Json, &json), Item::read(encoding, &protobuf));
        for managed_fields in [false, true] {
            let decode = |item: &Item| item.body(managed_fields).decode::<K>();
            // A random object may lack a time that the type requires.
            if let Err(error) = decode(&json) {
                assert!(error.ends_with("expected a timestamp string"), "{kind}: {error}");
            }
            assert_eq!(decode(&protobuf).ok(), decode(&json).ok());
        }
        let identity = |item: &Item| {
            let entries = item.managed_fields_containing("f:a").map(|entries| entries.decode());
            let entries: Option<Vec<ManagedFieldsEntry>> = entries.map(Result::unwrap);
            (
                item.key(),
                [item.uid(), item.resource_version()].map(String::from),
                item.is_terminating(),
                entries,
            )
        };
        assert_eq!(identity(&protobuf), identity(&json));
    }
}

macro_rules! compare_each {
    ($json:ident; $($group:ident::$version:ident::{$($kind:ident)*})*) => {$($(compare::<api::$group::$version::$kind>(&mut $json);)*)*};
}

#[test]
fn every_kind_of_k8s_openapi_equals_its_json() {
    let mut served_by_json = Vec::new();
    compare_each! {
        served_by_json;
        admissionregistration::v1::{MutatingWebhookConfiguration ValidatingAdmissionPolicy
            ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration}
        admissionregistration::v1alpha1::{MutatingAdmissionPolicy MutatingAdmissionPolicyBinding}
        admissionregistration::v1beta1::{MutatingAdmissionPolicy MutatingAdmissionPolicyBinding}
        apiserverinternal::v1alpha1::{StorageVersion}
        apps::v1::{ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet}
        autoscaling::v1::{HorizontalPodAutoscaler}
        autoscaling::v2::{HorizontalPodAutoscaler}
        batch::v1::{CronJob Job}
        certificates::v1::{CertificateSigningRequest}
        certificates::v1alpha1::{ClusterTrustBundle PodCertificateRequest}
        certificates::v1beta1::{ClusterTrustBundle}
        coordination::v1::{Lease}
        coordination::v1alpha2::{LeaseCandidate}
        coordination::v1beta1::{LeaseCandidate}
        core::v1::{ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node
            PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController
            ResourceQuota Secret Service ServiceAccount}
        discovery::v1::{EndpointSlice}
        events::v1::{Event}
        flowcontrol::v1::{FlowSchema PriorityLevelConfiguration}
        networking::v1::{Ingress IngressClass IPAddress NetworkPolicy ServiceCIDR}
        networking::v1beta1::{IPAddress ServiceCIDR}
        node::v1::{RuntimeClass}
        policy::v1::{PodDisruptionBudget}
        rbac::v1::{ClusterRole ClusterRoleBinding Role RoleBinding}
        resource::v1::{DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice}
        resource::v1alpha3::{DeviceTaintRule}
        resource::v1beta1::{DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice}
        resource::v1beta2::{DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice}
        scheduling::v1::{PriorityClass}
        storage::v1::{CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment
            VolumeAttributesClass}
        storage::v1alpha1::{VolumeAttributesClass}
        storage::v1beta1::{VolumeAttributesClass}
        storagemigration::v1alpha1::{StorageVersionMigration}
    }
    // k8s-openapi holds its empty spec as a `Value`.
    assert_eq!(served_by_json, ["StorageVersion"]);
}
