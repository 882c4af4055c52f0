//! What the parsers promise for any bytes. The property tests and the fuzz targets both check it, and a breach panics.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::Pod;

use super::{Encoding, Item, PageMeta, oversize};
use crate::Kind;

const LIMIT: usize = 1 << 16;

/// The encoding of Pods as protobuf.
pub static PROTOBUF: LazyLock<Encoding> =
    LazyLock::new(|| Encoding::best_for::<Pod>(&Kind::of::<Pod>(&())));

/// A page's objects and what it says of itself, or `None` if it is refused.
pub(super) fn split_page(
    encoding: Encoding,
    body: &[u8],
    chunk_size: usize,
    limit: usize,
) -> Option<(Vec<Vec<u8>>, PageMeta)> {
    let (mut reader, mut objects) = (encoding.format().page_reader(limit), Vec::new());
    for chunk in body.chunks(chunk_size) {
        let mut keep = |object: &[u8]| {
            assert!(object.len() <= limit || oversize::json(object).is_some());
            objects.push(object.into());
            Ok(())
        };
        reader.feed(chunk, &mut keep).ok()?;
    }
    reader.head();
    Some((objects, reader.finish().ok()?))
}

/// A watch's events, and whether it ends within another, or `None` if it is refused.
pub(super) fn split_watch(
    encoding: Encoding,
    body: &[u8],
    chunk_size: usize,
    limit: usize,
) -> Option<(Vec<Vec<u8>>, bool)> {
    let (mut reader, mut events) = (encoding.format().watch_reader(limit), Vec::new());
    for chunk in body.chunks(chunk_size) {
        let mut keep = |event: &[u8]| {
            assert!(event.len() <= limit || oversize::json(event).is_some());
            events.push(event.into());
            Ok(())
        };
        reader.feed(chunk, &mut keep).ok()?;
    }
    Some((events, reader.is_within_an_event()))
}

/// As a list or as a watch, a body gives the same however it is cut into chunks, and only stand-ins over the size limit.
pub fn check_body(encoding: Encoding, body: &[u8]) {
    let chunk_size = 1 + body.len() % 23;
    for limit in [100, LIMIT] {
        let page = |chunk_size| split_page(encoding, body, chunk_size, limit);
        assert_eq!(page(usize::MAX), page(chunk_size));
        let watch = |chunk_size| split_watch(encoding, body, chunk_size, limit);
        let whole = watch(usize::MAX);
        assert_eq!(whole, watch(chunk_size));
        for event in whole.unwrap_or_default().0 {
            let object = encoding.format().watch_event(&event).map(|event| event.object);
            encoding.format().status(object.unwrap_or(&event));
        }
    }
}

/// The short cuts through an object agree with decoding all of it.
pub fn check_object(encoding: Encoding, bytes: &[u8]) {
    let item = Item::read(encoding, bytes);
    let (whole, cut) = (item.body(true).decode::<Pod>(), item.body(false).decode::<Pod>());
    if let Some(entries) = item.managed_fields_containing("a") {
        let _ = entries.decode::<Vec<serde::de::IgnoredAny>>();
    }
    let Ok(mut whole) = whole else { return };
    if let Encoding::Json = encoding {
        if let Ok(plain) = serde_json::from_slice::<Pod>(bytes) {
            assert_eq!(whole, plain);
        }
    } else if item.named().is_ok() {
        assert_eq!(whole.metadata.name.as_deref(), Some(item.key().name()));
        assert_eq!(whole.metadata.deletion_timestamp.is_some(), item.is_terminating());
        whole.metadata.managed_fields = None;
        assert_eq!(Ok(whole), cut);
    }
}
