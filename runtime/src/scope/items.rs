//! The sources of items.

use std::{collections::BTreeMap, pin::pin};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture};
use watchkeep_informer::{Event, Informer, Object, untyped::AnyInformer};

use super::Scope;
use crate::Result;

/// Makes the value that a scope's set-up is given.
pub(super) type Open<T> = Box<dyn Fn(&Scope) -> BoxFuture<'_, Result<T>> + Send + Sync>;
/// Is told of each item that appears or changes, and with `None` of each that goes.
pub(super) type Sink<T> = Box<dyn Fn(&str, Option<Open<T>>) + Send + Sync>;

/// Named items that come and go, each of which gets a [`Scope`]. Pass it to [`Manager::for_each`](crate::Manager::for_each).
#[derive(derive_more::Debug)]
#[debug("Items")]
#[must_use = "pass it to `Manager::for_each`"]
pub struct Items<T> {
    /// Feeds the sink for as long as the future lives.
    pub(super) follow: Box<dyn FnOnce(Sink<T>) -> BoxFuture<'static, ()> + Send>,
    pub(super) needs: Vec<AnyInformer>,
    pub(super) examples: Vec<Open<T>>,
    pub(super) is_partitioned: bool,
}

pub(super) fn made_by<T: Send + 'static>(make: impl Fn() -> T + Send + Sync + 'static) -> Open<T> {
    Box::new(move |_| std::future::ready(Ok(make())).boxed())
}

fn as_it_is<T: Clone + Send + Sync + 'static>(item: T) -> Open<T> {
    made_by(move || item.clone())
}

impl<T: Send + 'static> Items<T> {
    fn new(follow: impl FnOnce(Sink<T>) -> BoxFuture<'static, ()> + Send + 'static) -> Self {
        let follow = Box::new(follow);
        Self { follow, needs: Vec::new(), examples: Vec::new(), is_partitioned: true }
    }

    /// An item for each object of which `select` makes something. Its name is the key without `suffix`.
    pub(super) fn of_objects<K: Object, S: PartialEq + 'static>(
        informer: &Informer<K>,
        suffix: &'static str,
        select: impl Fn(&K) -> Option<S> + Send + Sync + 'static,
        open: fn(S) -> Open<T>,
    ) -> Self {
        let (needs, informer) = (vec![AnyInformer::of(informer)], informer.clone());
        let follow = move |sink: Sink<T>| {
            let registration = informer.on_event(move |event| {
                let (old, new) = match event {
                    Event::Added { object, .. } => (None, select(object)),
                    Event::Updated { old, new, .. } => (select(old), select(new)),
                    Event::Deleted { object, .. } => (select(object), None),
                    // An object that cannot be read still exists, so its scope goes on.
                    _ => return,
                };
                if old != new {
                    let key = event.key().to_string();
                    sink(key.strip_suffix(suffix).unwrap_or(&key), new.map(open));
                }
            });
            async move {
                let _registration = registration;
                std::future::pending().await
            }
            .boxed()
        };
        Self { needs, ..Self::new(follow) }
    }

    /// An item for each entry of the latest map.
    pub(super) fn of_stream<S: Clone + PartialEq + Send + 'static>(
        all: impl Stream<Item = BTreeMap<String, S>> + Send + 'static,
        open: impl Fn(S) -> Open<T> + Send + 'static,
    ) -> Self {
        Self::new(move |sink| {
            Box::pin(async move {
                let (mut all, mut before) = (pin!(all), BTreeMap::<String, S>::new());
                while let Some(now) = all.next().await {
                    for name in before.keys().filter(|name| !now.contains_key(*name)) {
                        sink(name, None);
                    }
                    for (name, item) in &now {
                        if before.get(name) != Some(item) {
                            sink(name, Some(open(item.clone())));
                        }
                    }
                    before = now;
                }
            })
        })
    }

    /// Has the manifests' roles cover what the set-up wires for this item. No scope is run for it.
    pub fn example(mut self, item: impl Fn() -> T + Send + Sync + 'static) -> Self {
        self.examples.push(made_by(item));
        self
    }

    /// Under `--partitions`, runs each scope as without: its caches and tasks on every replica, and its controllers on
    /// the leader. Use it if controllers outside the scopes need what those hold.
    pub fn unpartitioned(self) -> Self {
        Self { is_partitioned: false, ..self }
    }
}

impl<T: Clone + PartialEq + Send + Sync + 'static> Items<T> {
    /// An item for each object for which `select` returns one, named `namespace/name`.
    ///
    /// The scope starts again when that value changes, so select only what the set-up uses. It ends when the object is
    /// gone, and not when that begins to terminate. `select` runs on the informer's task, and may read only the object.
    pub fn objects<K: Object>(
        informer: &Informer<K>,
        select: impl Fn(&K) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        Self::of_objects(informer, "", select, as_it_is)
    }

    /// The items of a source of your own, which yields all of them by name whenever any may have changed.
    ///
    /// If the stream ends, the last items stay. Under `--partitions`, it must yield the same names on every replica.
    pub fn from_stream(all: impl Stream<Item = BTreeMap<String, T>> + Send + 'static) -> Self {
        Self::of_stream(all, as_it_is)
    }
}
