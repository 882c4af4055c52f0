//! The sync of an object: a sync of its key that reads the object, keeps its finalizers and reports its status.

mod context;
mod finalizers;
mod report;

use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use watchkeep_client::Kind;
use watchkeep_informer::{CacheError, Key, Source};

pub use self::context::ObjectCx;
use self::{
    context::{Draft, Subject},
    finalizers::Finalizers,
    report::Reporter,
};
use super::{
    Controller, KeepsStatus, Next, Primary, Runnable,
    builder::shared,
    marks::Marks,
    run::{Environment, Spec},
    sync::{SyncFn, Syncing},
};
use crate::{CleanUp, Result, Writable, status::Progress};

/// A [`Controller`] that has been given a finalizer or told whether to keep the status. Finish it with
/// [`sync_object`](Self::sync_object).
#[derive(derive_more::Debug)]
#[debug("ObjectController({:?})", spec.name)]
#[must_use = "finish it with `sync_object`, and add that to a manager"]
pub struct ObjectController<K> {
    spec: Spec<Key>,
    source: Source<K>,
    finalizers: Finalizers<K>,
}

/// # The sync of an object
impl<K: Writable<DynamicType = ()>> Controller<Key, Primary<K>> {
    /// Finishes the controller with a closure that is given the object, usually `async move |site, cx| { ... }`.
    ///
    /// It is called only for an object that exists, passes the source's filters, and is neither paused nor being
    /// deleted. Otherwise it is as [`sync`](Self::sync).
    ///
    /// If the kind's CRD was [added](crate::Manager::add_crd) and has a status, then after each call the conditions
    /// `Ready`, `Reconciling` and `Stalled` and `status.observedGeneration` are written if they have changed. They
    /// follow the result, the [health](crate::status::health) of the children that were applied, and what the closure has
    /// told its [`ObjectCx`].
    ///
    /// ```no_run
    /// # use {k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap as Site}, watchkeep::*};
    /// # fn deployment_for(_: &Site) -> Deployment { Deployment::default() }
    /// # fn example(sites: Informer<Site>, deployments: Informer<Deployment>) -> Runnable {
    /// Controller::named("site").reconciles(&sites).owns(&deployments).sync_object(async |site, cx| {
    ///     cx.children_of(&site).apply(&deployment_for(&site)).await?;
    ///     Ok(Next::Done)
    /// })
    /// # }
    /// ```
    pub fn sync_object<F, Fut>(self, sync: F) -> Runnable
    where
        F: AsyncFn(Arc<K>, ObjectCx<K>) -> Result<Next> + FnOnce(Arc<K>, ObjectCx<K>) -> Fut,
        F: Clone + Send + 'static,
        Fut: Future<Output = Result<Next>> + Send + 'static,
    {
        self.of_objects().sync_object(sync)
    }

    /// See [`ObjectController::finalizer`]. Call it after the triggers and policies.
    pub fn finalizer<F, Fut, R>(self, name: &str, clean_up: F) -> ObjectController<K>
    where
        F: AsyncFn(Arc<K>, ObjectCx<K>) -> Result<R> + FnOnce(Arc<K>, ObjectCx<K>) -> Fut,
        F: Clone + Send + 'static,
        Fut: Future<Output = Result<R>> + Send + 'static,
        R: Into<CleanUp> + 'static,
    {
        self.of_objects().finalizer(name, clean_up)
    }

    /// See [`ObjectController::keeps_status`]. Call it after the triggers and policies.
    pub fn keeps_status(self, keeps: bool) -> ObjectController<K> {
        self.of_objects().keeps_status(keeps)
    }

    fn of_objects(self) -> ObjectController<K> {
        let (mut spec, source, finalizers) =
            (self.spec, self.primary.source, Finalizers::default());
        spec.rights.keeps_status = KeepsStatus::ByDefault;
        ObjectController { spec, source, finalizers }
    }
}

