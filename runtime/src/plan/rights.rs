//! The rights that a release would gain and lose.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::PolicyRule;

use super::{Effect, Findings};

/// One verb on one thing.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Right {
    /// `None` is the whole cluster.
    namespace: Option<String>,
    group: String,
    /// With its subresource. For a path that is no resource, that path.
    resource: String,
    name: Option<String>,
    verb: String,
}

#[derive(Default)]
pub(super) struct Rights(BTreeSet<Right>);

impl Right {
    fn covers(&self, other: &Self) -> bool {
        let has = |ours: &str, theirs: &str| ours == "*" || ours == theirs;
        (self.namespace.is_none() || self.namespace == other.namespace)
            && (self.name.is_none() || self.name == other.name)
            && has(&self.group, &other.group)
            && has(&self.resource, &other.resource)
            && has(&self.verb, &other.verb)
    }
}

impl Rights {
    /// `printed` gives the name that the manifests have for an object of the install's own.
    pub fn add(
        &mut self,
        namespace: Option<&str>,
        rules: &[PolicyRule],
        printed: impl Fn(&str, &str) -> String,
    ) {
        for rule in rules {
            let groups = rule.api_groups.iter().flatten();
            let resources = groups
                .flat_map(|group| rule.resources.iter().flatten().map(move |it| (&**group, it)));
            for (group, resource) in
                resources.chain(rule.non_resource_urls.iter().flatten().map(|url| ("", url)))
            {
                let names =
                    rule.resource_names.iter().flatten().map(|name| Some(printed(resource, name)));
                let mut names = Vec::from_iter(names);
                names.extend(names.is_empty().then_some(None));
                for (name, verb) in
                    names.iter().flat_map(|name| rule.verbs.iter().map(move |verb| (name, verb)))
                {
                    self.0.insert(Right {
                        namespace: namespace.map(Into::into),
                        group: group.into(),
                        resource: resource.clone(),
                        name: name.clone(),
                        verb: verb.clone(),
                    });
                }
            }
        }
    }

    /// Reports those that `other` lacks, a line for each resource.
    pub fn report_beyond(&self, other: &Self, effect: Effect, findings: &mut Findings) {
        let mut lines = BTreeMap::<_, Vec<&str>>::new();
        for right in self.0.iter().filter(|right| !other.0.iter().any(|it| it.covers(right))) {
            let Right { namespace, group, resource, name, verb } = right;
            let after = |mark, part: Option<&String>| {
                part.filter(|it| !it.is_empty()).map(|it| format!("{mark}{it}"))
            };
            let parts = [
                Some(resource.clone()),
                after(" of ", Some(group)),
                after(" named ", name.as_ref()),
                after(" in ", namespace.as_ref()),
            ];
            lines.entry(String::from_iter(parts.into_iter().flatten())).or_default().push(verb);
        }
        lines.into_iter().for_each(|(on, verbs)| findings.add(effect, on, verbs.join(", ")));
    }

    /// The resources whose status it may write and on which `other` has no right, each as `plural.group`.
    pub fn statuses_beyond(&self, other: &Self) -> BTreeSet<String> {
        let kinds =
            self.0.iter().filter_map(|it| Some((it.resource.strip_suffix("/status")?, &it.group)));
        let is_kept = |(plural, group): &(&str, &String)| {
            other.0.iter().any(|it| it.resource == *plural && it.group == **group)
        };
        kinds
            .filter(|kind| !is_kept(kind))
            .map(|(plural, group)| format!("{plural}.{group}"))
            .collect()
    }
}
