//! Carries out one step for one Watcher, and reports what went wrong.

use std::{error::Error as _, sync::Arc};

use futures::TryFutureExt;
use jiff::Timestamp;
use kube::core::{FinalizerExt, PartialObjectMeta};
use serde_json::json;
use watchkeep::{
    ApiError, Cx, Error, Informer, Key, Next, Result, Severity::Warning, Syncer,
    informer::Unreadable,
};

use super::{
    claim,
    flags::Flags,
    lifecycle::{self, FINALIZER},
    prefix::{self, REMEMBERED},
    route::{self, Problem, Route},
    selection::Selection,
    types::{State, VirtualService, Watcher},
};
use crate::resource::unreadable_and_deleted;

/// The original's, so that either can take over the other's status.
const FIELD_MANAGER: &str = "lifecycle-manager";

const STATUS_UPDATE: &str = "WatcherStatusUpdate";
const FINALIZER_ERROR: &str = "WatcherFinalizerErr";
const DELETION_ERROR: &str = "WatcherDeletionErr";
const GATEWAY_NOT_FOUND: &str = "WatcherGatewayNotFound";

pub struct Router {
    pub watchers: Informer<Watcher>,
    pub selection: Arc<Selection>,
    pub services: Informer<VirtualService>,
    pub flags: Flags,
}

impl Syncer for Router {
    async fn sync(&self, key: Key, cx: Cx) -> Result<Next> {
        let cached = self.watchers.get(&key);
        if let Some(deleted) = unreadable_and_deleted(&cached, FINALIZER) {
            self.unroute(&cx, &key, None).await?;
            cx.remove_finalizer(&deleted, FINALIZER).await?;
            return Ok(Next::Done);
        }
        // Absent may mean relabelled into another shard, so nothing is cleaned up here.
        let Some(watcher) = cached? else { return Ok(Next::Done) };
        // A failed clean-up records its own Event.
        let mut is_recorded = false;
        let clean_up = self.clean_up(&cx, &watcher).inspect_err(|_| is_recorded = true);
        let live = match cx.with_finalizer(&watcher, FINALIZER, clean_up).await {
            Err(error) if !is_recorded => return Err(warn(&cx, &watcher, FINALIZER_ERROR, error)),
            live => live?,
        };
        // Each write to the Watcher triggers the sync that takes the next step.
        if live.is_none() || !watcher.has_finalizer(FINALIZER) {
            return Ok(Next::Done);
        }
        if lifecycle::must_begin(&watcher) {
            set_state(&cx, &watcher, State::Processing).await?;
        } else if let Err(error) = self.route(&cx, &watcher).await {
            return fail(&cx, &watcher, error).await;
        } else if set_state(&cx, &watcher, State::Ready).await?.is_some() {
            return Ok(Next::After(self.flags.watcher_requeue_success_interval));
        }
        Ok(Next::Done)
    }
}

impl Router {
    async fn route(&self, cx: &Cx, watcher: &Watcher) -> Result<()> {
        let route = Route::of(watcher, &self.flags)?;
        let gateways = self.selection.gateways(watcher, &route.selector)?;
        let stored = cx.track(&self.services, &route::location(&Key::of(watcher), &self.flags))?;
        let (wanted, version) = route.virtual_service(&gateways, stored.as_deref())?;
        if self.flags.watcher_route_version.is_none()
            && version != prefix::remembered(&watcher.metadata)
        {
            let metadata =
                json!({"uid": watcher.metadata.uid, "annotations": {REMEMBERED: version}});
            cx.patch(watcher, &json!({"metadata": metadata})).await?;
        }
        // `children_of` cannot do this. Its apply would keep what others add to the spec, and it would not know
        // the original's routes, which have no owner reference and are told by their shape.
        let (verb, written) = match stored {
            None => ("create", cx.create(&wanted).await),
            Some(stored) => ("update", cx.update(&stored, |stored| *stored = wanted).await),
        };
        written.map_err(|e| Error::from(e).context(format!("failed to {verb} virtual service")))?;
        Ok(())
    }

    async fn clean_up(&self, cx: &Cx, watcher: &Arc<Watcher>) -> Result<()> {
        let Some(watcher) = set_state(cx, watcher, State::Deleting).await? else { return Ok(()) };
        let deleted = self.unroute(cx, &Key::of(&*watcher), route::manager(&watcher)).await;
        deleted.map_err(|error| warn(cx, &watcher, DELETION_ERROR, error))
    }

    async fn unroute(&self, cx: &Cx, watcher: &Key, manager: Option<&str>) -> Result<(), ApiError> {
        // Live, as the cache may lag a create. Metadata first, so that no spec can block the deletion of a marked route.
        let at = route::location(watcher, &self.flags);
        let Some(service) = cx.get::<PartialObjectMeta<VirtualService>>(&at).await? else {
            return Ok(());
        };
        let mut owner = claim::named_owner(&service.metadata);
        if owner.is_none() {
            owner = match cx.get::<VirtualService>(&at).await {
                Ok(whole) => whole
                    .and_then(|it| claim::owner(&it.metadata, &it.spec().ok()?, watcher, manager)),
                Err(error) if error.source().is_some_and(|cause| cause.is::<Unreadable>()) => None,
                Err(error) => return Err(error),
            };
        }
        if owner.as_ref() == Some(watcher) { cx.delete(&service).await } else { Ok(()) }
    }
}

/// Returns the Watcher as it now is, or `None` if it is gone.
async fn set_state(cx: &Cx, watcher: &Arc<Watcher>, state: State) -> Result<Option<Arc<Watcher>>> {
    let Some(status) = lifecycle::status(watcher, state, Timestamp::now()) else {
        return Ok(Some(watcher.clone()));
    };
    match cx.as_manager(FIELD_MANAGER).apply_status(watcher, &status).await {
        Ok(written) => Ok(Some(Arc::new(written))),
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) => Err(warn(cx, watcher, STATUS_UPDATE, error)),
    }
}

/// Shows why there is no route, in the state and in Events, and fails the sync.
async fn fail(cx: &Cx, watcher: &Arc<Watcher>, error: Error) -> Result<Next> {
    if lost_a_race(&error) {
        return Err(error);
    }
    if let Some(Problem::NoGateway(_)) = error.find() {
        let message = "Watcher: Gateway for the VirtualService not found";
        cx.record(watcher, Warning, GATEWAY_NOT_FOUND, message);
    }
    match set_state(cx, watcher, State::Error).await {
        Ok(None) => return Ok(Next::Done),
        Ok(Some(_)) => {}
        Err(second) => tracing::warn!(error = second.to_string(), "failed to set the state Error"),
    }
    Err(warn(cx, watcher, STATUS_UPDATE, error))
}

/// Records `error` as an Event, unless it is routine, and hands it back.
fn warn(cx: &Cx, watcher: &Watcher, reason: &str, error: impl Into<Error>) -> Error {
    let error = error.into();
    if !lost_a_race(&error) {
        cx.record(watcher, Warning, reason, error.to_string());
    }
    error
}

/// The cache was behind. The retry will know better, so nobody needs to be told.
fn lost_a_race(error: &Error) -> bool {
    error.is_conflict() || error.find().is_some_and(ApiError::is_already_exists)
}
