//! Text as people save it.

use std::borrow::Cow;

/// UTF-8, or UTF-16 with a byte-order mark. The mark is removed. `None` if the bytes are neither.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text)
}
