//! Tells the admin cluster that this one is alive, and where to find it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::timeout;
use watchkeep::{
    Cx, Error, Key, Next, Query, Result, Syncer,
    prometheus::{self, IntGauge, Registry},
};

use super::{
    decide::heartbeat::{Fact, Facts, beat, host},
    link::{Link, Session},
    reporter::pause_if_conflict,
    resources::{ManagedCluster, SYSTEM, Verrazzano},
};

/// A slow look-up must not make a live cluster look dead.
const LOOKUP_DEADLINE: Duration = Duration::from_secs(10);

/// Its sync succeeds only if the admin cluster has stored the heartbeat.
pub struct Heartbeat {
    link: Link,
    last_sent: IntGauge,
}

impl Heartbeat {
    pub fn new(link: Link, registry: &Registry) -> prometheus::Result<Self> {
        let last_sent = IntGauge::new(
            "watchkeep_agent_last_heartbeat_timestamp_seconds",
            "When this process last stored a heartbeat on the admin cluster; 0 if never.",
        )?;
        registry.register(Box::new(last_sent.clone()))?;
        Ok(Self { link, last_sent })
    }
}

impl Syncer for Heartbeat {
    async fn sync(&self, _: Key, local: Cx) -> Result<Next> {
        let sent = self.link.run(|session| send(session, &local)).await;
        let sent = sent.unwrap_or_else(|unusable| Err(unusable.into()));
        let sent = sent.map_err(|error| error.context("no heartbeat"))?;
        if !local.stores_nothing() {
            self.last_sent.set(sent.as_second());
        }
        Ok(Next::Done)
    }
}

/// Returns the time that it stored.
async fn send(session: Arc<Session>, local: &Cx) -> Result<Timestamp> {
    let (facts, admin) = (look_up(local).await, local.in_cluster(&session.admin));
    let (record, now) = (session.record::<ManagedCluster>(&admin).await?, Timestamp::now());
    let edit =
        |record: &mut ManagedCluster| beat(record.status.get_or_insert_default(), now, facts);
    let written = admin.update_status(&record, edit).await;
    let written = written.inspect_err(|error| pause_if_conflict(&admin, error));
    written.map_err(|error| Error::from(error).context("the write failed"))?;
    Ok(now)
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
