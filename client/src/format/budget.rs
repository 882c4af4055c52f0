//! Bounds the memory that one decoding takes.
//!
//! A limit on the bytes cannot do that: two of them can be a list entry that takes kilobytes as a Rust struct. So each
//! format's deserializer pays here for the room of each list entry, map entry and boxed struct. Text is not counted,
//! as it is about as long as its bytes.

use std::cell::Cell;

use super::error::Error;

/// The largest CRD that etcd takes needs about half of this.
const LEAST: usize = 128 << 20;
/// So that a higher limit on the bytes raises this one too.
const PER_BYTE: usize = 8;
/// A `BTreeMap` makes room for this many entries at a time. Sorted keys leave all nodes but the first half full.
const NODE: usize = 11;

pub(super) struct Budget {
    /// `None` once it has been exceeded.
    left: Cell<Option<usize>>,
}

impl Budget {
    /// Runs one decoding of `bytes`.
    #[inline]
    pub fn bound<T>(
        bytes: &[u8],
        decode: impl FnOnce(&Self) -> Result<T, Error>,
    ) -> Result<T, String> {
        let whole = LEAST.max(bytes.len().saturating_mul(PER_BYTE));
        let budget = Self { left: Cell::new(Some(whole)) };
        let value = decode(&budget);
        // The outcome does not tell, as a type may swallow an error.
        if budget.left.get().is_none() {
            return Err(format!("it would take more than {} MiB when decoded", whole >> 20));
        }
        value.map_err(|error| error.to_string())
    }

    /// `slot` is the room that the parent has for the value. A struct that is larger must be in a box.
    #[inline]
    pub fn pay_for_struct<T>(&self, slot: usize) -> Result<(), Error> {
        if size_of::<T>() > slot { self.spend(size_of::<T>()) } else { Ok(()) }
    }

    /// The first entry pays for the list's whole `length`, as far as that is known.
    #[inline]
    pub fn pay_for_item<T>(&self, index: usize, length: usize) -> Result<(), Error> {
        let items = if index == 0 { length.max(1) } else { usize::from(index >= length) };
        self.spend(items.saturating_mul(size_of::<T>()))
    }

    #[inline]
    pub fn pay_for_entry<T>(&self, index: usize) -> Result<(), Error> {
        let entries = match index {
            0 => NODE,
            1..NODE => 0,
            _ => 2,
        };
        self.spend(entries * (size_of::<String>() + size_of::<T>()))
    }

    #[inline]
    fn spend(&self, bytes: usize) -> Result<(), Error> {
        self.left.set(self.left.get().and_then(|left| left.checked_sub(bytes)));
        self.left.get().map(drop).ok_or_else(|| Error::new("too large"))
    }
}
