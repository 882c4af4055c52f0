//! Every public item of `watchkeep-informer`.

use std::{
    borrow::Borrow, collections::BTreeMap, fmt::Debug, fmt::Display, hash::Hash, ops::Deref,
    str::FromStr, sync::Arc, time::Duration,
};

use futures::stream::Stream;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::LabelSelector, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{Client, core::ApiResource, core::DynamicObject, core::Resource};
use serde::de::DeserializeOwned;
use watchkeep::prometheus::Registry;
use watchkeep_informer::{
    ApiError, AsObject, CacheError, Event, Index, Informer, InformerBuilder, InformerMetrics,
    Informers, Key, Listing, NamespacedInformer, Object, Options, Query, Registration, Selector,
    SelectorError, Source, Status, Subscription, Unreadable,
};

mod api_error {
    use super::*;

    fn code(it: &ApiError) -> Option<u16> {
        ApiError::code(it)
    }
    fn is_not_found(it: &ApiError) -> bool {
        ApiError::is_not_found(it)
    }
    fn is_conflict(it: &ApiError) -> bool {
        ApiError::is_conflict(it)
    }
    fn is_already_exists(it: &ApiError) -> bool {
        ApiError::is_already_exists(it)
    }
    fn retry_after(it: &ApiError) -> Option<Duration> {
        ApiError::retry_after(it)
    }
    fn is_ambiguous(it: &ApiError) -> bool {
        ApiError::is_ambiguous(it)
    }
    fn implements(
        it: ApiError,
    ) -> impl Clone + Debug + Display + From<Unreadable> + From<kube::Error> {
        it
    }
    fn implements_2(it: ApiError) -> impl Send + Sync + Unpin + std::error::Error {
        it
    }
}

mod as_object {
    use super::*;

    fn as_object<'it, K, T: AsObject<K>>(it: &'it T) -> &'it K {
        <T as AsObject<K>>::as_object(it)
    }
    fn to_shared<K, T: AsObject<K>>(it: &T) -> Arc<K>
    where
        K: Clone,
    {
        <T as AsObject<K>>::to_shared(it)
    }
    fn implements<K: Resource>(it: K) -> impl AsObject<K> {
        it
    }
    fn implements_2<K: Resource>(it: Arc<K>) -> impl AsObject<K> {
        it
    }
}

mod cache_error {
    use super::*;

    fn variants(it: CacheError) -> CacheError {
        match it {
            CacheError::Unreadable(value) => {
                let _: *const Unreadable = &raw const value;
                CacheError::Unreadable(value)
            }
            CacheError::NotListed { what, cause, .. } => {
                let _: *const String = &raw const what;
                let _: *const Option<ApiError> = &raw const cause;
                unreachable!()
            }
            later => later,
        }
    }
    fn implements(it: CacheError) -> impl Clone + Debug + Display + From<Unreadable> + Send {
        it
    }
    fn implements_2(it: CacheError) -> impl Sync + Unpin + std::error::Error {
        it
    }
}

mod event {
    use super::*;

    fn variants<K: ?Sized>(it: Event<K>) -> Event<K> {
        match it {
            Event::Added { object, initial, .. } => {
                let _: *const Arc<K> = &raw const object;
                let _: *const bool = &raw const initial;
                unreachable!()
            }
            Event::Updated { old, new, .. } => {
                let _: *const Arc<K> = &raw const old;
                let _: *const Arc<K> = &raw const new;
                unreachable!()
            }
            Event::Resynced { object, .. } => {
                let _: *const Arc<K> = &raw const object;
                unreachable!()
            }
            Event::Deleted { object, tombstone, .. } => {
                let _: *const Arc<K> = &raw const object;
                let _: *const bool = &raw const tombstone;
                unreachable!()
            }
            Event::Unreadable { error, last, .. } => {
                let _: *const Unreadable = &raw const error;
                let _: *const Option<Arc<K>> = &raw const last;
                unreachable!()
            }
            Event::UnreadableDeleted { error, .. } => {
                let _: *const Unreadable = &raw const error;
                unreachable!()
            }
            later => later,
        }
    }
    fn objects<'it, K: ?Sized>(it: &'it Event<K>) -> impl Iterator<Item = &'it Arc<K>> {
        Event::<K>::objects(it)
    }
    fn objects_is_send<'it, K: ?Sized>(
        it: &'it Event<K>,
    ) -> impl Iterator<Item = &'it Arc<K>> + Send
    where
        K: Send + Sync,
    {
        Event::<K>::objects(it)
    }
    fn is_change<K: ?Sized>(it: &Event<K>) -> bool {
        Event::<K>::is_change(it)
    }
    fn key<K: Resource>(it: &Event<K>) -> Key {
        Event::<K>::key(it)
    }
    fn metadata<'it, K: Resource>(it: &'it Event<K>) -> impl Iterator<Item = &'it ObjectMeta> {
        Event::<K>::metadata(it)
    }
    fn metadata_is_send<'it, K: Resource>(
        it: &'it Event<K>,
    ) -> impl Iterator<Item = &'it ObjectMeta> + Send
    where
        K: Send + Sync,
    {
        Event::<K>::metadata(it)
    }
    fn implements<K>(it: Event<K>) -> impl Send + Sync
    where
        K: Sync + Send + ?Sized,
    {
        it
    }
    fn implements_2<K>(it: Event<K>) -> impl Unpin
    where
        K: ?Sized,
    {
        it
    }
    fn implements_3<K: ?Sized>(it: Event<K>) -> impl Clone {
        it
    }
    fn implements_4<K: Resource>(it: Event<K>) -> impl Debug {
        it
    }
}

