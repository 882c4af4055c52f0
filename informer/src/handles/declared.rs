//! Finds reads of informers that a controller has not declared, and so does not wait for.

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};

use parking_lot::{Mutex, RwLock};
use prometheus::IntCounter;
use watchkeep_client::Kind;

use super::running::{Running, next_id};
use crate::AnyInformer;

tokio::task_local! {
    static DECLARED: Arc<DeclaredReads>;
}

/// The informers that some code has said that it reads. A read of any other is counted, and logged once for each kind.
///
/// An informer that is younger than the call of [`start`](Self::start) could not be waited for. Its reads are
/// reported only if an index answers before the cache has been filled.
#[derive(Debug, Default)]
pub struct DeclaredReads {
    declared: RwLock<HashSet<u64>>,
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
        if self.started.get().is_none_or(|started| informer.id() < started.first_younger_id) {
            self.declared.write().insert(informer.id());
        }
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
            && !reads.declared.read().contains(&informer.id)
            && (informer.id < *first_younger_id || may_be_wrong())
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
