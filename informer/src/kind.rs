use std::fmt;

use kube::{Resource, core::ApiResource};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::ApiError;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A resource type, as far as requests need it. It prints as `plural.group`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    /// The names that the server knows it by.
    pub resource: ApiResource,
    pub(crate) metadata_only: bool,
}

impl Kind {
    /// The kind of `K`.
    pub fn of<K: Resource>(dynamic: &K::DynamicType) -> Self {
        Self { resource: ApiResource::erase::<K>(dynamic), metadata_only: K::metadata_api() }
    }

    /// The URL of the collection, or of what `tail` (a name, then a subresource) picks in it.
    pub fn url(
        &self,
        namespace: Option<&str>,
        tail: &[&str],
        parameters: &[(&str, String)],
    ) -> Result<String, ApiError> {
        let ApiResource { group, version, plural, .. } = &self.resource;
        let root = if group.is_empty() { vec!["api"] } else { vec!["apis", group] };
        let scope = namespace.into_iter().flat_map(|namespace| ["namespaces", namespace]);
        let segments = root.into_iter().chain([&**version]).chain(scope).chain([&**plural]);
        let mut url = String::new();
        for segment in segments.chain(tail.iter().copied()) {
            // The server decodes a path before routing it, so escaping cannot make these safe.
            if matches!(segment, "" | "." | "..") || segment.contains(['/', '%']) {
                return Err(ApiError::not_sent(format!("{segment:?} is not a valid name")));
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

    /// Whether objects may hold credentials, which the server's error messages can quote.
    pub fn is_sensitive(&self) -> bool {
        self.resource.plural.contains("secret")
    }

    /// Whether both name the same stored objects, in whichever version.
    pub(crate) fn same_objects(&self, other: &Self) -> bool {
        self.resource.group == other.resource.group && self.resource.plural == other.resource.plural
    }

    /// The `kind` that the server's objects carry.
    pub(crate) fn served_as(&self) -> &str {
        if self.metadata_only { "PartialObjectMetadata" } else { &self.resource.kind }
    }

    pub(crate) fn accept(&self, list: bool) -> &'static str {
        match (self.metadata_only, list) {
            (false, _) => "application/json",
            (true, false) => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            (true, true) => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        }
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
