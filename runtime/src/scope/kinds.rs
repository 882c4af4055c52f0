//! The kinds that a cluster serves.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use kube::core::{ApiResource, DynamicObject};
use tokio::time::sleep;
use watchkeep_client::{Client, DISCOVERY_PERIOD, Kind};
use watchkeep_informer::{InformerBuilder, untyped::Factory};

use super::{Items, items::made_by};
use crate::Cluster;

impl Items<InformerBuilder<DynamicObject>> {
    /// An item for each kind that `cluster` lets be listed and watched, and that `select` accepts, named `plural.group`.
    ///
    /// The item describes an informer of the kind's preferred version, and the scope starts again when that changes. A
    /// CRD is noticed within 2 s. While discovery fails, or an aggregated API does not answer, the scopes stay.
    pub fn kinds(
        cluster: &Cluster,
        select: impl Fn(&ApiResource) -> bool + Send + 'static,
    ) -> Self {
        let answers =
            stream::unfold((cluster.0.client.clone(), true), async |(client, is_first)| {
                if !is_first {
                    sleep(DISCOVERY_PERIOD).await;
                }
                Some((served_kinds(&client).await, (client, false)))
            });
        let selected = answers.map(move |kinds| {
            let kinds = kinds.into_iter().filter(|kind| select(&kind.resource));
            BTreeMap::from_iter(kinds.map(|kind| (kind.to_string(), kind)))
        });
        let informers = cluster.informers().clone();
        Self::of_stream(selected, move |kind| {
            let informers = informers.clone();
            made_by(move || Factory::discovered(&informers, kind.clone()))
        })
    }
}

/// Asks until the server answers.
async fn served_kinds(client: &Client) -> Vec<Kind> {
    let mut failures = 0_u64;
    loop {
        let error = match client.served_kinds().await {
            Ok(kinds) => return kinds,
            Err(error) => error.to_string(),
        };
        failures += 1;
        if failures.is_power_of_two() {
            tracing::warn!(
                error,
                failures,
                "discovery failed, so the scopes of kinds stay as they are"
            );
        }
        sleep(DISCOVERY_PERIOD).await;
    }
}
