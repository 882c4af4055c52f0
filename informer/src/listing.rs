use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use kube::Resource;
use watchkeep_client::{ApiError, Key, Selector, Unreadable};

/// Why a cache cannot answer a read. It never means that the object does not exist.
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
        /// The kind and namespace, as text for messages.
        what: String,
        /// Why the latest attempt failed, if one has.
        #[source]
        cause: Option<ApiError>,
    },
    /// The watch is failing, so the cache may be out of date. Only a read within a sync fails for this.
    #[error("the cache of {what} is behind the server")]
    #[non_exhaustive]
    Behind {
        /// The kind and namespace, as text for messages.
        what: String,
        /// Why the latest attempt failed.
        #[source]
        cause: ApiError,
    },
    /// The read was made for an impersonated user, whose rights a cache does not know.
    #[error("a shared cache is not read for an impersonated user; ask the server with `cx.get`")]
    Impersonated,
}

/// The result of a list or an index look-up: the objects in key order, and the reasons why some may be missing. Use
/// [`complete`](Self::complete) if acting on a partial result could do harm, or else [`readable`](Self::readable).
#[derive(derive_more::Debug)]
#[debug("Listing({} objects, gaps: {:?})", objects.len(), self.gaps())]
#[must_use]
pub struct Listing<K> {
    pub(crate) objects: Vec<Arc<K>>,
    pub(crate) gaps: Gaps,
}

/// The reasons why a listing may be incomplete.
#[derive(Default)]
pub(crate) struct Gaps {
    pub listed: Vec<CacheError>,
    /// The cache's unreadable objects. Shared and not copied, so that their number does not slow a look-up.
    pub unreadable: Option<Arc<BTreeMap<Key, Unreadable>>>,
    all: OnceLock<Vec<CacheError>>,
}

impl Gaps {
    fn iter(&self) -> impl Iterator<Item = CacheError> {
        let unreadable = self.unreadable.iter().flat_map(|all| all.values());
        self.listed.iter().cloned().chain(unreadable.cloned().map(Into::into))
    }
}

impl FromIterator<CacheError> for Gaps {
    fn from_iter<I: IntoIterator<Item = CacheError>>(gaps: I) -> Self {
        Self { listed: Vec::from_iter(gaps), ..Self::default() }
    }
}

impl<K> FromIterator<Result<K, Unreadable>> for Listing<K> {
    fn from_iter<I: IntoIterator<Item = Result<K, Unreadable>>>(results: I) -> Self {
        let mut listing = Self { objects: Vec::new(), gaps: Gaps::default() };
        for result in results {
            match result {
                Ok(object) => listing.objects.push(Arc::new(object)),
                Err(error) => listing.gaps.listed.push(error.into()),
            }
        }
        listing
    }
}

impl<K> Listing<K> {
    /// All the objects, or the first reason why some may be missing.
    pub fn complete(self) -> Result<Vec<Arc<K>>, CacheError> {
        self.gaps.iter().next().map_or(Ok(self.objects), Err)
    }

    /// The objects that could be read, whether or not there are others.
    pub fn readable(self) -> Vec<Arc<K>> {
        self.objects
    }

    /// Why the listing may be incomplete: objects that cannot be decoded, and namespaces that are not listed yet or, in a sync, failing.
    pub fn gaps(&self) -> &[CacheError] {
        self.gaps.all.get_or_init(|| self.gaps.iter().collect())
    }

    pub(crate) fn retain_gaps(self, matters: impl FnMut(&CacheError) -> bool) -> Self {
        Self { gaps: self.gaps.iter().filter(matters).collect(), ..self }
    }
}

impl<K: Resource> Listing<K> {
    /// Keeps the objects that match `selector`. An unreadable object remains a gap unless its labels rule it out.
    pub fn matching(mut self, selector: &Selector) -> Self {
        self.objects.retain(|object| selector.selects(object.meta()));
        self.retain_gaps(|gap| match gap {
            CacheError::Unreadable(object) => object.may_match(selector),
            _ => true,
        })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;
    use watchkeep_client::{Encoded, Encoding, Kind};

    use super::*;

    #[test]
    fn a_selector_drops_only_the_gaps_that_it_can_rule_out() {
        let all = [("yes", json!({"a": "1"})), ("no", json!(null)), ("unknown", json!(7))].map(
            |(name, labels)| json!({"metadata": {"name": name, "labels": labels}}).to_string(),
        );
        let gap = |json: &String| {
            let object = Encoded { encoding: Encoding::Json, bytes: json.as_bytes().into() };
            object.identify().unreadable(&Kind::of::<ConfigMap>(&()), String::new()).into()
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
