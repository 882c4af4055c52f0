//! Objects that are too large, as bytes or once decoded, in both formats.

use k8s_openapi::{
    api::core::v1::Pod, apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps,
};
use kube::core::{DynamicObject, ObjectMeta};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    super::wire::put_bytes,
    damage::{event, list},
    envelope,
};
use crate::{
    Encoding, Item, Kind, Selector,
    format::{
        EventType,
        invariants::{PROTOBUF, split_page, split_watch},
    },
};

const LIMIT: usize = 1000;
const EXPANDS: &str = "it would take more than 128 MiB when decoded";

fn message(fields: &[(u32, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::new();
    fields.iter().for_each(|(number, value)| put_bytes(&mut bytes, *number, &[value]));
    bytes
}

/// The metadata of the Pod `name`.
fn metadata(name: &str, annotation: &str) -> Value {
    json!({
        "annotations": {"a": annotation}, "finalizers": ["f"], "labels": {"k": "v"},
        "name": name, "namespace": "n", "resourceVersion": "7", "uid": "u",
    })
}

/// A list and a watch of the Pods `first`, `large` and `last`. `large` has this annotation and this bulk.
fn bodies(encoding: Encoding, annotation: &str, bulk: &str) -> [Vec<u8>; 2] {
    let pods = [("first", "", ""), ("large", annotation, bulk), ("last", "", "")];
    if let Encoding::Json = encoding {
        // As in a custom resource, whose keys are sorted, the bulk may come before the metadata.
        let decoy = json!({"metadata": {"name": "decoy"}});
        let pods = pods.map(|(name, annotation, bulk)| {
            json!({"data": [bulk, decoy], "kind": "Pod", "metadata": metadata(name, annotation)})
        });
        let events =
            pods.iter().map(|pod| format!("{}\n", json!({"object": pod, "type": "DELETED"})));
        return [format!("{:#}", json!({"items": pods})), events.collect()].map(String::into_bytes);
    }
    let pods = pods.map(|(name, annotation, bulk)| {
        let (label, annotation) =
            (message(&[(1, b"k"), (2, b"v")]), message(&[(1, b"a"), (2, annotation.as_bytes())]));
        let identity = message(&[(1, name.as_bytes()), (3, b"n"), (5, b"u"), (6, b"7")]);
        let rest = message(&[(11, &label), (12, &annotation), (14, b"f")]);
        message(&[(1, &[identity, rest].concat()), (2, &message(&[(10, bulk.as_bytes())]))])
    });
    let events = pods.iter().flat_map(|pod| event("DELETED", &envelope("v1", "Pod", pod)));
    [list("PodList", &pods.each_ref().map(Vec::as_slice)), events.collect()]
}

/// What becomes of `large`, in each format, in a list and in a watch, and however the bytes are cut.
fn check_large(annotation: &str, bulk: &str, check: impl Fn(&crate::Unreadable)) {
    for encoding in [Encoding::Json, *PROTOBUF] {
        let [list, watch] = bodies(encoding, annotation, bulk);
        for chunk_size in [1 + list.len() / 5000, 700, usize::MAX] {
            let listed = split_page(encoding, &list, chunk_size, LIMIT).expect("a list").0;
            let (events, is_cut) = split_watch(encoding, &watch, chunk_size, LIMIT).unwrap();
            assert!(!is_cut);
            let watched = Vec::from_iter(events.iter().map(|event| {
                let event = encoding.format().watch_event(event).unwrap();
                assert!(matches!(event.type_, EventType::Deleted));
                event.object.to_vec()
            }));
            for objects in [listed, watched] {
                let items = Vec::from_iter(objects.iter().map(|bytes| Item::read(encoding, bytes)));
                let keys = Vec::from_iter(items.iter().map(|item| item.key().to_string()));
                assert_eq!(keys, ["n/first", "n/large", "n/last"]);
                let (kind, large) = (Kind::of::<Pod>(&()), &items[1]);
                assert_eq!(
                    [large.kind(), large.uid(), large.resource_version()],
                    ["Pod", "u", "7"]
                );
                items[2].decode::<Pod>(&kind).unwrap();
                let unreadable = large.decode::<Pod>(&kind).unwrap_err();
                assert_eq!(unreadable.problem(), "it is larger than the limit of 1000 bytes");
                check(&unreadable);
            }
        }
    }
}

#[test]
fn an_object_over_the_limit_is_unreadable_alone_and_keeps_its_metadata() {
    let (some, much) = (r#"}]"\,"#.repeat(300), "x".repeat(2 << 20));
    for (annotation, bulk) in [("", &*some), (&*some, ""), ("", &*much)] {
        let expected: ObjectMeta = serde_json::from_value(metadata("large", annotation)).unwrap();
        check_large(annotation, bulk, |object| assert_eq!(*object.metadata(), expected));
    }
}

#[test]
fn of_metadata_that_is_too_large_only_the_identity_is_kept() {
    let other: Selector = "k=other".parse().unwrap();
    check_large(&"x".repeat(2 << 20), "", |object| {
        assert!(object.may_match(&other) && object.metadata().finalizers.is_none());
    });
}

fn problem<T: DeserializeOwned>(encoding: Encoding, bytes: impl AsRef<[u8]>) -> Option<String> {
    encoding.decode::<T>(bytes.as_ref()).err()
}

#[test]
fn protobuf_of_empty_messages_is_refused_before_it_fills_the_memory() {
    let owners = [message(&[(1, b"a")]), message(&[(13, b"")]).repeat(2_000_000)].concat();
    let containers = message(&[(2, b"")]).repeat(400_000);
    for pod in [message(&[(1, &owners)]), message(&[(2, &containers)])] {
        assert_eq!(problem::<Pod>(*PROTOBUF, pod).as_deref(), Some(EXPANDS));
    }
    let pod = message(&[(1, &owners)]);
    let object = Item::read(*PROTOBUF, &pod).decode::<Pod>(&Kind::of::<Pod>(&())).unwrap_err();
    assert_eq!(object.key().name(), "a");
}

#[test]
fn json_of_small_maps_is_refused_before_it_fills_the_memory() {
    let many = |item: &str, count| format!("[{}]", vec![item; count].join(","));
    let pod = |key: &str| format!(r#"{{"{key}":{{"containers":{}}}}}"#, many("{}", 400_000));
    let maps = format!(r#"{{"metadata":{{}},"spec":{}}}"#, many(r#"{"a":1}"#, 300_000));
    let boxes = r#"{"not":"#.repeat(20) + "{}" + &"}".repeat(20);
    for (case, problem) in [
        problem::<Pod>(Encoding::Json, pod("spec")),
        // An escape in a field's name leaves the list without a size hint.
        problem::<Pod>(Encoding::Json, pod(r"sp\u0065c")),
        problem::<Value>(Encoding::Json, &maps),
        problem::<DynamicObject>(Encoding::Json, &maps),
        problem::<Vec<JSONSchemaProps>>(Encoding::Json, many(&boxes, 10_000)),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(problem.as_deref(), Some(EXPANDS), "case {case}");
    }
}

#[test]
fn a_schema_as_large_as_etcd_takes_is_decoded() {
    let map_of = |count, value: Value| {
        let properties = Value::from_iter((0..count).map(|n| (format!("field{n}"), value.clone())));
        json!({"type": "object", "properties": properties})
    };
    let leaf = json!({"type": "string", "description": "What it means."});
    let schema = map_of(4400, map_of(5, leaf)).to_string();
    assert!(schema.len() > 1_400_000, "{}", schema.len());
    assert_eq!(problem::<JSONSchemaProps>(Encoding::Json, &schema), None);
    assert_eq!(problem::<Value>(Encoding::Json, &schema), None);
}
