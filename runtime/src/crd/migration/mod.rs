//! Retires a CRD's old storage versions: rewrites each object in the new one, and then trims `storedVersions`.

mod metrics;
mod object;
mod progress;
mod replicas;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{
    api::core::v1::Pod,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use watchkeep_client::{
    ApiError, CallVerb, Client, Collection, Encoding, Item, Key, Query, layers::Unlimited,
};

pub(crate) use self::metrics::MigrationMetrics;
use self::{
    metrics::Gauges,
    progress::{Generation, Progress},
    replicas::Replicas,
};
use super::Crd;
use crate::{
    Result, Settings,
    manifests::{Rule, Verb::*},
};

/// Between two reads of the CRD. A shorter `--storage-migration-delay` shortens both, down to [`SHORTEST_WAIT`].
const WHILE_WAITING: Duration = Duration::from_secs(2);
const WHILE_IDLE: Duration = Duration::from_secs(60);
/// Also the first backoff after a failure, which doubles up to [`WHILE_IDLE`].
const SHORTEST_WAIT: Duration = Duration::from_millis(250);
const BETWEEN_NOTES: Duration = Duration::from_secs(2);

pub(crate) fn applies_to(crd: &Crd, settings: &Settings) -> bool {
    crd.versions().count() > 1 && settings.storage_migration_rate > 0 && !settings.dry_run
}

/// `home` is the namespace of the program's Pods.
pub(crate) fn rules(crd: &Crd, home: &str, is_confined: bool) -> [Rule; 4] {
    let on_objects = Rule::on_kind(&crd.kind(crd.storage_version()), &[Get, List, Patch]);
    let writes = if is_confined && crd.is_namespaced() { &[][..] } else { &[Patch] };
    [
        if crd.is_namespaced() { on_objects } else { on_objects.cluster_wide() },
        Rule::on::<CustomResourceDefinition>(&[&[Get], writes].concat()).named(crd.name()),
        Rule::on_status::<CustomResourceDefinition>(writes).named(crd.name()),
        Rule::on::<Pod>(&[List]).in_namespace(home),
    ]
}

pub(crate) struct Migration {
    ours: Crd,
    /// It has its own pace, so it takes nothing from the syncs' request limit.
    client: Client,
    replicas: Replicas,
    /// Empty unless the program sees only some of the objects. It then leaves the CRD as it is.
    namespaces: Vec<String>,
    between_objects: Duration,
    delay: Duration,
    gauges: Gauges,
    pass: Option<Pass>,
}

/// The work on one generation of the CRD.
struct Pass {
    generation: Generation,
    begins_at: Instant,
    /// The objects that could not be rewritten, and why. `None` until each has been tried.
    left: Option<BTreeMap<Key, String>>,
}

enum State {
    Idle,
    Waiting(String),
}

impl Migration {
    pub fn new(
        ours: Crd,
        client: Client,
        program: &str,
        settings: &Settings,
        metrics: &MigrationMetrics,
    ) -> Self {
        Self {
            client: client.with_extension(Unlimited),
            replicas: Replicas { program: program.into(), own_uid: settings.pod_uid.clone() },
            namespaces: if ours.is_namespaced() { settings.namespaces.clone() } else { Vec::new() },
            between_objects: (Duration::from_secs(1) / settings.storage_migration_rate)
                .max(Duration::from_micros(1)),
            delay: settings.storage_migration_delay,
            gauges: metrics.of(ours.name()),
            pass: None,
            ours,
        }
    }

    /// Never returns.
    pub async fn run(mut self) -> Result<()> {
        let (crd, mut logged, mut backoff) = (self.ours.name().to_owned(), None, SHORTEST_WAIT);
        loop {
            let outcome = self.round().await;
            self.gauges.blocked.set(outcome.is_err().into());
            let (wait, cause) = match &outcome {
                Ok(State::Idle) => ((6 * self.delay).clamp(SHORTEST_WAIT, WHILE_IDLE), None),
                Ok(State::Waiting(cause)) => {
                    (self.delay.clamp(SHORTEST_WAIT, WHILE_WAITING), Some(cause.clone()))
                }
                Err(error) => (backoff, Some(error.to_string())),
            };
            match cause.as_ref().filter(|_| cause != logged) {
                Some(error) if outcome.is_err() => {
                    tracing::warn!(crd, error, "the storage migration is blocked")
                }
                Some(cause) => tracing::info!(crd, cause, "the storage migration waits"),
                None => {}
            }
            backoff = if outcome.is_ok() { SHORTEST_WAIT } else { (2 * backoff).min(WHILE_IDLE) };
            logged = cause;
            sleep(wait).await;
        }
    }

    async fn round(&mut self) -> Result<State> {
        let Some(live) = super::read(&self.client, self.ours.name()).await? else {
            return Ok(State::Idle);
        };
        let (live, storage) = (live.converted_like(&self.ours), self.ours.storage_version());
        if live.storage_version() != storage {
            self.pass = None;
            return Ok(State::Waiting(format!(
                "the CRD's storage version is not this release's, {storage}"
            )));
        }
        let old = Vec::from_iter(live.stored_versions().filter(|version| *version != storage));
        if old.is_empty() {
            self.pass = None;
            self.gauges.remaining.set(0);
            if self.namespaces.is_empty() {
                Progress::clear(&self.client, &live).await?;
            }
            return Ok(State::Idle);
        }
        if let Some(unserved) = old.iter().chain([&storage]).find(|version| !live.serves(version)) {
            return Err(
                format!("{unserved} must be served until the objects have been rewritten").into()
            );
        }
        if live.calls_a_webhook() != live.has_conversion() {
            return Err("the CRD's conversion is not this release's".into());
        }
        if let Some(pod) = self.replicas.of_another_release(&self.client).await? {
            return Ok(State::Waiting(format!("the Pod {pod} runs another release")));
        }

        let (generation, progress) = (Generation::of(&live), Progress::of(&live));
        let mut pass =
            self.pass.take().filter(|pass| pass.generation == generation).unwrap_or_else(|| {
                let delay = if progress.is_some() { Duration::ZERO } else { self.delay };
                Pass { generation, begins_at: Instant::now() + delay, left: None }
            });
        let progress = progress.unwrap_or_else(|| Progress::new(&live));
        let state = match Instant::now() < pass.begins_at {
            true => Ok(State::Waiting("--storage-migration-delay has not passed".into())),
            false => self.migrate(&live, &old, progress, &mut pass).await.map(|()| State::Idle),
        };
        self.pass = (!matches!(state, Ok(State::Idle))).then_some(pass);
        state
    }