mod index {
    use super::*;

    fn get<K: Object, V: Clone + Eq + Hash + Send + Sync + 'static, Q: Eq + Hash + ?Sized>(
        it: &Index<K, V>,
        value: &Q,
    ) -> Listing<K>
    where
        V: Borrow<Q>,
    {
        Index::<K, V>::get::<Q>(it, value)
    }
    fn get_any<
        'a,
        K: Object,
        V: Clone + Eq + Hash + Send + Sync + 'static,
        Q: Eq + Hash + ?Sized + 'a,
    >(
        it: &Index<K, V>,
        values: impl IntoIterator<Item = &'a Q>,
    ) -> Listing<K>
    where
        V: Borrow<Q>,
    {
        Index::<K, V>::get_any::<Q>(it, values)
    }
    fn keys<K: Object, V: Clone + Eq + Hash + Send + Sync + 'static, Q: Eq + Hash + ?Sized>(
        it: &Index<K, V>,
        value: &Q,
    ) -> Vec<Key>
    where
        V: Borrow<Q>,
    {
        Index::<K, V>::keys::<Q>(it, value)
    }
    fn values<K: Object, V: Clone + Eq + Hash + Send + Sync + 'static>(it: &Index<K, V>) -> Vec<V> {
        Index::<K, V>::values(it)
    }
    fn implements<K, V>(it: Index<K, V>) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod informer {
    use super::*;

    fn resource<'it, K: Object>(it: &'it Informer<K>) -> &'it ApiResource {
        Informer::<K>::resource(it)
    }
    fn get<K: Object>(
        it: &Informer<K>,
        key: &Key,
    ) -> std::result::Result<Option<Arc<K>>, CacheError> {
        Informer::<K>::get(it, key)
    }
    fn list<K: Object>(it: &Informer<K>) -> Listing<K> {
        Informer::<K>::list(it)
    }
    fn list_in<K: Object>(it: &Informer<K>, namespace: &str) -> Listing<K> {
        Informer::<K>::list_in(it, namespace)
    }
    fn index<K: Object, V, I>(
        it: &Informer<K>,
        values: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Index<K, V>
    where
        V: Clone + Eq + Hash + Send + Sync + 'static,
        I: IntoIterator<Item = V>,
    {
        Informer::<K>::index::<V, I>(it, values)
    }
    fn has_synced<K: Object>(it: &Informer<K>) -> bool {
        Informer::<K>::has_synced(it)
    }
    fn synced<K: Object>(it: &Informer<K>) -> impl Future<Output = ()> + Send {
        Informer::<K>::synced(it)
    }
    fn status<K: Object>(it: &Informer<K>) -> Status {
        Informer::<K>::status(it)
    }
    fn status_in<K: Object>(it: &Informer<K>, namespace: &str) -> Option<Status> {
        Informer::<K>::status_in(it, namespace)
    }
    fn statuses<K: Object>(it: &Informer<K>) -> impl Stream<Item = Status> + Send + use<K> {
        Informer::<K>::statuses(it)
    }
    fn relist<K: Object>(it: &Informer<K>) {
        Informer::<K>::relist(it)
    }
    fn relist_in<K: Object>(it: &Informer<K>, namespace: &str) {
        Informer::<K>::relist_in(it, namespace)
    }
    fn on_event<K: Object>(
        it: &Informer<K>,
        handler: impl Fn(&Event<K>) + Send + Sync + 'static,
    ) -> Registration {
        Informer::<K>::on_event(it, handler)
    }
    fn subscribe<K: Object>(it: &Informer<K>) -> Subscription<K> {
        Informer::<K>::subscribe(it)
    }
    fn when<K: Object>(
        it: &Informer<K>,
        predicate: impl Fn(&K, &K) -> bool + Send + Sync + 'static,
    ) -> Source<K> {
        Informer::<K>::when(it, predicate)
    }
    fn only<K: Object>(
        it: &Informer<K>,
        filter: impl Fn(&K) -> bool + Send + Sync + 'static,
    ) -> Source<K> {
        Informer::<K>::only(it, filter)
    }
    fn resync<K: Object>(it: &Informer<K>, period: Duration) -> Source<K> {
        Informer::<K>::resync(it, period)
    }
    fn optional<K: Object>(it: &Informer<K>) -> Source<K> {
        Informer::<K>::optional(it)
    }
    fn implements<K>(it: Informer<K>) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
    fn implements_2<'any, K>(it: Source<K>) -> impl From<&'any Informer<K>> {
        it
    }
}

