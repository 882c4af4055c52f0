//! Input that no server should send.

use k8s_openapi::api::core::v1::Pod;
use prost::encoding::encode_varint;

use super::{super::wire::put_bytes, envelope, full_pod};
use crate::format::invariants::{PROTOBUF, check_body, check_object, split_page, split_watch};

const LIMIT: usize = 1 << 16;

pub(super) fn list(kind: &str, pods: &[&[u8]]) -> Vec<u8> {
    let (mut meta, mut list) = (Vec::new(), Vec::new());
    put_bytes(&mut meta, 2, &[b"7"]);
    put_bytes(&mut meta, 3, &[b"next"]);
    put_bytes(&mut list, 1, &[&meta]);
    pods.iter().for_each(|pod| put_bytes(&mut list, 2, &[pod]));
    envelope("v1", kind, &list)
}

pub(super) fn event(type_: &str, enveloped: &[u8]) -> Vec<u8> {
    let (mut extension, mut event) = (Vec::new(), Vec::new());
    put_bytes(&mut extension, 1, &[enveloped]);
    put_bytes(&mut event, 1, &[type_.as_bytes()]);
    put_bytes(&mut event, 2, &[&extension]);
    [&(event.len() as u32).to_be_bytes(), &event[..]].concat()
}

fn damage(rng: &mut fastrand::Rng, whole: &[u8]) -> Vec<u8> {
    let mut bytes = whole.to_vec();
    for _ in 0..rng.usize(1..4) {
        // Mostly near the start, where the envelope and the metadata are.
        let at = rng.usize(..bytes.len()).min(rng.usize(..bytes.len())) >> rng.u32(..6);
        match rng.u8(..4) {
            0 => bytes.truncate(at + 1),
            1 => drop(bytes.splice(at..at, [0xff; 9][..rng.usize(..10)].iter().copied())),
            _ => bytes[at] = rng.u8(..),
        }
    }
    bytes
}

#[test]
fn a_list_that_is_cut_anywhere_is_refused() {
    let body = list("PodList", &[b"\x0a\x00", &[0; 200]]);
    let (objects, meta) = split_page(*PROTOBUF, &body, 1, LIMIT).unwrap();
    assert_eq!((objects.len(), &*meta.resource_version, &*meta.next), (2, "7", "next"));
    for end in 0..body.len() {
        assert_eq!(split_page(*PROTOBUF, &body[..end], 5, LIMIT), None, "{end}");
    }
}

#[test]
fn objects_of_another_kind_are_never_decoded_by_our_field_numbers() {
    assert_eq!(split_page(*PROTOBUF, &list("ServiceList", &[]), 5, LIMIT), None);
    let is_read = |kind| {
        let event = event("ADDED", &envelope("v1", kind, b""));
        PROTOBUF.format().watch_event(&event[4..]).is_some()
    };
    assert!(is_read("Pod") && !is_read("Service"));
}

#[test]
fn a_length_far_over_the_limit_is_refused_before_its_bytes_come() {
    for length in [1 << 30, u32::MAX.into(), u64::MAX] {
        let mut body = envelope("v1", "PodList", b"");
        body.pop();
        encode_varint(u64::MAX, &mut body);
        body.push(0x12);
        encode_varint(length, &mut body);
        let refusal = PROTOBUF.format().page_reader(LIMIT).feed(&body, &mut |_| Ok(()));
        assert!(refusal.unwrap_err().to_string().contains("larger than the limit"));
        assert_eq!(split_watch(*PROTOBUF, &(length as u32).to_be_bytes(), 1, LIMIT), None);
    }
}

#[test]
fn nesting_goes_no_deeper_than_the_table() {
    let nest = |inner: Vec<u8>, _| {
        let mut outer = Vec::new();
        put_bytes(&mut outer, 2, &[&inner]);
        outer
    };
    // A Pod's spec, its container, and then the container's image, which is text.
    let pod: Pod = PROTOBUF.decode(&(0..5000).fold(Vec::new(), nest)).unwrap();
    assert!(pod.spec.unwrap().containers[0].image.is_some());

    let (mut raw, mut entry, mut metadata, mut pod) = Default::default();
    put_bytes(&mut raw, 1, &[&[b'['; 50_000]]);
    put_bytes(&mut entry, 7, &[&raw]);
    put_bytes(&mut metadata, 17, &[&entry]);
    put_bytes(&mut pod, 1, &[&metadata]);
    let problem = PROTOBUF.decode::<Pod>(&pod).unwrap_err();
    let path = "metadata.managedFields[0].fieldsV1".to_owned() + &"[0]".repeat(127);
    assert_eq!(problem, format!("{path:.200}: nested too deeply"));
}

#[test]
fn a_list_field_that_comes_in_two_parts_is_an_error_and_not_its_last_part() {
    let (mut spec, mut pod) = Default::default();
    [2, 3, 2].into_iter().for_each(|number| put_bytes(&mut spec, number, &[]));
    put_bytes(&mut pod, 2, &[&spec]);
    assert_eq!(PROTOBUF.decode::<Pod>(&pod).unwrap_err(), "spec: not valid protobuf");
}

#[test]
fn damaged_objects_lists_and_watches_keep_the_invariants() {
    let (mut rng, pod) = (fastrand::Rng::with_seed(1), full_pod());
    let added = event("ADDED", &envelope("v1", "Pod", &pod[..60]));
    let bodies = [list("PodList", &[&pod[..60], &pod[..30]]), added.repeat(2)];
    for _ in 0..1500 {
        check_object(*PROTOBUF, &damage(&mut rng, &pod));
        bodies.iter().for_each(|body| check_body(*PROTOBUF, &damage(&mut rng, body)));
    }
}

#[test]
fn damaged_json_keeps_the_invariants() {
    let mut rng = fastrand::Rng::with_seed(1);
    let pod = br#"{"metadata":{"name":"a\"","managedFields":[{"manager":"a"}]},"spec":{"containers":[{}]}}"#;
    let list = [br#"{"kind":"PodList","items":["#, &pod[..], b",", pod, b"]}"].concat();
    let watch = [br#"{"type":"ADDED","object":"#, &pod[..], b"}\n"].concat().repeat(2);
    for _ in 0..1500 {
        check_object(crate::Encoding::Json, &damage(&mut rng, pod));
        [&list, &watch]
            .iter()
            .for_each(|body| check_body(crate::Encoding::Json, &damage(&mut rng, body)));
    }
}
