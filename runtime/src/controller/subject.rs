//! The objects that a controller's keys stand for.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::core::ObjectMeta;
use serde::Deserialize;
use watchkeep_client::Kind;
use watchkeep_informer::{Key, Object, Source, untyped::AnyInformer};

use super::{
    census::{Census, Counted},
    marks::Marks,
    metrics::Series,
};
use crate::{
    Writable,
    events::reference_to,
    status::{Status, only_status},
};

pub(super) struct Subject<Q> {
    pub kind: Kind,
    pub object_of: Box<dyn Fn(&Q) -> Key + Send + Sync>,
    look: Box<Look>,
    count: Box<dyn Fn(&Series) -> Census + Send + Sync>,
}

/// Shows an object's cached metadata, if there is any.
type Look = dyn Fn(&Key, &mut dyn FnMut(&ObjectMeta)) + Send + Sync;

impl<Q> Subject<Q> {
    pub fn of<K: Object>(
        source: Source<K>,
        object_of: impl Fn(&Q) -> Key + Send + Sync + 'static,
    ) -> Self {
        let (informer, filtered) = (AnyInformer::of(source.informer()), source.clone());
        Self {
            kind: informer.kind().clone(),
            object_of: Box::new(object_of),
            look: Box::new(move |key, look| {
                if let Some(cached) = informer.get::<K>(key).filter(|it| filtered.shows(&it.object))
                {
                    look(cached.object.meta());
                }
            }),
            count: Box::new(move |series| {
                Census::new(series, &source, false, |object| Counted::of(object.meta(), None))
            }),
        }
    }

    pub fn count_conditions_of<K: Writable>(&mut self, source: Source<K>) {
        self.count = Box::new(move |series| {
            Census::new(series, &source, true, |object| {
                let json = only_status(object).unwrap_or_default();
                let status = Status::deserialize(&json["status"]).unwrap_or_default();
                Counted::of(object.meta(), Some(&status))
            })
        });
    }

    fn read<T>(&self, key: &Q, read: impl Fn(&ObjectMeta) -> T) -> Option<T> {
        let mut found = None;
        (self.look)(&(self.object_of)(key), &mut |meta| found = Some(read(meta)));
        found
    }

    /// `None` if the object is not cached.
    pub fn marks(&self, key: &Q) -> Option<Marks> {
        self.read(key, Marks::of)
    }

    pub fn reference(&self, key: &Q) -> Option<ObjectReference> {
        self.read(key, |meta| reference_to(&self.kind, meta))
    }

    pub fn count(&self, series: &Series) -> Census {
        (self.count)(series)
    }

    /// Whether `name` is this kind as kubectl takes it, such as `Site`, `sites` or `sites.example.com`.
    pub fn is_called(&self, name: &str) -> bool {
        let (resource, (name, group)) =
            (&self.kind.resource, name.split_once('.').unwrap_or((name, "")));
        [&resource.kind, &resource.plural].iter().any(|ours| ours.eq_ignore_ascii_case(name))
            && (group.is_empty() || group == resource.group)
    }
}
