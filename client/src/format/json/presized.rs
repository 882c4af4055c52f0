//! Decodes JSON so that lists get exactly the room they need.
//!
//! serde_json cannot say how long an array is, so a `Vec` of one item gets room for four, and a Pod's
//! containers and volumes are kilobytes each. These wrappers pass everything on to serde_json, and add
//! the length as a size hint where a struct's field is an array. They find the array from the field's
//! name, which is borrowed from the text. A wrong hint could waste room, but not change a value.

use std::fmt;

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor,
    value::BorrowedStrDeserializer,
};

use crate::format::budget::Budget;

/// Also fails on forms that no server sends, such as an escape in a field's name.
pub(super) fn from_str<'de, T: Deserialize<'de>>(
    text: &'de str,
    budget: &Budget,
) -> serde_json::Result<T> {
    let mut inner = serde_json::Deserializer::from_str(text);
    let value = T::deserialize(budget.bound(Place { text, field: None }.wrap(&mut inner)))?;
    inner.end().map(|()| value)
}

#[derive(Clone, Copy)]
struct Place<'de> {
    text: &'de str,
    /// The name, within `text`, of the field whose value comes next.
    field: Option<&'de str>,
}

impl<'de> Place<'de> {
    fn wrap<T>(self, inner: T) -> Presized<'de, T> {
        Presized { inner, place: self }
    }

    fn array_length(self) -> Option<usize> {
        let name_end = self.field?.as_bytes().as_ptr_range().end.addr();
        let after = self.text.get(name_end.checked_sub(self.text.as_ptr().addr())?..)?;
        let array = &mut serde_json::Deserializer::from_str(after.split_once(':')?.1);
        Some(Vec::<IgnoredAny>::deserialize(array).ok()?.len())
    }
}

/// A deserializer, visitor, seed or access that knows where in the text it is.
struct Presized<'de, T> {
    inner: T,
    place: Place<'de>,
}

macro_rules! pass_on {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($name,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Presized<'de, D> {
    type Error = D::Error;

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_option(self.place.wrap(visitor))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_seq(self.place.wrap(visitor))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.inner.deserialize_struct(name, fields, self.place.wrap(visitor))
    }

    pass_on! {
        deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_unit()
        deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_map() deserialize_tuple(length: usize)
        deserialize_unit_struct(name: &'static str) deserialize_newtype_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Presized<'de, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.place.wrap(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(self.place.wrap(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(self.place.wrap(fields))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Presized<'de, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.place.wrap(value))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Presized<'de, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.place.field = None;
        self.inner.next_element_seed(self.place.wrap(seed))
    }

    fn size_hint(&self) -> Option<usize> {
        self.place.array_length()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Presized<'de, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.place.field = self.inner.next_key()?;
        let name = self.place.field.map(BorrowedStrDeserializer::new);
        name.map(|name| seed.deserialize(name)).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(self.place.wrap(seed))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    use super::*;
    use crate::Encoding;

    fn from_str<'de, T: Deserialize<'de>>(text: &'de str) -> serde_json::Result<T> {
        super::from_str(text, &Budget::for_input(text.as_bytes()))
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
    fn what_it_refuses_is_still_read_if_it_is_valid() {
        let text = r#"{"metadata":{"n\u0061me":"a"}}"#;
        assert!(from_str::<Pod>(text).is_err());
        assert_eq!(
            Encoding::Json.decode::<Pod>(text.as_bytes()).unwrap().metadata.name.unwrap(),
            "a"
        );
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
        assert!(error.to_string().starts_with("recursion limit"), "{error}");
    }
}
