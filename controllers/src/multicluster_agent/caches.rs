//! The informers of the copied kinds: for each, one on the admin cluster and one on the local.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, stream, stream::BoxStream};
use k8s_openapi::api::core::v1::Secret;
use watchkeep::{
    Cluster, Index, Informer, Key,
    informer::{NamespacedInformer, Object, Status},
};

use super::{
    decide::{
        copy::is_tracked,
        view::{self, View, Views},
    },
    item::{Item, Kind},
    resources::{Component, HOME},
    wrapper::{
        AppConfig, Project, Wrapped, WrappedComponent, WrappedConfigMap, WrappedSecret, Wrapper,
    },
};

pub struct Pair<K> {
    pub kind: Kind,
    /// By namespace, as the admin cluster grants its rights.
    pub admin: NamespacedInformer<K>,
    /// Shared through the factory, so it outlives a change of credentials.
    pub local: Informer<K>,
}

pub struct Caches {
    cluster: Arc<str>,
    pub projects: Pair<Wrapper<Project>>,
    pub wrapped_secrets: Pair<Wrapper<WrappedSecret>>,
    pub wrapped_config_maps: Pair<Wrapper<WrappedConfigMap>>,
    pub wrapped_components: Pair<Wrapper<WrappedComponent>>,
    pub apps: Pair<Wrapper<AppConfig>>,
    pub secrets: Pair<Secret>,
    pub components: Pair<Component>,
    /// The app configs that name each Secret and Component.
    pub admin_users: Index<Wrapper<AppConfig>, Item>,
    pub local_users: Index<Wrapper<AppConfig>, Item>,
}

/// All local Secrets, but only our copies with their contents: the others can be many and large.
pub fn local_secrets(local: &Cluster) -> Informer<Secret> {
    let trim = |secret: &mut Secret| {
        if !is_tracked(secret) {
            (secret.data, secret.metadata.annotations) = (None, None);
        }
    };
    local.informers().of().transform(trim).start()
}

impl<K: Object<DynamicType = ()>> Pair<K> {
    fn start(kind: Kind, admin: &Cluster, local: Informer<K>) -> Self {
        let namespaces = (kind == Kind::Project).then_some(HOME);
        Self { kind, admin: admin.informers().of().start_in(namespaces), local }
    }
}

impl Caches {
    /// Watches the admin cluster's projects, and no other namespace yet.
    pub fn start(cluster: Arc<str>, admin: &Cluster, local: &Cluster) -> Self {
        fn wrappers<T: Wrapped>(admin: &Cluster, local: &Cluster) -> Pair<Wrapper<T>> {
            Pair::start(T::KIND, admin, local.informers().of().start())
        }
        let apps = wrappers::<AppConfig>(admin, local);
        let named = |app: &Wrapper<AppConfig>| Vec::from_iter(app.dependencies());
        Self {
            cluster,
            admin_users: apps.admin.index(named),
            local_users: apps.local.index(named),
            projects: wrappers(admin, local),
            wrapped_secrets: wrappers(admin, local),
            wrapped_config_maps: wrappers(admin, local),
            wrapped_components: wrappers(admin, local),
            apps,
            secrets: Pair::start(Kind::Secret, admin, local_secrets(local)),
            components: Pair::start(Kind::Component, admin, local.informers().of().start()),
        }
    }

    /// The kinds that are watched in each managed namespace.
    pub fn namespaced(&self) -> [&dyn AnyPair; 6] {
        [
            &self.secrets,
            &self.components,
            &self.wrapped_secrets,
            &self.wrapped_config_maps,
            &self.wrapped_components,
            &self.apps,
        ]
    }

    pub fn all(&self) -> impl Iterator<Item = &dyn AnyPair> {
        self.namespaced().into_iter().chain([&self.projects as &dyn AnyPair])
    }

    /// The namespaces of the placed projects, if every project is known.
    pub fn granted(&self) -> Option<BTreeSet<String>> {
        let projects = &self.projects.admin;
        let known = projects.list().complete().ok().filter(|_| projects.status().is_synced())?;
        Some(view::granted(&known, &self.cluster))
    }

    /// The views of the projects in the home namespace, and of the other kinds in a managed one.
    pub fn views(
        &self,
        namespace: &str,
        is_managed: bool,
        granted: Option<&BTreeSet<String>>,
    ) -> Views {
        let served = self.all().filter(|pair| match pair.kind() {
            Kind::Project => namespace == HOME,
            _ => is_managed,
        });
        let admin_view = |pair: &dyn AnyPair| match pair.admin_status(namespace) {
            Some(Status::Failing(error)) if pair.kind() != Kind::Project => {
                view::after_failure(error.code(), namespace, granted)
            }
            other => other.as_ref().map_or(View::Pending, plain_view),
        };
        served.map(|pair| (pair.kind(), (admin_view(pair), pair.local_view()))).collect()
    }
}

fn plain_view(status: &Status) -> View {
    match status {
        Status::Synced => View::Known,
        Status::Pending => View::Pending,
        _ => View::Unknown,
    }
}

/// What can be asked of a [`Pair`] without knowing its type.
pub trait AnyPair: Sync {
    fn kind(&self) -> Kind;
    fn admin_status(&self, namespace: &str) -> Option<Status>;
    fn local_view(&self) -> View;
    /// Yields when the status of either side changes.
    fn changes(&self) -> BoxStream<'static, Status>;
    fn set_namespaces(&self, namespaces: &BTreeSet<String>);
    fn relist_in(&self, namespace: &str);
    /// The sources and the local objects of a namespace.
    fn keys_in(&self, namespace: &str) -> BTreeSet<Key>;
}

impl<K: Object> AnyPair for Pair<K> {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn admin_status(&self, namespace: &str) -> Option<Status> {
        self.admin.status_in(namespace)
    }

    fn local_view(&self) -> View {
        plain_view(&self.local.status())
    }

    fn changes(&self) -> BoxStream<'static, Status> {
        stream::select(self.admin.statuses(), self.local.statuses()).boxed()
    }

    fn set_namespaces(&self, namespaces: &BTreeSet<String>) {
        self.admin.set_namespaces(namespaces);
    }

    fn relist_in(&self, namespace: &str) {
        self.admin.relist_in(namespace);
    }

    fn keys_in(&self, namespace: &str) -> BTreeSet<Key> {
        let sides = [&*self.admin, &self.local].map(|side| side.list_in(namespace).readable());
        sides.iter().flatten().map(|object| Key::of(object)).collect()
    }
}
