use std::fmt;

use kube::{
    Resource,
    core::{ApiResource, ClusterResourceScope},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::Key;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A resource type, as far as requests need it. It prints as `plural.group`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    /// The names that the server knows it by.
    pub resource: ApiResource,
    /// Whether the server is asked for the objects' metadata alone.
    pub metadata_only: bool,
    /// Whether objects may hold credentials. That is assumed of any kind with "secret" in its name.
    pub confidential: bool,
    /// False for a dynamic kind too, whose scope is not known.
    cluster_scoped: bool,
}

impl Kind {
    /// The kind of `K`.
    pub fn of<K: Resource>(dynamic: &K::DynamicType) -> Self {
        let resource = ApiResource::erase::<K>(dynamic);
        Self {
            confidential: is_confidential(&resource.plural),
            resource,
            metadata_only: K::metadata_api(),
            cluster_scoped: typeid::of::<K::Scope>() == typeid::of::<ClusterResourceScope>(),
        }
    }

    /// `key` as the server knows it. A cluster-scoped kind ignores a namespace, as kubectl does.
    pub fn key(&self, key: &Key) -> Key {
        if self.cluster_scoped { Key::named(key.name()) } else { key.clone() }
    }

    /// The path at which the server describes the resources of this kind's group and version.
    pub(crate) fn discovery_url(&self) -> String {
        let root = if self.resource.group.is_empty() { "api" } else { "apis" };
        format!("/{root}/{}", self.resource.api_version)
    }

    /// The URL of the collection, or of what `tail` (a name, then a subresource) picks in it.
    ///
    /// Fails on a name that cannot be part of a path.
    pub(crate) fn url(
        &self,
        namespace: Option<&str>,
        tail: &[&str],
        parameters: &[(&str, String)],
    ) -> Result<String, String> {
        let ApiResource { group, version, plural, .. } = &self.resource;
        let root = if group.is_empty() { vec!["api"] } else { vec!["apis", group] };
        let scope = namespace.into_iter().flat_map(|namespace| ["namespaces", namespace]);
        let segments = root.into_iter().chain([&**version]).chain(scope).chain([&**plural]);
        let mut url = String::new();
        for segment in segments.chain(tail.iter().copied()) {
            // The server decodes a path before routing it, so escaping cannot make these safe.
            if matches!(segment, "" | "." | "..") || segment.contains(['/', '%']) {
                return Err(format!("{segment:?} is not a valid name"));
            }
            url.push('/');
            url.extend(utf8_percent_encode(segment, ESCAPED));
        }
        if !parameters.is_empty() {
            url.push('?');
            url +=
                &form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        }
        Ok(url)
    }

    /// Whether both name the same stored objects, in whichever version.
    pub fn same_objects(&self, other: &Self) -> bool {
        self.resource.group == other.resource.group && self.resource.plural == other.resource.plural
    }

    /// The `kind` that the server's objects carry.
    pub fn served_as(&self) -> &str {
        if self.metadata_only { "PartialObjectMetadata" } else { &self.resource.kind }
    }
}

fn is_confidential(plural: &str) -> bool {
    plural.contains("secret")
}

/// As [`Kind::confidential`], for a request that may come from `kube::Api`.
pub(crate) fn is_confidential_path(path: &str) -> bool {
    match Vec::from_iter(path.split('/').skip(1))[..] {
        ["api", _, "namespaces", _, plural, ..] | ["apis", _, _, "namespaces", _, plural, ..] => {
            is_confidential(plural)
        }
        ["api", _, plural, ..] | ["apis", _, _, plural, ..] => is_confidential(plural),
        _ => false,
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.resource.group {
            "" => f.write_str(&self.resource.plural),
            group => write!(f, "{}.{group}", self.resource.plural),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::Deployment;

    use super::*;

    #[test]
    fn names_stay_one_path_segment() {
        let kind = Kind::of::<Deployment>(&());
        let url = kind.url(Some("web"), &["a?b"], &[("k", "x&y".into())]).unwrap();
        assert_eq!(url, "/apis/apps/v1/namespaces/web/deployments/a%3Fb?k=x%26y");
        for name in ["", "..", "a/scale", "a%2Fscale"] {
            assert!(kind.url(None, &[name], &[]).is_err(), "{name}");
            assert!(kind.url(Some(name), &[], &[]).is_err(), "{name}");
        }
    }
}
