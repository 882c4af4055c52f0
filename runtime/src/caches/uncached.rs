//! Lists from the server what an informer would cache.

use watchkeep_client::{ApiError, Client, Collection, Encoding, Item, Kind, Object, Query};
use watchkeep_informer::{
    Listing,
    untyped::{AnyInformer, Factory},
};

/// Lists objects once, in the namespaces and the format that an informer of `factory` would use.
pub(crate) async fn list_uncached<K: Object>(
    client: &Client,
    factory: &Factory,
    kind: &Kind,
    query: &Query,
) -> Result<Listing<K>, ApiError> {
    let mut take = |item: &Item| Ok((item.key(), item.decode::<K>(kind)));
    let mut items = Vec::new();
    for namespace in factory.namespaces(kind, query) {
        let query = &namespace.into_iter().fold(query.clone(), Query::namespace);
        let objects = Collection { kind, query, encoding: factory.encoding::<K>(kind) };
        items.extend(client.list(objects, Default::default(), &mut take).await?.items);
    }
    items.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(items.into_iter().map(|(_, object)| object).collect())
}

/// Whether the cache and its handlers have seen just the versions that a list now gives. A failing watch is left out.
pub(crate) async fn equals_server(
    client: &Client,
    informer: &AnyInformer,
) -> Result<bool, ApiError> {
    for query in &informer.queries() {
        let watched = informer.watched(query.only_namespace());
        let Some(watched) = watched.filter(|watched| watched.status().error().is_none()) else {
            continue;
        };
        let objects = Collection { kind: informer.kind(), query, encoding: Encoding::Json };
        let mut version = |item: &Item| Ok((item.key(), item.resource_version().to_owned()));
        let stored = client.list(objects, Default::default(), &mut version).await?.items;
        let has_all = (stored.iter())
            .all(|(key, version)| watched.holds(key, |now| now.resource_version() == version));
        if !(watched.status().is_synced() && has_all && watched.count() == stored.len()) {
            return Ok(false);
        }
    }
    informer.flush();
    Ok(true)
}
