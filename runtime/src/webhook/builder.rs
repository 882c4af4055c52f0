use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde_json::{Value, to_value};
use watchkeep_client::{Kind, Object};
use watchkeep_informer::{Source, untyped::AnyInformer};

use super::{
    failure::{Failure, decode},
    request::Request,
    review::{Operation, Review, Verdict},
};
use crate::{
    Addressable, Result, Writable,
    caches::required,
    controller::call_once,
    edit::{carry_over, view},
};

type Handler =
    Box<dyn Fn(Arc<Request>) -> BoxFuture<'static, Result<Verdict, Failure>> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Mutating,
    Validating,
}

impl Phase {
    pub fn path(self, name: &str) -> String {
        match self {
            Self::Mutating => format!("/mutate/{name}"),
            Self::Validating => format!("/validate/{name}"),
        }
    }
}

/// An admission webhook for one kind. Pass it to [`Manager::add_webhook`](crate::Manager::add_webhook).
///
/// Its closure is cloned for each request, as a [sync's](crate::Controller::sync) is. If it fails, panics or is
/// late, or the object cannot be decoded, that request alone is refused, with the cause.
#[derive(derive_more::Debug)]
#[debug("Webhook({:?})", self.path())]
#[must_use = "add it to a manager"]
pub struct Webhook {
    pub(super) name: String,
    pub(super) phase: Phase,
    pub(super) kind: Kind,
    pub(super) operations: Vec<Operation>,
    /// Whether its author has asked for updates, and so answers for what a patch does to them.
    pub(super) names_operations: bool,
    pub(super) timeout: Duration,
    pub(super) fails_open: bool,
    pub(super) needs: Vec<AnyInformer>,
    pub(super) handler: Handler,
}

impl Webhook {
    /// Checks each object before it is stored, as in `async |site: Site, review| { ... }`.
    ///
    /// The name is lower-case letters, digits and `-`. In a delete, the object is the stored one.
    pub fn validating<K, F>(
        name: &str,
        check: impl AsyncFn(K, Review<K>) -> Result<()>
        + FnOnce(K, Review<K>) -> F
        + Clone
        + Send
        + 'static,
    ) -> Self
    where
        K: Object + Addressable<()>,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self::new::<K, _>(name, Phase::Validating, async move |request, kind| {
            let (object, review) = request.open::<K>(&kind)?;
            call_once(check, object, review.clone())
                .await
                .map_err(|error| Failure::of(&kind, error))?;
            Ok(std::mem::take(&mut *review.0.verdict.lock()))
        })
    }

    /// Changes each object before it is validated: the closure returns it as it should be.
    ///
    /// Only what the closure changed is patched, so the fields that `K` does not model survive, as in
    /// [`Cx::update`](crate::Cx::update). It may be called twice for one request, if a later webhook changes the object.
    ///
    /// In an update, the patch is used only if it changes nothing but labels, annotations and fields that the update
    /// changes. Any other field may be immutable. [`on`](Self::on) lifts this rule.
    pub fn mutating<K, F>(
        name: &str,
        edit: impl AsyncFn(K, Review<K>) -> Result<K>
        + FnOnce(K, Review<K>) -> F
        + Clone
        + Send
        + 'static,
    ) -> Self
    where
        K: Writable + Addressable<()>,
        F: Future<Output = Result<K>> + Send + 'static,
    {
        Self::new::<K, _>(name, Phase::Mutating, async move |request, kind| {
            let (object, review) = request.open::<K>(&kind)?;
            let before = to_value(&object).map_err(|error| Failure::of(&kind, error))?;
            let after = call_once(edit, object, review.clone())
                .await
                .and_then(|edited| Ok(to_value(edited)?));
            let after = after.map_err(|error| Failure::of(&kind, error))?;
            let mut verdict = std::mem::take(&mut *review.0.verdict.lock());
            if let Some(sent) = request.object.as_ref().filter(|_| before != after) {
                let sent: Value = decode(&kind, "object", &**sent)?;
                let edited = carry_over(view::<K>, &sent, &before, &after);
                let edited = edited.map_err(|unclear| Failure::Error(unclear.to_string()))?;
                verdict.patch = json_patch::diff(&sent, &edited);
            }
            Ok(verdict)
        })
    }

    fn new<K, F>(
        name: &str,
        phase: Phase,
        handle: impl FnOnce(Arc<Request>, Kind) -> F + Clone + Send + 'static,
    ) -> Self
    where
        K: Addressable<()>,
        F: Future<Output = Result<Verdict, Failure>> + Send + 'static,
    {
        // With the lock, the closure does not have to be `Sync`.
        let handle = Mutex::new(handle);
        Self {
            name: name.into(),
            phase,
            kind: Kind::of::<K>(&()),
            operations: vec![Operation::Create, Operation::Update],
            names_operations: false,
            timeout: Duration::from_secs(10),
            fails_open: false,
            needs: Vec::new(),
            handler: Box::new(move |request| {
                let handle = handle.lock().clone();
                handle(request, Kind::of::<K>(&())).boxed()
            }),
        }
    }

    /// The operations that it is called for. Default: create and update.
    ///
    /// A mutation that names updates here may change any field in them, so it must leave immutable ones alone.
    pub fn on(self, operations: impl IntoIterator<Item = Operation>) -> Self {
        Self { operations: operations.into_iter().collect(), names_operations: true, ..self }
    }

    /// Keeps the replica unready, and so without traffic, until an informer that the closure reads has synced.
    pub fn reads<K: Object>(mut self, source: impl Into<Source<K>>) -> Self {
        self.needs.extend(required(&source.into()));
        self
    }

    /// How long the API server waits, in whole seconds from 1 to 30. Default: 10 s. The closure gets nine tenths of it.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Duration::from_secs(timeout.as_secs().clamp(1, 30)), ..self }
    }

    /// Allows a request if the webhook fails or cannot be reached. By default such a request is refused.
    pub fn fail_open(self) -> Self {
        Self { fails_open: true, ..self }
    }

    pub(super) fn path(&self) -> String {
        self.phase.path(&self.name)
    }
}
