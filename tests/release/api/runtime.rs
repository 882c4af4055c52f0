//! Every public item of `watchkeep`.

use std::{
    fmt::Debug, fmt::Display, hash::Hash, net::SocketAddr, num::NonZeroU32, ops::Deref,
    ops::DerefMut, path::Path, path::PathBuf, str::FromStr, sync::Arc, time::Duration,
};

use clap::{Args, FromArgMatches, Parser, ValueEnum};
use futures::stream::Stream;
use jiff::Timestamp;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::ObjectMeta, apimachinery::pkg::version::Info,
};
use kube::{Client, Config, core::ApiResource, core::Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::task::JoinError;
use tracing::level_filters::LevelFilter;
use watchkeep::{
    Addressable, Addresses, Cluster, ConflictRetry, Connector, Controller, Cx, Error, Feed,
    LogFormat, Logging, Manager, ManagerBuilder, ManagerHandle, Next, Primary, QueueKey, Retry,
    RunError, Runnable, Settings, SetupError, Severity, StdError, Syncer, Versions, Watch,
    Writable, conditions::Condition, conditions::ConditionStatus, conditions::Conditions,
    flags::Address, flags::InvalidValue, prometheus::Registry,
};
use watchkeep_informer::{
    ApiError, AsObject, Event, Informer, Informers, Key, Listing, Object, Query, Selector, Source,
};

fn child_of<K: Resource<DynamicType = ()>>(
    owner: &impl AsObject<K>,
    name: impl Into<String>,
) -> ObjectMeta {
    watchkeep::child_of::<K>(owner, name)
}
mod addressable {
    use super::*;

    fn implies<D, T: Addressable<D>>(it: T) -> impl Resource<DynamicType = D> {
        it
    }
    fn implements<K: Resource>(it: K) -> impl Addressable<<K as Resource>::DynamicType> {
        it
    }
}

mod addresses {
    use super::*;

    fn public_fields(it: Addresses) {
        let _: *const Option<SocketAddr> = &raw const it.metrics;
        let _: *const Option<SocketAddr> = &raw const it.probes;
        let _: *const Option<SocketAddr> = &raw const it.debug;
    }
    fn implements(it: Addresses) -> impl Clone + Copy + Debug + Send + Sync {
        it
    }
    fn implements_2(it: Addresses) -> impl Unpin {
        it
    }
}

mod cluster {
    use super::*;

    fn informers<'it>(it: &'it Cluster) -> &'it Informers {
        Cluster::informers(it)
    }
    fn client(it: &Cluster) -> Client {
        Cluster::client(it)
    }
    fn implements(it: Cluster) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod conflict_retry {
    use super::*;

    fn after(pauses: impl IntoIterator<Item = Duration>) -> ConflictRetry {
        ConflictRetry::after(pauses)
    }
    fn implements(it: ConflictRetry) -> impl Clone + Debug + Default + Send + Sync {
        it
    }
    fn implements_2(it: ConflictRetry) -> impl Unpin {
        it
    }
}

mod connector {
    use super::*;

