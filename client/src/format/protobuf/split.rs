//! Cuts response bodies into objects as the bytes arrive, holding at most one object at a time.

use super::{
    MAGIC, abridge,
    table::Message,
    wire::{Malformed, bytes_or_empty, first_fields, take_varint},
};
use crate::{
    ApiError,
    format::{
        Emit, PageMeta, PageReader, WatchReader, not_a_list,
        oversize::{LARGEST_METADATA, check_length},
        text, too_large,
    },
};

/// A field's key and length take no more.
const LONGEST_HEADER: usize = 20;
/// So much room is made on the word of a length alone.
const USUAL_OBJECT: usize = 32 << 10;

/// What a reader made of the bytes at the start of its input.
enum Step {
    /// Any of these that have yet to arrive are skipped.
    Used(usize),
    /// It needs this many, counted from the same start.
    Needs(usize),
}

/// The start of something that a later chunk will finish.
#[derive(Default)]
struct Partial {
    bytes: Vec<u8>,
    needed: usize,
    /// The rest of an object that is over the limit.
    skipped: usize,
}

impl Partial {
    /// Steps through `chunk`. Only what spans chunks is copied, and only as far as it has arrived.
    fn feed(
        &mut self,
        mut chunk: &[u8],
        mut step: impl FnMut(&[u8]) -> Result<Step, ApiError>,
    ) -> Result<(), ApiError> {
        while !chunk.is_empty() {
            if self.skipped > 0 {
                let here = self.skipped.min(chunk.len());
                (self.skipped, chunk) = (self.skipped - here, &chunk[here..]);
                continue;
            }
            if self.needed == 0 {
                match step(chunk)? {
                    Step::Used(used) => self.skipped = used,
                    Step::Needs(needed) => self.needed = needed,
                }
                continue;
            }
            let (more, rest) = chunk.split_at(chunk.len().min(self.needed - self.bytes.len()));
            self.bytes.reserve((self.needed - self.bytes.len()).min(USUAL_OBJECT));
            self.bytes.extend_from_slice(more);
            chunk = rest;
            if self.bytes.len() == self.needed {
                match step(&self.bytes)? {
                    // Replaced, not cleared: an idle watch should not keep its largest event's buffer.
                    Step::Used(used) => {
                        *self = Self { skipped: used - self.needed, ..Self::default() }
                    }
                    Step::Needs(needed) => self.needed = needed,
                }
            }
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.skipped == 0
    }
}

/// How much is read of an object or an event of this length.
fn wanted(length: usize, limit: usize) -> Result<usize, ApiError> {
    check_length(length, limit)?;
    Ok(if length > limit { length.min(LARGEST_METADATA) } else { length })
}

/// Splits a watch, in which each event follows its length.
pub(super) struct Frames {
    partial: Partial,
    of: &'static Message,
    limit: usize,
}

impl Frames {
    pub fn new(of: &'static Message, limit: usize) -> Self {
        Self { partial: Partial::default(), of, limit }
    }
}

impl WatchReader for Frames {
    fn feed(&mut self, chunk: &[u8], emit: Emit) -> Result<(), ApiError> {
        self.partial.feed(chunk, |bytes| {
            let Some((length, rest)) = bytes.split_first_chunk() else { return Ok(Step::Needs(4)) };
            let length = u32::from_be_bytes(*length) as usize;
            let wanted = wanted(length, self.limit)?;
            match rest.get(..wanted) {
                None => return Ok(Step::Needs(wanted.saturating_add(4))),
                Some(start) if length > self.limit => {
                    emit(&abridge::event(self.of, start, self.limit)?)?;
                }
                Some(event) => emit(event)?,
            }
            Ok(Step::Used(length.saturating_add(4)))
        })
    }