mod informer_builder {
    use super::*;

    fn matching<K: Object>(it: InformerBuilder<K>, query: Query) -> InformerBuilder<K> {
        InformerBuilder::<K>::matching(it, query)
    }
    fn with_managed_fields<K: Object>(it: InformerBuilder<K>) -> InformerBuilder<K> {
        InformerBuilder::<K>::with_managed_fields(it)
    }
    fn compact<K: Object>(it: InformerBuilder<K>) -> InformerBuilder<K> {
        InformerBuilder::<K>::compact(it)
    }
    fn transform<K: Object, F: Fn(&mut K) + Send + Sync + 'static>(
        it: InformerBuilder<K>,
        transform: F,
    ) -> InformerBuilder<K> {
        InformerBuilder::<K>::transform::<F>(it, transform)
    }
    fn start<K: Object>(it: InformerBuilder<K>) -> Informer<K> {
        InformerBuilder::<K>::start(it)
    }
    fn start_in<K: Object>(
        it: InformerBuilder<K>,
        namespaces: impl IntoIterator<Item = impl Into<String>>,
    ) -> NamespacedInformer<K> {
        InformerBuilder::<K>::start_in(it, namespaces)
    }
    fn implements<K>(it: InformerBuilder<K>) -> impl Debug + Send + Sync + Unpin {
        it
    }
}

mod informer_metrics {
    use super::*;

    fn register(registry: &Registry) -> watchkeep::prometheus::Result<InformerMetrics> {
        InformerMetrics::register(registry)
    }
    fn implements(it: InformerMetrics) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod informers {
    use super::*;

    fn new(client: Client) -> Informers {
        Informers::new(client)
    }
    fn with_options(client: Client, options: Options) -> Informers {
        Informers::with_options(client, options)
    }
    fn of<K: Object<DynamicType = ()>>(it: &Informers) -> InformerBuilder<K> {
        Informers::of::<K>(it)
    }
    fn dynamic(it: &Informers, resource: &ApiResource) -> InformerBuilder<DynamicObject> {
        Informers::dynamic(it, resource)
    }
    fn options<'it>(it: &'it Informers) -> &'it Options {
        Informers::options(it)
    }
    fn implements(it: Informers) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod key {
    use super::*;

    fn new(namespace: &str, name: &str) -> Key {
        Key::new(namespace, name)
    }
    fn named(name: &str) -> Key {
        Key::named(name)
    }
    fn of<K: Resource>(object: &impl AsObject<K>) -> Key {
        Key::of::<K>(object)
    }
    fn sibling(it: &Key, name: &str) -> Key {
        Key::sibling(it, name)
    }
    fn namespace<'it>(it: &'it Key) -> Option<&'it str> {
        Key::namespace(it)
    }
    fn name<'it>(it: &'it Key) -> &'it str {
        Key::name(it)
    }
    fn implements(it: Key) -> impl Clone + Debug + Display + Eq + Hash {
        it
    }
    fn implements_2(it: Key) -> impl Ord + PartialEq + PartialOrd + Send + Sync {
        it
    }
    fn implements_3(it: Key) -> impl Unpin {
        it
    }
    fn implements_4<'any>(it: Key) -> impl From<&'any ObjectMeta> + From<&'any str> {
        it
    }
}

