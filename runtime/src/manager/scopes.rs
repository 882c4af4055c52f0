use super::Manager;
use crate::{Items, Result, Scope, scope::ScopeSet};

impl Manager {
    /// Keeps a [`Scope`] for each item, which `set_up` fills with informers, controllers and tasks.
    ///
    /// A scope starts when its item appears, starts again when that changes, and ends with it. Its running syncs are then
    /// cancelled. No scope affects another, the election or `/readyz`. Under `--partitions`, each runs on one replica.
    ///
    /// If `set_up` fails, panics or outlasts the sync timeout, it is called again after a backoff. After a
    /// [terminal](crate::Error::terminal) error it waits for the item to change. `name` must be unique in this manager.
    ///
    /// ```no_run
    /// # use {k8s_openapi::api::core::v1::Node, watchkeep::*};
    /// # fn example(mut manager: Manager) {
    /// let clusters = Items::cluster_api(manager.informers());
    /// manager.for_each("clusters", clusters, async |cluster, scope| {
    ///     let nodes = cluster.informers().of::<Node>().start();
    ///     scope.add(Controller::named("nodes").reconciles(&nodes).sync(async |key, cx| {
    ///         println!("{key} in {:?}", cx.cluster());
    ///         Ok(Next::Done)
    ///     }));
    ///     Ok(())
    /// });
    /// # }
    /// ```
    pub fn for_each<T: Send + 'static, F>(
        &mut self,
        name: &str,
        items: Items<T>,
        set_up: impl FnOnce(T, Scope) -> F + Clone + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.scope_sets.push(ScopeSet::new(name, items, set_up));
    }
}