    fn connect(
        it: &Connector,
        name: &str,
        config: Config,
    ) -> std::result::Result<Cluster, SetupError> {
        Connector::connect(it, name, config)
    }
    fn implements(it: Connector) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod controller {
    use super::*;

    fn default_parameters(it: Controller) -> Controller<Key, ()> {
        it
    }
    fn named(name: &str) -> Controller {
        Controller::named(name)
    }
    fn reconciles<K>(it: Controller, source: impl Into<Source<K>>) -> Controller<Key, Primary>
    where
        K: Object<Scope: 'static>,
    {
        Controller::reconciles::<K>(it, source)
    }
    fn owns<K: Object>(
        it: Controller<Key, Primary>,
        source: impl Into<Source<K>>,
    ) -> Controller<Key, Primary> {
        Controller::<Key, Primary>::owns::<K>(it, source)
    }
    fn keyed<Q: QueueKey>(name: &str) -> Controller<Q> {
        Controller::<Q>::keyed(name)
    }
    fn watches<Q: QueueKey, P, K: Object, I: IntoIterator<Item = Q>>(
        it: Controller<Q, P>,
        source: impl Into<Source<K>>,
        mapper: impl Fn(&Event<K>) -> I + Send + Sync + 'static,
    ) -> Controller<Q, P> {
        Controller::<Q, P>::watches::<K, I>(it, source, mapper)
    }
    fn reads<Q: QueueKey, P, K: Object>(
        it: Controller<Q, P>,
        source: impl Into<Source<K>>,
    ) -> Controller<Q, P> {
        Controller::<Q, P>::reads::<K>(it, source)
    }
    fn triggered_by<Q: QueueKey, P>(
        it: Controller<Q, P>,
        keys: impl Stream<Item = Q> + Send + 'static,
    ) -> Controller<Q, P> {
        Controller::<Q, P>::triggered_by(it, keys)
    }
    fn every<Q: QueueKey, P>(it: Controller<Q, P>, period: Duration, key: Q) -> Controller<Q, P> {
        Controller::<Q, P>::every(it, period, key)
    }
    fn at_start<Q: QueueKey, P>(it: Controller<Q, P>, key: Q) -> Controller<Q, P> {
        Controller::<Q, P>::at_start(it, key)
    }
    fn feed<Q: QueueKey, P>(it: &Controller<Q, P>) -> Feed<Q> {
        Controller::<Q, P>::feed(it)
    }
    fn workers<Q: QueueKey, P>(it: Controller<Q, P>, workers: usize) -> Controller<Q, P> {
        Controller::<Q, P>::workers(it, workers)
    }
    fn retry<Q: QueueKey, P>(it: Controller<Q, P>, retry: Retry) -> Controller<Q, P> {
        Controller::<Q, P>::retry(it, retry)
    }
    fn backoff<Q: QueueKey, P>(
        it: Controller<Q, P>,
        base: Duration,
        max: Duration,
    ) -> Controller<Q, P> {
        Controller::<Q, P>::backoff(it, base, max)
    }
    fn retry_rate<Q: QueueKey, P>(
        it: Controller<Q, P>,
        per_second: f64,
        burst: u32,
    ) -> Controller<Q, P> {
        Controller::<Q, P>::retry_rate(it, per_second, burst)
    }
    fn on_drop<Q: QueueKey, P>(
        it: Controller<Q, P>,
        hook: impl Fn(&Q, &Error) + Send + Sync + 'static,
    ) -> Controller<Q, P> {
        Controller::<Q, P>::on_drop(it, hook)
    }
    fn sync<Q: QueueKey, P, F, Fut>(it: Controller<Q, P>, sync: F) -> Runnable
    where
        F: FnOnce(Q, Cx) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = watchkeep::Result<Next>> + Send + 'static,
    {
        Controller::<Q, P>::sync::<F, Fut>(it, sync)
    }
    fn sync_with<Q: QueueKey, P>(it: Controller<Q, P>, syncer: impl Syncer<Q>) -> Runnable {
        Controller::<Q, P>::sync_with(it, syncer)
    }
    fn implements<Q, P>(it: Controller<Q, P>) -> impl Send
    where
        P: Send,
        Q: Send,
    {
        it
    }
    fn implements_2<Q, P>(it: Controller<Q, P>) -> impl Unpin
    where
        P: Unpin,
        Q: Unpin,
    {
        it
    }
    fn implements_3<Q, P>(it: Controller<Q, P>) -> impl Debug {
        it
    }
}

mod cx {
    use super::*;