    async fn migrate(
        &self,
        live: &Crd,
        old: &[&str],
        mut progress: Progress,
        pass: &mut Pass,
    ) -> Result<()> {
        let (crd, storage) = (live.name(), live.storage_version());
        let keys = match &pass.left {
            Some(left) => Vec::from_iter(left.keys().cloned()),
            None => {
                let mut keys = self.keys(live).await?;
                progress.total = keys.len();
                let after = progress.after.as_deref().map(Key::from);
                keys.retain(|key| Some(key) > after.as_ref());
                tracing::info!(
                    crd,
                    ?old,
                    new = storage,
                    objects = keys.len(),
                    "rewriting the stored objects"
                );
                keys
            }
        };
        let (mut left, mut noted) = (BTreeMap::new(), Instant::now());
        let mut ticks = interval(self.between_objects);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for (tried, key) in keys.iter().enumerate() {
            progress.remaining = keys.len() - tried + left.len();
            self.gauges.remaining.set(progress.remaining as i64);
            if noted.elapsed() >= BETWEEN_NOTES {
                self.note(live, &mut progress, &left).await?;
                noted = Instant::now();
            }
            ticks.tick().await;
            match object::rewrite(&self.client, live, old, key).await {
                // After a restart, the first that was left is tried again.
                Ok(()) if left.is_empty() => progress.after = Some(key.to_string()),
                Ok(()) => {}
                Err(error) if error.find().is_some_and(is_outage) => return Err(error),
                Err(error) => {
                    let error = error.to_string();
                    if pass.left.as_ref().and_then(|left| left.get(key)) != Some(&error) {
                        tracing::warn!(crd, object = %key, error, "an object cannot be rewritten, and is left as it is");
                    }
                    left.insert(key.clone(), error);
                }
            }
        }
        progress.remaining = left.len();
        self.gauges.remaining.set(left.len() as i64);
        let left = pass.left.insert(left);
        if let Some((first, cause)) = left.first_key_value() {
            self.note(live, &mut progress, left).await?;
            return Err(format!(
                "{} of its objects cannot be rewritten, such as {first}: {cause}",
                left.len()
            )
            .into());
        }
        if !self.namespaces.is_empty() {
            return Err("the objects in --namespace have been rewritten; once all others have, trim storedVersions by hand".into());
        }
        self.trim(live).await?;
        tracing::info!(
            crd,
            ?old,
            "no object is stored in these versions, so a release may drop them"
        );
        Ok(())
    }

    async fn note(
        &self,
        live: &Crd,
        progress: &mut Progress,
        left: &BTreeMap<Key, String>,
    ) -> Result<()> {
        if self.namespaces.is_empty() {
            progress.name_some_of(left);
            progress.store(&self.client, live).await?;
        }
        Ok(())
    }

    /// The keys in order, from a list in whichever stored version can be listed. One object that cannot be converted
    /// fails a whole list.
    async fn keys(&self, live: &Crd) -> Result<Vec<Key>> {
        let mut queries =
            Vec::from_iter(self.namespaces.iter().map(|name| Query::all().namespace(name)));
        queries.extend(queries.is_empty().then(Query::all));
        let mut keys = Vec::new();
        for query in &queries {
            let mut listed = Err(ApiError::not_sent("it has no stored version"));
            for version in live.stored_versions() {
                let mut kind = live.kind(version);
                kind.metadata_only = true;
                let objects = Collection { kind: &kind, query, encoding: Encoding::Json };
                let mut take = |item: &Item| Ok((item.key(), ()));
                listed = self.client.list(objects, Default::default(), &mut take).await;
                if listed.is_ok() {
                    break;
                }
            }
            keys.extend(listed?.items.into_iter().map(|(key, ())| key));
        }
        keys.sort();
        Ok(keys)
    }

    async fn trim(&self, began_with: &Crd) -> Result<()> {
        let (client, name) = (&self.client, began_with.name());
        let now = super::call(client, name, CallVerb::Get, None).await?;
        if Generation::of(&now) != Generation::of(began_with) {
            return Err("the CRD has changed meanwhile, so it begins again".into());
        }
        let patch = json!({
            "metadata": {"resourceVersion": now.definition.metadata.resource_version},
            "status": {"storedVersions": [now.storage_version()]},
        });
        let trimmed =
            super::call(client, name, CallVerb::MergePatch(&patch), Some("status")).await?;
        Ok(Progress::clear(client, &trimmed).await?)
    }
}

/// Whether the next object would fail too.
fn is_outage(error: &ApiError) -> bool {
    error.is_connection_failure()
        || error.is_timeout()
        || matches!(error.code(), Some(401 | 429 | 503))
}