    fn is_within_an_event(&self) -> bool {
        !self.partial.is_empty()
    }
}

/// Splits one page of a list: `MAGIC`, then `{1 TypeMeta, 2 {1 ListMeta, 2 items...}, ...}`.
pub(super) struct Items {
    partial: Partial,
    page: Page,
}

struct Page {
    of: &'static Message,
    limit: usize,
    place: Place,
    meta: Option<PageMeta>,
    /// The bytes that were neither an item nor part of one, since the last item.
    filler: usize,
}

#[derive(Clone, Copy)]
enum Place {
    Magic,
    TypeMeta,
    ListHeader,
    List { left: u64 },
    After,
}

impl From<Malformed> for ApiError {
    fn from(_: Malformed) -> Self {
        Self::bad_reply("the body is not valid protobuf")
    }
}

impl Page {
    fn step(&mut self, bytes: &[u8], emit: Emit) -> Result<Step, ApiError> {
        if let Place::Magic = self.place {
            let Some(magic) = bytes.get(..MAGIC.len()) else { return Ok(Step::Needs(MAGIC.len())) };
            self.place = Place::TypeMeta;
            return (magic == MAGIC).then_some(Step::Used(MAGIC.len())).ok_or_else(not_a_list);
        }
        let mut rest = bytes;
        let (key, length) =
            match take_varint(&mut rest).and_then(|key| Ok((key, take_varint(&mut rest)?))) {
                Ok(header) => header,
                Err(_) if bytes.len() < LONGEST_HEADER => return Ok(Step::Needs(bytes.len() + 1)),
                Err(malformed) => return Err(malformed.into()),
            };
        // All the fields here have a length.
        let (number, header) = (key >> 3, bytes.len() - rest.len());
        if key & 7 != 2 {
            return Err(not_a_list());
        }
        if let (Place::ListHeader, 2) = (self.place, number) {
            self.place = Place::List { left: length };
            return Ok(Step::Used(header));
        }
        let is_item = matches!((self.place, number), (Place::List { .. }, 2));
        let length = usize::try_from(length).ok().filter(|&length| is_item || length <= self.limit);
        let length = length.ok_or_else(|| too_large(self.limit))?;
        let (whole, wanted) = (length.saturating_add(header), wanted(length, self.limit)?);
        let Some(field) = rest.get(..wanted) else {
            return Ok(Step::Needs(wanted.saturating_add(header)));
        };
        self.filler += whole;
        match (self.place, number) {
            (Place::TypeMeta, 1) => self.check_kind(field)?,
            (Place::List { left }, _) => {
                let left = left.checked_sub(whole as u64).ok_or(Malformed)?;
                self.place = if left == 0 { Place::After } else { Place::List { left } };
                match length > self.limit {
                    true => self.list_field(
                        number,
                        &abridge::object(self.of, field, self.limit)?,
                        emit,
                    )?,
                    false => self.list_field(number, field, emit)?,
                }
            }
            (Place::After, 3..) => {}
            _ => return Err(not_a_list()),
        }
        (self.filler <= self.limit).then_some(Step::Used(whole)).ok_or_else(not_a_list)
    }

    /// The field numbers of another kind would mean other things.
    fn check_kind(&mut self, type_meta: &[u8]) -> Result<(), ApiError> {
        let [api_version, kind] = first_fields(type_meta)?.map(bytes_or_empty);
        let kind = kind?.strip_suffix(b"List").ok_or_else(not_a_list)?;
        self.place = Place::ListHeader;
        (self.of.is(api_version?, kind).then_some(()))
            .ok_or_else(|| ApiError::bad_reply("the list is of another kind"))
    }

    fn list_field(&mut self, number: u64, field: &[u8], emit: Emit) -> Result<(), ApiError> {
        if number == 1 {
            let [_, resource_version, next] = first_fields(field)?.map(bytes_or_empty);
            self.meta = Some(PageMeta {
                resource_version: text(resource_version?).into(),
                next: text(next?).into(),
                item_kind: Some(self.of.name.into()),
            });
        } else if number == 2 {
            self.filler = 0;
            emit(field)?;
        }
        Ok(())
    }
}

impl Items {
    pub fn new(of: &'static Message, limit: usize) -> Self {
        let page = Page { of, limit, place: Place::Magic, meta: None, filler: 0 };
        Self { partial: Partial::default(), page }
    }
}

impl PageReader for Items {
    fn feed(&mut self, chunk: &[u8], emit: Emit) -> Result<(), ApiError> {
        self.partial.feed(chunk, |bytes| self.page.step(bytes, emit))
    }

    fn head(&self) -> Option<PageMeta> {
        self.page.meta.clone()
    }

    fn finish(&self) -> Result<PageMeta, ApiError> {
        match self.page.place {
            Place::After if self.partial.is_empty() => self.head().ok_or_else(not_a_list),
            _ => Err(ApiError::bad_reply("the list is truncated")),
        }
    }
}
