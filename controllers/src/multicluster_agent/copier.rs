//! Creates, updates and deletes the local copies.
//!
//! It decides from the caches. A decision to delete is then made a second time, from uncached reads
//! of both clusters, and any failure of those keeps the copy. So does an admin cluster that has no
//! record of this one.
//!
//! The copies are not written through `children_of`: their sources are on another cluster, where the agent may add no
//! finalizer, and Verrazzano's own labels say which objects are copies.

use std::{collections::BTreeSet, sync::Arc};

use kube::core::PartialObjectMeta;
use tokio::time::Instant;
use watchkeep::{
    Cx, Error, Feed, Listing, Next, Query, Result, Syncer, Writable, informer::Object,
};

use super::{
    caches::{Caches, Pair},
    confirmations::{Answer, Side},
    decide::{
        copy::{self, Action, Dependency},
        view::{self, View, Views},
    },
    item::{Item, Kind},
    link::{Link, Session},
    resources::{HOME, ManagedCluster},
    wrapper::{Project, Wrapped, WrappedComponent, Wrapper},
};

pub struct Copier {
    pub link: Link,
    /// Its own queue.
    pub feed: Feed<Item>,
}

impl Syncer<Item> for Copier {
    async fn sync(&self, item: Item, local: Cx) -> Result<Next> {
        let (item, local) = (&item, &local);
        let copy = |session: Arc<Session>| async move {
            let since = session.confirmations.take_waiting(item);
            let (Some(caches), Some((namespace, views))) = (&session.caches, session.serving(item))
            else {
                wake(&self.feed, session.prerequisites.forget(item));
                return Ok(Next::Done);
            };
            let admin = local.in_cluster(&session.admin);
            let job = Job {
                item,
                namespace,
                views,
                since,
                session: &session,
                caches,
                feed: &self.feed,
                local,
                admin,
            };
            match item.kind {
                Kind::Project => job.wrapper(&caches.projects).await,
                Kind::WrappedSecret => job.wrapper(&caches.wrapped_secrets).await,
                Kind::WrappedConfigMap => job.wrapper(&caches.wrapped_config_maps).await,
                Kind::WrappedComponent => job.wrapper(&caches.wrapped_components).await,
                Kind::AppConfig if job.awaits_dependencies() => Ok(Next::Done),
                Kind::AppConfig => job.wrapper(&caches.apps).await,
                Kind::Secret => job.dependency(&caches.secrets).await,
                Kind::Component => job.dependency(&caches.components).await,
            }
        };
        self.link.with(copy).await
    }
}

/// One sync. Where it stops for want of a view, the supervisor queues the item when that changes.
struct Job<'a> {
    item: &'a Item,
    namespace: &'a str,
    views: Views,
    /// A list must be at least this new to confirm a deletion.
    since: Instant,
    session: &'a Session,
    caches: &'a Caches,
    feed: &'a Feed<Item>,
    local: &'a Cx,
    admin: Cx,
}

/// Lets the app configs that wait for a Secret or Component go on, however its sync ends.
struct Attempt<'a>(&'a Job<'a>);

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let Job { item, session, feed, .. } = self.0;
        wake(feed, session.prerequisites.tried(item));
    }
}

fn wake(feed: &Feed<Item>, waiters: impl IntoIterator<Item = Item>) {
    waiters.into_iter().for_each(|app| feed.add(app));
}

/// Why a copy stays when the server has a reason to keep it that the caches lack.
///
/// The sync must be retried: if that object goes before a cache has seen it, no event will say so.
const CACHE_BEHIND: &str =
    "keeping the copy: it is in use, though the cache does not show that yet";

