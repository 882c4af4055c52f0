//! The informers that a controller reads: whether they are fit to be read, and which reads it has not declared.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use prometheus::IntCounter;
use watchkeep_client::Kind;
use watchkeep_informer::{
    Object, Source,
    untyped::{AnyInformer, Read, WeakInformer},
};

tokio::task_local! {
    static DECLARED: Arc<DeclaredReads>;
}

/// The informers that a controller has said that it reads. A read of any other is counted, and logged once for each kind.
///
/// An informer that is younger than the call of [`start`](Self::start) could not be waited for. Its reads are
/// reported only if an index answers before the cache has been filled.
#[derive(Default)]
pub(crate) struct DeclaredReads {
    declared: RwLock<HashMap<u64, WeakInformer>>,
    started: OnceLock<Started>,
    logged: Mutex<HashSet<Kind>>,
}

struct Started {
    first_younger_id: u64,
    undeclared: IntCounter,
}

impl DeclaredReads {
    pub fn declare(&self, informer: &AnyInformer) {
        // It may come from a factory of the author's own.
        informer.on_read(on_read);
        let mut declared = self.declared.write();
        declared.retain(|_, other| other.upgrade().is_some());
        declared.insert(informer.id(), informer.downgrade());
    }

    /// A kind whose cache must not be read now, and a wait for that to end, after which another may be in the way.
    ///
    /// That is any declared cache while it catches up, and one of `needs` while all its watches fail. Reads from any other
    /// failing watch return `CacheError::Behind`.
    pub fn behind(&self, needs: &[AnyInformer]) -> Option<(Kind, BoxFuture<'static, ()>)> {
        let down = needs.iter().find_map(|need| Some((need.while_down()?, need.kind().clone())));
        let (wait, kind) = down.or_else(|| {
            let declared = self.declared.read();
            let mut running = declared.values().filter_map(WeakInformer::upgrade);
            running.find_map(|informer| Some((informer.while_behind()?, informer.kind().clone())))
        })?;
        Some((kind, wait))
    }

    /// Each watch of an optional informer that is failing, with its error. A sync may be waiting for one.
    pub fn failing(&self, needs: &[AnyInformer]) -> Vec<String> {
        let declared = self.declared.read();
        let optional = declared.iter().filter(|(id, _)| needs.iter().all(|need| need.id() != **id));
        let watches = optional.filter_map(|(_, it)| it.upgrade()).flat_map(|it| it.reports());
        watches
            .filter_map(|watch| Some(format!("{}: {}", watch.what, watch.status.error()?)))
            .collect()
    }

    /// From now on, other reads are counted in `undeclared`.
    pub fn start(&self, undeclared: IntCounter) {
        self.started
            .get_or_init(|| Started { first_younger_id: AnyInformer::next_id(), undeclared });
    }

    /// Runs `sync`, and checks its reads. Tasks that it spawns are not checked.
    pub fn check<F: Future>(self: Arc<Self>, sync: F) -> impl Future<Output = F::Output> {
        DECLARED.scope(self, sync)
    }

    fn report(&self, read: Read) {
        let Some(Started { first_younger_id, undeclared }) = self.started.get() else { return };
        let is_undeclared = match read.id() < *first_younger_id {
            true => !self.declared.read().contains_key(&read.id()),
            false => read.may_mislead(),
        };
        if is_undeclared {
            undeclared.inc();
            if self.logged.lock().insert(read.kind().clone()) {
                tracing::warn!(
                    informer = %read.kind(),
                    "this sync reads an informer that its controller does not wait for: pass it to `reads`"
                );
            }
        }
    }
}

/// The informer of `source`, unless it is optional.
pub(crate) fn required<K: Object>(source: &Source<K>) -> Option<AnyInformer> {
    (!source.is_optional())
        .then(|| AnyInformer::of(source.informer()))
        .inspect(AnyInformer::require)
}

/// A sync must not act on what a failing watch has left. Outside a sync, the last known state is still served.
pub(super) fn on_read(read: Read) -> bool {
    DECLARED.try_with(|reads| reads.report(read)).is_ok()
}
