//! Cuts response bodies into objects as the bytes arrive, holding at most one object at a time.

use memchr::{memchr, memchr2};
use serde::{Deserialize, Deserializer};

use super::abridge::Abridger;
use crate::{
    ApiError,
    format::{Emit, PageMeta, PageReader, WatchReader, not_a_list, too_large},
};

/// The start of an object or an event that a later chunk will finish.
struct Partial {
    bytes: Vec<u8>,
    limit: usize,
    is_event: bool,
    /// Takes the place of `bytes` once they are over the limit.
    abridger: Option<Box<Abridger>>,
}

impl Partial {
    fn new(limit: usize, is_event: bool) -> Self {
        Self { bytes: Vec::new(), limit, is_event, abridger: None }
    }

    fn push(&mut self, more: &[u8]) -> Result<(), ApiError> {
        if self.abridger.is_none() && self.bytes.len() + more.len() <= self.limit {
            self.bytes.extend_from_slice(more);
            return Ok(());
        }
        let abridger =
            self.abridger.get_or_insert_with(|| Abridger::new(self.limit, self.is_event).into());
        abridger.feed(&std::mem::take(&mut self.bytes))?;
        abridger.feed(more)
    }

    fn finish(&mut self, end: &[u8], emit: Emit) -> Result<(), ApiError> {
        if self.abridger.is_none() && self.bytes.is_empty() && end.len() <= self.limit {
            return emit(end);
        }
        self.push(end)?;
        match self.abridger.take() {
            Some(abridger) => emit(&abridger.finish()?),
            // Taken, not cleared: an idle watch should not keep its largest event's buffer.
            None => emit(&std::mem::take(&mut self.bytes)),
        }
    }
}

/// Splits a watch, which has one event on each line.
pub(super) struct Lines(Partial);

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self(Partial::new(limit, true))
    }
}

impl WatchReader for Lines {
    fn feed(&mut self, mut chunk: &[u8], emit: Emit) -> Result<(), ApiError> {
        while let Some(end) = memchr(b'\n', chunk) {
            let mut unless_blank =
                |line: &[u8]| if line.trim_ascii().is_empty() { Ok(()) } else { emit(line) };
            self.0.finish(&chunk[..end], &mut unless_blank)?;
            chunk = &chunk[end + 1..];
        }
        self.0.push(chunk)
    }

    fn is_within_an_event(&self) -> bool {
        self.0.abridger.is_some() || !self.0.bytes.trim_ascii_start().is_empty()
    }
}

/// Tracks nesting without recursion, so that no depth is too deep to skip.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    /// Advances just past the next bracket outside a string and returns it, or to the end of `chunk`.
    fn next_bracket(&mut self, chunk: &[u8], at: &mut usize) -> Option<u8> {
        while let Some(&byte) = chunk.get(*at) {
            if self.escaped {
                self.escaped = false;
            } else if self.in_string {
                let Some(offset) = memchr2(b'"', b'\\', &chunk[*at..]) else { break };
                *at += offset;
                self.escaped = chunk[*at] == b'\\';
                self.in_string = self.escaped;
            } else if byte == b'"' {
                self.in_string = true;
            } else if let b'{' | b'[' | b'}' | b']' = byte {
                let opens = matches!(byte, b'{' | b'[');
                self.depth = if opens { self.depth + 1 } else { self.depth.saturating_sub(1) };
                *at += 1;
                return Some(byte);
            }
            *at += 1;
        }
        *at = chunk.len();
        None
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Envelope,
    BetweenItems,
    Item,
}

/// Splits one page of a list into its items and the envelope around them.
pub(super) struct Items {
    nesting: Nesting,
    place: Place,
    envelope: Vec<u8>,
    item: Partial,
    /// The bytes since the last item.
    filler: usize,
}

/// A page without its items. Aggregated APIs leave out, or send `null` for, any part of it.
#[derive(Deserialize)]
struct Envelope {
    kind: Option<String>,
    metadata: Option<ListMeta>,
    #[serde(default, deserialize_with = "is_present")]
    items: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    resource_version: Option<String>,
    r#continue: Option<String>,
}

fn is_present<'a, D: Deserializer<'a>>(items: D) -> Result<bool, D::Error> {
    Option::<[(); 0]>::deserialize(items).map(|_| true)
}

