//! Picks the metadata out of an object that is over the size limit, as its bytes pass.
//!
//! A custom resource's keys are sorted, so the bulk may come before the metadata, and the annotations before the name.

use std::collections::BTreeMap;

use memchr::memchr2;
use serde_json::value::RawValue;

use crate::{
    ApiError,
    format::{
        oversize::{self, LARGEST_METADATA, StandIn},
        too_large,
    },
};

const IDENTITY: [&str; 4] = ["name", "namespace", "resourceVersion", "uid"];

/// The JSON objects that are entered. The members of any other are skipped.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Event,
    Object,
    Metadata,
}

pub(super) struct Abridger {
    stand_in: StandIn<BTreeMap<String, Box<RawValue>>>,
    is_event: bool,
    length: usize,
    /// The bytes of metadata so far.
    kept: usize,
    entered: Vec<Level>,
    /// The start of the current member of the innermost entered object, and how deep we are in it.
    member: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Abridger {
    pub fn new(limit: usize, is_event: bool) -> Self {
        let (event, kind, metadata) = Default::default();
        Self {
            stand_in: StandIn { limit, event, kind, is_whole: true, metadata },
            is_event,
            length: 0,
            kept: 0,
            entered: Vec::new(),
            member: Vec::new(),
            depth: 0,
            in_string: false,
            escaped: false,
        }
    }

    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<(), ApiError> {
        self.length += bytes.len();
        oversize::check_length(self.length, self.stand_in.limit)?;
        while let [byte, rest @ ..] = bytes {
            let (mut used, level) = (1, self.entered.last().copied());
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => used += memchr2(b'"', b'\\', rest).unwrap_or(rest.len()),
                b'{' if self.depth == 0
                    && let Some(inner) = self.level_within(level) =>
                {
                    self.entered.push(inner);
                    (self.member, bytes) = (Vec::new(), rest);
                    continue;
                }
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth > 0 => self.depth -= 1,
                b',' | b'}' if self.depth == 0 => {
                    self.end_member(level);
                    self.entered.pop_if(|_| *byte == b'}');
                    bytes = rest;
                    continue;
                }
                _ => {}
            }
            let room = LARGEST_METADATA - self.member.len();
            self.member.extend_from_slice(&bytes[..used.min(room)]);
            bytes = &bytes[used..];
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<u8>, ApiError> {
        if !self.entered.is_empty() {
            return Err(too_large(self.stand_in.limit));
        }
        if !self.stand_in.is_whole {
            self.stand_in.metadata.retain(|name, _| IDENTITY.contains(&&**name));
        }
        self.stand_in.encode(self.is_event)
    }

    /// The current member's name, and as much of its value as has been kept.
    fn member(&self) -> Option<(&str, &[u8])> {
        let rest = self.member.trim_ascii_start().strip_prefix(b"\"")?;
        let (name, rest) = rest.split_at(memchr::memchr(b'"', rest)?);
        Some((str::from_utf8(name).ok()?, rest[1..].trim_ascii_start().strip_prefix(b":")?))
    }

    /// What the object that opens here is, if it is to be entered.
    fn level_within(&self, level: Option<Level>) -> Option<Level> {
        match (level, self.member().map(|(name, _)| name)) {
            (None, _) => Some(if self.is_event { Level::Event } else { Level::Object }),
            (Some(Level::Event), Some("object")) => Some(Level::Object),
            (Some(Level::Object), Some("metadata")) => Some(Level::Metadata),
            _ => None,
        }
    }

    fn end_member(&mut self, level: Option<Level>) {
        let text = |value| serde_json::from_slice::<String>(value).unwrap_or_default();
        match (level, self.member()) {
            (Some(Level::Event), Some(("type", value))) => self.stand_in.event = text(value),
            (Some(Level::Object), Some(("kind", value))) => self.stand_in.kind = text(value),
            (Some(Level::Metadata), Some((name, value))) if name != "managedFields" => {
                let fits = self.kept + self.member.len() < LARGEST_METADATA;
                let (name, value) = (name.to_owned(), serde_json::from_slice(value).ok());
                match value.filter(|_| fits || IDENTITY.contains(&&*name)) {
                    Some(value) => drop(self.stand_in.metadata.insert(name, value)),
                    None => self.stand_in.is_whole = false,
                }
                self.kept += self.member.len();
            }
            _ => {}
        }
        self.member.clear();
    }
}