mod listing {
    use super::*;

    fn complete<K>(it: Listing<K>) -> std::result::Result<Vec<Arc<K>>, CacheError> {
        Listing::<K>::complete(it)
    }
    fn readable<K>(it: Listing<K>) -> Vec<Arc<K>> {
        Listing::<K>::readable(it)
    }
    fn gaps<'it, K>(it: &'it Listing<K>) -> &'it [CacheError] {
        Listing::<K>::gaps(it)
    }
    fn matching<K: Resource>(it: Listing<K>, selector: &Selector) -> Listing<K> {
        Listing::<K>::matching(it, selector)
    }
    fn implements<K>(it: Listing<K>) -> impl Send + Sync
    where
        K: Sync + Send,
    {
        it
    }
    fn implements_2<K>(it: Listing<K>) -> impl Debug + Unpin {
        it
    }
}

mod namespaced_informer {
    use super::*;

    fn set_namespaces<K: Object>(
        it: &NamespacedInformer<K>,
        namespaces: impl IntoIterator<Item = impl Into<String>>,
    ) {
        NamespacedInformer::<K>::set_namespaces(it, namespaces)
    }
    fn implements<K>(
        it: NamespacedInformer<K>,
    ) -> impl Clone + Debug + Deref<Target = Informer<K>> + Send + Sync {
        it
    }
    fn implements_2<K>(it: NamespacedInformer<K>) -> impl Unpin {
        it
    }
    fn implements_3<'any, K>(it: Source<K>) -> impl From<&'any NamespacedInformer<K>> {
        it
    }
}

mod object {
    use super::*;

    fn implies<T: Object>(it: T) -> impl Resource + DeserializeOwned + Send + Sync + 'static {
        it
    }
    fn implements<K: Resource + DeserializeOwned + Send + Sync + 'static>(it: K) -> impl Object {
        it
    }
}

mod options {
    use super::*;

    fn public_fields(it: Options) {
        let _: *const String = &raw const it.cluster_name;
        let _: *const Duration = &raw const it.silence_timeout;
        let _: *const Duration = &raw const it.watch_max_delay;
        let _: *const u32 = &raw const it.page_size;
        let _: *const usize = &raw const it.max_object_size;
        let _: *const Option<InformerMetrics> = &raw const it.metrics;
    }
    fn implements(it: Options) -> impl Clone + Debug + Default + Send + Sync {
        it
    }
    fn implements_2(it: Options) -> impl Unpin {
        it
    }
}

mod query {
    use super::*;

    fn all() -> Query {
        Query::all()
    }
    fn namespace(it: Query, namespace: impl Into<String>) -> Query {
        Query::namespace(it, namespace)
    }
    fn name(it: Query, name: impl Into<String>) -> Query {
        Query::name(it, name)
    }
    fn labels(it: Query, selector: Selector) -> Query {
        Query::labels(it, selector)
    }
    fn field(it: Query, path: impl Into<String>, value: impl Into<String>) -> Query {
        Query::field(it, path, value)
    }
    fn field_not(it: Query, path: impl Into<String>, value: impl Into<String>) -> Query {
        Query::field_not(it, path, value)
    }
    fn implements(it: Query) -> impl Clone + Debug + Default + Display + Eq {
        it
    }
    fn implements_2(it: Query) -> impl Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod registration {
    use super::*;

    fn implements(it: Registration) -> impl Debug + Send + Sync + Unpin {
        it
    }
}

mod selector {
    use super::*;

    fn matches(it: &Selector, labels: &BTreeMap<String, String>) -> bool {
        Selector::matches(it, labels)
    }
    fn selects(it: &Selector, metadata: &ObjectMeta) -> bool {
        Selector::selects(it, metadata)
    }
    fn is_empty(it: &Selector) -> bool {
        Selector::is_empty(it)
    }
    fn is_label_value(text: &str) -> bool {
        Selector::is_label_value(text)
    }
    fn implements(it: Selector) -> impl Clone + Debug + Default + Display + Eq {
        it
    }
    fn implements_2(
        it: Selector,
    ) -> impl FromStr<Err = SelectorError> + Hash + PartialEq + Send + Sync {
        it
    }
    fn implements_3(it: Selector) -> impl Unpin {
        it
    }
    fn implements_4<'any>(
        it: Selector,
    ) -> impl TryFrom<&'any LabelSelector, Error = SelectorError> {
        it
    }
}

