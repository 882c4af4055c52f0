//! Keeps the CA's Secret, each `caBundle` and this replica's certificate current.
//!
//! Every replica does this, and every write is a compare-and-swap. So none has to lead.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::core::ObjectMeta;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use watchkeep_client::{Call, CallVerb, Client, Key, Kind, Query};
use watchkeep_informer::{Informers, Registration};

use super::{
    authorities::{Authorities, Step},
    bundles::{Bundles, Holder},
    metrics::RotationMetrics,
    naming::Naming,
    revision::{self, Revision},
};
use crate::{Error, Result, cx::ONLY_CREATE, server::tls::ServingCertificate};

const AUTHORITIES: &str = "authorities.json";
const FIELD_MANAGER: &str = "watchkeep-webhooks";
/// Watches report changes sooner. This covers a clock that jumps.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const AFTER_A_FAILURE: Duration = Duration::from_secs(5);
/// So that another writer of a `caBundle` and we do not answer each other in a tight loop.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(100);

pub(super) struct Rotation {
    pub client: Client,
    pub naming: Naming,
    pub holders: Vec<Holder>,
    pub period: Duration,
    pub certificate: ServingCertificate,
    /// Why this replica has no certificate that is trusted, if it has none.
    pub problem: Arc<Mutex<Option<String>>>,
    /// The holders that do not call this install, if the manifests have named them.
    pub mismatch: Arc<Mutex<Option<String>>>,
    pub metrics: RotationMetrics,
}

#[derive(Default)]
struct Progress {
    /// The authorities whose current one has signed our certificate.
    serving: Option<Authorities>,
    /// The bundle that every holder has, and since when we have seen that.
    trusted: Option<(String, Instant)>,
    /// Holders that do not exist, or do not name our Service.
    unconfigured: Vec<String>,
    /// Whether one of those is served by no other install either.
    is_mismatched: bool,
    /// A CRD that is detached after this belongs to an uninstall that is under way.
    has_read_holders: bool,
}

impl Rotation {
    pub async fn run(mut self, informers: Informers, mut revision: Revision) {
        let changed = Arc::new(Notify::new());
        let (mut progress, mut logged) = (Progress::default(), None);
        let (mut readiness, mut watches) = (revision.has_been_ready.subscribe(), Vec::new());
        loop {
            let round = async {
                // After a failure too, as our role may have been applied after we started.
                if watches.is_empty() || logged.is_some() {
                    let naming = self.naming.discover(&self.client).await?;
                    if watches.is_empty() || naming != self.naming {
                        self.rename(naming);
                        (progress.serving, watches) = (None, self.watch(&informers, &changed));
                    }
                }
                self.round(&mut progress, &mut revision).await
            };
            let (wait, problem) = match round.await {
                Ok(wait) => (wait, self.unconfigured(&progress)),
                Err(error) if error.is_conflict() => (Duration::ZERO, logged.clone()),
                Err(error) => (AFTER_A_FAILURE, Some(error.to_string())),
            };
            if let Some(error) = problem.as_ref().filter(|_| problem != logged) {
                tracing::warn!(error, "cannot keep the webhooks' certificates current");
            }
            self.metrics.failing.set(problem.is_some().into());
            let is_serving = progress
                .serving
                .as_ref()
                .is_some_and(|serving| serving.current.expires_at > Timestamp::now());
            let is_mismatched = self.naming.is_told && progress.is_mismatched;
            *self.mismatch.lock() = self.unconfigured(&progress).filter(|_| is_mismatched);
            *self.problem.lock() =
                (!is_serving).then(|| problem.clone().unwrap_or("no certificate yet".into()));
            logged = problem;
            sleep(BETWEEN_ROUNDS).await;
            tokio::select! {
                () = sleep(wait.saturating_sub(BETWEEN_ROUNDS).min(LONGEST_WAIT)) => {}
                () = changed.notified() => {}
                Ok(()) = readiness.changed() => {}
            }
        }
    }

    fn rename(&mut self, naming: Naming) {
        for holder in self.holders.iter_mut().filter(|holder| !holder.is_crd()) {
            holder.key = naming.configuration();
        }
        self.naming = naming;
    }

    fn watch(&self, informers: &Informers, changed: &Arc<Notify>) -> Vec<Registration> {
        let watch = |(kind, key): (Kind, Key)| {
            let named = Query::all().name(key.name());
            let query = key.namespace().into_iter().fold(named, Query::namespace);
            let (informer, changed) =
                (informers.dynamic(&kind.resource).matching(query.cluster_wide()), changed.clone());
            let informer = informer.transform(|object| object.data = Default::default()).start();
            informer.on_event(move |_| changed.notify_one())
        };
        let holders = self.holders.iter().map(|holder| (holder.kind.clone(), holder.key.clone()));
        holders.chain([(Kind::of::<Secret>(&()), self.naming.secret())]).map(watch).collect()
    }

