//! The informers that a controller reads: whether they are fit to be read, and which reads it has not declared.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock, Weak},
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::{Mutex, RwLock};
use prometheus::IntCounter;
use watchkeep_client::Kind;

use super::running::{Running, Shared, next_id};
use crate::{
    AnyInformer, CacheError,
    diagnostics::{Monitor, Scope, Scopes},
};

tokio::task_local! {
    static DECLARED: Arc<DeclaredReads>;
}

/// The informers that some code has said that it reads. A read of any other is counted, and logged once for each kind.
///
/// An informer that is younger than the call of [`start`](Self::start) could not be waited for. Its reads are
/// reported only if an index answers before the cache has been filled.
#[derive(Debug, Default)]
pub struct DeclaredReads {
    declared: RwLock<HashMap<u64, (Kind, Weak<Shared>)>>,
    started: OnceLock<Started>,
    logged: Mutex<HashSet<Kind>>,
}

#[derive(Debug)]
struct Started {
    first_younger_id: u64,
    undeclared: IntCounter,
}

impl DeclaredReads {
    /// Allows reads of `informer`.
    pub fn declare(&self, informer: &AnyInformer) {
        let mut declared = self.declared.write();
        declared.retain(|_, (_, shared)| shared.strong_count() > 0);
        declared
            .insert(informer.id(), (informer.kind().clone(), Arc::downgrade(&informer.0.shared)));
    }

    /// A kind whose cache must not be read now, and a wait for that to end, after which another may be in the way.
    ///
    /// That is any declared cache while it catches up, and one of `needs` while all its watches fail. Reads from any other
    /// failing watch return [`CacheError::Behind`].
    pub fn behind(&self, needs: &[Monitor]) -> Option<(Kind, BoxFuture<'static, ()>)> {
        let is_down = |scopes: &Scopes| !scopes.triggers_only && scopes.is_down();
        if let Some(down) = needs.iter().find(|need| is_down(need.0.scopes())).cloned() {
            let kind = down.kind().clone();
            return Some((kind, async move { down.0.scopes().wait_while(is_down).await }.boxed()));
        }
        let is_behind = |scopes: &Scopes| !scopes.stop.is_cancelled() && scopes.must_catch_up();
        self.declared.read().values().find_map(|(kind, shared)| {
            let shared = shared.upgrade().filter(|shared| is_behind(&shared.scopes))?;
            Some((kind.clone(), async move { shared.scopes.wait_while(is_behind).await }.boxed()))
        })
    }

    /// From now on, other reads are counted in `undeclared`.
    pub fn start(&self, undeclared: IntCounter) {
        self.started.get_or_init(|| Started { first_younger_id: next_id(), undeclared });
    }

    /// Runs `reader`, and checks its reads. Tasks that it spawns are not checked.
    pub fn check<F: Future>(self: Arc<Self>, reader: F) -> impl Future<Output = F::Output> {
        DECLARED.scope(self, reader)
    }
}

/// Why a read of this scope must fail, whatever the cache holds. Outside a sync, the last known state is still served.
pub(super) fn outdated<S: AsRef<Scope>>(scope: impl FnOnce() -> Option<S>) -> Option<CacheError> {
    DECLARED.try_with(|_| scope()?.as_ref().outdated()).ok().flatten()
}

/// Why a listing may lack objects of this scope.
pub(super) fn gap(scope: &Arc<Scope>) -> Option<CacheError> {
    scope.unlisted().or_else(|| outdated(|| Some(scope)))
}

pub(super) fn check(informer: &Running) {
    report(informer, || false);
}

/// For a read whose result cannot say that the cache has not been filled.
pub(super) fn check_unguarded(informer: &Running) {
    report(informer, || !informer.shared.scopes.has_synced());
}

fn report(informer: &Running, may_be_wrong: impl FnOnce() -> bool) {
    // Outside a sync there is nothing to check.
    let _ = DECLARED.try_with(|reads| {
        if let Some(Started { first_younger_id, undeclared }) = reads.started.get()
            && match informer.id < *first_younger_id {
                true => !reads.declared.read().contains_key(&informer.id),
                false => may_be_wrong(),
            }
        {
            undeclared.inc();
            let kind = &informer.spec.kind;
            if reads.logged.lock().insert(kind.clone()) {
                tracing::warn!(
                    informer = %kind,
                    "this sync reads an informer that its controller does not wait for: pass it to `reads`"
                );
            }
        }
    });
}