impl Envelope {
    fn read(json: &[u8]) -> Option<PageMeta> {
        let Self { kind, metadata, items } = serde_json::from_slice(json).ok()?;
        let item_kind = kind.and_then(|kind| kind.strip_suffix("List").map(String::from));
        let ListMeta { resource_version, r#continue } = metadata.unwrap_or_default();
        // Some other object must not pass for "there are none". An empty list may omit its items.
        (items || item_kind.is_some()).then(|| PageMeta {
            resource_version: resource_version.unwrap_or_default(),
            next: r#continue.unwrap_or_default(),
            item_kind,
        })
    }
}

impl Items {
    pub fn new(limit: usize) -> Self {
        let (envelope, item) = (Vec::new(), Partial::new(limit, false));
        Self { nesting: Nesting::default(), place: Place::Envelope, envelope, item, filler: 0 }
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<(), ApiError> {
        match self.place {
            Place::Item => self.item.push(bytes),
            Place::Envelope if self.envelope.len() + bytes.len() > self.item.limit => {
                Err(too_large(self.item.limit))
            }
            Place::Envelope => {
                self.envelope.extend_from_slice(bytes);
                let is_object = matches!(self.envelope.trim_ascii_start(), [] | [b'{', ..]);
                is_object.then_some(()).ok_or_else(not_a_list)
            }
            Place::BetweenItems => {
                let filler = bytes.iter().all(|&b| b == b',' || b.is_ascii_whitespace());
                self.filler += bytes.len();
                (filler && self.filler <= self.item.limit).then_some(()).ok_or_else(not_a_list)
            }
        }
    }

    fn envelope_opened_items(&self) -> bool {
        let tokens: [&[u8]; 3] = [b"[", b":", b"\"items\""];
        let envelope = &self.envelope[..];
        tokens
            .iter()
            .try_fold(envelope, |rest, end| rest.trim_ascii_end().strip_suffix(*end))
            .is_some()
    }
}

impl PageReader for Items {
    fn feed(&mut self, chunk: &[u8], emit: Emit) -> Result<(), ApiError> {
        let (mut start, mut at) = (0, 0);
        while let Some(bracket) = self.nesting.next_bracket(chunk, &mut at) {
            match (self.place, bracket, self.nesting.depth) {
                (Place::Item, _, 2) => {
                    self.item.finish(&chunk[start..at], emit)?;
                    (self.place, self.filler, start) = (Place::BetweenItems, 0, at);
                }
                (Place::Envelope, b'[', 2) => {
                    self.keep(&chunk[start..at])?;
                    start = at;
                    if self.envelope_opened_items() {
                        self.place = Place::BetweenItems;
                    }
                }
                (Place::BetweenItems, ..) => {
                    self.keep(&chunk[start..at - 1])?;
                    start = at - 1;
                    self.place = if bracket == b']' { Place::Envelope } else { Place::Item };
                }
                _ => {}
            }
        }
        self.keep(&chunk[start..])
    }

    fn head(&self) -> Option<PageMeta> {
        let closed = || [&self.envelope, &b"]}"[..]].concat();
        (self.place != Place::Envelope).then(|| Envelope::read(&closed()).unwrap_or_default())
    }

