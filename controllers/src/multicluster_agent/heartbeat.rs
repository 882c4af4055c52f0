//! Tells the admin cluster that this one is alive, and where to find it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::timeout;
use watchkeep::{Cx, Key, Query, Result};

use super::{
    decide::heartbeat::{Fact, Facts, beat, host},
    link::Session,
    reporter::settle,
    resources::{HOME, ManagedCluster, SYSTEM, Verrazzano},
};

/// A slow look-up must not make a live cluster look dead.
const LOOKUP_DEADLINE: Duration = Duration::from_secs(10);

pub async fn send(session: Arc<Session>, local: Cx) -> Result<()> {
    let facts = look_up(&local).await;
    let (admin, key) = (local.in_cluster(&session.admin), Key::new(HOME, &session.cluster));
    let Some(record) = admin.get::<ManagedCluster>(&key).await? else {
        tracing::warn!("no heartbeat: the admin cluster has no VerrazzanoManagedCluster {key}");
        return Ok(());
    };
    let edit = |record: &mut ManagedCluster| {
        beat(record.status.get_or_insert_default(), Timestamp::now(), facts);
    };
    settle(&admin, admin.update_status(&record, edit).await)
}

async fn look_up(cx: &Cx) -> Facts {
    let ingress =
        |name| fact(name, async move { Ok(host(cx.get(&Key::new(SYSTEM, name)).await?)) });
    let kubernetes = async { Ok(Some(cx.server_version().await?.git_version).into()) };
    let (api_host, prometheus_host, thanos_host, kubernetes_version, verrazzano_version) = tokio::join!(
        ingress("verrazzano-ingress"),
        ingress("vmi-system-prometheus"),
        ingress("thanos-query-store"),
        fact("the Kubernetes version", kubernetes),
        fact("the Verrazzano version", verrazzano_version(cx)),
    );
    Facts { api_host, prometheus_host, thanos_host, kubernetes_version, verrazzano_version }
}

async fn fact(what: &str, lookup: impl Future<Output = Result<Fact>>) -> Fact {
    let outcome = timeout(LOOKUP_DEADLINE, lookup).await.unwrap_or_else(|late| Err(late.into()));
    outcome.unwrap_or_else(|error| {
        tracing::warn!(error = error.to_string(), "cannot look up {what}; keeping the old value");
        Fact::Unknown
    })
}

async fn verrazzano_version(cx: &Cx) -> Result<Fact> {
    let installs = match cx.list::<Verrazzano>(&Query::all()).await {
        Err(error) if error.code() == Some(404) => Vec::new(),
        listing => listing?.complete()?,
    };
    match &installs[..] {
        [] => Ok(Fact::Absent),
        [one] => Ok(one.status.clone().and_then(|status| status.version).into()),
        several => Err(format!("there are {} Verrazzano objects", several.len()).into()),
    }
}