    fn default_parameters(it: Cx) -> Cx<()> {
        it
    }
    fn apply_if_changed<D: Clone, K: Writable + Addressable<D>>(
        it: &Cx<D>,
        wanted: &impl AsObject<K>,
    ) -> impl Future<Output = std::result::Result<K, ApiError>> {
        Cx::<D>::apply_if_changed::<K>(it, wanted)
    }
    fn apply_if_changed_is_send<D: Clone, K: Writable + Addressable<D>>(
        it: &Cx<D>,
        wanted: &(impl Sync + AsObject<K>),
    ) -> impl Future<Output = std::result::Result<K, ApiError>> + Send
    where
        D: Send + Sync,
        K: Send + Sync,
    {
        Cx::<D>::apply_if_changed::<K>(it, wanted)
    }
    fn apply_status<D: Clone, K: Object + Addressable<D>>(
        it: &Cx<D>,
        object: &impl AsObject<K>,
        status: &impl Serialize,
    ) -> impl Future<Output = std::result::Result<K, ApiError>> {
        Cx::<D>::apply_status::<K>(it, object, status)
    }
    fn apply_status_is_send<D: Clone, K: Object + Addressable<D>>(
        it: &Cx<D>,
        object: &(impl Sync + AsObject<K>),
        status: &(impl Sync + Serialize),
    ) -> impl Future<Output = std::result::Result<K, ApiError>> + Send
    where
        D: Send + Sync,
        K: Send + Sync,
    {
        Cx::<D>::apply_status::<K>(it, object, status)
    }
    fn retry_on_conflict<D: Clone, K, T, F>(
        it: &Cx<D>,
        retry: &ConflictRetry,
        object: Arc<K>,
        attempt: impl FnMut(Arc<K>) -> F,
    ) -> impl Future<Output = watchkeep::Result<Option<T>>>
    where
        K: Object<DynamicType = D>,
        F: Future<Output = watchkeep::Result<T>>,
    {
        Cx::<D>::retry_on_conflict::<K, T, F>(it, retry, object, attempt)
    }
    fn retry_on_conflict_is_send<D: Clone, K, T, F>(
        it: &Cx<D>,
        retry: &ConflictRetry,
        object: Arc<K>,
        attempt: impl Send + Sync + FnMut(Arc<K>) -> F,
    ) -> impl Future<Output = watchkeep::Result<Option<T>>> + Send
    where
        K: Object<DynamicType = D>,
        F: Future<Output = watchkeep::Result<T>>,
        D: Send + Sync,
        K: Send + Sync,
        T: Send + Sync,
        F: Send + Sync,
    {
        Cx::<D>::retry_on_conflict::<K, T, F>(it, retry, object, attempt)
    }
    fn with_finalizer<D: Clone, K: Object + Clone + Addressable<D>>(
        it: &Cx<D>,
        object: &impl AsObject<K>,
        finalizer: &str,
        clean_up: impl Future<Output = watchkeep::Result<()>>,
    ) -> impl Future<Output = watchkeep::Result<Option<Arc<K>>>> {
        Cx::<D>::with_finalizer::<K>(it, object, finalizer, clean_up)
    }
    fn with_finalizer_is_send<D: Clone, K: Object + Clone + Addressable<D>>(
        it: &Cx<D>,
        object: &(impl Sync + AsObject<K>),
        finalizer: &str,
        clean_up: impl Send + Sync + Future<Output = watchkeep::Result<()>>,
    ) -> impl Future<Output = watchkeep::Result<Option<Arc<K>>>> + Send
    where
        D: Send + Sync,
        K: Send + Sync,
    {
        Cx::<D>::with_finalizer::<K>(it, object, finalizer, clean_up)
    }
    fn add_finalizer<D: Clone, K: Object + Clone + Addressable<D>>(
        it: &Cx<D>,
        object: &impl AsObject<K>,
        finalizer: &str,
    ) -> impl Future<Output = watchkeep::Result<Option<Arc<K>>, ApiError>> {
        Cx::<D>::add_finalizer::<K>(it, object, finalizer)
    }
    fn add_finalizer_is_send<D: Clone, K: Object + Clone + Addressable<D>>(
        it: &Cx<D>,
        object: &(impl Sync + AsObject<K>),
        finalizer: &str,
    ) -> impl Future<Output = watchkeep::Result<Option<Arc<K>>, ApiError>> + Send
    where
        D: Send + Sync,
        K: Send + Sync,
    {
        Cx::<D>::add_finalizer::<K>(it, object, finalizer)
    }
    fn remove_finalizer<D: Clone, K: Object + Addressable<D>>(
        it: &Cx<D>,
        object: &impl AsObject<K>,
        finalizer: &str,
    ) -> impl Future<Output = watchkeep::Result<(), ApiError>> {
        Cx::<D>::remove_finalizer::<K>(it, object, finalizer)
    }
    fn remove_finalizer_is_send<D: Clone, K: Object + Addressable<D>>(
        it: &Cx<D>,
        object: &(impl Sync + AsObject<K>),
        finalizer: &str,
    ) -> impl Future<Output = watchkeep::Result<(), ApiError>> + Send
    where
        D: Send + Sync,
        K: Send + Sync,
    {
        Cx::<D>::remove_finalizer::<K>(it, object, finalizer)
    }
    fn get<D: Clone, K: Object<DynamicType = D>>(
        it: &Cx<D>,
        key: &Key,
    ) -> impl Future<Output = std::result::Result<Option<K>, ApiError>> {
        Cx::<D>::get::<K>(it, key)
    }
    fn get_is_send<D: Clone, K: Object<DynamicType = D>>(
        it: &Cx<D>,
        key: &Key,
    ) -> impl Future<Output = std::result::Result<Option<K>, ApiError>> + Send
    where
        D: Send + Sync,
        K: Send + Sync,
    {
        Cx::<D>::get::<K>(it, key)
    }
    fn list<D: Clone, K: Object<DynamicType = D>>(
        it: &Cx<D>,
        query: &Query,
    ) -> impl Future<Output = std::result::Result<Listing<K>, ApiError>> {
        Cx::<D>::list::<K>(it, query)
    }
    fn list_is_send<D: Clone, K: Object<DynamicType = D>>(
        it: &Cx<D>,
        query: &Query,
    ) -> impl Future<Output = std::result::Result<Listing<K>, ApiError>> + Send
    where
        D: Send + Sync,
        K: Send + Sync,
    {
        Cx::<D>::list::<K>(it, query)
    }
    fn server_version<D: Clone>(
        it: &Cx<D>,
    ) -> impl Future<Output = std::result::Result<Info, ApiError>> {
        Cx::<D>::server_version(it)
    }
    fn server_version_is_send<D: Clone>(
        it: &Cx<D>,
    ) -> impl Future<Output = std::result::Result<Info, ApiError>> + Send
    where
        D: Send + Sync,
    {
        Cx::<D>::server_version(it)
    }
    fn create<D: Clone, K: Writable + Addressable<D>>(
        it: &Cx<D>,
        object: &impl AsObject<K>,
    ) -> impl Future<Output = std::result::Result<K, ApiError>> {
        Cx::<D>::create::<K>(it, object)
    }
    fn create_is_send<D: Clone, K: Writable + Addressable<D>>(
        it: &Cx<D>,
        object: &(impl Sync + AsObject<K>),
    ) -> impl Future<Output = std::result::Result<K, ApiError>> + Send
    where
        D: Send + Sync,
        K: Send + Sync,
    {
        Cx::<D>::create::<K>(it, object)
    }
    fn update<D: Clone, K: Writable + Addressable<D>>(
        it: &Cx<D>,
        object: &impl AsObject<K>,
        edit: impl FnOnce(&mut K),
    ) -> impl Future<Output = std::result::Result<K, ApiError>> {
        Cx::<D>::update::<K>(it, object, edit)
    }
    fn update_is_send<D: Clone, K: Writable + Addressable<D>>(
        it: &Cx<D>,
        object: &(impl Sync + AsObject<K>),
        edit: impl Send + Sync + FnOnce(&mut K),
    ) -> impl Future<Output = std::result::Result<K, ApiError>> + Send
    where
        D: Send + Sync,
        K: Send + Sync,
    {
        Cx::<D>::update::<K>(it, object, edit)
    }
    fn update_status<D: Clone, K: Writable + Addressable<D>>(
        it: &Cx<D>,
        object: &impl AsObject<K>,
        edit: impl FnOnce(&mut K),
    ) -> impl Future<Output = std::result::Result<K, ApiError>> {
        Cx::<D>::update_status::<K>(it, object, edit)
    }
    fn update_status_is_send<D: Clone, K: Writable + Addressable<D>>(
        it: &Cx<D>,
        object: &(impl Sync + AsObject<K>),
        edit: impl Send + Sync + FnOnce(&mut K),
    ) -> impl Future<Output = std::result::Result<K, ApiError>> + Send
    where
        D: Send + Sync,
        K: Send + Sync,
    {
        Cx::<D>::update_status::<K>(it, object, edit)
    }
    fn patch<D: Clone, K: Object + Addressable<D>>(
        it: &Cx<D>,
        object: &impl AsObject<K>,
        patch: &impl Serialize,
    ) -> impl Future<Output = std::result::Result<K, ApiError>> {
        Cx::<D>::patch::<K>(it, object, patch)
    }
    fn patch_is_send<D: Clone, K: Object + Addressable<D>>(
        it: &Cx<D>,
        object: &(impl Sync + AsObject<K>),
        patch: &(impl Sync + Serialize),
    ) -> impl Future<Output = std::result::Result<K, ApiError>> + Send
    where
        D: Send + Sync,
        K: Send + Sync,
    {
        Cx::<D>::patch::<K>(it, object, patch)
    }
    fn patch_status<D: Clone, K: Object + Addressable<D>>(
        it: &Cx<D>,
        object: &impl AsObject<K>,
        patch: &impl Serialize,
    ) -> impl Future<Output = std::result::Result<K, ApiError>> {
        Cx::<D>::patch_status::<K>(it, object, patch)
    }
    fn patch_status_is_send<D: Clone, K: Object + Addressable<D>>(
        it: &Cx<D>,
        object: &(impl Sync + AsObject<K>),
        patch: &(impl Sync + Serialize),
    ) -> impl Future<Output = std::result::Result<K, ApiError>> + Send
    where
        D: Send + Sync,
        K: Send + Sync,
    {
        Cx::<D>::patch_status::<K>(it, object, patch)
    }
    fn delete<D: Clone, K: Addressable<D>>(
        it: &Cx<D>,
        object: &impl AsObject<K>,
    ) -> impl Future<Output = std::result::Result<(), ApiError>> {
        Cx::<D>::delete::<K>(it, object)
    }
    fn delete_is_send<D: Clone, K: Addressable<D>>(
        it: &Cx<D>,
        object: &(impl Sync + AsObject<K>),
    ) -> impl Future<Output = std::result::Result<(), ApiError>> + Send
    where
        D: Send + Sync,
        K: Send + Sync,
    {
        Cx::<D>::delete::<K>(it, object)
    }
    fn dynamic(it: &Cx, resource: ApiResource) -> Cx<ApiResource> {
        Cx::dynamic(it, resource)
    }
    fn in_cluster<D: Clone>(it: &Cx<D>, cluster: &Cluster) -> Cx<D> {
        Cx::<D>::in_cluster(it, cluster)
    }
    fn as_manager<D: Clone>(it: &Cx<D>, field_manager: &str) -> Cx<D> {
        Cx::<D>::as_manager(it, field_manager)
    }
    fn cluster<'it, D: Clone>(it: &'it Cx<D>) -> &'it Cluster {
        Cx::<D>::cluster(it)
    }
    fn hold_for<D: Clone>(it: &Cx<D>, pause: Duration) {
        Cx::<D>::hold_for(it, pause)
    }
    fn record<D: Clone, K: Addressable<D>>(
        it: &Cx<D>,
        object: &impl AsObject<K>,
        type_: Severity,
        reason: &str,
        message: impl Into<String>,
    ) {
        Cx::<D>::record::<K>(it, object, type_, reason, message)
    }
    fn implements<D>(it: Cx<D>) -> impl Send
    where
        D: Send,
    {
        it
    }
    fn implements_2<D>(it: Cx<D>) -> impl Sync
    where
        D: Sync,
    {
        it
    }
    fn implements_3<D>(it: Cx<D>) -> impl Unpin
    where
        D: Unpin,
    {
        it
    }
    fn implements_4<D: Clone>(it: Cx<D>) -> impl Clone {
        it
    }
    fn implements_5<D>(it: Cx<D>) -> impl Debug {
        it
    }
}