    fn finish(&self) -> Result<PageMeta, ApiError> {
        if self.nesting.depth > 0 {
            return Err(ApiError::bad_reply("the list is truncated"));
        }
        Envelope::read(&self.envelope).ok_or_else(not_a_list)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn random_json(rng: &mut fastrand::Rng, depth: u8) -> Value {
        let text = |rng: &mut fastrand::Rng| -> String {
            (0..rng.usize(..6))
                .filter_map(|_| rng.choice(r#"{}[]"\,:é"#.chars().collect::<Vec<_>>()))
                .collect()
        };
        match rng.u8(..if depth == 0 { 2 } else { 4 }) {
            0 => json!(text(rng) + "\n"),
            1 => json!(rng.i32(..)),
            2 => (0..rng.usize(..3)).map(|_| random_json(rng, depth - 1)).collect(),
            _ => json!({"items": [random_json(rng, depth - 1)], text(rng): null}),
        }
    }

    fn cut<'a>(rng: &mut fastrand::Rng, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
        let longest = rng.usize(1..200);
        let mut chunks = Vec::new();
        while !bytes.is_empty() {
            let (chunk, rest) = bytes.split_at(rng.usize(..=longest).min(bytes.len()));
            chunks.push(chunk);
            bytes = rest;
        }
        chunks
    }

    fn page(chunks: &[&[u8]], limit: usize) -> Result<(Vec<Vec<u8>>, PageMeta), ApiError> {
        let (mut items, mut found) = (Items::new(limit), Vec::new());
        for chunk in chunks {
            items.feed(chunk, &mut |item| {
                found.push(item.to_vec());
                Ok(())
            })?;
        }
        Ok((found, items.finish()?))
    }

    #[test]
    fn lists_and_watches_give_the_same_objects_however_the_bytes_are_split() {
        for seed in 0..300 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let objects: Vec<Value> =
                (0..rng.usize(..5)).map(|_| json!({"spec": random_json(rng, 4)})).collect();
            let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();

            let metadata = json!({"resourceVersion": "7", "continue": "[{"});
            let list = json!({"a": [{}], "kind": "L", "items": objects, "metadata": metadata});
            let list = if rng.bool() { format!("{list}") } else { format!("{list:#}") };
            let (found, meta) = page(&cut(rng, list.as_bytes()), 1 << 20).unwrap();
            assert_eq!(Vec::from_iter(found.iter().map(|item| parse(item))), objects, "{seed}");
            assert_eq!((&*meta.resource_version, &*meta.next), ("7", "[{"));

            let watch: String = objects.iter().map(|object| format!("{object}\n")).collect();
            let (mut lines, mut found) = (Lines::new(1 << 20), Vec::new());
            for chunk in cut(rng, watch.as_bytes()) {
                let mut collect = |line: &[u8]| {
                    found.push(parse(line));
                    Ok(())
                };
                lines.feed(chunk, &mut collect).unwrap();
            }
            assert!(!lines.is_within_an_event());
            assert_eq!(found, objects, "{seed}");
        }
    }

    #[test]
    fn the_next_page_is_known_early_only_if_its_token_comes_first() {
        for (start, next) in [
            (r#"{"metadata":{"continue":"t"},"items":[{"a":1},{"b"#, Some("t")),
            (r#"{"metadata":{},"items":[{"metadata":{"continue":"t"}},"#, None),
            (r#"{"items":[{"metadata":{"continue":"t"}},"#, None),
        ] {
            let mut items = Items::new(100);
            items.feed(start.as_bytes(), &mut |_| Ok(())).unwrap();
            assert_eq!(items.head().unwrap().next, next.unwrap_or(""), "{start}");
        }
    }

    #[test]
    fn no_prefix_of_a_list_passes_for_a_list() {
        let list = br#"{"kind":"L","metadata":{"resourceVersion":"1"},"items":[{"a":1},{"b":2}]}"#;
        assert_eq!(page(&[list], 100).unwrap().0.len(), 2);
        for end in 0..list.len() {
            assert!(page(&[&list[..end]], 100).is_err(), "{end}");
        }
    }

    #[test]
    fn a_list_needs_no_kind_metadata_or_version() {
        for (body, items) in [
            (r#"{"items":[{"a":1}]}"#, 1),
            (r#"{"items":null}"#, 0),
            (r#"{"kind":"PodList"}"#, 0),
            (r#"{"kind":null,"metadata":null,"items":[{}]}"#, 1),
            (r#"{"metadata":{"resourceVersion":null,"continue":null},"items":[]}"#, 0),
        ] {
            let (found, meta) = page(&[body.as_bytes()], 100).unwrap();
            assert_eq!((found.len(), &*meta.next), (items, ""), "{body}");
        }
    }

    #[test]
    fn endless_white_space_between_items_is_refused() {
        assert!(page(&[br#"{"items":[{}"#, &[b' '; 60], &[b' '; 60], b"]}"], 100).is_err());
    }

    #[test]
    fn other_bodies_do_not_pass_for_an_empty_list() {
        let status = r#"{"kind":"Status","metadata":{}}"#;
        let scalars = r#"{"kind":"L","metadata":{},"items":[1]}"#;
        let (object, map) = (r#"{"kind":"Pod","metadata":{}}"#, scalars.replace("[1]", "{}"));
        for body in ["<html>", "{}", "[]", "}", status, scalars, object, &map] {
            assert!(page(&[body.as_bytes()], 100).is_err(), "{body}");
        }
    }

    #[test]
    fn an_object_over_the_limit_is_refused_if_it_has_no_name_or_no_end() {
        let filler = [b'x'; 60];
        let error = page(&[br#"{"items":[{"a":""#, &filler, &filler, br#""}]}"#], 100).unwrap_err();
        assert!(error.to_string().contains("limit of 100 bytes"), "{error}");

        let (mut lines, filler) = (Lines::new(50), vec![b'x'; 1 << 20]);
        lines.feed(br#"{"object":""#, &mut |_| Ok(())).unwrap();
        let refused_at = (0..200).find(|_| lines.feed(&filler, &mut |_| Ok(())).is_err());
        assert_eq!((refused_at, lines.0.bytes.len()), (Some(128), 0));
    }
}
