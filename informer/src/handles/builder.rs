use std::{
    any::{Any, TypeId},
    sync::Arc,
};

use kube::core::{ApiResource, DynamicObject, TypeMeta};
use watchkeep_client::Kind;

use super::{
    factory::{Factory, Informers},
    informer::{Informer, NamespacedInformer},
    running::Spec,
};
use crate::{Object, Query, store::Decoder};

type Transform<K> = Box<dyn Fn(&mut K) + Send + Sync>;

/// Describes an informer. Made by [`Informers::of`].
#[derive(derive_more::Debug)]
#[debug("InformerBuilder({}, {})", spec.kind, spec.query)]
#[must_use = "nothing is watched until `start` is called"]
pub struct InformerBuilder<K> {
    factory: Arc<Factory>,
    spec: Spec,
    transform: Option<Transform<K>>,
    shareable: bool,
}

impl Informers {
    /// Describes an informer of `K`. With `PartialObjectMeta<K>`, the server sends metadata only.
    pub fn of<K: Object<DynamicType = ()>>(&self) -> InformerBuilder<K> {
        InformerBuilder::new(self.0.clone(), Kind::of::<K>(&()))
    }

    /// Describes an informer of a kind that is known only at run time.
    pub fn dynamic(&self, resource: &ApiResource) -> InformerBuilder<DynamicObject> {
        InformerBuilder::new(self.0.clone(), Kind::of::<DynamicObject>(resource))
    }
}

impl Factory {
    /// As [`Informers::dynamic`], for a kind whose scope discovery has told.
    pub fn discovered(informers: &Informers, kind: Kind) -> InformerBuilder<DynamicObject> {
        InformerBuilder::new(informers.0.clone(), kind)
    }
}

impl<K: Object> InformerBuilder<K> {
    fn new(factory: Arc<Factory>, kind: Kind) -> Self {
        let (query, storage) = Default::default();
        let spec =
            Spec { kind, rust_type: TypeId::of::<K>(), query, storage, triggers_only: false };
        Self { factory, spec, transform: None, shareable: true }
    }

    /// Watches only the objects that match `query`, by default all. One that stops matching arrives as a delete. If it
    /// is called several times, all the selectors apply, and the last namespace wins.
    pub fn matching(mut self, query: Query) -> Self {
        self.spec.query = self.spec.query.and(query);
        self
    }

    /// Keeps `metadata.managedFields`, which is skipped by default.
    pub fn with_managed_fields(mut self) -> Self {
        self.spec.storage.managed_fields = true;
        self
    }

    /// Changes nothing, as every cache keeps its objects compressed.
    pub fn compact(self) -> Self {
        self
    }

    /// Says that no sync acts on what this cache holds: its events only queue keys, and the sync reads from the server.
    ///
    /// A controller then waits for its first list alone. It does not pause while the watch fails, and a new leader does
    /// not wait for the cache to catch up.
    pub fn triggers_only(mut self) -> Self {
        self.spec.triggers_only = true;
        self
    }

    /// Rewrites each object once, before anything sees it; usually to drop what is not needed.
    ///
    /// The cache then keeps only the result, decoded. That takes more memory than the whole object compressed, unless
    /// the transform drops most of it.
    ///
    /// It must leave the name and namespace alone. The finalizers and the deletion timestamp are put back
    /// afterwards, since a write that lacked them would erase other controllers' finalizers.
    ///
    /// If it panics, the object counts as unreadable. An informer whose transform captures variables is never shared,
    /// because two callers' values might differ. A second call replaces the first.
    pub fn transform<F: Fn(&mut K) + Send + Sync + 'static>(mut self, transform: F) -> Self {
        self.shareable = size_of::<F>() == 0;
        self.spec.storage.transform = Some(TypeId::of::<F>());
        self.transform = Some(Box::new(transform));
        self
    }

    /// Starts the informer, or returns a running one with the same type, query and options.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(self) -> Informer<K> {
        let scopes = self.factory.namespaces(&self.spec.kind, &self.spec.query);
        let encoding = self.factory.encoding::<K>(&self.spec.kind);
        let decoder = decoder(&self.spec.kind, self.transform);
        let informer =
            Informer::new(self.factory.obtain(self.spec, encoding, decoder, self.shareable));
        informer.running.set_scopes(scopes);
        informer
    }

    /// Starts an informer with one watch in each of these namespaces, ignoring the query's namespace. Use it where RBAC
    /// rights are granted per namespace. It is never shared, because its namespaces can change.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start_in(
        self,
        namespaces: impl IntoIterator<Item = impl Into<String>>,
    ) -> NamespacedInformer<K> {
        let encoding = self.factory.encoding::<K>(&self.spec.kind);
        let decoder = decoder(&self.spec.kind, self.transform);
        let running = self.factory.obtain(self.spec, encoding, decoder, false);
        let informer = NamespacedInformer(Informer::new(running));
        informer.set_namespaces(namespaces);
        informer
    }
}

fn decoder<K: Object>(kind: &Kind, transform: Option<Transform<K>>) -> Decoder {
    let resource = &kind.resource;
    let types = TypeMeta { api_version: resource.api_version.clone(), kind: resource.kind.clone() };
    Box::new(move |encoded| {
        let mut object: K = encoded.decode()?;
        // Objects of built-in kinds have `apiVersion` and `kind` in a watch, but not in a list.
        if let Some(dynamic) = (&mut object as &mut dyn Any).downcast_mut::<DynamicObject>() {
            dynamic.types.get_or_insert_with(|| types.clone());
        }
        if let Some(transform) = &transform {
            let meta = object.meta();
            let kept = (meta.finalizers.clone(), meta.deletion_timestamp.clone());
            transform(&mut object);
            let meta = object.meta_mut();
            (meta.finalizers, meta.deletion_timestamp) = kept;
        }
        Ok(Arc::new(object))
    })
}
