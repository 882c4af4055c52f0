//! How far the agent may trust what it knows of one kind in one namespace.

use std::{collections::BTreeSet, sync::Arc};

use crate::multicluster_agent::{
    item::Kind,
    wrapper::{Project, Wrapper},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// The first list is under way.
    Pending,
    /// The latest list failed. Nothing is written or deleted.
    Unknown,
    /// The latest list succeeded.
    Known,
    /// The admin cluster took the namespace away, so it counts as known and empty.
    Withdrawn,
}

impl View {
    pub fn is_certain(self) -> bool {
        matches!(self, Self::Known | Self::Withdrawn)
    }
}

/// For each kind that the agent looks after in one namespace, its views of the admin and local side.
#[derive(Clone, PartialEq)]
pub struct Views(Arc<[(Kind, (View, View))]>);

impl Views {
    pub fn has(&self, kind: Kind) -> bool {
        self.find(kind).is_some()
    }

    pub fn admin(&self, kind: Kind) -> View {
        self.find(kind).map_or(View::Pending, |(admin, _)| admin)
    }

    pub fn local(&self, kind: Kind) -> View {
        self.find(kind).map_or(View::Pending, |(_, local)| local)
    }

    fn find(&self, kind: Kind) -> Option<(View, View)> {
        self.0.iter().find(|(other, _)| *other == kind).map(|&(_, sides)| sides)
    }
}

impl FromIterator<(Kind, (View, View))> for Views {
    fn from_iter<I: IntoIterator<Item = (Kind, (View, View))>>(kinds: I) -> Self {
        Self(kinds.into_iter().collect())
    }
}

/// The namespaces of the projects placed on `cluster`.
pub fn granted(projects: &[Arc<Wrapper<Project>>], cluster: &str) -> BTreeSet<String> {
    let placed = projects.iter().filter(|project| project.is_placed_on(cluster));
    placed.flat_map(|project| project.namespaces()).map(Into::into).collect()
}

/// The view after a list in a managed namespace failed with `code`.
///
/// A 403 alone may be a slip in a role. It means "withdrawn" only if the projects say so too, and
/// `granted` is `None` unless every one of them is known.
pub fn after_failure(
    code: Option<u16>,
    namespace: &str,
    granted: Option<&BTreeSet<String>>,
) -> View {
    match (code, granted) {
        (Some(403), Some(granted)) if !granted.contains(namespace) => View::Withdrawn,
        _ => View::Unknown,
    }
}
