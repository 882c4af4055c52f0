//! What to do about one local object, given its source.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use kube::{Resource, ResourceExt, core::ObjectMeta};
use watchkeep::{Selector, Writable};

use crate::multicluster_agent::{
    item::{Item, Kind},
    resources::{APP_CONFIGS, Component, MANAGED, MANAGED_CLUSTER, is_managed},
    wrapper::{AppConfig, Spec, Wrapped, Wrapper},
};

/// A variant's object is the copy as it should be.
pub enum Action<K> {
    Nothing,
    Create(K),
    Update(K),
    /// The server would refuse the update, so the old one must go first.
    Recreate(K),
    Delete,
    /// Somebody else's object has the name. This label would hand it over.
    Occupied(String),
}

/// A kind that is copied because app configs name it.
pub trait Dependency: Writable<DynamicType = ()> + Default + PartialEq {
    fn take_content(&mut self, source: &Self);

    /// Whether the server lets this object be updated to `wanted`.
    fn can_become(&self, _wanted: &Self) -> bool {
        true
    }
}

impl Dependency for Secret {
    fn take_content(&mut self, source: &Self) {
        self.type_.clone_from(&source.type_);
        self.data.clone_from(&source.data);
        self.immutable = source.immutable;
    }

    fn can_become(&self, wanted: &Self) -> bool {
        let frozen = self.immutable == Some(true);
        self.type_ == wanted.type_
            && (!frozen || (self.data == wanted.data && self.immutable == wanted.immutable))
    }
}

impl Dependency for Component {
    fn take_content(&mut self, source: &Self) {
        self.spec.clone_from(&source.spec);
    }
}

/// Whether a local Secret or Component is the agent's to delete.
pub fn is_tracked(object: &impl Resource) -> bool {
    object.labels().contains_key(APP_CONFIGS)
}

fn is_terminating(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}

fn named_after(source: &impl Resource) -> ObjectMeta {
    let ObjectMeta { name, namespace, .. } = source.meta();
    ObjectMeta { name: name.clone(), namespace: namespace.clone(), ..ObjectMeta::default() }
}

fn write<K: PartialEq>(local: Option<&K>, wanted: K) -> Action<K> {
    match local {
        None => Action::Create(wanted),
        Some(local) if *local == wanted => Action::Nothing,
        Some(_) => Action::Update(wanted),
    }
}

/// `source` is `None` only if it is known not to exist.
pub fn wrapper<T: Wrapped>(
    cluster: &str,
    source: Option<&Wrapper<T>>,
    local: Option<&Wrapper<T>>,
) -> Action<Wrapper<T>> {
    if local.is_some_and(is_terminating) {
        return Action::Nothing;
    }
    let Some(source) = source.filter(|source| source.is_placed_on(cluster)) else {
        return if local.is_some_and(is_managed) { Action::Delete } else { Action::Nothing };
    };
    if local.is_some_and(|local| !is_copy(cluster, source, local)) {
        return Action::Occupied(format!("{MANAGED}=true"));
    }
    let blank = || Wrapper { metadata: named_after(source), spec: None, status: None };
    let mut copy = local.cloned().unwrap_or_else(blank);
    let secrets = copy.spec.take().and_then(|spec| spec.secrets);
    copy.spec = source.spec.clone().map(|spec| Spec { secrets, ..spec });
    copy.metadata.labels.clone_from(&source.metadata.labels);
    copy.labels_mut().insert(MANAGED.into(), "true".into());
    if T::KIND == Kind::Project {
        copy.metadata.annotations.clone_from(&source.metadata.annotations);
    }
    write(local, copy)
}

/// Whether `local` is ours, or the original's, or loses nothing by becoming a copy.
fn is_copy<T: Wrapped>(cluster: &str, source: &Wrapper<T>, local: &Wrapper<T>) -> bool {
    let [wanted, found] =
        [source, local].map(|it| it.spec.as_ref().and_then(|it| it.template.as_ref()));
    // The original labels all its copies but these.
    let is_originals = T::KIND == Kind::WrappedSecret && local.is_placed_on(cluster);
    is_managed(local) || is_originals || found == wanted
}

/// The names of the app configs that are placed on `cluster` and name `item`.
pub fn users(apps: &[Arc<Wrapper<AppConfig>>], item: &Item, cluster: &str) -> BTreeSet<String> {
    let using = apps.iter().filter(|app| app.is_placed_on(cluster) && app.uses(item));
    using.map(|app| app.name_any()).collect()
}

/// `source` is `None` if it is missing or out of sight, which keeps a copy that has users.
///
/// A `Delete` stands only if `users` is complete and nothing local still needs the object.
pub fn dependency<K: Dependency>(
    cluster: &str,
    users: &BTreeSet<String>,
    source: Option<&K>,
    local: Option<&K>,
) -> Action<K> {
    if local.is_some_and(is_terminating) {
        return Action::Nothing;
    }
    let ours = local.filter(|local| is_tracked(*local));
    if users.is_empty() {
        return ours.map_or(Action::Nothing, |_| Action::Delete);
    }
    let Some(source) = source else {
        let retracked = |ours: &K| write(local, tracked(ours.clone(), cluster, users));
        return ours.map_or(Action::Nothing, retracked);
    };
    let would_lose_content = |theirs: &K| {
        let mut copy = theirs.clone();
        copy.take_content(source);
        copy != *theirs
    };
    if ours.is_none() && local.is_some_and(would_lose_content) {
        return Action::Occupied(format!("{APP_CONFIGS}="));
    }
    let copy_onto = |mut copy: K| {
        copy.take_content(source);
        copy.labels_mut().extend(source.labels().clone());
        copy.meta_mut().annotations.clone_from(&source.meta().annotations);
        tracked(copy, cluster, users)
    };
    let mut blank = K::default();
    *blank.meta_mut() = named_after(source);
    let wanted = copy_onto(local.unwrap_or(&blank).clone());
    match ours {
        Some(old) if !old.can_become(&wanted) => {
            blank.meta_mut().labels.clone_from(&old.meta().labels);
            blank.meta_mut().owner_references.clone_from(&old.meta().owner_references);
            Action::Recreate(copy_onto(blank))
        }
        _ => write(local, wanted),
    }
}

fn tracked<K: Resource>(mut copy: K, cluster: &str, users: &BTreeSet<String>) -> K {
    let legal = |name: &&str| Selector::is_label_value(name);
    let users = Vec::from_iter(users.iter().map(String::as_str));
    let labels = [
        (MANAGED, "true"),
        (MANAGED_CLUSTER, Some(cluster).filter(legal).unwrap_or_default()),
        (APP_CONFIGS, users.iter().copied().find(legal).unwrap_or_default()),
    ];
    copy.labels_mut().extend(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
    copy.annotations_mut().insert(APP_CONFIGS.into(), users.join(","));
    copy
}