impl<K: Writable<DynamicType = ()>> ObjectController<K> {
    /// Adds this finalizer to each object before its sync, and removes it once `clean_up` has succeeded after a delete.
    ///
    /// `clean_up` returns `Ok(())`, or a [`CleanUp`] if it may have to wait. It must be safe to repeat. Several
    /// clean-ups run one after the other, in the order of these calls. The right to `patch` the objects is implied.
    ///
    /// It runs even for an object that is paused, or that has left the informer's selectors or filters, but not for one
    /// in another [shard](crate::ManagerBuilder::shard). For that, an informer with selectors is joined by a watch
    /// of the metadata of all objects. So programs that divide a kind in any other way need different finalizers.
    pub fn finalizer<F, Fut, R>(mut self, name: &str, clean_up: F) -> Self
    where
        F: AsyncFn(Arc<K>, ObjectCx<K>) -> Result<R> + FnOnce(Arc<K>, ObjectCx<K>) -> Fut,
        F: Clone + Send + 'static,
        Fut: Future<Output = Result<R>> + Send + 'static,
        R: Into<CleanUp> + 'static,
    {
        let clean_up = shared(clean_up);
        self.finalizers.add(name, move |object, cx| {
            clean_up(object, cx).map(|outcome| outcome.map(Into::into)).boxed()
        });
        self.spec.rights.has_finalizer = true;
        self
    }

    /// Whether this controller keeps the objects' status. By default it does if their CRD was
    /// [added](crate::Manager::add_crd) and has a status.
    ///
    /// Pass `true` if the CRD is installed in another way, and `false` for a second controller of the same objects.
    pub fn keeps_status(mut self, keeps: bool) -> Self {
        self.spec.rights.keeps_status = if keeps { KeepsStatus::Yes } else { KeepsStatus::No };
        self
    }

    /// See [`Controller::sync_object`].
    pub fn sync_object<F, Fut>(self, sync: F) -> Runnable
    where
        F: AsyncFn(Arc<K>, ObjectCx<K>) -> Result<Next> + FnOnce(Arc<K>, ObjectCx<K>) -> Fut,
        F: Clone + Send + 'static,
        Fut: Future<Output = Result<Next>> + Send + 'static,
    {
        let Self { spec, source, mut finalizers } = self;
        let (keeps_status, sync) = (spec.rights.keeps_status, shared(sync));
        Runnable::new(spec, move |spec, environment: &Environment| -> SyncFn<Key> {
            let keeps_status = match keeps_status {
                KeepsStatus::ByDefault => {
                    environment.own_statuses.contains(&Kind::of::<K>(&()).to_string())
                }
                told => told == KeepsStatus::Yes,
            };
            finalizers.watch_for_deletes(&source, spec, environment);
            spec.syncs_paused_keys = true;
            if let Some(subject) = spec.subject.as_mut().filter(|_| keeps_status) {
                subject.count_conditions_of(source.clone());
            }
            let (reporter, finalizers) =
                (Arc::new(Reporter::new(keeps_status)), Arc::new(finalizers));
            let sync = Arc::new((source, sync));
            Box::new(move |key, cx| {
                cx.judge_children();
                let cx = ObjectCx { cx, draft: Arc::new(Mutex::new(Draft::default())) };
                let (sync, finalizers, report) =
                    (sync.clone(), finalizers.clone(), reporter.of(&cx));
                let sync = async move {
                    let (source, sync) = &*sync;
                    match live_object(source, &finalizers, &key, &cx).await? {
                        Some(object) => sync(object, cx).await,
                        None => Ok(Next::Done),
                    }
                };
                Syncing { sync: sync.boxed(), report: Some(report) }
            })
        })
    }
}

/// Deals with an object that is gone, unreadable, paused or being deleted, and returns any other with its finalizers.
async fn live_object<K: Writable<DynamicType = ()>>(
    source: &Source<K>,
    finalizers: &Finalizers<K>,
    key: &Key,
    cx: &ObjectCx<K>,
) -> Result<Option<Arc<K>>> {
    let object = match source.informer().get(key) {
        Ok(Some(object)) => object,
        Ok(None) => match finalizers.deleted_out_of_sight(key, cx).await? {
            Some(object) => object,
            None => return Ok(None),
        },
        Err(error) => {
            if let CacheError::Unreadable(object) = &error {
                cx.draft.lock().subject = Some(Subject::Unreadable(object.clone()));
            }
            return Err(error.into());
        }
    };
    if object.meta().deletion_timestamp.is_some() {
        return finalizers.clean_up(&object, cx).await.map(|()| None);
    }
    if !source.shows(&object) {
        return Ok(None);
    }
    cx.report_on(Some(&object));
    if Marks::of(object.meta()).is_paused {
        cx.draft.lock().progress = Some(Progress::Paused);
        return Ok(None);
    }
    let object = finalizers.add_to(object, cx).await?;
    cx.report_on(object.as_ref());
    Ok(object)
}
