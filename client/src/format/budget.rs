//! Bounds the memory that one decoding takes.
//!
//! A limit on the bytes cannot do that: two of them can be a list entry that takes kilobytes as a Rust struct. These
//! wrappers pass everything on, and count the room of each list entry, map entry and boxed struct. Text is not counted,
//! as it is about as long as its bytes.

use std::{cell::Cell, fmt};

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor,
};

/// The largest CRD that etcd takes needs about half of this.
const LEAST: usize = 128 << 20;
/// So that a higher limit on the bytes raises this one too.
const PER_BYTE: usize = 8;
/// A `BTreeMap` makes room for this many entries at a time. Sorted keys leave all nodes but the first half full.
const NODE: usize = 11;

pub(super) struct Budget {
    whole: usize,
    /// `None` once it has been exceeded.
    left: Cell<Option<usize>>,
}

impl Budget {
    pub fn for_input(bytes: &[u8]) -> Self {
        let whole = LEAST.max(bytes.len().saturating_mul(PER_BYTE));
        Self { whole, left: Cell::new(Some(whole)) }
    }

    pub fn bound<D>(&self, deserializer: D) -> Bounded<'_, D> {
        Bounded { inner: deserializer, budget: self, slot: usize::MAX }
    }

    /// Call it whatever the outcome was, as a type may swallow an error.
    pub fn check(&self) -> Result<(), String> {
        let exceeded = || format!("it would take more than {} MiB when decoded", self.whole >> 20);
        self.left.get().map(drop).ok_or_else(exceeded)
    }

    #[inline]
    fn spend<E: Error>(&self, bytes: usize) -> Result<(), E> {
        self.left.set(self.left.get().and_then(|left| left.checked_sub(bytes)));
        self.left.get().map(drop).ok_or_else(|| E::custom("too large"))
    }
}

/// A deserializer, visitor, seed or enum access that spends a budget.
pub(super) struct Bounded<'b, T> {
    inner: T,
    budget: &'b Budget,
    /// The room that its parent has for the value. A struct that is larger must be in a box.
    slot: usize,
}

impl<'b, T> Bounded<'b, T> {
    #[inline]
    fn split<U>(self, other: U) -> (T, Bounded<'b, U>) {
        (self.inner, Bounded { inner: other, budget: self.budget, slot: self.slot })
    }
}

macro_rules! scalars {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($name,)* visitor)
        }
    )*};
}

macro_rules! containers {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            let (inner, visitor) = self.split(visitor);
            inner.$method($($name,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Bounded<'_, D> {
    type Error = D::Error;

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        if size_of::<V::Value>() > self.slot {
            self.budget.spend(size_of::<V::Value>())?;
        }
        self.inner.deserialize_struct(name, fields, Struct { inner: visitor, budget: self.budget })
    }

    containers! {
        deserialize_any() deserialize_option() deserialize_seq() deserialize_map()
        deserialize_newtype_struct(name: &'static str) deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    scalars! {
        deserialize_ignored_any() deserialize_identifier() deserialize_unit()
        deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_unit_struct(name: &'static str)
    }
}

macro_rules! visits {
    ($($method:ident($($name:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method<E: Error>(self $(, $name: $type)?) -> Result<V::Value, E> {
            self.inner.$method($($name)?)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Bounded<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    // All that our formats give to a container's visitor.
    visits! {
        visit_none() visit_unit() visit_bool(value: bool) visit_f64(value: f64)
        visit_i64(value: i64) visit_u64(value: u64)
        visit_str(value: &str) visit_borrowed_str(value: &'de str) visit_string(value: String)
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        let (inner, value) = self.split(value);
        inner.visit_some(value)
    }

    #[inline]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        let (inner, value) = self.split(value);
        inner.visit_newtype_struct(value)
    }

    #[inline]
    fn visit_enum<A: EnumAccess<'de>>(self, variants: A) -> Result<V::Value, A::Error> {
        let (inner, variants) = self.split(variants);
        inner.visit_enum(variants)
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(Items::new(items, self.budget))
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Entries { inner: entries, budget: self.budget, count: 0 })
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Bounded<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<S::Value, D::Error> {
        let (inner, value) = self.split(value);
        inner.deserialize(value)
    }
}

#[inline]
fn in_slot<'b, 'de, S: DeserializeSeed<'de>>(seed: S, budget: &'b Budget) -> Bounded<'b, S> {
    Bounded { inner: seed, budget, slot: size_of::<S::Value>() }
}

impl<'b, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Bounded<'b, A> {
    type Error = A::Error;
    type Variant = Bounded<'b, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let (name, inner) = self.inner.variant_seed(seed)?;
        Ok((name, Bounded { inner, budget: self.budget, slot: self.slot }))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Bounded<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(in_slot(seed, self.budget))
    }

    fn tuple_variant<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        let (inner, visitor) = self.split(visitor);
        inner.tuple_variant(length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        self.inner.struct_variant(fields, Struct { inner: visitor, budget: self.budget })
    }
}

/// The visitor or the fields of a struct, which has room for them already.
struct Struct<'b, T> {
    inner: T,
    budget: &'b Budget,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Struct<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(Items::new(items, self.budget))
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Struct { inner: fields, budget: self.budget })
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Struct<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_key_seed(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(in_slot(seed, self.budget))
    }
}

struct Items<'b, A> {
    inner: A,
    budget: &'b Budget,
    /// The list's length, from when the visitor asks for it until the first entry pays for all.
    announced: Cell<usize>,
    paid_for: usize,
}

impl<'b, A> Items<'b, A> {
    #[inline]
    fn new(inner: A, budget: &'b Budget) -> Self {
        Self { inner, budget, announced: Cell::new(0), paid_for: 0 }
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Items<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        if self.paid_for == 0 {
            self.paid_for = self.announced.take().saturating_add(1);
            self.budget.spend(self.paid_for.saturating_mul(size_of::<S::Value>()))?;
        }
        self.paid_for -= 1;
        self.inner.next_element_seed(in_slot(seed, self.budget))
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint().inspect(|&length| self.announced.set(length))
    }
}

struct Entries<'b, A> {
    inner: A,
    budget: &'b Budget,
    count: usize,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Entries<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_key_seed(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.count += 1;
        let entries = match self.count {
            1 => NODE,
            2..=NODE => 0,
            _ => 2,
        };
        self.budget.spend(entries * (size_of::<String>() + size_of::<S::Value>()))?;
        self.inner.next_value_seed(in_slot(seed, self.budget))
    }

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}