mod error {
    use super::*;

    fn terminal(error: impl Into<Error>) -> Error {
        Error::terminal(error)
    }
    fn retry_after(delay: Duration, error: impl Into<Error>) -> Error {
        Error::retry_after(delay, error)
    }
    fn context(it: Error, what: impl Into<String>) -> Error {
        Error::context(it, what)
    }
    fn is_terminal(it: &Error) -> bool {
        Error::is_terminal(it)
    }
    fn find<'it, E: std::error::Error + 'static>(it: &'it Error) -> Option<&'it E> {
        Error::find::<E>(it)
    }
    fn is_conflict(it: &Error) -> bool {
        Error::is_conflict(it)
    }
    fn into_std(it: Error) -> StdError {
        Error::into_std(it)
    }
    fn implements(it: Error) -> impl Debug + Display + Send + Sync + Unpin {
        it
    }
    fn implements_2<E: Into<Box<dyn std::error::Error + Send + Sync>>>(it: Error) -> impl From<E> {
        it
    }
}

mod feed {
    use super::*;

    fn default_parameters(it: Feed) -> Feed<Key> {
        it
    }
    fn add<Q: QueueKey>(it: &Feed<Q>, key: Q) {
        Feed::<Q>::add(it, key)
    }
    fn resync<Q: QueueKey>(it: &Feed<Q>, key: Q) {
        Feed::<Q>::resync(it, key)
    }
    fn watch<Q: QueueKey, K: Object, I: IntoIterator<Item = Q>>(
        it: &Feed<Q>,
        source: impl Into<Source<K>>,
        mapper: impl Fn(&Event<K>) -> I + Send + Sync + 'static,
    ) -> Watch {
        Feed::<Q>::watch::<K, I>(it, source, mapper)
    }
    fn implements<Q>(it: Feed<Q>) -> impl Send + Sync
    where
        Q: Send,
    {
        it
    }
    fn implements_2<Q>(it: Feed<Q>) -> impl Clone + Debug + Unpin {
        it
    }
}

mod log_format {
    use super::*;

