mod damage;
mod oracle;
mod sizes;
mod types;

use super::{table::Message, wire::put_bytes};

/// As a server sends an object, or with `List` after its kind, a list.
fn envelope(api_version: &str, kind: &str, object: &[u8]) -> Vec<u8> {
    let (mut type_meta, mut body) = (Vec::new(), super::MAGIC.to_vec());
    put_bytes(&mut type_meta, 1, &[api_version.as_bytes()]);
    put_bytes(&mut type_meta, 2, &[kind.as_bytes()]);
    put_bytes(&mut body, 1, &[&type_meta]);
    put_bytes(&mut body, 2, &[object]);
    body
}

/// A Pod that has every field.
fn full_pod() -> Vec<u8> {
    super::trial::sample(Message::of_kind("v1", "Pod").unwrap())
}
