//! What the writes of a dry run would do.

use std::collections::HashMap;

use watchkeep_client::layers::{Change, ChangeVerb};

use super::{Effect, Findings};
use crate::Step;

const FIELDS_SHOWN: usize = 20;
/// A change to the Pod template of these starts no Pod again.
const NEVER_ROLLED: [&str; 3] = ["jobs.batch", "replicasets.apps", "replicationcontrollers"];
/// The mark of an apply changes with any other field.
const MARK: &str = r#"metadata.annotations["watchkeep/applied-"#;

pub(crate) fn judge_writes(changes: Vec<Change>, steps: &[Step], findings: &mut Findings) {
    let replaced = steps.iter().flat_map(|step| &step.replaced);
    let replaced = HashMap::<_, _>::from_iter(
        replaced.map(|it| ((&*it.resource, it.key.to_string()), &it.fields)),
    );
    for change in
        changes.iter().filter(|change| change.resource.split('.').next() != Some("events"))
    {
        let Change { verb, resource, subresource, object, fields, .. } = change;
        let subresource = subresource.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
        let subject = format!("{resource}{subresource} {object}");
        let (effect, detail) = match verb {
            ChangeVerb::Delete => match replaced.get(&(&**resource, object.clone())) {
                Some(fields) => {
                    (Effect::Replace, format!("{} cannot be changed", fields.join(", ")))
                }
                None => (Effect::Delete, String::new()),
            },
            ChangeVerb::Create if subresource == "/eviction" => (Effect::Restart, String::new()),
            ChangeVerb::Create => (Effect::Create, String::new()),
            ChangeVerb::Update => {
                let fields =
                    Vec::from_iter(fields.iter().filter(|(path, _)| !path.starts_with(MARK)));
                let restarting = Vec::from_iter(
                    fields.iter().copied().filter(|(path, _)| restarts(resource, path)),
                );
                match (&*restarting, &*fields) {
                    (_, []) => continue,
                    ([], all) => (Effect::Update, shown(all)),
                    (restarting, _) => (Effect::Restart, shown(restarting)),
                }
            }
            ChangeVerb::Write | ChangeVerb::Connect => {
                (Effect::Unjudged, "the effect of a write is not known".into())
            }
        };
        findings.add(effect, subject, detail);
    }
}

/// Custom workloads have their Pod template in the same place as the built-in ones.
fn restarts(resource: &str, path: &str) -> bool {
    match resource {
        "pods" => path.starts_with("spec.containers") && path.ends_with("].image"),
        _ => {
            let in_template = ["spec.template.spec", "spec.template.metadata"]
                .iter()
                .any(|it| path.starts_with(it));
            in_template && !NEVER_ROLLED.contains(&resource)
        }
    }
}

fn shown(fields: &[&(String, String)]) -> String {
    let changes =
        Vec::from_iter(fields.iter().take(FIELDS_SHOWN).map(|(_, change)| &**change)).join("; ");
    match fields.len().saturating_sub(FIELDS_SHOWN) {
        0 => changes,
        more => format!("{changes}; and {more} more"),
    }
}