    fn variants(it: LogFormat) -> LogFormat {
        match it {
            LogFormat::Text => LogFormat::Text,
            LogFormat::Json => LogFormat::Json,
            later => later,
        }
    }
    fn implements(it: LogFormat) -> impl Clone + Copy + Debug + Eq + PartialEq {
        it
    }
    fn implements_2(it: LogFormat) -> impl Send + Sync + Unpin + ValueEnum {
        it
    }
}

mod logging {
    use super::*;

    fn public_fields(it: Logging) {
        let _: *const LogFormat = &raw const it.log_format;
        let _: *const Option<LevelFilter> = &raw const it.log_level;
    }
    fn init(it: &Logging) -> std::result::Result<(), SetupError> {
        Logging::init(it)
    }
    fn implements(it: Logging) -> impl Args + Clone + Debug + Default + FromArgMatches {
        it
    }
    fn implements_2(it: Logging) -> impl Send + Sync + Unpin {
        it
    }
}

mod manager {
    use super::*;

    fn spawn(it: Manager) -> ManagerHandle {
        Manager::spawn(it)
    }
    fn run(it: Manager) -> impl Future<Output = std::result::Result<(), RunError>> + Send {
        Manager::run(it)
    }
    fn run_until(
        it: Manager,
        shutdown: impl Future<Output = ()>,
    ) -> impl Future<Output = std::result::Result<(), RunError>> {
        Manager::run_until(it, shutdown)
    }
    fn run_until_is_send(
        it: Manager,
        shutdown: impl Send + Sync + Future<Output = ()>,
    ) -> impl Future<Output = std::result::Result<(), RunError>> + Send {
        Manager::run_until(it, shutdown)
    }
    fn from_args(
        program: &str,
    ) -> impl Future<Output = std::result::Result<Manager, SetupError>> + Send {
        Manager::from_args(program)
    }
    fn new(client: Client) -> Manager {
        Manager::new(client)
    }
    fn builder(settings: Settings) -> ManagerBuilder {
        Manager::builder(settings)
    }
    fn informer<K: Object<DynamicType = ()>>(it: &Manager) -> Informer<K> {
        Manager::informer::<K>(it)
    }
    fn informers<'it>(it: &'it Manager) -> &'it Informers {
        Manager::informers(it)
    }
    fn cluster<'it>(it: &'it Manager) -> &'it Cluster {
        Manager::cluster(it)
    }
    fn connector<'it>(it: &'it Manager) -> &'it Connector {
        Manager::connector(it)
    }
    fn shard(it: &Manager) -> Query {
        Manager::shard(it)
    }
    fn registry<'it>(it: &'it Manager) -> &'it Registry {
        Manager::registry(it)
    }
    fn addresses(it: &Manager) -> Addresses {
        Manager::addresses(it)
    }
    fn add(it: &mut Manager, controller: Runnable) {
        Manager::add(it, controller)
    }
    fn add_task(it: &mut Manager, task: impl Future<Output = ()> + Send + 'static) {
        Manager::add_task(it, task)
    }
    fn implements(it: Manager) -> impl Debug + Send + Unpin {
        it
    }
}

