//! The scopes of one call of `for_each`.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use tokio::{sync::mpsc, task::JoinSet};
use tracing::Instrument;
use watchkeep_informer::untyped::AnyInformer;

use super::{
    Items, Scope, ScopeReports,
    handle::{Part, SetUp},
    items::{Open, Sink},
    keeper::{Keeper, Shared},
    slots::Slots,
};
use crate::{
    Connector, Result, RunError, SetupError,
    controller::{Environment, Rights},
};

type Follow = dyn FnOnce(Box<dyn Fn(&str, Option<SetUp>) + Send + Sync>) -> Following + Send;
type Following = BoxFuture<'static, ()>;

pub(crate) struct ScopeSet {
    pub name: Arc<str>,
    pub is_partitioned: bool,
    needs: Vec<AnyInformer>,
    follow: Box<Follow>,
    examples: Vec<SetUp>,
}

/// What the set-up has added for an example. Its informers run until this is dropped.
pub(crate) struct Example(Vec<Part>);

impl Example {
    pub fn rights(&self) -> impl Iterator<Item = &Rights> {
        self.0.iter().filter_map(|part| match part {
            Part::Controller(controller) => Some(&controller.rights),
            Part::Task(_) => None,
        })
    }
}

impl ScopeSet {
    pub fn new<T: Send + 'static, F: Future<Output = Result<()>> + Send + 'static>(
        name: &str,
        Items { follow, needs, examples, is_partitioned }: Items<T>,
        set_up: impl FnOnce(T, Scope) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let bind = move |open: Open<T>| -> SetUp {
            let both = Arc::new((open, set_up.clone()));
            Arc::new(move |scope| {
                let both = both.clone();
                Box::pin(async move {
                    let (open, set_up) = &*both;
                    let item = open(&scope).await?;
                    set_up.clone()(item, scope).await
                })
            })
        };
        let examples = examples.into_iter().map(&bind).collect();
        let follow: Box<Follow> = Box::new(move |put| {
            let sink: Sink<T> = Box::new(move |name, open| put(name, open.map(&bind)));
            follow(sink)
        });
        Self { name: name.into(), needs, is_partitioned, follow, examples }
    }

    /// Its name and the caches that its items come from, if any. Readiness depends on those, and on none in a scope.
    pub fn as_reader(&self) -> Option<(Arc<str>, Vec<AnyInformer>)> {
        (!self.needs.is_empty()).then(|| (self.name.clone(), self.needs.clone()))
    }

    /// Runs the set-up for each example, and starts no controller or task.
    pub fn examples(&self, connector: &Connector) -> Result<Vec<Example>, SetupError> {
        let wire = |set_up: &SetUp| {
            let (scope, mut added) = Scope::new("example".into(), connector.clone());
            let waits = || Err("it waits, so skip that part if the manager is offline".into());
            set_up(scope).now_or_never().unwrap_or_else(waits).map_err(|error| {
                let problem =
                    format!("the set-up of {:?} fails for an example: {error}", self.name);
                SetupError::Setting { flag: "manifests", problem }
            })?;
            Ok(Example(std::iter::from_fn(|| added.try_recv().ok()).collect()))
        };
        self.examples.iter().map(wire).collect()
    }

    /// Subscribes to the items. The future keeps a scope for each, and ends once `stop` has fired and they have ended.
    pub fn start(
        self,
        environment: &Environment,
        connector: &Connector,
        reports: &ScopeReports,
    ) -> BoxFuture<'static, Result<(), RunError>> {
        let slots = Arc::<Slots>::default();
        let gate = environment.gate.clone().filter(|_| self.is_partitioned);
        let shared = Arc::new(Shared {
            failures: reports.add(&self.name, &slots),
            slots: slots.clone(),
            environment: Environment { gate, ..environment.clone() },
            connector: connector.clone(),
        });
        // It holds at most one entry for each slot.
        let (announce, mut new_slots) = mpsc::unbounded_channel();
        let mut following = (self.follow)(Box::new(move |name, item| {
            if let Some(new) = slots.put(name, item) {
                // It fails only after the stop, when no scope may start.
                let _ = announce.send(new);
            }
        }))
        .fuse();
        let set = self.name;
        Box::pin(async move {
            let mut keepers = JoinSet::new();
            loop {
                tokio::select! {
                    () = shared.environment.stop.cancelled() => break,
                    () = &mut following => {}
                    Some((name, item)) = new_slots.recv() => {
                        let span = tracing::error_span!("scope", set = &*set, scope = &*name);
                        keepers.spawn(Keeper::new(shared.clone(), name, item).run().instrument(span));
                    }
                    Some(ended) = keepers.join_next() => ended.map_err(RunError::Task)?,
                }
            }
            while keepers.join_next().await.is_some() {}
            Ok(())
        })
    }
}
