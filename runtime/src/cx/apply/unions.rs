//! The conflicts in a StatefulSet's Pod template. Older servers, such as 1.29, do not validate it, so no refusal shows them.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use watchkeep_client::Kind;

use super::field_set::{FieldSet, Path};

const HANDLERS: [&str; 5] = ["exec", "grpc", "httpGet", "sleep", "tcpSocket"];
const WITH_A_HANDLER: [&[&str]; 5] = [
    &["livenessProbe"],
    &["readinessProbe"],
    &["startupProbe"],
    &["lifecycle", "postStart"],
    &["lifecycle", "preStop"],
];

/// One value, as the manifest has it and as it is stored.
#[derive(Clone)]
struct Both<'a> {
    wanted: &'a Value,
    stored: &'a Value,
    path: Path,
}

impl<'a> Both<'a> {
    fn at(&self, names: &[&str]) -> Self {
        names.iter().fold(self.clone(), |Self { wanted, stored, mut path }, name| {
            path.push(format!("f:{name}"));
            Self { wanted: &wanted[name], stored: &stored[name], path }
        })
    }

    /// The entries of a list that both have, by name.
    fn entries(&self, list: &str) -> Vec<Self> {
        let (list, key) = (self.at(&[list]), BTreeSet::from(["name"]));
        let named = |entries: &'a Value| {
            entries.as_array().into_iter().flatten().map(|entry| (&entry["name"], entry))
        };
        let stored = HashMap::<_, _>::from_iter(named(list.stored));
        let both = named(list.wanted).filter_map(|(name, wanted)| {
            let path = [&list.path[..], &[FieldSet::item_name(wanted, &key)]].concat();
            Some(Self { wanted, stored: stored.get(name)?, path })
        });
        both.collect()
    }

    /// The stored members of a union, if the manifest has another.
    fn rivals(&self, is_member: impl Fn(&str) -> bool) -> Vec<Path> {
        let members = |value: &'a Value| {
            let set = value
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(name, value)| is_member(name) && !value.is_null());
            BTreeSet::from_iter(set.map(|(name, _)| name.as_str()))
        };
        let (wanted, stored) = (members(self.wanted), members(self.stored));
        stored
            .difference(&wanted)
            .filter(|_| !wanted.is_empty())
            .map(|name| self.at(&[name]).path)
            .collect()
    }
}

pub(super) fn is_unvalidated(kind: &Kind) -> bool {
    kind.resource.group == "apps" && kind.resource.plural == "statefulsets"
}

/// The stored fields that may not stand beside the manifest's.
pub(super) fn rivals(wanted: &Value, stored: &Value) -> Vec<Path> {
    let pod = Both { wanted, stored, path: Path::new() }.at(&["spec", "template", "spec"]);
    let mut found = Vec::from_iter(
        pod.entries("volumes").iter().flat_map(|volume| volume.rivals(|name| name != "name")),
    );
    for container in [pod.entries("initContainers"), pod.entries("containers")].concat() {
        for variable in container.entries("env") {
            found.extend(variable.rivals(|name| name != "name"));
            found.extend(variable.at(&["valueFrom"]).rivals(|_| true));
        }
        found.extend(
            WITH_A_HANDLER
                .iter()
                .flat_map(|path| container.at(path).rivals(|name| HANDLERS.contains(&name))),
        );
    }
    found
}