mod manager_builder {
    use super::*;

    fn name(it: ManagerBuilder, name: &str) -> ManagerBuilder {
        ManagerBuilder::name(it, name)
    }
    fn config(it: ManagerBuilder, config: Config) -> ManagerBuilder {
        ManagerBuilder::config(it, config)
    }
    fn client(it: ManagerBuilder, client: Client) -> ManagerBuilder {
        ManagerBuilder::client(it, client)
    }
    fn registry(it: ManagerBuilder, registry: Registry) -> ManagerBuilder {
        ManagerBuilder::registry(it, registry)
    }
    fn shard(it: ManagerBuilder, shard: Selector) -> ManagerBuilder {
        ManagerBuilder::shard(it, shard)
    }
    fn build(
        it: ManagerBuilder,
    ) -> impl Future<Output = std::result::Result<Manager, SetupError>> + Send {
        ManagerBuilder::build(it)
    }
    fn implements(it: ManagerBuilder) -> impl Debug + Send + Sync + Unpin {
        it
    }
}

mod manager_handle {
    use super::*;

    fn stop(it: ManagerHandle) -> impl Future<Output = std::result::Result<(), RunError>> + Send {
        ManagerHandle::stop(it)
    }
    fn implements(it: ManagerHandle) -> impl Debug + Send + Sync + Unpin {
        it
    }
}

mod next {
    use super::*;

    fn variants(it: Next) -> Next {
        match it {
            Next::Done => Next::Done,
            Next::After(value) => {
                let _: *const Duration = &raw const value;
                Next::After(value)
            }
            later => later,
        }
    }
    fn implements(it: Next) -> impl Clone + Copy + Debug + Eq + PartialEq {
        it
    }
    fn implements_2(it: Next) -> impl Send + Sync + Unpin {
        it
    }
}

mod primary {
    use super::*;

    fn implements(it: Primary) -> impl Debug + Send + Sync + Unpin {
        it
    }
}

mod queue_key {
    use super::*;

    fn implies<T: QueueKey>(it: T) -> impl Clone + Eq + Hash + Display + Send + Sync + 'static {
        it
    }
    fn implements<Q: Clone + Eq + Hash + Display + Send + Sync + 'static>(it: Q) -> impl QueueKey {
        it
    }
}

mod result {
    use super::*;

    fn default_parameters<T>(it: watchkeep::Result<T>) -> watchkeep::Result<T, Error> {
        it
    }
    fn stands_for<T, E>(it: watchkeep::Result<T, E>) -> std::result::Result<T, E> {
        it
    }
}

mod retry {
    use super::*;

    fn variants(it: Retry) -> Retry {
        match it {
            Retry::DropAfter(value) => {
                let _: *const u32 = &raw const value;
                Retry::DropAfter(value)
            }
            Retry::Forever => Retry::Forever,
            later => later,
        }
    }
    fn implements(it: Retry) -> impl Clone + Copy + Debug + Eq + PartialEq {
        it
    }
    fn implements_2(it: Retry) -> impl Send + Sync + Unpin {
        it
    }
}

mod run_error {
    use super::*;

    fn variants(it: RunError) -> RunError {
        match it {
            RunError::LeadershipLost => RunError::LeadershipLost,
            RunError::DuplicateName(value) => {
                let _: *const String = &raw const value;
                RunError::DuplicateName(value)
            }
            RunError::Task(value) => {
                let _: *const JoinError = &raw const value;
                RunError::Task(value)
            }
            RunError::Signals(value) => {
                let _: *const std::io::Error = &raw const value;
                RunError::Signals(value)
            }
            later => later,
        }
    }
    fn implements(it: RunError) -> impl Debug + Display + Send + Sync + Unpin {
        it
    }
    fn implements_2(it: RunError) -> impl std::error::Error {
        it
    }
}

mod runnable {
    use super::*;

    fn implements(it: Runnable) -> impl Debug + Send + Unpin {
        it
    }
}

mod settings {
    use super::*;

