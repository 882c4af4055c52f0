//! Which Rust types are served by protobuf.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Pod, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::core::{DynamicObject, PartialObjectMeta};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::super::{table::Message, trial::sample, wire::put_bytes};
use crate::{Encoding, Kind, format::invariants::PROTOBUF};

#[derive(Debug, Deserialize)]
struct WithSpec<T> {
    spec: Option<T>,
}

fn pods_as<T: DeserializeOwned>() -> &'static str {
    Encoding::best_for::<T>(&Kind::of::<Pod>(&())).name()
}

#[derive(Debug, Deserialize, PartialEq)]
enum RestartPolicy {
    Always,
    Never,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Slim {
    node_name: Option<String>,
    restart_policy: RestartPolicy,
    #[serde(default)]
    node_selector: BTreeMap<String, Value>,
}

fn pod_with_restart_policy(policy: &str) -> Vec<u8> {
    let (mut spec, mut pod) = (Vec::new(), Vec::new());
    put_bytes(&mut spec, 3, &[policy.as_bytes()]);
    put_bytes(&mut spec, 9999, &[b"a field of a later release"]);
    put_bytes(&mut pod, 2, &[&spec]);
    pod
}

#[test]
fn a_slim_type_gets_its_fields_and_ignores_those_of_a_later_release() {
    assert_eq!(pods_as::<WithSpec<Slim>>(), "protobuf");
    let pod: WithSpec<Slim> = PROTOBUF.decode(&pod_with_restart_policy("Never")).unwrap();
    let (node_name, node_selector) = Default::default();
    assert_eq!(
        pod.spec,
        Some(Slim { node_name, restart_policy: RestartPolicy::Never, node_selector })
    );
}

#[test]
fn a_decoding_error_has_the_path_and_not_the_value() {
    let problem = PROTOBUF.decode::<WithSpec<Slim>>(&pod_with_restart_policy("hunter2"));
    assert_eq!(problem.unwrap_err(), "spec.restartPolicy: expected one of `Always`, `Never`");

    #[derive(Debug, Deserialize)]
    #[expect(dead_code)]
    struct Numbers {
        data: BTreeMap<String, u8>,
    }
    let secrets = Encoding::best_for::<Secret>(&Kind::of::<Secret>(&()));
    let secret = sample(Message::of_kind("v1", "Secret").unwrap());
    assert_eq!(secrets.decode::<Numbers>(&secret).unwrap_err(), "data.1: expected u8");
}

#[test]
#[expect(dead_code)]
fn a_type_that_could_lose_a_field_is_served_by_json() {
    #[derive(Deserialize)]
    struct Later {
        unheard_of: Option<bool>,
    }
    #[derive(Deserialize)]
    struct Deep<T> {
        volumes: Option<Vec<T>>,
    }
    #[derive(Deserialize)]
    struct Flattened {
        #[serde(flatten)]
        rest: BTreeMap<String, IgnoredAny>,
    }
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Named { name: String },
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Strict {
        name: String,
    }
    /// Takes an error for an absent value.
    struct Lenient<T>(Option<T>);
    impl<'de, T: Deserialize<'de>> Deserialize<'de> for Lenient<T> {
        fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
            Ok(Self(T::deserialize(value).ok()))
        }
    }
    struct Panics;
    impl<'de> Deserialize<'de> for Panics {
        fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
            std::panic::resume_unwind(Box::new(()))
        }
    }

    assert_eq!(pods_as::<WithSpec<Deep<Lenient<IgnoredAny>>>>(), "protobuf");
    let formats = [
        pods_as::<Value>(),
        pods_as::<DynamicObject>(),
        pods_as::<Later>(),
        pods_as::<WithSpec<Value>>(),
        pods_as::<WithSpec<Deep<Later>>>(),
        pods_as::<WithSpec<Deep<Flattened>>>(),
        pods_as::<WithSpec<Deep<Untagged>>>(),
        pods_as::<WithSpec<Deep<Strict>>>(),
        pods_as::<WithSpec<Deep<Lenient<Later>>>>(),
        pods_as::<WithSpec<Deep<Lenient<Value>>>>(),
        pods_as::<WithSpec<Panics>>(),
    ];
    assert_eq!(formats, ["json"; 11]);
}

#[test]
fn a_kind_that_the_table_lacks_is_json_but_for_its_metadata() {
    type Crd = CustomResourceDefinition;
    assert_eq!(Encoding::best_for::<Crd>(&Kind::of::<Crd>(&())).name(), "json");
    let metadata = Kind::of::<PartialObjectMeta<Crd>>(&());
    assert_eq!(Encoding::best_for::<PartialObjectMeta<Crd>>(&metadata).name(), "protobuf");

    let mut mislabelled = Kind::of::<Pod>(&());
    mislabelled.resource.plural = "services".into();
    assert_eq!(Encoding::best_for::<IgnoredAny>(&mislabelled).name(), "json");
}

#[test]
fn the_whole_table_can_be_read_and_no_message_contains_itself() {
    let sizes = Vec::from_iter(Message::all_kinds().map(|kind| sample(kind).len()));
    assert!(sizes.len() > 150 && !sizes.contains(&0), "{sizes:?}");
}
