//! Clusters whose kubeconfigs are in Secrets.

use futures::FutureExt;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use watchkeep_informer::{Informer, Informers, Query};

use super::{Items, items::Open};
use crate::{Cluster, Error, kubeconfig};

const CLUSTER_API_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const CLUSTER_API_SUFFIX: &str = "-kubeconfig";
const CLUSTER_API_KEY: &str = "value";

/// A Secret's kubeconfig, or why it has none.
type Stored = Result<ByteString, String>;

impl Items<Cluster> {
    /// A cluster for each of these Secrets, named as the Secret is: `namespace/name`. `key` holds its kubeconfig.
    ///
    /// The kubeconfig is [untrusted](kubeconfig::from_untrusted). The scope starts again when that changes, and fails
    /// while it is missing or unusable.
    pub fn kubeconfigs(secrets: &Informer<Secret>, key: &str) -> Self {
        let key = key.to_owned();
        Self::of_secrets(secrets, "", move |secret| Some(stored(secret, &key)))
    }

    /// As [`kubeconfigs`](Self::kubeconfigs), for each cluster of Cluster API, named as its `Cluster` object is.
    ///
    /// It caches the data of no other Secret, though Cluster API gives its authorities' keys the same label.
    pub fn cluster_api(informers: &Informers) -> Self {
        let labelled = CLUSTER_API_LABEL.parse().expect("a label's name is a selector");
        let trim = |secret: &mut Secret| {
            if !is_of_cluster_api(secret) {
                (secret.data, secret.metadata.annotations) = (None, None);
            }
        };
        let secrets =
            informers.of().matching(Query::all().labels(labelled)).transform(trim).start();
        Self::of_secrets(&secrets, CLUSTER_API_SUFFIX, |secret| {
            is_of_cluster_api(secret).then(|| stored(secret, CLUSTER_API_KEY))
        })
    }

    fn of_secrets(
        secrets: &Informer<Secret>,
        suffix: &'static str,
        select: impl Fn(&Secret) -> Option<Stored> + Send + Sync + 'static,
    ) -> Self {
        let example: Open<Cluster> =
            Box::new(|scope| async { Ok(scope.connect_offline()?) }.boxed());
        Self { examples: vec![example], ..Self::of_objects(secrets, suffix, select, connect) }
    }
}

fn is_of_cluster_api(secret: &Secret) -> bool {
    let named =
        secret.metadata.name.as_ref().and_then(|name| name.strip_suffix(CLUSTER_API_SUFFIX));
    named.is_some() && named == secret.labels().get(CLUSTER_API_LABEL).map(String::as_str)
}

fn stored(secret: &Secret, key: &str) -> Stored {
    let value = secret.data.as_ref().and_then(|data| data.get(key));
    value.cloned().ok_or_else(|| format!("its Secret has no key {key:?}"))
}

fn connect(stored: Stored) -> Open<Cluster> {
    Box::new(move |scope| {
        let stored = stored.clone();
        Box::pin(async move {
            let ByteString(bytes) = stored.map_err(Error::terminal)?;
            let config = kubeconfig::from_untrusted(&bytes).await.map_err(Error::terminal)?;
            Ok(scope.connect(scope.name(), config)?)
        })
    })
}
