//! Decodes with serde_json, through one wrapper that adds what serde_json lacks.
//!
//! - Its errors quote values and name no field. Ours have the path, and never a value.
//! - It has no bound on memory. The wrapper spends a [`Budget`].
//! - It cannot say how long an array is, so a `Vec` of one item gets room for four, and a Pod's containers and
//!   volumes are kilobytes each. The wrapper counts the array that follows a field's name, and gives a size hint.

use std::{
    cell::{Cell, RefCell},
    fmt,
};

use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, EnumAccess, IgnoredAny, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use crate::format::{budget::Budget, error::Error};

/// serde_json refuses a list or a map that lies within this many others.
const DEEPEST: usize = 127;

pub(in crate::format) fn from_str<'de, S: DeserializeSeed<'de>>(
    text: &'de str,
    budget: &Budget,
    seed: S,
) -> Result<S::Value, Error> {
    let (path, key, fields, problem) = Default::default();
    let decoding = &Decoding { text, budget, path, key, fields, problem };
    let place = Place { decoding, slot: usize::MAX, depth: 0, fields: None };
    let mut json = serde_json::Deserializer::from_str(text);
    let value = seed.deserialize(place.wrap(&mut json));
    value.and_then(|value| json.end().map(|()| value)).map_err(|error| decoding.explain(&error))
}

type Fields = &'static [&'static str];

/// The wrapper notes here what an error will need. To convert results instead would copy kilobytes at each step.
struct Decoding<'a, 'de> {
    text: &'de str,
    budget: &'a Budget,
    path: RefCell<Vec<Step<'de>>>,
    /// The latest string that was borrowed from `text`. After a key, that is the key, unless it has an escape.
    key: Cell<Option<&'de str>>,
    /// Those of the struct that read a key last.
    fields: Cell<Fields>,
    /// Why a value did not suit its type.
    problem: Cell<Option<Error>>,
}

enum Step<'de> {
    Key(Option<&'de str>),
    Index(usize),
}

impl Decoding<'_, '_> {
    #[cold]
    fn explain(&self, theirs: &serde_json::Error) -> Error {
        let (path, message) = (self.path.take(), theirs.to_string());
        // A struct reports these through serde_json's type, so each is built again and compared.
        let about_field = |name: &&'static str| {
            let is = |same: serde_json::Error| message.starts_with(&same.to_string());
            let missing =
                is(de::Error::missing_field(name)).then(|| de::Error::missing_field(name));
            missing
                .or(is(de::Error::duplicate_field(name)).then(|| de::Error::duplicate_field(name)))
        };
        let problem =
            self.problem.take().or_else(|| self.fields.get().iter().find_map(about_field));
        let problem = problem.unwrap_or_else(|| match path.len() {
            DEEPEST.. => Error::new("nested too deeply"),
            _ => Error::invalid(),
        });
        path.iter().rfold(problem, |error, step| match *step {
            Step::Key(key) => error.in_field(key.unwrap_or("?")),
            Step::Index(index) => error.in_item(index),
        })
    }
}

/// Where a value lies.
#[derive(Clone, Copy)]
struct Place<'a, 'de> {
    decoding: &'a Decoding<'a, 'de>,
    /// The room that its parent has for it.
    slot: usize,
    /// The length of its path.
    depth: usize,
    /// `None` unless it is a struct. That has room for its fields already, where a map pays for each entry.
    fields: Option<Fields>,
}

impl<'a, 'de> Place<'a, 'de> {
    fn wrap<T>(self, inner: T) -> Wrapper<'a, 'de, T> {
        Wrapper { inner, place: self }
    }

    /// Goes on to a `T` within this value.
    #[inline]
    fn enter<T>(self, step: Step<'de>) -> Self {
        self.leave_child();
        self.decoding.path.borrow_mut().push(step);
        Self { slot: size_of::<T>(), depth: self.depth + 1, fields: None, ..self }
    }

    #[inline]
    fn leave_child(self) {
        self.decoding.path.borrow_mut().truncate(self.depth);
    }

    /// Keeps our error, and returns one of serde_json's in its place.
    #[cold]
    fn fail<E: de::Error>(self, error: Error) -> E {
        self.decoding.problem.set(Some(error));
        E::custom("")
    }
}

