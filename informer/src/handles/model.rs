//! Plays random changes into an informer that has no server, and compares it with a simple model.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    future::pending,
    sync::Arc,
};

use fastrand::Rng;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::coop::unconstrained;
use watchkeep_client::{Encoded, Encoding};

use super::sink::ScopeSink;
use crate::{
    CacheError, Event, Index, Informers, Key, NamespacedInformer, Registration, Source,
    Subscription, reflector::Sink,
};

const NAMESPACES: [&str; 2] = ["a", "b"];
const COLOURS: [&str; 3] = ["red", "green", "blue"];

#[derive(Clone, Debug, PartialEq)]
struct Fact {
    uid: String,
    version: String,
    /// `None` makes the object undecodable.
    colour: Option<String>,
}

impl Fact {
    fn of(object: &ConfigMap) -> Self {
        let colour = object.data.as_ref().map(|data| data["colour"].clone());
        Self { colour, ..Self::unreadable(&object.metadata) }
    }

    fn unreadable(meta: &kube::core::ObjectMeta) -> Self {
        let (uid, version) = (meta.uid.clone().unwrap(), meta.resource_version.clone().unwrap());
        Self { uid, version, colour: None }
    }

    fn json(&self, key: &Key) -> Encoded<'static> {
        let metadata = json!({
            "namespace": key.namespace(), "name": key.name(),
            "uid": self.uid, "resourceVersion": self.version,
        });
        let data = self.colour.as_ref().map_or(json!(7), |colour| json!({"colour": colour}));
        let json = json!({"metadata": metadata, "data": data}).to_string();
        Encoded { encoding: Encoding::Json, bytes: json.into_bytes().into() }
    }

    fn is_red(&self) -> bool {
        self.colour.as_deref() == Some("red")
    }
}

type Facts = BTreeMap<Key, Fact>;

/// The state that a subscriber builds from its events. Each event must be consistent with the earlier ones.
#[derive(Default)]
struct View {
    now: Facts,
    last_readable: Facts,
    /// Collected for a later assertion, because the informer would catch a handler's panic.
    faults: Vec<String>,
}

impl View {
    fn take(&mut self, event: &Event<ConfigMap>) {
        let key = event.key();
        let (known, read) = (self.now.remove(&key), self.last_readable.remove(&key));
        let newest = event.objects().last().map(|object| Fact::of(object));
        let uid = event.metadata().last().and_then(|meta| meta.uid.as_ref());
        let follows = match event {
            Event::Added { .. } => read.is_none(),
            Event::Updated { old, .. } => read == Some(Fact::of(old)),
            Event::Resynced { .. } => known == newest,
            Event::Deleted { .. } => read.is_some(),
            Event::Unreadable { .. } => read == newest,
            Event::UnreadableDeleted { .. } => known.is_some() && read.is_none(),
        };
        if !follows || known.as_ref().is_some_and(|known| Some(&known.uid) != uid) {
            self.faults.push(format!("{event:?} with {newest:?}, after {known:?} and {read:?}"));
        }
        let now = match event {
            Event::Deleted { .. } | Event::UnreadableDeleted { .. } => return,
            Event::Unreadable { error, .. } => Some(Fact::unreadable(error.metadata())),
            _ => newest.clone(),
        };
        self.now.extend(now.map(|fact| (key.clone(), fact)));
        self.last_readable.extend(newest.map(|fact| (key, fact)));
    }
}

enum Channel {
    Handler { _registration: Registration },
    Stream(Subscription<ConfigMap>),
}

struct Subscriber {
    channel: Channel,
    hides_red: bool,
    view: Arc<Mutex<View>>,
}

impl Subscriber {
    fn new(rng: &mut Rng, mut source: Source<ConfigMap>) -> Self {
        let (view, hides_red) = (Arc::<Mutex<View>>::default(), rng.bool());
        if hides_red {
            source = source.only(|object| !Fact::of(object).is_red());
        }
        let unread = view.clone();
        let channel = match rng.bool() {
            true => Channel::Stream(source.subscribe()),
            false => Channel::Handler {
                _registration: source.on_event(move |event| unread.lock().take(event)),
            },
        };
        Self { channel, hides_red, view }
    }

    fn read(&mut self, at_most: usize) {
        let Channel::Stream(stream) = &mut self.channel else { return };
        let ready = std::iter::from_fn(|| unconstrained(stream.next()).now_or_never()?);
        ready.take(at_most).for_each(|event| self.view.lock().take(&event));
    }
}

struct World {
    rng: Rng,
    truth: Facts,
    writes: u32,
    watched: BTreeSet<&'static str>,
    /// The namespaces whose watch is delivering. The others need a list.
    connected: BTreeSet<&'static str>,
    informer: NamespacedInformer<ConfigMap>,
    indexes: Vec<Index<ConfigMap, String>>,
    subscribers: Vec<Subscriber>,
}

