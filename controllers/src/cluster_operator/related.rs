//! The objects that a ClusterOperator lists as related, and how a flag names them.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use watchkeep::flags;

use crate::setting::BadSetting;

/// An entry of `status.relatedObjects`, parsed from `RESOURCE[.GROUP][[/NAMESPACE]/NAME]`.
///
/// Without a name it stands for every object of that resource: `roles.rbac.authorization.k8s.io/mine/`.
// The CRD requires `group` and `name` even when they are empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RelatedObject {
    group: String,
    resource: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    name: String,
}

impl RelatedObject {
    pub(super) fn cluster_scoped(group: &str, resource: &str, name: &str) -> Self {
        Self { group: group.into(), resource: resource.into(), namespace: None, name: name.into() }
    }
}

impl FromStr for RelatedObject {
    type Err = BadSetting;

    fn from_str(text: &str) -> Result<Self, BadSetting> {
        let (kind, namespace, name) = match Vec::from_iter(text.trim().split('/'))[..] {
            [kind] => (kind, None, ""),
            [kind, name] => (kind, None, name),
            [kind, namespace, name] => (kind, Some(namespace), name),
            _ => return Err(BadSetting::new("expected", "RESOURCE[.GROUP][[/NAMESPACE]/NAME]")),
        };
        let invalid = |part| move |rule: flags::InvalidValue| BadSetting::new(part, rule);
        flags::name(kind).map_err(invalid("RESOURCE.GROUP"))?;
        let namespace =
            namespace.map(flags::namespace).transpose().map_err(invalid("NAMESPACE"))?;
        // Wider than most kinds allow, for the names of roles.
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._:@".contains(c)) {
            return Err(BadSetting::new("NAME", "must be letters, digits and any of -._:@"));
        }
        let (resource, group) = kind.split_once('.').unwrap_or((kind, ""));
        Ok(Self { group: group.into(), resource: resource.into(), namespace, name: name.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_entry_is_told_which_part_is_wrong() {
        for (text, part) in [
            ("", "RESOURCE.GROUP"),
            ("Pods/a", "RESOURCE.GROUP"),
            ("'pods/a'", "RESOURCE.GROUP"),
            ("pods//a", "NAMESPACE"),
            ("pods/a.b/c", "NAMESPACE"),
            ("pods/a secrets", "NAME"),
            ("apps/deployments/ns/a", "expected"),
        ] {
            assert_eq!(text.parse::<RelatedObject>().unwrap_err().setting, part, "{text}");
        }
    }
}