/// A deserializer, visitor, seed or enum access that knows its place.
struct Wrapper<'a, 'de, T> {
    inner: T,
    place: Place<'a, 'de>,
}

macro_rules! with_visitor {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.inner.$method($($name,)* self.place.wrap(visitor))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Wrapper<'_, 'de, D> {
    type Error = D::Error;

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: Fields,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        let place = Place { fields: Some(fields), ..self.place };
        place.decoding.budget.pay_for_struct::<V::Value>(place.slot).map_err(de::Error::custom)?;
        self.inner.deserialize_struct(name, fields, place.wrap(visitor))
    }

    with_visitor! {
        deserialize_any() deserialize_option() deserialize_seq() deserialize_map()
        deserialize_ignored_any() deserialize_identifier() deserialize_unit()
        deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_unit_struct(name: &'static str) deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(length: usize) deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

macro_rules! visits {
    ($($method:ident($($name:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method<E: de::Error>(self $(, $name: $type)?) -> Result<V::Value, E> {
            self.inner.$method($($name)?).map_err(|error| self.place.fail(error))
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Wrapper<'_, 'de, V> {
    type Value = V::Value;

    /// serde_json asks this only as it reports a value of another type.
    fn expecting(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.decoding.problem.set(Some(Error::expected(&self.inner)));
        Ok(())
    }

    #[inline]
    fn visit_none<E: de::Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    // These are all the other scalars that serde_json gives.
    visits! {
        visit_unit() visit_bool(value: bool) visit_f64(value: f64) visit_str(value: &str)
        visit_i64(value: i64) visit_u64(value: u64) visit_i128(value: i128) visit_u128(value: u128)
        visit_bytes(value: &[u8]) visit_borrowed_bytes(value: &'de [u8])
    }

    #[inline]
    fn visit_borrowed_str<E: de::Error>(self, value: &'de str) -> Result<V::Value, E> {
        self.place.decoding.key.set(Some(value));
        self.inner.visit_borrowed_str(value).map_err(|error| self.place.fail(error))
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.place.wrap(value))
    }

    #[inline]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(self.place.wrap(value))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, variants: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(self.place.wrap(variants))
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        let (place, key) = (self.place, self.place.decoding.key.take());
        let items = Items { inner, place, key, index: 0, length: 0.into() };
        self.inner.visit_seq(items).inspect(|_| place.leave_child())
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Entries { inner, place: self.place, key: None, index: 0 })
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Wrapper<'_, 'de, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.place.wrap(value))
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Wrapper<'a, 'de, A> {
    type Error = A::Error;
    type Variant = Wrapper<'a, 'de, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let (name, variant) = self.inner.variant_seed(self.place.wrap(seed))?;
        Ok((name, self.place.wrap(variant)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Wrapper<'_, 'de, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        let place = self.place.enter::<S::Value>(Step::Key(self.place.decoding.key.take()));
        self.inner.newtype_variant_seed(place.wrap(seed))
    }

    with_visitor! { tuple_variant(length: usize) }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: Fields,
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        self.inner
            .struct_variant(fields, Place { fields: Some(fields), ..self.place }.wrap(visitor))
    }
}

struct Items<'a, 'de, A> {
    inner: A,
    place: Place<'a, 'de>,
    /// The name of the field that holds the array, if a struct's field does.
    key: Option<&'de str>,
    index: usize,
    /// 0 unless the visitor has asked for it.
    length: Cell<usize>,
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Items<'_, 'de, A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let (place, index) = (self.place, self.index);
        self.index += 1;
        place.decoding.key.set(None);
        let paid = place.decoding.budget.pay_for_item::<S::Value>(index, self.length.get());
        paid.map_err(de::Error::custom)?;
        self.inner.next_element_seed(place.enter::<S::Value>(Step::Index(index)).wrap(seed))
    }

    fn size_hint(&self) -> Option<usize> {
        let (text, key_end) = (self.place.decoding.text, self.key?.as_bytes().as_ptr_range().end);
        let after = text.get(key_end.addr().checked_sub(text.as_ptr().addr())?..)?;
        let array = &mut serde_json::Deserializer::from_str(after.split_once(':')?.1);
        self.length.set(Vec::<IgnoredAny>::deserialize(array).ok()?.len());
        self.length.get().checked_sub(self.index)
    }
}

struct Entries<'a, 'de, A> {
    inner: A,
    place: Place<'a, 'de>,
    key: Option<&'de str>,
    index: usize,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Entries<'_, 'de, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let Place { decoding, fields, .. } = self.place;
        self.place.leave_child();
        decoding.fields.set(fields.unwrap_or_default());
        decoding.key.set(None);
        let key = self.inner.next_key_seed(self.place.wrap(seed));
        self.key = decoding.key.take();
        key
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        let Place { decoding, fields, .. } = self.place;
        if fields.is_some() {
            decoding.key.set(self.key);
        } else {
            decoding.budget.pay_for_entry::<S::Value>(self.index).map_err(de::Error::custom)?;
            self.index += 1;
        }
        self.inner.next_value_seed(self.place.enter::<S::Value>(Step::Key(self.key)).wrap(seed))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    use crate::Encoding;

    fn from_str<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
        Encoding::Json.decode(text.as_bytes())
    }

    fn room<T>(list: &Vec<T>) -> (usize, usize) {
        (list.len(), list.capacity())
    }

    #[test]
    fn lists_get_no_spare_room_and_values_are_as_serde_json_reads_them() {
        let variables = vec![json!({"name": "a:b", "value": "],[\"\\"}); 5];
        let probe = json!({"httpGet": {"port": "http"}});
        let container = json!({"name": "c", "env": variables, "args": [], "livenessProbe": probe});
        let pod = json!({
            "metadata": {"labels": {"a": "b"}, "finalizers": null, "unknown": [[1], 2]},
            "spec": {"containers": [container], "volumes": [{"name": "v", "emptyDir": {}}]},
        });
        for text in [format!("{pod}"), format!("{pod:#}")] {
            let pod: Pod = from_str(&text).unwrap();
            assert_eq!(pod, serde_json::from_str(&text).unwrap());
            let spec = pod.spec.unwrap();
            assert_eq!(room(&spec.containers), (1, 1));
            assert_eq!(room(spec.volumes.as_ref().unwrap()), (1, 1));
            assert_eq!(room(spec.containers[0].env.as_ref().unwrap()), (5, 5));
            assert_eq!(room(spec.containers[0].args.as_ref().unwrap()), (0, 0));
        }
    }

    #[test]
    fn a_name_with_an_escape_and_text_that_is_not_utf8_are_read() {
        let pod: Pod = Encoding::Json.decode(b"{\"metadata\":{\"n\\u0061me\":\"a\xff\"}}").unwrap();
        assert_eq!(pod.metadata.name.unwrap(), "a\u{fffd}");
    }

    #[test]
    fn an_error_says_what_was_expected_and_never_what_was_found() {
        #[derive(Debug, serde::Deserialize)]
        #[expect(dead_code)]
        enum Source {
            Off,
            Port(u8),
            File { path: String },
        }
        for (text, expected) in [
            (r#"["Off","hunter2"]"#, "[1]: expected one of `Off`, `Port`, `File`"),
            (r#"[{"Port":4711}]"#, "[0].Port: expected u8"),
            (r#"[{"File":{"path":4711}}]"#, "[0].path: expected a string"),
            (r#"[{"File":{}}]"#, "[0]: missing field `path`"),
            (r#"[{"File":{"path":"a","path":"b"}}]"#, "[0]: duplicate field `path`"),
            (r#"[hunter2]"#, "[0]: not a valid value"),
            (r#"[] hunter2"#, ".: not a valid value"),
        ] {
            assert_eq!(from_str::<Vec<Source>>(text).unwrap_err(), expected);
        }
    }

    #[test]
    fn a_recursive_type_still_meets_the_depth_limit() {
        #[derive(Debug, serde::Deserialize)]
        struct Tree {
            #[serde(rename = "c")]
            _children: Vec<Tree>,
        }
        let text = r#"{"c":["#.repeat(1000) + &"]}".repeat(1000);
        let error = from_str::<Tree>(&text).unwrap_err();
        assert!(error.ends_with("nested too deeply"), "{error}");
    }
}
