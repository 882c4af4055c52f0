//! Keeps the connection and its informers in line with the agent Secret and the managed namespaces.
//!
//! It writes nothing, so it also runs on a standby.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use k8s_openapi::{
    api::core::v1::Secret,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::core::PartialObjectMeta;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use watchkeep::{
    Cluster, Connector, Event, Feed, Informer, Key, SetupError, Watch,
    informer::{Object, Status},
    kubeconfig,
};

use super::{
    caches::{AnyPair, Caches, Pair},
    credentials::{Credentials, Idle},
    decide::view::Views,
    item::{Item, Kind},
    link::{Current, Session, Unusable},
    namespaces::Namespaces,
    resources::{AGENT_SECRET, APP_CONFIG_CRD, HOME, SYSTEM},
    wrapper::{AppConfig, Wrapper},
};

pub struct Supervisor {
    pub local: Cluster,
    pub connector: Connector,
    pub agent_secret: Informer<Secret>,
    pub app_config_crd: Informer<PartialObjectMeta<CustomResourceDefinition>>,
    pub namespaces: Namespaces,
    pub sessions: watch::Sender<Current>,
    pub copies: Feed<Item>,
    pub reports: Feed<Item>,
    /// Each is given the key of the home namespace when a session begins.
    pub on_connect: [Feed; 2],
    pub resync: Duration,
}

type Changes = SelectAll<BoxStream<'static, ()>>;

/// What only the supervisor needs of a session.
struct Running {
    session: Arc<Session>,
    _watches: Vec<Watch>,
    changes: Changes,
    /// The managed namespaces that no placed project names.
    strays: BTreeSet<String>,
}

fn signal<T: 'static>(
    stream: impl stream::Stream<Item = T> + Send + 'static,
) -> BoxStream<'static, ()> {
    // In batches, as one look at the caches serves all that are waiting.
    stream.map(drop).ready_chunks(1024).map(drop).boxed()
}

impl Supervisor {
    pub async fn run(self) {
        self.agent_secret.synced().await;
        self.namespaces.0.synced().await;
        let mut changes = stream::select_all([
            signal(self.agent_secret.subscribe()),
            signal(self.namespaces.0.subscribe()),
            signal(self.app_config_crd.subscribe()),
            signal(self.app_config_crd.statuses()),
        ]);
        let mut next_resync = Instant::now() + self.resync;
        let (mut seen, mut running) = (None, None::<Running>);
        loop {
            let now = Some((self.credentials(), self.may_copy()));
            if let Some((credentials, may_copy)) = now.as_ref().filter(|_| now != seen) {
                // The old one goes second, so that the two can share the local informers.
                let new = self.connect(credentials, *may_copy).await;
                let new = new.inspect_err(|why| {
                    tracing::warn!(reason = why.to_string(), "the agent is idle")
                });
                let current = new.as_ref().map(|new| new.session.clone()).map_err(Unusable::clone);
                self.sessions.send_modify(|old| *old = current);
                running = new.ok();
                self.on_connect.iter().for_each(|feed| feed.add(Key::named(HOME)));
                seen = now;
            }
            let resync = Instant::now() >= next_resync;
            if resync {
                next_resync = Instant::now() + self.resync;
            }
            if let Some(running) = &mut running {
                self.follow(running, resync);
            }
            let session_changed = async { running.as_mut()?.changes.next().await };
            tokio::select! {
                Some(()) = changes.next() => {}
                Some(()) = session_changed => {}
                () = sleep_until(next_resync) => {}
            }
            tokio::task::yield_now().await;
        }
    }

    fn credentials(&self) -> Result<Credentials, Idle> {
        let secret = self.agent_secret.get(&Key::new(SYSTEM, AGENT_SECRET));
        Credentials::read(secret.map_err(|_| Idle::Unreadable)?.as_deref())
    }

    /// `None` until the check has an answer. A check that fails is logged by its informer, and
    /// blocks nothing.
    fn may_copy(&self) -> Option<bool> {
        match self.app_config_crd.status() {
            Status::Pending => None,
            Status::Synced => {
                Some(!matches!(self.app_config_crd.get(&Key::named(APP_CONFIG_CRD)), Ok(None)))
            }
            _ => Some(true),
        }
    }

    async fn connect(
        &self,
        credentials: &Result<Credentials, Idle>,
        may_copy: Option<bool>,
    ) -> Result<Running, Unusable> {
        let credentials = credentials.as_ref().map_err(|why| Unusable(why.to_string()))?;
        let admin = self.admin(credentials).await.map_err(|why| Unusable(why.to_string()))?;
        let cluster: Arc<str> = credentials.cluster.as_str().into();
        match may_copy {
            Some(true) => tracing::info!(cluster = &*cluster, "following the admin cluster"),
            Some(false) => {
                tracing::warn!("sending heartbeats only: the CRD {APP_CONFIG_CRD} is missing")
            }
            None => {}
        }
        let caches =
            (may_copy == Some(true)).then(|| Caches::start(cluster.clone(), &admin, &self.local));
        let mut changes = Changes::new();
        if let Some(caches) = &caches {
            changes.extend(caches.all().map(|pair| signal(pair.changes())));
            changes.push(signal(caches.projects.admin.subscribe()));
        }
        let (views, prerequisites) = Default::default();
        Ok(Running {
            _watches: caches.iter().flat_map(|caches| self.triggers(caches)).collect(),
            session: Arc::new(Session { cluster, admin, caches, views, prerequisites }),
            changes,
            strays: BTreeSet::new(),
        })
    }

    async fn admin(&self, credentials: &Credentials) -> Result<Cluster, SetupError> {
        self.connector.connect("admin", kubeconfig::from_untrusted(&credentials.kubeconfig).await?)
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
    fn follow(&self, running: &mut Running, resync: bool) {
        let Some(caches) = &running.session.caches else { return };
        let managed = BTreeSet::from_iter(self.namespaces.managed());
        // First, or a sync could take a namespace that is no longer watched for an empty one.
        let was_managed = |views: &Views| views.has(Kind::AppConfig);
        let published = &running.session.views;
        published
            .write()
            .retain(|namespace, views| managed.contains(namespace) || !was_managed(views));
        caches.namespaced().iter().for_each(|pair| pair.set_namespaces(&managed));

        // An open watch outlives revoked rights, so only a new list can show that they are gone.
        // And a namespace that a project has just taken up has probably just been granted.
        let granted = caches.granted();
        if let Some(granted) = &granted {
            let strays = &managed - granted;
            let due = if resync { &strays | &running.strays } else { &strays ^ &running.strays };
            for namespace in &due {
                caches.namespaced().iter().for_each(|pair| pair.relist_in(namespace));
            }
            running.strays = strays;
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