    fn unconfigured(&self, Progress { unconfigured, .. }: &Progress) -> Option<String> {
        let holders = unconfigured.join(", ");
        let service = self.naming.service();
        (!holders.is_empty())
            .then(|| format!("{holders}: missing, or not calling the Service {service}"))
    }

    /// Returns how long there is nothing more to do.
    async fn round(&self, progress: &mut Progress, revision: &mut Revision) -> Result<Duration> {
        // Read before the Secret. A write that depends on this read then never puts an older bundle over a newer one.
        let (client, may_attach) = (&self.client, !progress.has_read_holders);
        let read = self.holders.iter().map(|holder| holder.read(client, &self.naming, may_attach));
        let read = try_join_all(read).await?;
        // First, as a webhook that does not spare our namespace may refuse the Secret.
        for (holder, read) in self.holders.iter().zip(&read) {
            let repaired = holder.repair(client, read).await;
            if repaired.map_err(|error| Error::from(error).context(holder.to_string()))? {
                return Ok(Duration::ZERO);
            }
        }
        progress.has_read_holders = true;
        let (secret, service) = (self.naming.secret(), self.naming.service());
        let about_secret = |error: Error| error.context(format!("Secret {secret}"));
        let ((metadata, stored), now) =
            (self.read().await.map_err(about_secret)?, Timestamp::now());
        let version = metadata.resource_version.as_deref().unwrap_or(ONLY_CREATE);
        let Some(authorities) = stored else {
            // Deleting the Secret asks for a new authority. The one in use goes on until that is trusted.
            let first = match progress.serving.clone() {
                Some(serving) => serving.with_next(now, self.period)?,
                None => {
                    let trusted = read.iter().find_map(Bundles::pem).unwrap_or_default();
                    Authorities::new(now, self.period, &trusted)?
                }
            };
            return self.store(&first, version).await.map_err(about_secret);
        };

        let (bundle, was_trusted) = (authorities.bundle(), progress.trusted.take());
        let mut since =
            was_trusted.filter(|(trusted, _)| *trusted == bundle).map(|(_, since)| since);
        for (holder, read) in self.holders.iter().zip(&read) {
            let wrote = holder.trust(&self.client, read, &bundle).await;
            if wrote.map_err(|error| Error::from(error).context(holder.to_string()))? {
                since = None;
            }
        }
        let since = progress.trusted.insert((bundle, since.unwrap_or_else(Instant::now))).1;
        let unconfigured = self.holders.iter().zip(&read).filter(|(_, read)| read.is_empty());
        progress.is_mismatched = unconfigured.clone().any(|(_, read)| !read.is_anothers);
        progress.unconfigured = unconfigured.map(|(holder, _)| holder.to_string()).collect();

        let current = &authorities.current;
        if progress.serving.as_ref().is_none_or(|serving| serving.current.name != current.name) {
            let host = format!("{}.{}.svc", service.name(), self.naming.namespace);
            current.issue(&[host], &self.certificate).map_err(about_secret)?;
            self.metrics.expiration.set(current.expires_at.as_second());
            tracing::info!(authority = current.name, expires = %current.expires_at, "serving a new certificate");
        }
        let serving = progress.serving.insert(authorities);
        let noted = metadata.annotations.as_ref().and_then(|all| all.get(revision::ANNOTATION));
        let wrote = revision.compare(client, &secret, noted.map(String::as_str)).await;
        if wrote.map_err(|error| about_secret(error.into()))? {
            return Ok(Duration::ZERO);
        }
        match serving.step(now, since.elapsed(), self.period)? {
            Step::Wait(wait) => Ok(wait),
            Step::Store(changed) => self.store(&changed, version).await.map_err(about_secret),
        }
    }

    /// The Secret's metadata, which is empty if it does not exist, and what it holds.
    async fn read(&self) -> Result<(ObjectMeta, Option<Authorities>)> {
        let secret: Secret = match self
            .client
            .call(Call::new(&Kind::of::<Secret>(&()), &self.naming.secret(), CallVerb::Get))
            .await
        {
            Err(error) if error.is_not_found() => return Ok((ObjectMeta::default(), None)),
            reply => reply?.decode()?,
        };
        let stored = secret.data.as_ref().and_then(|data| data.get(AUTHORITIES));
        let authorities = stored.map(|json| Authorities::read(&json.0)).transpose()?;
        Ok((secret.metadata, authorities))
    }

    /// An apply, since RBAC can limit that to one name even when it creates. Returns no wait.
    async fn store(&self, authorities: &Authorities, version: &str) -> Result<Duration> {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": self.naming.secret().name(), "resourceVersion": version},
            "data": {
                AUTHORITIES: ByteString(serde_json::to_vec(authorities)?),
                "ca.crt": ByteString(authorities.bundle().into()),
            },
        });
        self.client
            .call(Call::new(
                &Kind::of::<Secret>(&()),
                &self.naming.secret(),
                CallVerb::Apply(&secret, FIELD_MANAGER),
            ))
            .await?;
        Ok(Duration::ZERO)
    }
}
