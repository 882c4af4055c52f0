//! The rights that a controller's wiring implies.

use k8s_openapi::api::core::v1::Event;
use watchkeep_client::{Kind, Query};
use watchkeep_informer::untyped::AnyInformer;

use crate::manifests::{Rule, Verb::*};

#[derive(Default)]
pub(crate) struct Rights {
    pub(super) primary: Option<AnyInformer>,
    pub(super) children: Vec<AnyInformer>,
    pub(super) declared: Vec<Rule>,
    pub(super) unneeded: Vec<Rule>,
}

impl Rights {
    /// The rules for the cluster that has the informers `local`. `owns_status` tells which kinds are the program's own.
    pub fn rules(&self, local: &[AnyInformer], owns_status: impl Fn(&Kind) -> bool) -> Vec<Rule> {
        let implied = self.implied(local, owns_status).into_iter();
        let needed = implied.map(|rule| self.unneeded.iter().fold(rule, Rule::without));
        needed.chain(self.declared.clone()).collect()
    }

    fn implied(&self, local: &[AnyInformer], owns_status: impl Fn(&Kind) -> bool) -> Vec<Rule> {
        let is_local =
            |informer: &&AnyInformer| local.iter().any(|other| other.id() == informer.id());
        let (mut rules, events) = (Vec::new(), Kind::of::<Event>(&()));
        for child in self.children.iter().filter(is_local) {
            let rule = |query: &Query| {
                Rule::on_watched(child.kind(), query, &[Get, Create, Patch, Delete])
            };
            rules.extend(child.queries().iter().map(rule));
        }
        let Some(primary) = self.primary.as_ref().filter(is_local) else {
            rules.push(Rule::on::<Event>(&[Create, Patch]));
            return rules;
        };
        for query in primary.queries() {
            let (kind, on) =
                (primary.kind(), |verbs| Rule::on_watched(primary.kind(), &query, verbs));
            rules.push(on(&[Get]));
            rules.extend(owns_status(kind).then(|| on(&[Update, Patch]).subresource("status")));
            // An owner reference that blocks deletion needs this under `OwnerReferencesPermissionEnforcement`.
            rules.extend(
                (!self.children.is_empty()).then(|| on(&[Update]).subresource("finalizers")),
            );
            let namespace =
                if kind.is_cluster_scoped() { Some("default") } else { query.only_namespace() };
            let place = namespace.into_iter().fold(Query::all(), Query::namespace);
            rules.push(Rule::on_watched(&events, &place, &[Create, Patch]));
        }
        rules
    }
}
