use std::{
    any::{Any, TypeId},
    fmt,
    sync::Arc,
};

use kube::core::{DynamicObject, TypeMeta};

use crate::{
    Informer, Informers, NamespacedInformer, Object, Query, codec::Decoder, decode::parse,
    hub::Subject, kind::Kind,
};

type Transform<K> = Box<dyn Fn(&mut K) + Send + Sync>;

/// Describes an informer. Made by [`Informers::of`].
#[must_use = "nothing is watched until `start` is called"]
pub struct InformerBuilder<K> {
    factory: Informers,
    subject: Subject,
    transform: Option<Transform<K>>,
    shareable: bool,
}

impl<K: Object> InformerBuilder<K> {
    pub(crate) fn new(factory: Informers, kind: Kind) -> Self {
        let (rust_type, query) = (TypeId::of::<K>(), Query::all());
        let subject = Subject {
            kind,
            rust_type,
            query,
            managed_fields: false,
            compact: false,
            transform: None,
        };
        Self { factory, subject, transform: None, shareable: true }
    }

    /// Watches only these objects. One that stops matching arrives as a delete. Default: all.
    pub fn matching(mut self, query: Query) -> Self {
        self.subject.query = query;
        self
    }

    /// Keeps `metadata.managedFields`, which is skipped by default.
    pub fn with_managed_fields(mut self) -> Self {
        self.subject.managed_fields = true;
        self
    }

    /// Keeps each object as compressed JSON and decodes it on every read, trading CPU for memory.
    ///
    /// Reads, indexes and events work as before. Choose it for many objects that are seldom read:
    ///
    /// - Each [`get`](Informer::get) decodes a copy, and [`list`](Informer::list) holds a copy of every
    ///   object at once. Prefer an index or a subscription.
    /// - Indexes and handlers share one decoding of an arriving object. The old version in an update, a
    ///   resync, a late subscriber and a stream each cost one more.
    /// - A complete list enters the cache object by object, deletes first, and not in one step.
    /// - A [`transform`](Self::transform) saves no memory. It runs on each decoding, so it must give
    ///   the same result each time.
    pub fn compact(mut self) -> Self {
        self.subject.compact = true;
        self
    }

    /// Rewrites each object once, before anything sees it; usually to drop what is not needed.
    ///
    /// It must leave the name and namespace alone. If it panics, the object counts as unreadable. An
    /// informer whose transform captures variables is not shared, as they might differ. A second call
    /// replaces the first.
    pub fn transform<F: Fn(&mut K) + Send + Sync + 'static>(mut self, transform: F) -> Self {
        self.shareable = size_of::<F>() == 0;
        self.subject.transform = Some(TypeId::of::<F>());
        self.transform = Some(Box::new(transform));
        self
    }

    /// Starts the informer, or returns the running one that was described in the same way.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(self) -> Informer<K> {
        let scope = self.subject.query.namespace.clone();
        let decoder = decoder(&self.subject.kind, self.transform);
        let informer = Informer::new(self.factory.obtain(self.subject, decoder, self.shareable));
        informer.hub().set_scopes([scope].into());
        informer
    }

    /// Starts an informer with a watch in each of these namespaces, in place of the query's own.
    ///
    /// Use it where rights are granted by namespace. It is never shared, as the set can change.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start_in(
        self,
        namespaces: impl IntoIterator<Item = impl Into<String>>,
    ) -> NamespacedInformer<K> {
        let decoder = decoder(&self.subject.kind, self.transform);
        let owner = self.factory.obtain(self.subject, decoder, false);
        let informer = NamespacedInformer(Informer::new(owner));
        informer.set_namespaces(namespaces);
        informer
    }
}

fn decoder<K: Object>(kind: &Kind, transform: Option<Transform<K>>) -> Decoder {
    let resource = &kind.resource;
    let types = TypeMeta { api_version: resource.api_version.clone(), kind: resource.kind.clone() };
    Box::new(move |json| {
        let mut object: K = parse(json)?;
        // Built-in kinds name their type in a watch but not in a list.
        if let Some(dynamic) = (&mut object as &mut dyn Any).downcast_mut::<DynamicObject>() {
            dynamic.types.get_or_insert_with(|| types.clone());
        }
        if let Some(transform) = &transform {
            transform(&mut object);
        }
        Ok(Arc::new(object))
    })
}

impl<K> fmt::Debug for InformerBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Subject { kind, query, .. } = &self.subject;
        f.debug_struct("InformerBuilder").field("kind", kind).field("query", query).finish()
    }
}
