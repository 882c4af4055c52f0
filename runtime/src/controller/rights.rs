//! The rights that a controller's wiring implies.

use k8s_openapi::api::core::v1::Event;
use watchkeep_client::{Kind, Query};
use watchkeep_informer::untyped::AnyInformer;

use crate::manifests::{Rule, Verb::*};

/// Whether the framework writes the status of a controller's objects.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum KeepsStatus {
    #[default]
    No,
    /// If the kind is the program's own.
    ByDefault,
    Yes,
}

#[derive(Default)]
pub(crate) struct Rights {
    pub(super) primary: Option<AnyInformer>,
    pub(super) children: Vec<AnyInformer>,
    pub(super) declared: Vec<Rule>,
    pub(super) unneeded: Vec<Rule>,
    pub(super) has_finalizer: bool,
    pub(super) keeps_status: KeepsStatus,
}

impl Rights {
    /// Whether it keeps the status of the objects of this CRD, which is the program's own.
    pub fn keeps_status_of(&self, crd: &str) -> KeepsStatus {
        let is_its_kind = self.primary.iter().any(|primary| primary.kind().to_string() == crd);
        if is_its_kind { self.keeps_status } else { KeepsStatus::No }
    }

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
            rules.extend(self.has_finalizer.then(|| on(&[Patch])));
            let writes_status = self.keeps_status == KeepsStatus::Yes || owns_status(kind);
            rules.extend(writes_status.then(|| on(&[Update, Patch]).subresource("status")));
            // An owner reference that blocks deletion needs this under `OwnerReferencesPermissionEnforcement`.
            rules.extend(
                (!self.children.is_empty()).then(|| on(&[Update]).subresource("finalizers")),
            );
            let namespace =
                if kind.is_cluster_scoped() { Some("default") } else { query.only_namespace() };
            let all =
                if query.is_cluster_wide() { Query::all().cluster_wide() } else { Query::all() };
            let place = namespace.into_iter().fold(all, Query::namespace);
            rules.push(Rule::on_watched(&events, &place, &[Create, Patch]));
        }
        rules
    }
}
