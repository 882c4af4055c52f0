//! A controller's declared finalizers.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::core::{FinalizerExt, ObjectMeta, PartialObjectMeta};
use watchkeep_informer::{Key, Selector, Source, untyped::AnyInformer};

use super::ObjectCx;
use crate::{
    CleanUp, Result, Writable,
    controller::run::{Environment, Spec},
    status::Progress,
};

type CleanUpFn<K> =
    Box<dyn Fn(Arc<K>, ObjectCx<K>) -> BoxFuture<'static, Result<CleanUp>> + Send + Sync>;

pub(super) struct Finalizers<K> {
    all: Vec<(String, CleanUpFn<K>)>,
    /// The metadata of the objects that the primary informer would have without its selectors.
    unselected: Vec<AnyInformer>,
    shard: Selector,
}

impl<K> Default for Finalizers<K> {
    fn default() -> Self {
        Self { all: Vec::new(), unselected: Vec::new(), shard: Selector::default() }
    }
}

fn awaits<'a>(meta: &ObjectMeta, mut finalizers: impl Iterator<Item = &'a String>) -> bool {
    let is_on_it = |name| meta.finalizers.iter().flatten().any(|other| other == name);
    meta.deletion_timestamp.is_some() && finalizers.any(is_on_it)
}

impl<K: Writable<DynamicType = ()>> Finalizers<K> {
    pub fn add(
        &mut self,
        name: &str,
        clean_up: impl Fn(Arc<K>, ObjectCx<K>) -> BoxFuture<'static, Result<CleanUp>>
        + Send
        + Sync
        + 'static,
    ) {
        self.all.push((name.into(), Box::new(clean_up)));
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.all.iter().map(|(name, _)| name)
    }

    /// Queues each object that waits for one of these finalizers, whatever the selectors and filters of `source` say.
    pub fn watch_for_deletes(
        &mut self,
        source: &Source<K>,
        spec: &mut Spec<Key>,
        at: &Environment,
    ) {
        if self.all.is_empty() {
            return;
        }
        let names = Vec::from_iter(self.names().cloned());
        let awaits_us = move |meta: &ObjectMeta| awaits(meta, names.iter());
        // Only the start of the wait counts, as the later changes include our own reports.
        let is_news = |_: &K, _: &K| false;
        let awaited = source.informer().only({
            let awaits_us = awaits_us.clone();
            move |object| awaits_us(object.meta())
        });
        spec.watches.push(spec.feed.watch(awaited.when(is_news), |event| [event.key()]));

        for query in AnyInformer::of(source.informer()).queries() {
            if query.clone().labels(at.shard.clone()) == query {
                self.shard = at.shard.clone();
            }
            let all = query.by_name_alone().labels(self.shard.clone());
            if all == query {
                continue;
            }
            let informer = at.cluster.informers().of::<PartialObjectMeta<K>>().matching(all);
            // An annotation can hold a whole object.
            let informer = informer.transform(|object| object.metadata.annotations = None);
            let (informer, awaits_us) = (informer.triggers_only().start(), awaits_us.clone());
            let awaited = informer.only(move |object| awaits_us(&object.metadata));
            spec.watches.push(spec.feed.watch(awaited.when(|_, _| false), |event| [event.key()]));
            self.unselected.push(AnyInformer::of(&informer));
        }
    }

    /// An object that the primary cache lacks, if it waits for one of these finalizers.
    pub async fn deleted_out_of_sight(
        &self,
        key: &Key,
        cx: &ObjectCx<K>,
    ) -> Result<Option<Arc<K>>> {
        let is_ours = |meta: &ObjectMeta| awaits(meta, self.names()) && self.shard.selects(meta);
        let mut cached =
            self.unselected.iter().filter_map(|all| all.get::<PartialObjectMeta<K>>(key));
        if !cached.any(|cached| is_ours(&cached.object.metadata)) {
            return Ok(None);
        }
        Ok(cx.get::<K>(key).await?.filter(|object| is_ours(object.meta())).map(Arc::new))
    }

    /// `None` if the object has gone.
    pub async fn add_to(&self, mut object: Arc<K>, cx: &ObjectCx<K>) -> Result<Option<Arc<K>>> {
        for name in self.names() {
            let Some(held) = cx.add_finalizer(&object, name).await? else { return Ok(None) };
            object = held;
        }
        Ok(Some(object))
    }

    /// The status is written only while a clean-up is holding the object.
    pub async fn clean_up(&self, object: &Arc<K>, cx: &ObjectCx<K>) -> Result<()> {
        for (name, clean_up) in self.all.iter().filter(|(name, _)| object.has_finalizer(name)) {
            cx.report_on(Some(object));
            let progress = clean_up(object.clone(), cx.clone()).await?;
            cx.with_clean_up(object, name, async { Ok(progress) }).await?;
            if progress != CleanUp::Done {
                let waiting = match cx.progress_of_children().cause() {
                    Some((_, child)) => Progress::reconciling("CleaningUp", child),
                    None => Progress::reconciling(
                        "CleaningUp",
                        &format!("The clean-up for {name} has not ended"),
                    ),
                };
                cx.draft.lock().progress.get_or_insert(waiting);
                return Ok(());
            }
        }
        cx.report_on(None);
        Ok(())
    }
}
