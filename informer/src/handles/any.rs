//! What can be done with an informer without knowing the type of its objects.

use std::{
    any::TypeId,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
};

use futures::{FutureExt, future::BoxFuture};
use watchkeep_client::{Kind, Unreadable};

use super::{
    informer::Informer,
    running::{OnRead, Registration, Running, next_id},
    watched::Watched,
};
use crate::{
    EventType, Key, Object, Query,
    diagnostics::{ScopeReport, Scopes},
    store::{Attachment, Found},
    subscribe::Handler,
};

/// An [`Informer`] of any type. It keeps the informer running.
#[derive(Clone, Debug)]
pub struct AnyInformer(pub(super) Arc<Running>);

/// An [`AnyInformer`] that does not keep the informer running.
#[derive(Debug)]
pub struct WeakInformer(Weak<Running>);

impl WeakInformer {
    /// The informer, if it is still running.
    pub fn upgrade(&self) -> Option<AnyInformer> {
        self.0.upgrade().map(AnyInformer)
    }
}

/// What a cache holds of one object.
#[derive(Debug)]
#[non_exhaustive]
pub struct Cached<K> {
    /// The object.
    pub object: Arc<K>,
    /// What [`Hooks::attach`](super::Hooks::attach) made of this version.
    pub attachment: Option<Attachment>,
}

impl AnyInformer {
    /// The same informer, for code that does not know `K`.
    pub fn of<K>(informer: &Informer<K>) -> Self {
        Self(informer.running.clone())
    }

    /// A handle that does not keep it running.
    pub fn downgrade(&self) -> WeakInformer {
        WeakInformer(Arc::downgrade(&self.0))
    }

    /// A number that no other informer of this process has. A later informer has a higher one.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// A number between the [ids](Self::id) of the informers so far and of those to come.
    pub fn next_id() -> u64 {
        next_id()
    }

    /// The kind of its objects.
    pub fn kind(&self) -> &Kind {
        &self.0.spec.kind
    }

    /// Whether a transform rewrites its objects.
    pub fn has_transform(&self) -> bool {
        self.0.spec.storage.transform.is_some()
    }

    /// Gives it this [hook](super::Hooks::on_read), unless it has one from its factory.
    pub fn on_read(&self, hook: OnRead) {
        self.0.on_read.get_or_init(|| hook);
    }

    /// Says that a user cannot do without it. A missing kind is then a fault, even if it is optional to others.
    pub fn require(&self) {
        self.scopes().need.is_required.store(true, Relaxed);
    }

    /// The cached object, if this is an informer of `K` and can decode it. The cache need not be current.
    pub fn get<K: Object>(&self, key: &Key) -> Option<Cached<K>> {
        let store =
            Some(&self.0.shared.store).filter(|_| self.0.spec.rust_type == TypeId::of::<K>())?;
        let version = store.cache.read().get(key).ok()??.clone();
        let attachment = version.id.attachment.clone();
        Some(Cached { object: store.read(Found::of(&version)).ok()?, attachment })
    }

    /// The objects that cannot be decoded. It tries each that has never been read.
    pub fn unreadable(&self) -> Vec<Unreadable> {
        let store = &self.0.shared.store;
        let versions = Vec::from_iter(store.cache.read().readable(None).map(|(_, it)| it.clone()));
        versions.iter().for_each(|version| _ = store.check(version));
        store.cache.read().all_unreadable().values().cloned().collect()
    }

    /// The query that it was started with.
    pub fn query(&self) -> &Query {
        &self.0.spec.query
    }

    /// What each of its watches asks for.
    pub fn queries(&self) -> Vec<Query> {
        self.scopes().all().iter().map(|scope| self.0.query_of(scope)).collect()
    }

    /// The part of the cache that has the objects of this namespace, if it is watched.
    pub fn watched(&self, namespace: Option<&str>) -> Option<Watched> {
        Some(Watched { scope: self.scopes().of(namespace)?, shared: self.0.shared.clone() })
    }

    /// The state of each of its watches.
    pub fn reports(&self) -> Vec<ScopeReport> {
        self.scopes().reports()
    }

    /// As [`Informer::has_synced`].
    pub fn has_synced(&self) -> bool {
        self.scopes().has_synced()
    }

    /// As [`Informer::synced`], but it logs nothing.
    pub async fn synced(&self) {
        self.scopes().synced().await;
    }

    /// Whether it was started as [`triggers_only`](crate::InformerBuilder::triggers_only), and has been filled. Its
    /// failures then hold no reader back.
    pub fn may_lag(&self) -> bool {
        self.scopes().triggers_only && self.has_synced()
    }

    /// Whether nothing suggests that the cache is behind in this namespace. If it counts as behind, it now catches up.
    pub fn is_current(&self, namespace: Option<&str>) -> bool {
        self.scopes().of(namespace).is_some_and(|scope| scope.is_current())
    }

    /// If all its watches are failing and its cache is read, a wait for that to end.
    pub fn while_down(&self) -> Option<BoxFuture<'static, ()>> {
        self.wait_while(|scopes| !scopes.triggers_only && scopes.is_down())
    }

    /// If a watch works but its cache counts as behind, has that catch up, and returns a wait for it.
    pub fn while_behind(&self) -> Option<BoxFuture<'static, ()>> {
        self.wait_while(Scopes::must_catch_up)
    }

    /// The wait does not keep the informer running, and ends with it.
    fn wait_while(&self, is_unfit: fn(&Scopes) -> bool) -> Option<BoxFuture<'static, ()>> {
        let shared = is_unfit(self.scopes()).then(|| self.0.shared.clone())?;
        Some(async move { shared.scopes.wait_while(is_unfit).await }.boxed())
    }

    /// Calls `handler` with the key and type of each later event, and the resource version now in the cache.
    ///
    /// No object is decoded for it, so no event is of an unreadable one. It runs as those of [`Source::on_event`](crate::Source::on_event) do.
    pub fn on_event(
        &self,
        handler: impl Fn(&Key, EventType, Option<&str>) + Send + Sync + 'static,
    ) -> Registration {
        let shared = self.0.shared.clone();
        let handler = Handler::new(move |notification| {
            let key = &notification.key;
            let cache = shared.store.cache.read();
            let version = cache.version(key).map(|(_, it)| it.id.resource_version().to_owned());
            drop(cache);
            handler(key, notification.event.type_(), version.as_deref());
        });
        self.0.shared.dispatcher.add(&handler, Vec::new);
        Registration { running: self.0.clone(), handler, _timer: None }
    }

    /// Returns once the handlers have had the events of all that is in the cache.
    pub fn flush(&self) {
        self.0.shared.dispatcher.broadcast(|_| {});
    }

    fn scopes(&self) -> &Scopes {
        &self.0.shared.scopes
    }
}
