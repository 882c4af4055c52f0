//! What a scope's set-up is given, and what it adds.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use watchkeep_informer::untyped::AnyInformer;

use crate::{Cluster, Connector, Result, Runnable, SetupError, controller::Entry};

/// Wires the scope of one item. It is called again after a failure.
pub(super) type SetUp = Arc<dyn Fn(Scope) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// Takes the connections, controllers and tasks of one item. See [`Manager::for_each`](crate::Manager::for_each).
///
/// The controllers and tasks start once the set-up has succeeded. An informer stops with its last handle, as always, so
/// one that only they hold ends with the scope.
#[derive(derive_more::Debug)]
#[debug("Scope({name:?})")]
pub struct Scope {
    name: Arc<str>,
    connector: Connector,
    pub(super) contents: Arc<Mutex<Contents>>,
    parts: mpsc::UnboundedSender<Part>,
}

pub(super) enum Part {
    Controller(Runnable),
    Task(BoxFuture<'static, ()>),
}

#[derive(Default)]
pub(super) struct Contents {
    pub clusters: Vec<Cluster>,
    pub controllers: Vec<Arc<Entry>>,
}

impl Contents {
    /// The caches of its own clusters, and those that its controllers need.
    pub fn caches(&self) -> Vec<AnyInformer> {
        let own = self.clusters.iter().flat_map(|cluster| cluster.factory().all());
        let needed = self.controllers.iter().flat_map(|controller| controller.needs.clone());
        let mut caches = Vec::from_iter(own.chain(needed));
        caches.sort_by_key(AnyInformer::id);
        caches.dedup_by_key(|cache| cache.id());
        caches
    }
}

impl Scope {
    pub(super) fn new(
        name: Arc<str>,
        connector: Connector,
    ) -> (Self, mpsc::UnboundedReceiver<Part>) {
        let (parts, added) = mpsc::unbounded_channel();
        (Self { name, connector, contents: Arc::default(), parts }, added)
    }

    /// The item's name, such as `namespace/name`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// As [`Connector::connect`], but nothing outside this scope waits for the cluster, and it sends no request once
    /// the scope has ended.
    pub fn connect(&self, name: &str, config: kube::Config) -> Result<Cluster, SetupError> {
        Ok(self.own(self.connector.connect(name, config)?))
    }

    /// A cluster that is never contacted.
    pub(super) fn connect_offline(&self) -> Result<Cluster, SetupError> {
        Ok(self.own(self.connector.add(&self.name, &[], |client| Ok(client.offline()))?))
    }

    fn own(&self, cluster: Cluster) -> Cluster {
        self.contents.lock().clusters.push(cluster.clone());
        cluster
    }

    /// Adds a controller, with a queue and workers of its own. Its name must be unique in this scope.
    ///
    /// If it [reconciles](crate::Controller::reconciles) the objects of one of this scope's clusters, its `Cx` reads and
    /// writes that cluster, and otherwise the manager's. Controllers of one name share their metrics across scopes.
    pub fn add(&self, controller: Runnable) {
        self.send(Part::Controller(controller));
    }

    /// Adds a task that runs for as long as the scope does, on a standby too. If it panics, the scope starts again.
    pub fn add_task(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.send(Part::Task(task.boxed()));
    }

    fn send(&self, part: Part) {
        // It fails only if the scope has ended, and then the part must not start.
        let _ = self.parts.send(part);
    }
}