impl Job<'_> {
    async fn wrapper<T: Wrapped>(&self, pair: &Pair<Wrapper<T>>) -> Result<Next> {
        let (key, cluster) = (&self.item.key, &*self.session.cluster);
        let view = self.views.admin(T::KIND);
        if !view.is_certain() || self.views.local(T::KIND) != View::Known {
            return Ok(Next::Done);
        }
        let source = if view == View::Known { pair.admin.get(key)? } else { None };
        let mut local = pair.local.get(key)?;
        let mut action = copy::wrapper(cluster, source.as_deref(), local.as_deref());
        if let Action::Delete = action {
            let sources = self.confirmed::<Wrapper<T>>(Query::all().name(key.name())).await?;
            if sources.complete()?.iter().any(|source| source.is_placed_on(cluster)) {
                return Err(CACHE_BEHIND.into());
            }
            local = self.local.get(key).await?.map(Arc::new);
            action = copy::wrapper(cluster, None, local.as_deref());
        }
        self.perform(action, local.as_deref()).await
    }

    /// Queues those of a placed app config's Secrets and Components that have not been tried.
    fn awaits_dependencies(&self) -> bool {
        let app = self.caches.apps.admin.get(&self.item.key).ok().flatten().filter(|app| {
            app.is_placed_on(&self.session.cluster)
                && self.views.admin(Kind::AppConfig) == View::Known
        });
        let mut awaited = Vec::from_iter(app.iter().flat_map(|app| app.dependencies()));
        awaited.retain(|needed| self.session.prerequisites.must_wait(self.item, needed));
        awaited.iter().for_each(|needed| self.feed.add(needed.clone()));
        !awaited.is_empty()
    }

    async fn dependency<K: Dependency>(&self, pair: &Pair<K>) -> Result<Next> {
        let apps = match self.views.admin(Kind::AppConfig) {
            View::Known => self.caches.admin_users.get(self.item).readable(),
            View::Withdrawn => Vec::new(),
            View::Pending | View::Unknown => return Ok(Next::Done),
        };
        let users = copy::users(&apps, self.item, &self.session.cluster);
        if users.is_empty() {
            wake(self.feed, self.session.prerequisites.forget(self.item));
            return self.collect(pair).await;
        }
        let (source_view, local_view) = (self.views.admin(pair.kind), self.views.local(pair.kind));
        if source_view == View::Pending || local_view == View::Pending {
            return Ok(Next::Done);
        }
        let _attempt = Attempt(self);
        match local_view {
            View::Known => self.provide(pair, &users, source_view == View::Known).await,
            _ => Ok(Next::Done),
        }
    }

    async fn provide<K: Dependency>(
        &self,
        pair: &Pair<K>,
        users: &BTreeSet<String>,
        in_sight: bool,
    ) -> Result<Next> {
        let key = &self.item.key;
        let source = if in_sight { pair.admin.get(key)? } else { None };
        if in_sight && source.is_none() && !self.comes_wrapped() {
            tracing::warn!(?users, "it is named by app configs but missing on the admin cluster");
        }
        let decide = |source: Option<&K>, local: Option<&K>| {
            copy::dependency(&self.session.cluster, users, source, local)
        };
        let mut local = pair.local.get(key)?;
        let mut action = decide(source.as_deref(), local.as_deref());
        if let Action::Update(_) | Action::Recreate(_) | Action::Occupied(_) = action {
            // The cache leaves out the contents of Secrets that are not ours yet.
            local = self.local.get(key).await?.map(Arc::new);
            action = decide(source.as_deref(), local.as_deref());
        }
        if let Action::Recreate(_) = action {
            let source = self.confirmed::<K>(Query::all().name(key.name())).await?;
            let source = source.complete()?.pop();
            action = decide(source.as_deref(), local.as_deref());
        }
        self.perform(action, local.as_deref()).await
    }

    /// Whether this is a Component that a MultiClusterComponent provides.
    fn comes_wrapped(&self) -> bool {
        let Pair { admin, local, .. } = &self.caches.wrapped_components;
        self.item.kind == Kind::Component
            && [&**admin, local].iter().any(|side| !matches!(side.get(&self.item.key), Ok(None)))
    }

    /// Deletes our copy of a Secret or Component that seems to have no users.
    async fn collect<K: Dependency>(&self, pair: &Pair<K>) -> Result<Next> {
        let (item, cluster) = (self.item, &*self.session.cluster);
        let needed: &[Kind] = match item.kind {
            Kind::Component => &[Kind::Component, Kind::AppConfig, Kind::WrappedComponent],
            _ => &[item.kind],
        };
        if needed.iter().any(|&kind| self.views.local(kind) != View::Known) {
            return Ok(Next::Done);
        }
        let decide = |local: Option<&K>| copy::dependency(cluster, &BTreeSet::new(), None, local);
        let Action::Delete = decide(pair.local.get(&item.key)?.as_deref()) else {
            return Ok(Next::Done);
        };
        let confirmations = &self.session.confirmations;
        let mut answer = Answer::Unnamed;
        if item.kind == Kind::Component {
            if self.is_needed_locally()? {
                return Ok(Next::Done);
            }
            answer = self.ask_locally().await?;
        }
        if answer == Answer::Unnamed {
            let (question, list) = ((Side::Admin, item, self.since), self.confirmed(Query::all()));
            answer = confirmations.ask(question, list, |app| app.is_placed_on(cluster)).await?;
        }
        match answer {
            Answer::Unnamed => {}
            Answer::Named => return Err(CACHE_BEHIND.into()),
            Answer::AskAgainIn(pause) => return Ok(Next::After(pause)),
        }
        let local = self.local.get::<K>(&item.key).await?;
        self.perform(decide(local.as_ref()), local.as_ref()).await
    }

    /// Whether the caches show a local MultiClusterComponent or app config with a claim on this Component.
    fn is_needed_locally(&self) -> Result<bool> {
        let Caches { wrapped_components, local_users, .. } = self.caches;
        Ok(wrapped_components.local.get(&self.item.key)?.is_some()
            || !local_users.get(self.item).readable().is_empty())
    }

    /// The same question, put to the local server.
    async fn ask_locally(&self) -> Result<Answer> {
        let (key, here) = (&self.item.key, Query::all().namespace(self.namespace));
        let list = async { Ok(self.local.list(&here).await?) };
        let question = (Side::Local, self.item, self.since);
        match self.session.confirmations.ask(question, list, |_| true).await? {
            Answer::Unnamed => {}
            other => return Ok(other),
        }
        let wrapper = self.local.get::<PartialObjectMeta<Wrapper<WrappedComponent>>>(key).await?;
        Ok(wrapper.map_or(Answer::Unnamed, |_| Answer::Named))
    }

    /// What the admin cluster has in this namespace right now. It fails unless that is certain, but for
    /// objects that cannot be decoded.
    async fn confirmed<K: Object<DynamicType = ()>>(&self, query: Query) -> Result<Listing<K>> {
        // Nothing is placed on a mistyped name, so every copy would look unwanted.
        let record = self.session.record::<PartialObjectMeta<ManagedCluster>>(&self.admin).await;
        record.map_err(|error| error.context("keeping the copy"))?;
        let list = async {
            let refusal = match self.admin.list(&query.namespace(self.namespace)).await {
                Ok(listing) => return Ok(listing),
                Err(error) if error.code() == Some(403) && self.item.kind != Kind::Project => error,
                Err(error) => return Err(Error::from(error)),
            };
            let home = Query::all().namespace(HOME);
            let projects = self.admin.list::<Wrapper<Project>>(&home).await?.complete()?;
            let granted = view::granted(&projects, &self.session.cluster);
            match view::after_failure(refusal.code(), self.namespace, Some(&granted)) {
                View::Withdrawn => Ok(Listing::from_iter([])),
                _ => Err(refusal.into()),
            }
        };
        list.await.map_err(|error| error.context("keeping the copy, as the admin side is in doubt"))
    }

    async fn perform<K: Writable<DynamicType = ()>>(
        &self,
        action: Action<K>,
        local: Option<&K>,
    ) -> Result<Next> {
        let cx = self.local;
        let done = match (action, local) {
            (Action::Create(new), _) => cx.create(&new).await.map(|_| "created")?,
            (Action::Update(new), Some(old)) => {
                cx.update(old, |copy| *copy = new).await.map(|_| "updated")?
            }
            (Action::Recreate(new), Some(old)) => {
                cx.delete(old).await?;
                cx.create(&new).await.map(|_| "replaced")?
            }
            (Action::Delete, Some(old)) => cx.delete(old).await.map(|()| "deleted")?,
            (Action::Occupied(label), _) => {
                return Err(format!(
                    "a local object is in the copy's place; delete it, or label it {label}"
                )
                .into());
            }
            _ => return Ok(Next::Done),
        };
        // A dry run has logged what it would do.
        if !cx.stores_nothing() {
            tracing::info!("{done} the copy");
        }
        Ok(Next::Done)
    }
}