    fn public_fields(it: Settings) {
        let _: *const Option<PathBuf> = &raw const it.kubeconfig;
        let _: *const Option<String> = &raw const it.context;
        let _: *const f64 = &raw const it.kube_api_qps;
        let _: *const NonZeroU32 = &raw const it.kube_api_burst;
        let _: *const Duration = &raw const it.silence_timeout;
        let _: *const Duration = &raw const it.watch_max_delay;
        let _: *const usize = &raw const it.max_object_size;
        let _: *const Address = &raw const it.metrics_bind_address;
        let _: *const Address = &raw const it.health_probe_bind_address;
        let _: *const Address = &raw const it.debug_bind_address;
        let _: *const bool = &raw const it.leader_elect;
        let _: *const Option<String> = &raw const it.leader_election_id;
        let _: *const Option<String> = &raw const it.leader_election_namespace;
        let _: *const Duration = &raw const it.leader_elect_lease_duration;
        let _: *const Duration = &raw const it.leader_elect_renew_deadline;
        let _: *const Duration = &raw const it.leader_elect_retry_period;
        let _: *const Option<Duration> = &raw const it.failure_base_delay;
        let _: *const Option<Duration> = &raw const it.failure_max_delay;
        let _: *const Option<f64> = &raw const it.rate_limiter_frequency;
        let _: *const Option<NonZeroU32> = &raw const it.rate_limiter_burst;
        let _: *const Duration = &raw const it.sync_timeout;
        let _: *const Duration = &raw const it.graceful_shutdown_timeout;
    }
    fn without_endpoints() -> Settings {
        Settings::without_endpoints()
    }
    fn implements(it: Settings) -> impl Args + Clone + Debug + Default + FromArgMatches {
        it
    }
    fn implements_2(it: Settings) -> impl Send + Sync + Unpin {
        it
    }
}

mod setup_error {
    use super::*;

    fn variants(it: SetupError) -> SetupError {
        match it {
            SetupError::Setting { flag, problem, .. } => {
                let _: *const &'static str = &raw const flag;
                let _: *const String = &raw const problem;
                unreachable!()
            }
            SetupError::Kubeconfig(value) => {
                let _: *const String = &raw const value;
                SetupError::Kubeconfig(value)
            }
            SetupError::Listen { flag, address, source, .. } => {
                let _: *const &'static str = &raw const flag;
                let _: *const String = &raw const address;
                let _: *const std::io::Error = &raw const source;
                unreachable!()
            }
            SetupError::Metrics(value) => {
                let _: *const watchkeep::prometheus::Error = &raw const value;
                SetupError::Metrics(value)
            }
            later => later,
        }
    }
    fn implements(
        it: SetupError,
    ) -> impl Debug + Display + From<watchkeep::prometheus::Error> + Send + Sync {
        it
    }
    fn implements_2(it: SetupError) -> impl Unpin + std::error::Error {
        it
    }
}

mod severity {
    use super::*;

    fn variants(it: Severity) -> Severity {
        match it {
            Severity::Normal => Severity::Normal,
            Severity::Warning => Severity::Warning,
            later => later,
        }
    }
    fn implements(it: Severity) -> impl Clone + Copy + Debug + Eq + Hash {
        it
    }
    fn implements_2(it: Severity) -> impl PartialEq + Send + Sync + Unpin {
        it
    }
}

mod std_error {
    use super::*;

    fn implements(it: StdError) -> impl Debug + Display + Send + Sync + Unpin {
        it
    }
    fn implements_2(it: StdError) -> impl std::error::Error {
        it
    }
}

mod syncer {
    use super::*;

    fn implies<Q, T: Syncer<Q>>(it: T) -> impl Send + Sync + 'static {
        it
    }
    fn sync<Q, T: Syncer<Q>>(
        it: &T,
        key: Q,
        cx: Cx,
    ) -> impl Future<Output = watchkeep::Result<Next>> + Send {
        <T as Syncer<Q>>::sync(it, key, cx)
    }
}

mod versions {
    use super::*;

    fn new() -> Versions {
        Versions::new()
    }
    fn set(it: &Versions, operand: &str, version: &str) {
        Versions::set(it, operand, version)
    }
    fn get(it: &Versions, operand: &str) -> Option<String> {
        Versions::get(it, operand)
    }
    fn changes(it: &Versions) -> impl Stream<Item = ()> + Send + use<> {
        Versions::changes(it)
    }
    fn implements(it: Versions) -> impl Clone + Debug + Default + Send + Sync {
        it
    }
    fn implements_2(it: Versions) -> impl Unpin {
        it
    }
}

mod watch {
    use super::*;

    fn implements(it: Watch) -> impl Debug + Send + Sync + Unpin {
        it
    }
}

mod writable {
    use super::*;

    fn implies<T: Writable>(it: T) -> impl Object + Serialize + Clone {
        it
    }
    fn implements<K: Object + Serialize + Clone>(it: K) -> impl Writable {
        it
    }
}

mod conditions_condition {
    use super::*;

