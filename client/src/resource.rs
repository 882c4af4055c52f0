use std::fmt;

use kube::{
    Resource,
    core::{ApiResource, ClusterResourceScope},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Key, kinds};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A resource type, as far as requests need it. It prints as `plural.group`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    /// The names that the server knows it by.
    pub resource: ApiResource,
    /// Whether the server is asked for the objects' metadata alone.
    pub metadata_only: bool,
    /// False for a dynamic kind too, unless discovery has told its scope.
    cluster_scoped: bool,
}

impl Kind {
    /// The kind of `K`.
    pub fn of<K: Resource>(dynamic: &K::DynamicType) -> Self {
        Self {
            resource: ApiResource::erase::<K>(dynamic),
            metadata_only: K::metadata_api(),
            cluster_scoped: typeid::of::<K::Scope>() == typeid::of::<ClusterResourceScope>(),
        }
    }

    pub(crate) fn discovered(resource: ApiResource, cluster_scoped: bool) -> Self {
        Self { resource, metadata_only: false, cluster_scoped }
    }

    /// Whether its objects may hold credentials. See [`kinds::set_confidential`].
    pub fn is_confidential(&self) -> bool {
        kinds::is_confidential(&self.resource.group, &self.resource.plural)
    }

    /// Whether a CRD defines it. See [`kinds::set_custom`].
    pub fn is_custom(&self) -> bool {
        kinds::is_custom(&self.resource.group, &self.resource.plural)
    }

    /// Whether its objects are known to have no namespace. Of a dynamic kind, only discovery knows that.
    pub fn is_cluster_scoped(&self) -> bool {
        self.cluster_scoped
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

/// What the path of a request names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ResourcePath<'a> {
    /// The path up to the plural, with it.
    pub collection: &'a str,
    pub group: &'a str,
    pub plural: &'a str,
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
    pub subresource: Option<&'a str>,
}

impl<'a> ResourcePath<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        let segments = Vec::from_iter(path.split('/').skip(1));
        let (group, rest) = match segments[..] {
            ["api", _, ref rest @ ..] => ("", rest),
            ["apis", group, _, ref rest @ ..] => (group, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            _ => (None, rest),
        };
        let (plural, tail) = rest.split_first()?;
        let end = path.len() - tail.iter().map(|segment| segment.len() + 1).sum::<usize>();
        let (name, subresource) = (tail.first().copied(), tail.get(1).copied());
        Some(Self { collection: &path[..end], group, plural, namespace, name, subresource })
    }

    /// The path at which the server describes this group and version.
    pub fn discovery(&self) -> &'a str {
        let slashes = if self.group.is_empty() { 2 } else { 3 };
        let end = self.collection.match_indices('/').nth(slashes);
        end.map_or(self.collection, |(end, _)| &self.collection[..end])
    }

    pub fn is_confidential(&self) -> bool {
        kinds::is_confidential(self.group, self.plural)
    }

    /// As in `deployments.apps/scale`.
    pub fn resource(&self) -> String {
        let mut resource = self.plural.to_owned();
        resource.extend((!self.group.is_empty()).then(|| format!(".{}", self.group)));
        resource.extend(self.subresource.map(|subresource| format!("/{subresource}")));
        resource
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
    fn a_namespace_in_a_path_is_told_from_an_object_in_one() {
        let parts = |path| {
            let path = ResourcePath::parse(path).unwrap();
            (path.collection, path.namespace, path.name, path.subresource)
        };
        let namespaces = "/api/v1/namespaces";
        assert_eq!(parts("/api/v1/namespaces/a"), (namespaces, None, Some("a"), None));
        assert_eq!(
            parts("/api/v1/namespaces/a/status"),
            (namespaces, None, Some("a"), Some("status"))
        );
        let jobs = "/apis/batch/v1/namespaces/a/jobs";
        assert_eq!(parts(jobs), (jobs, Some("a"), None, None));
        assert_eq!(
            parts("/apis/batch/v1/namespaces/a/jobs/b/status"),
            (jobs, Some("a"), Some("b"), Some("status"))
        );
        assert_eq!(ResourcePath::parse("/version"), None);
    }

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