impl World {
    fn new(seed: u64) -> Self {
        let silent = tower::service_fn(|_| pending::<Result<http::Response<Body>, Infallible>>());
        let builder = Informers::new(kube::Client::new(silent, "default")).of::<ConfigMap>();
        Self {
            rng: Rng::with_seed(seed),
            truth: Facts::new(),
            writes: 0,
            watched: NAMESPACES.into(),
            connected: BTreeSet::new(),
            informer: builder.start_in(NAMESPACES),
            indexes: Vec::new(),
            subscribers: Vec::new(),
        }
    }

    async fn step(&mut self) {
        let namespace = self.rng.choice(NAMESPACES).unwrap();
        match self.rng.u8(..40) {
            0..20 => self.write(namespace),
            20..22 => drop(self.connected.remove(namespace)),
            22..26 => self.list(namespace).await,
            26 => {
                if !self.watched.remove(namespace) {
                    self.watched.insert(namespace);
                }
                self.connected.remove(namespace);
                self.informer.set_namespaces(self.watched.iter().copied());
            }
            27 => self.indexes.push(self.informer.index(|object| Fact::of(object).colour)),
            28..31 => {
                self.subscribers.push(Subscriber::new(&mut self.rng, (&self.informer).into()));
            }
            _ => self.subscribers.iter_mut().for_each(|reader| reader.read(self.rng.usize(..3))),
        }
    }

    fn write(&mut self, namespace: &str) {
        self.writes += 1;
        let (key, version) =
            (Key::new(namespace, &self.rng.u8(..3).to_string()), self.writes.to_string());
        let old = self.truth.remove(&key);
        let deleted = old.clone().filter(|_| self.rng.u8(..3) == 0);
        let fact = deleted.clone().unwrap_or_else(|| Fact {
            uid: old.map_or_else(|| format!("uid-{version}"), |old| old.uid),
            version,
            colour: COLOURS.get(self.rng.usize(..4)).map(ToString::to_string),
        });
        if self.connected.contains(namespace) {
            let (sink, json) = (self.sink(namespace).unwrap(), fact.json(&key));
            if deleted.is_some() {
                sink.remove(&json.identify())
            } else {
                sink.put(&json.identify())
            }
        }
        if deleted.is_none() {
            self.truth.insert(key, fact);
        }
    }

    fn sink(&self, namespace: &str) -> Option<ScopeSink> {
        let shared = self.informer.shared().clone();
        Some(ScopeSink { scope: shared.scopes.of(Some(namespace))?, shared })
    }

    async fn list(&mut self, namespace: &'static str) {
        let Some(sink) = self.sink(namespace) else { return };
        let listed = self.truth.iter().filter(|(key, _)| key.namespace() == Some(namespace));
        let staged = listed.map(|(key, fact)| sink.stage(&fact.json(key).identify(), true));
        sink.replace(staged.collect()).await;
        self.connected.insert(namespace);
    }

    async fn check(&mut self, case: &str) {
        for namespace in &self.watched - &self.connected {
            self.list(namespace).await;
        }
        let mut truth = self.truth.clone();
        truth.retain(|key, _| self.watched.contains(key.namespace().unwrap()));

        let listing = self.informer.list();
        let mut cached = Facts::from_iter(listing.gaps().iter().map(|gap| match gap {
            CacheError::Unreadable(error) => (error.key(), Fact::unreadable(error.metadata())),
            other => panic!("{case}: {other}"),
        }));
        cached.extend(listing.readable().iter().map(|o| (Key::of(o), Fact::of(o))));
        assert_eq!(cached, truth, "{case}");

        for index in &self.indexes {
            let in_use = BTreeSet::from_iter(truth.values().filter_map(|f| f.colour.clone()));
            assert_eq!(BTreeSet::from_iter(index.values()), in_use, "{case}");
            for colour in COLOURS {
                let found = index.get(colour).readable();
                let found = Facts::from_iter(found.iter().map(|o| (Key::of(o), Fact::of(o))));
                let mut wanted = truth.clone();
                wanted.retain(|_, fact| fact.colour.as_deref() == Some(colour));
                assert_eq!(index.keys(colour), Vec::from_iter(wanted.keys().cloned()), "{case}");
                assert_eq!(found, wanted, "{case}");
            }
        }

        for subscriber in &mut self.subscribers {
            subscriber.read(usize::MAX);
            let (view, mut wanted) = (subscriber.view.lock(), truth.clone());
            wanted.retain(|_, fact| !(subscriber.hides_red && fact.is_red()));
            assert_eq!(view.faults, [""; 0], "{case}");
            assert_eq!(view.now, wanted, "{case}");
        }
    }
}

#[tokio::test]
async fn any_history_leaves_the_cache_its_indexes_and_its_subscribers_equal_to_the_truth() {
    for seed in 0..300 {
        let mut world = World::new(seed);
        // Some histories are long enough for the cache to learn its dictionary midway.
        for round in 0..if seed % 100 == 0 { 60 } else { 2 } {
            for _ in 0..50 {
                world.step().await;
            }
            world.check(&format!("seed {seed}, round {round}")).await;
            world.subscribers.truncate(6);
        }
    }
}