mod selector_error {
    use super::*;

    fn variants(it: SelectorError) -> SelectorError {
        match it {
            SelectorError::Key(value) => {
                let _: *const String = &raw const value;
                SelectorError::Key(value)
            }
            SelectorError::Value(value) => {
                let _: *const String = &raw const value;
                SelectorError::Value(value)
            }
            SelectorError::Operator(value) => {
                let _: *const String = &raw const value;
                SelectorError::Operator(value)
            }
            SelectorError::Values(value) => {
                let _: *const String = &raw const value;
                SelectorError::Values(value)
            }
            SelectorError::Term(value) => {
                let _: *const String = &raw const value;
                SelectorError::Term(value)
            }
            later => later,
        }
    }
    fn implements(it: SelectorError) -> impl Clone + Debug + Display + Eq + PartialEq {
        it
    }
    fn implements_2(it: SelectorError) -> impl Send + Sync + Unpin + std::error::Error {
        it
    }
}

mod source {
    use super::*;

    fn when<K: Object>(
        it: Source<K>,
        predicate: impl Fn(&K, &K) -> bool + Send + Sync + 'static,
    ) -> Source<K> {
        Source::<K>::when(it, predicate)
    }
    fn only<K: Object>(
        it: Source<K>,
        filter: impl Fn(&K) -> bool + Send + Sync + 'static,
    ) -> Source<K> {
        Source::<K>::only(it, filter)
    }
    fn resync<K: Object>(it: Source<K>, period: Duration) -> Source<K> {
        Source::<K>::resync(it, period)
    }
    fn optional<K: Object>(it: Source<K>) -> Source<K> {
        Source::<K>::optional(it)
    }
    fn informer<'it, K: Object>(it: &'it Source<K>) -> &'it Informer<K> {
        Source::<K>::informer(it)
    }
    fn on_event<K: Object>(
        it: Source<K>,
        handler: impl Fn(&Event<K>) + Send + Sync + 'static,
    ) -> Registration {
        Source::<K>::on_event(it, handler)
    }
    fn subscribe<K: Object>(it: Source<K>) -> Subscription<K> {
        Source::<K>::subscribe(it)
    }
    fn implements<K>(it: Source<K>) -> impl Debug + Send + Sync + Unpin {
        it
    }
}

mod status {
    use super::*;

    fn variants(it: Status) -> Status {
        match it {
            Status::Pending => Status::Pending,
            Status::Synced => Status::Synced,
            Status::Failing(value) => {
                let _: *const ApiError = &raw const value;
                Status::Failing(value)
            }
            later => later,
        }
    }
    fn is_synced(it: &Status) -> bool {
        Status::is_synced(it)
    }
    fn error<'it>(it: &'it Status) -> Option<&'it ApiError> {
        Status::error(it)
    }
    fn implements(it: Status) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod subscription {
    use super::*;

    fn implements<K>(it: Subscription<K>) -> impl Debug + Send + Sync + Unpin {
        it
    }
    fn implements_2<K: Object>(it: Subscription<K>) -> impl Stream<Item = Event<K>> {
        it
    }
}

mod unreadable {
    use super::*;

    fn key(it: &Unreadable) -> Key {
        Unreadable::key(it)
    }
    fn metadata<'it>(it: &'it Unreadable) -> &'it ObjectMeta {
        Unreadable::metadata(it)
    }
    fn problem<'it>(it: &'it Unreadable) -> &'it str {
        Unreadable::problem(it)
    }
    fn implements(it: Unreadable) -> impl Clone + Debug + Display + Send + Sync {
        it
    }
    fn implements_2(it: Unreadable) -> impl Unpin + std::error::Error {
        it
    }
}

fn predicate_annotations_changed<K: Resource>(old: &K, new: &K) -> bool {
    watchkeep_informer::predicate::annotations_changed::<K>(old, new)
}
fn predicate_generation_changed<K: Resource>(old: &K, new: &K) -> bool {
    watchkeep_informer::predicate::generation_changed::<K>(old, new)
}
fn predicate_labels_changed<K: Resource>(old: &K, new: &K) -> bool {
    watchkeep_informer::predicate::labels_changed::<K>(old, new)
}
