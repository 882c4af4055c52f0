//! A set of images, and which of them are in effect.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{MapAccess, Visitor},
};
use serde_json::{Map, Value};

use super::image::{
    APACHE, APACHE_ALIASES, BY_BACKEND, EDPM_OPENSTACK_NETWORK_EXPORTER, Image,
    OPENSTACK_NETWORK_EXPORTER, RELEASED,
};

type Backends = BTreeMap<String, String>;

/// The defaults of a release, a user's overrides, or the images in effect.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Images {
    #[serde(flatten)]
    pub single: BTreeMap<Image, String>,
    #[serde(flatten)]
    pub by_backend: BTreeMap<&'static str, Backends>,
    /// Fields that only another release knows.
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

fn backends_field(image: Image) -> Option<&'static str> {
    BY_BACKEND.iter().find(|(mapped, _)| *mapped == image).map(|(_, field)| *field)
}

impl Images {
    /// The images to publish for a release with these `defaults`.
    pub fn effective(custom: &Self, defaults: &Self) -> Self {
        let mut images = Self::default();
        for &(_, image) in RELEASED {
            if let Some(field) = backends_field(image) {
                let mut backends = custom.by_backend.get(field).cloned().unwrap_or_default();
                backends.remove("default");
                backends.extend(defaults.get(image).map(|url| ("default".into(), url.into())));
                images.by_backend.extend((!backends.is_empty()).then_some((field, backends)));
                continue;
            }
            let url = match image {
                // The former name of the next, now honoured only as an override.
                EDPM_OPENSTACK_NETWORK_EXPORTER => continue,
                OPENSTACK_NETWORK_EXPORTER => {
                    custom.get(image).or(custom.get(EDPM_OPENSTACK_NETWORK_EXPORTER))
                }
                _ => custom.get(image),
            };
            images.single.extend(url.or(defaults.get(image)).map(|url| (image, url.into())));
        }
        if let Some(apache) = images.single.get(&APACHE).cloned() {
            images.single.extend(APACHE_ALIASES.map(|alias| (alias, apache.clone())));
        }
        images
    }

    /// Adds the images that only a later release knows, as far as that can be done without knowing them.
    ///
    /// What is `published` stays, unless `defaults` or `custom` has another image of that name. A custom
    /// name that no release has used is left out, as it is probably misspelt.
    pub fn with_unknown(mut self, published: &Self, custom: &Self, defaults: &Self) -> Self {
        self.unknown = published.unknown.clone();
        self.unknown.extend(defaults.unknown.clone());
        for (name, image) in &mut self.unknown {
            if let Some(own) = custom.unknown.get(name) {
                *image = own.clone();
            }
        }
        self
    }

    /// Takes in what a release brings. An image that it lacks, or leaves empty, stays as it is remembered.
    pub fn remember(&mut self, brought: &Self) {
        for (&image, url) in &brought.single {
            let remembered = self.single.entry(image).or_default();
            if !url.is_empty() {
                remembered.clone_from(url);
            }
        }
    }

    /// The known images that this set has and `other` lacks, or leaves empty.
    pub fn missing_from(&self, other: &Self) -> Vec<Image> {
        let has = |set: &Self, image| {
            let default = || set.by_backend.get(backends_field(image)?)?.get("default");
            set.single.get(&image).or_else(default).is_some_and(|url| !url.is_empty())
        };
        let all = RELEASED.iter().map(|&(_, image)| image);
        all.filter(|&image| has(self, image) && !has(other, image)).collect()
    }

    pub fn get(&self, image: Image) -> Option<&str> {
        self.single.get(&image).map(String::as_str)
    }

    /// Whether this set has `image` as `wanted` has it. Further backends do not count.
    pub fn matches(&self, wanted: &Self, image: Image) -> bool {
        let Some(field) = backends_field(image) else {
            return self.get(image) == wanted.get(image);
        };
        let running = |backend| self.by_backend.get(field)?.get(backend);
        let mut wanted = wanted.by_backend.get(field).into_iter().flatten();
        wanted.all(|(backend, url)| running(backend) == Some(url))
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

// Not derived: known fields must have their type, and the others may have any.
impl<'de> Deserialize<'de> for Images {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Images {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a set of images")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if let Some(image) = Image::named(&name) {
                self.single.extend(map.next_value::<Option<_>>()?.map(|url| (image, url)));
            } else if let Some(&(_, field)) = BY_BACKEND.iter().find(|(_, field)| *field == name) {
                self.by_backend.extend(map.next_value::<Option<_>>()?.map(|urls| (field, urls)));
            } else {
                self.unknown.insert(name, map.next_value()?);
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::image::CINDER_VOLUME, *};

    fn images(json: Value) -> Images {
        serde_json::from_value(json).unwrap()
    }

    fn effective(custom: Value, defaults: Value) -> Value {
        json!(Images::effective(&images(custom), &images(defaults)))
    }

    #[test]
    fn an_empty_override_wins_and_an_alias_cannot_be_overridden() {
        let custom = json!({"novaAPIImage": "", "octaviaApacheImage": "x", "newImage": "x"});
        let defaults = json!({"novaAPIImage": "d", "ksmImage": "d", "newImage": "d"});
        assert_eq!(effective(custom, defaults), json!({"novaAPIImage": "", "ksmImage": "d"}));
    }

    #[test]
    fn an_unknown_image_comes_from_the_spec_then_the_defaults_then_the_status() {
        let published = images(json!({"a": "old", "b": "old", "c": "old"}));
        let defaults = images(json!({"a": "default", "b": "default", "d": "default"}));
        let custom = images(json!({"a": "own", "misspelt": "own"}));
        assert_eq!(
            json!(Images::default().with_unknown(&published, &custom, &defaults)),
            json!({"a": "own", "b": "default", "c": "old", "d": "default"})
        );
    }

    #[test]
    fn the_former_exporter_name_counts_only_as_the_second_override() {
        let (now, former) = ("openstackNetworkExporterImage", "edpmOpenstackNetworkExporterImage");
        assert_eq!(effective(json!({now: "a", former: "b"}), json!({now: "d"})), json!({now: "a"}));
        assert_eq!(effective(json!({former: "b"}), json!({now: "d"})), json!({now: "b"}));
        assert_eq!(effective(json!({}), json!({former: "d"})), json!({}));
    }

    #[test]
    fn without_a_default_volume_image_there_is_no_default_backend() {
        let custom = json!({"cinderVolumeImages": {"a": "x", "default": "y"}, "manilaShareImages": {"default": "y"}});
        assert_eq!(effective(custom, json!({})), json!({"cinderVolumeImages": {"a": "x"}}));
    }

    #[test]
    fn each_wanted_backend_must_match_and_others_are_ignored() {
        let set = |backends: Value| images(json!({"cinderVolumeImages": backends}));
        let matches = |running| set(running).matches(&set(json!({"a": "2"})), CINDER_VOLUME);
        assert!(matches(json!({"a": "2", "b": "1"})));
        assert!(
            !matches(json!({"a": "1"})) && !matches(json!({"b": "2"})) && !matches(json!(null))
        );
    }

    #[test]
    fn unknown_fields_may_have_any_type_and_known_ones_may_not() {
        let set = json!({"novaAPIImage": "a", "newImages": {"b": "c"}, "count": 1});
        assert_eq!(json!(images(set.clone())), set);
        assert!(serde_json::from_value::<Images>(json!({"novaAPIImage": 1})).is_err());
    }
}
