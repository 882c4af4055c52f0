use std::{fmt, sync::Arc};

use kube::{Resource, core::ObjectMeta};

use crate::{ApiError, Key, Selector};

/// An object that exists but does not fit its Rust type.
#[derive(Clone)]
pub struct Unreadable(Arc<Details>);

struct Details {
    kind: String,
    /// `Err` holds the identity alone, when the rest of the metadata cannot be read either.
    metadata: Result<ObjectMeta, ObjectMeta>,
    problem: String,
}

impl Unreadable {
    pub(crate) fn new(
        kind: String,
        metadata: Result<ObjectMeta, ObjectMeta>,
        problem: String,
    ) -> Self {
        Self(Arc::new(Details { kind, metadata, problem }))
    }

    /// The object's key.
    pub fn key(&self) -> Key {
        self.metadata().into()
    }

    /// The object's metadata, which stays readable when the rest is not.
    pub fn metadata(&self) -> &ObjectMeta {
        let (Ok(metadata) | Err(metadata)) = &self.0.metadata;
        metadata
    }

    /// Whether `selector` selects it, or might because not even its labels can be read.
    fn may_match(&self, selector: &Selector) -> bool {
        self.0.metadata.as_ref().ok().is_none_or(|metadata| selector.selects(metadata))
    }

    /// The path of the offending field and what was expected there. It never quotes the value.
    pub fn problem(&self) -> &str {
        &self.0.problem
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot decode {} {:?}: {}", self.0.kind, self.key(), self.problem())
    }
}

// Not derived: an annotation can hold a copy of a Secret.
impl fmt::Debug for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Unreadable").field(&self.to_string()).finish()
    }
}

impl std::error::Error for Unreadable {}

/// Why a cache cannot say what is there. It never means "absent".
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CacheError {
    /// The object exists but cannot be decoded.
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    /// The first list has not succeeded yet.
    #[error("{what} have not been listed yet")]
    #[non_exhaustive]
    NotListed {
        /// The kind and namespace, in words.
        what: String,
        /// Why the latest attempt failed, if one has.
        #[source]
        cause: Option<ApiError>,
    },
}

/// The answer to a list or an index look-up: the objects, in key order, and what may be missing.
///
/// Choose [`complete`](Self::complete) if acting on a partial answer could do harm, and
/// [`readable`](Self::readable) if not.
#[must_use]
pub struct Listing<K> {
    pub(crate) objects: Vec<Arc<K>>,
    pub(crate) gaps: Vec<CacheError>,
}

impl<K> Listing<K> {
    /// All the objects, or the first reason why some may be missing.
    pub fn complete(self) -> Result<Vec<Arc<K>>, CacheError> {
        self.gaps.into_iter().next().map_or(Ok(self.objects), Err)
    }

    /// The objects that could be read, whether or not there are others.
    pub fn readable(self) -> Vec<Arc<K>> {
        self.objects
    }

    /// The unreadable objects and unlisted namespaces that the answer does not cover.
    pub fn gaps(&self) -> &[CacheError] {
        &self.gaps
    }
}

impl<K: Resource> Listing<K> {
    /// Only the objects that `selector` selects. An unreadable one stays a gap unless its labels rule it out.
    pub fn matching(mut self, selector: &Selector) -> Self {
        self.objects.retain(|object| selector.selects(object.meta()));
        self.gaps.retain(|gap| match gap {
            CacheError::Unreadable(object) => object.may_match(selector),
            CacheError::NotListed { .. } => true,
        });
        self
    }
}

impl<K> fmt::Debug for Listing<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let objects = self.objects.len();
        f.debug_struct("Listing").field("objects", &objects).field("gaps", &self.gaps).finish()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;
    use crate::{decode::Raw, kind::Kind};

    #[test]
    fn a_selector_drops_only_the_gaps_that_it_can_rule_out() {
        let all = [("yes", json!({"a": "1"})), ("no", json!(null)), ("unknown", json!(7))].map(
            |(name, labels)| json!({"metadata": {"name": name, "labels": labels}}).to_string(),
        );
        let gap = |json: &String| {
            let kind = Kind::of::<ConfigMap>(&());
            Raw::read(json.as_bytes()).unwrap().unreadable(&kind, String::new()).into()
        };
        let listing = Listing::<ConfigMap> {
            objects: all.iter().filter_map(|json| serde_json::from_str(json).ok()).collect(),
            gaps: all.iter().map(gap).collect(),
        };
        let listing = listing.matching(&"a=1".parse().unwrap());
        let gaps = Vec::from_iter(listing.gaps().iter().map(ToString::to_string));
        assert_eq!(gaps, ["yes", "unknown"].map(|n| format!("cannot decode configmaps {n:?}: ")));
        let kept = Vec::from_iter(listing.readable().iter().map(Key::of));
        assert_eq!(kept, [Key::named("yes")]);
    }
}
