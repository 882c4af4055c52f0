//! The scope of one session: its connection, and informers that follow the managed namespaces.
//!
//! It writes nothing, so it also runs on a standby.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::{sync::watch, time::Instant};
use watchkeep::{
    Cluster, Error, Event, Feed, Key, Result, Scope, Watch, informer::Object, kubeconfig,
};

use super::{
    caches::{AnyPair, Caches, Pair},
    credentials::Terms,
    decide::view::Views,
    item::{Item, Kind},
    link::{Current, Session, Unusable},
    namespaces::Namespaces,
    resources::{APP_CONFIG_CRD, HOME},
    wrapper::{AppConfig, Wrapper},
};

#[derive(Clone)]
pub struct Supervisor {
    pub local: Cluster,
    pub namespaces: Namespaces,
    pub sessions: watch::Sender<Current>,
    pub copies: Feed<Item>,
    pub reports: Feed<Item>,
    /// Each is given the key of the home namespace when a session begins.
    pub on_connect: [Feed; 2],
    pub resync: Duration,
}

impl Supervisor {
    pub async fn set_up(self, terms: Terms, scope: Scope) -> Result<()> {
        let session = self.connect(terms, &scope).await.map_err(|why| Unusable(why.to_string()));
        self.sessions.send_modify(|old| *old = session.clone());
        self.on_connect.iter().for_each(|feed| feed.add(Key::named(HOME)));
        let session = session.map_err(|why| Error::terminal(why).context("the agent is idle"))?;
        scope.add_task(self.run(session));
        Ok(())
    }

    async fn connect(&self, (credentials, may_copy): Terms, scope: &Scope) -> Result<Arc<Session>> {
        let credentials = credentials?;
        let config = kubeconfig::from_untrusted(&credentials.kubeconfig).await?;
        let (admin, cluster) = (scope.connect("admin", config)?, Arc::from(credentials.cluster));
        let caches = may_copy.then(|| Caches::start(Arc::clone(&cluster), &admin, &self.local));
        let (views, prerequisites, confirmations) = Default::default();
        Ok(Arc::new(Session { cluster, admin, caches, views, prerequisites, confirmations }))
    }

    async fn run(self, session: Arc<Session>) {
        let Some(caches) = &session.caches else {
            return tracing::warn!("sending heartbeats only: the CRD {APP_CONFIG_CRD} is missing");
        };
        tracing::info!(cluster = &*session.cluster, "following the admin cluster");
        let _watches = self.triggers(caches);
        let changes = caches.all().map(|pair| pair.changes().map(drop).boxed()).chain([
            caches.projects.admin.subscribe().map(drop).boxed(),
            self.namespaces.0.subscribe().map(drop).boxed(),
        ]);
        // In batches, as one look at the caches serves all that are waiting.
        let mut changes = stream::select_all(changes).ready_chunks(1024);
        let (mut strays, mut next_resync) = (BTreeSet::new(), Instant::now() + self.resync);
        loop {
            let _ = tokio::time::timeout_at(next_resync, changes.next()).await;
            let resync = Instant::now() >= next_resync;
            if resync {
                next_resync = Instant::now() + self.resync;
                session.confirmations.sweep();
            }
            self.follow(&session, caches, &mut strays, resync);
            tokio::task::yield_now().await;
        }
    }

    fn triggers(&self, caches: &Caches) -> Vec<Watch> {
        let named = |event: &Event<Wrapper<AppConfig>>| {
            Vec::from_iter(event.objects().flat_map(|app| app.dependencies()))
        };
        let mut watches = vec![
            self.copies.watch(caches.apps.admin.resync(self.resync), named),
            // A Component outlasts the local objects that need it.
            self.copies.watch(&caches.apps.local, named),
            self.copies.watch(&caches.wrapped_components.local, |event| {
                [Item { kind: Kind::Component, key: event.key() }]
            }),
        ];
        watches.extend(self.own_triggers(&caches.secrets));
        watches.extend(self.own_triggers(&caches.components));
        watches.extend(self.own_triggers(&caches.projects));
        watches.extend(self.own_triggers(&caches.wrapped_secrets));
        watches.extend(self.own_triggers(&caches.wrapped_config_maps));
        watches.extend(self.own_triggers(&caches.wrapped_components));
        watches.extend(self.own_triggers(&caches.apps));
        watches
    }

    /// Any change to a source or a local object queues its item.
    fn own_triggers<K: Object>(&self, pair: &Pair<K>) -> Vec<Watch> {
        let kind = pair.kind;
        let watch = |feed: &Feed<Item>| {
            [&*pair.admin, &pair.local].map(|side| {
                feed.watch(side.resync(self.resync), move |event| [Item { kind, key: event.key() }])
            })
        };
        self.feeds(kind).flat_map(watch).collect()
    }

    fn feeds(&self, kind: Kind) -> impl Iterator<Item = &Feed<Item>> {
        [&self.copies].into_iter().chain(kind.is_wrapper().then_some(&self.reports))
    }

    /// Watches the managed namespaces, publishes their views, and queues those whose views changed.
    /// `strays` are the managed namespaces that no placed project names.
    fn follow(
        &self,
        session: &Session,
        caches: &Caches,
        strays: &mut BTreeSet<String>,
        resync: bool,
    ) {
        let managed = BTreeSet::from_iter(self.namespaces.managed());
        // First, or a sync could take a namespace that is no longer watched for an empty one.
        let was_managed = |views: &Views| views.has(Kind::AppConfig);
        let published = &session.views;
        published
            .write()
            .retain(|namespace, views| managed.contains(namespace) || !was_managed(views));
        caches.namespaced().iter().for_each(|pair| pair.set_namespaces(&managed));

        // An open watch outlives revoked rights, so only a new list can show that they are gone.
        // And a namespace that a project has just taken up has probably just been granted.
        let granted = caches.granted();
        if let Some(granted) = &granted {
            let before = std::mem::replace(strays, &managed - granted);
            let due = if resync { &*strays | &before } else { &*strays ^ &before };
            for namespace in &due {
                caches.namespaced().iter().for_each(|pair| pair.relist_in(namespace));
            }
        }

        let home = self.namespaces.has_home().then(|| HOME.to_owned());
        let mut now = BTreeMap::new();
        for namespace in managed.iter().chain(&home) {
            let views = caches.views(namespace, managed.contains(namespace), granted.as_ref());
            now.insert(namespace.clone(), views);
        }
        let before = std::mem::replace(&mut *published.write(), now.clone());
        for (namespace, _) in now.iter().filter(|&(name, views)| before.get(name) != Some(views)) {
            caches.all().for_each(|pair| self.requeue(pair, namespace));
        }
    }

    fn requeue(&self, pair: &dyn AnyPair, namespace: &str) {
        let kind = pair.kind();
        for key in pair.keys_in(namespace) {
            self.feeds(kind).for_each(|feed| feed.resync(Item { kind, key: key.clone() }));
        }
    }
}
