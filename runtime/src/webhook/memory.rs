//! One bound on the memory of all requests: their bodies, what those are decoded to, and their answers.

use tokio::sync::watch;

use super::failure::Failure;

/// Well within the 512 MiB of the manifests.
const FOR_ALL: usize = 320 << 20;
/// The rest is kept for small requests, which are nearly all that an API server sends.
const FOR_LARGE: usize = 256 << 20;
/// With one of these on each connection, half of what is kept is still free.
const SMALL_TEXT: usize = 64 << 10;
const SMALL_DECODED: usize = 4 << 20;
const LARGEST_DECODED: usize = 192 << 20;

/// The most memory that an object takes while a closure reads it, in units of [`decoded_size`].
pub(super) const TO_READ: usize = 2;
/// The same while it is mutated or converted, which takes several copies.
pub(super) const TO_EDIT: usize = 5;

/// The number of bytes in use. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Memory(watch::Sender<usize>);

/// Bytes that are in use until this is dropped.
pub(super) struct Held {
    memory: Memory,
    bytes: usize,
}

/// A body or an answer, whose bytes are counted for as long as it lives.
pub(super) struct Text {
    bytes: Vec<u8>,
    held: Held,
}

#[derive(Debug, thiserror::Error)]
#[error("other requests hold all the memory for large ones")]
pub(super) struct Exhausted;

impl Memory {
    pub fn text(&self) -> Text {
        Text { bytes: Vec::new(), held: self.hold() }
    }

    fn hold(&self) -> Held {
        Held { memory: self.clone(), bytes: 0 }
    }

    /// Waits until there is room to decode these texts, each to read or to edit. The request's deadline ends the wait.
    pub async fn hold_decoded(&self, texts: &[(&str, usize)]) -> Result<Held, Failure> {
        let bytes = texts.iter().map(|(json, copies)| decoded_size(json).saturating_mul(*copies));
        let bytes = bytes.fold(0, usize::saturating_add);
        if bytes > LARGEST_DECODED {
            return Err(Failure::TooLarge(LARGEST_DECODED >> 20));
        }
        let (mut held, mut changes) = (self.hold(), self.0.subscribe());
        while held.add(bytes, SMALL_DECODED).is_err() {
            changes.changed().await.expect("`self` is a sender");
        }
        Ok(held)
    }
}

impl Text {
    /// It never waits, since slow callers decide how long other texts live.
    pub fn push(&mut self, bytes: impl AsRef<[u8]>) -> Result<(), Exhausted> {
        self.held.add(bytes.as_ref().len(), SMALL_TEXT)?;
        self.bytes.extend_from_slice(bytes.as_ref());
        Ok(())
    }

    /// For what is made of the bytes, and is as large.
    pub fn into_parts(self) -> (Vec<u8>, Held) {
        (self.bytes, self.held)
    }
}

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Held {
    fn add(&mut self, bytes: usize, small: usize) -> Result<(), Exhausted> {
        let limit = if self.bytes + bytes <= small { FOR_ALL } else { FOR_LARGE };
        let mut outcome = Err(Exhausted);
        // Only a release wakes those who wait.
        self.memory.0.send_if_modified(|used| {
            if *used + bytes <= limit {
                (*used, self.bytes, outcome) = (*used + bytes, self.bytes + bytes, Ok(()));
            }
            false
        });
        outcome
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.memory.0.send_modify(|used| *used -= self.bytes);
    }
}

/// Estimates the memory of one decoded copy of this JSON.
///
/// Length says little: `{}` in a list becomes a whole struct, and `{"a":0}` a node with room for eleven fields.
fn decoded_size(json: &str) -> usize {
    const BYTE: usize = 2;
    const VALUE: usize = 64;
    const LIST_OR_EMPTY_FIELD: usize = 250;
    const MAP: usize = 1400;

    let mut bytes = json.bytes().filter(|byte| !byte.is_ascii_whitespace()).peekable();
    let (mut size, mut previous) = (json.len().saturating_mul(BYTE), b' ');
    // A patch repeats the path for each value, so a long name counts for all that is below it.
    let (mut paths, mut name) = (Vec::new(), 0);
    while let Some(byte) = bytes.next().filter(|_| size <= LARGEST_DECODED) {
        let path = paths.last().copied().unwrap_or(0);
        match byte {
            b'"' => {
                name = 0;
                while let Some(byte) = bytes.next().filter(|byte| *byte != b'"') {
                    name += 1;
                    if byte == b'\\' {
                        bytes.next();
                    }
                }
            }
            b'{' | b'[' => {
                // `managedFields` has one of these for each field.
                let is_empty_field = previous == b':' && bytes.peek() == Some(&b'}');
                size += if byte == b'[' || is_empty_field { LIST_OR_EMPTY_FIELD } else { MAP };
                paths.push(path + if previous == b':' { name } else { 1 });
            }
            b'}' | b']' => drop(paths.pop()),
            b',' => size += VALUE + path * BYTE,
            _ => {}
        }
        previous = byte;
    }
    size
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn list(item: &str, count: usize) -> String {
        format!("[{}]", vec![item; count].join(","))
    }

    #[test]
    fn structure_counts_and_text_that_looks_like_it_does_not() {
        let below_a_long_name = format!(r#"{{"{}": {}}}"#, "a".repeat(100_000), list("0", 1000));
        for json in [list("{}", 50_000), list("[]", 200_000), list("0", 800_000), below_a_long_name]
        {
            assert!(decoded_size(&json) * TO_EDIT > LARGEST_DECODED, "{json:.20}");
        }
        let quoted = serde_json::json!(list(r#"{"a":"\\"}"#, 200_000)).to_string();
        assert_eq!(decoded_size(&quoted), quoted.len() * 2);
    }

    #[test]
    fn large_requests_wait_for_each_other_and_never_hold_small_ones_up() {
        let (memory, large) = (Memory::default(), list("{}", 2000));
        let large = [(&*large, TO_EDIT)];
        let mut bodies = Vec::new();
        // Slow callers take all that they can.
        for bytes in [7 << 20, 1 << 20] {
            bodies.extend(std::iter::from_fn(|| {
                let mut body = memory.hold();
                body.add(bytes, SMALL_TEXT).ok().map(|()| body)
            }));
        }
        assert_eq!(*memory.0.borrow(), FOR_LARGE);
        bodies.extend((0..512).map(|_| {
            let mut body = memory.hold();
            body.add(SMALL_TEXT, SMALL_TEXT).map(|()| body).unwrap()
        }));
        let mut waiting = Box::pin(memory.hold_decoded(&large));
        assert!((&mut waiting).now_or_never().is_none());
        assert!(matches!(
            memory.hold_decoded(&[(&list("{}", 500), TO_EDIT)]).now_or_never(),
            Some(Ok(_))
        ));

        drop(bodies);
        assert!(matches!(waiting.now_or_never(), Some(Ok(_))));
        assert_eq!(*memory.0.borrow(), 0);
    }
}