    fn public_fields(it: Condition) {
        let _: *const String = &raw const it.type_;
        let _: *const ConditionStatus = &raw const it.status;
        let _: *const Option<String> = &raw const it.reason;
        let _: *const Option<String> = &raw const it.message;
        let _: *const Option<i64> = &raw const it.observed_generation;
        let _: *const Option<String> = &raw const it.last_transition_time;
        let _: *const Map<String, Value> = &raw const it.other;
    }
    fn new(type_: impl Into<String>, status: impl Into<ConditionStatus>) -> Condition {
        Condition::new(type_, status)
    }
    fn reason(it: Condition, reason: impl Into<String>) -> Condition {
        Condition::reason(it, reason)
    }
    fn message(it: Condition, message: impl Into<String>) -> Condition {
        Condition::message(it, message)
    }
    fn observed_generation(it: Condition, observed_generation: Option<i64>) -> Condition {
        Condition::observed_generation(it, observed_generation)
    }
    fn implements(it: Condition) -> impl Clone + Debug + Eq + PartialEq + Send {
        it
    }
    fn implements_2(it: Condition) -> impl Serialize + Sync + Unpin {
        it
    }
    fn implements_3<'de>(it: Condition) -> impl Deserialize<'de> {
        it
    }
}

mod conditions_condition_status {
    use super::*;

    fn variants(it: ConditionStatus) -> ConditionStatus {
        match it {
            ConditionStatus::True => ConditionStatus::True,
            ConditionStatus::False => ConditionStatus::False,
            ConditionStatus::Unknown => ConditionStatus::Unknown,
            ConditionStatus::Other(value) => {
                let _: *const String = &raw const value;
                ConditionStatus::Other(value)
            }
            later => later,
        }
    }
    fn implements(it: ConditionStatus) -> impl Clone + Debug + Default + Eq + From<bool> {
        it
    }
    fn implements_2(it: ConditionStatus) -> impl PartialEq + Send + Serialize + Sync + Unpin {
        it
    }
    fn implements_3<'de>(it: ConditionStatus) -> impl Deserialize<'de> {
        it
    }
}

mod conditions_conditions {
    use super::*;

    fn set(it: &mut Conditions, condition: Condition, now: Timestamp) -> bool {
        Conditions::set(it, condition, now)
    }
    fn get<'it>(it: &'it Conditions, type_: &str) -> Option<&'it Condition> {
        Conditions::get(it, type_)
    }
    fn is_true(it: &Conditions, type_: &str) -> bool {
        Conditions::is_true(it, type_)
    }
    fn is_empty(it: &Conditions) -> bool {
        Conditions::is_empty(it)
    }
    fn implements(
        it: Conditions,
    ) -> impl Clone + Debug + Default + Deref<Target = Vec<Condition>> + DerefMut {
        it
    }
    fn implements_2(
        it: Conditions,
    ) -> impl Eq + From<Option<Vec<Condition>>> + JsonSchema + PartialEq + Send {
        it
    }
    fn implements_3(it: Conditions) -> impl Serialize + Sync + Unpin {
        it
    }
    fn implements_4<'de>(it: Conditions) -> impl Deserialize<'de> {
        it
    }
}

fn flags_duration(text: &str) -> std::result::Result<Duration, InvalidValue> {
    watchkeep::flags::duration(text)
}
fn flags_name(text: &str) -> std::result::Result<String, InvalidValue> {
    watchkeep::flags::name(text)
}
fn flags_namespace(text: &str) -> std::result::Result<String, InvalidValue> {
    watchkeep::flags::namespace(text)
}
fn flags_parse<T: Parser>(program: &str) -> T {
    watchkeep::flags::parse::<T>(program)
}
fn flags_period(text: &str) -> std::result::Result<Duration, InvalidValue> {
    watchkeep::flags::period(text)
}
fn flags_rate(text: &str) -> std::result::Result<f64, InvalidValue> {
    watchkeep::flags::rate(text)
}
mod flags_address {
    use super::*;

    fn variants(it: Address) -> Address {
        match it {
            Address::Off => Address::Off,
            Address::Port(value) => {
                let _: *const u16 = &raw const value;
                Address::Port(value)
            }
            Address::Socket(value) => {
                let _: *const SocketAddr = &raw const value;
                Address::Socket(value)
            }
            later => later,
        }
    }
    fn implements(it: Address) -> impl Clone + Copy + Debug + Display + Eq {
        it
    }
    fn implements_2(
        it: Address,
    ) -> impl FromStr<Err = InvalidValue> + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod flags_invalid_value {
    use super::*;

    fn implements(it: InvalidValue) -> impl Clone + Debug + Display + Eq + PartialEq {
        it
    }
    fn implements_2(it: InvalidValue) -> impl Send + Sync + Unpin + std::error::Error {
        it
    }
}

fn kubeconfig_from_untrusted(
    bytes: &[u8],
) -> impl Future<Output = std::result::Result<Config, SetupError>> + Send {
    watchkeep::kubeconfig::from_untrusted(bytes)
}
fn kubeconfig_load(
    path: Option<&Path>,
    context: Option<&str>,
) -> impl Future<Output = std::result::Result<Config, SetupError>> + Send {
    watchkeep::kubeconfig::load(path, context)
}
