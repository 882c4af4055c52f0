//! Keeps an OpenShift ClusterOperator in existence, with a status that says "available, at this version".

mod flags;
mod related;
mod status;
mod types;
mod version;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{Stream, StreamExt, future::ready, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::core::PartialObjectMeta;
use watchkeep::{
    Controller, Cx, Error, Informer, Key, Manager, Next, Query, Result, Syncer, Versions,
    manifests::{Rule, Verb::*},
};

pub use self::{flags::Flags, related::RelatedObject, version::OPERAND};
use self::{status::next_status, types::ClusterOperator, version::UNKNOWN};
use crate::setting::BadSetting;

pub(crate) const NAME: &str = "cluster-operator";
const CACHE_CHECK: Duration = Duration::from_secs(2);

/// Adds the controller, reporting the version that the flags' file or the environment gives.
pub(crate) fn add_for_release(manager: &mut Manager, flags: &Flags) -> Result<(), BadSetting> {
    let versions = match manager.is_offline() {
        true => Versions::new(),
        false => version::store(manager, flags.release_version_file.as_deref())?,
    };
    add(manager, flags, versions);
    Ok(())
}

/// Adds the controller, reporting whatever `versions` holds for [`OPERAND`], now and later.
pub fn add(manager: &mut Manager, flags: &Flags, versions: Versions) {
    let name = &flags.cluster_operator_name;
    // Every trigger adds the same key, so that bursts make one sync.
    let trigger = || Key::named("trigger");
    // It only triggers: the sync reads from the server.
    let ours = (manager.informers().of::<PartialObjectMeta<ClusterOperator>>())
        .matching(Query::all().name(name))
        .triggers_only()
        .start();
    let written = Arc::new(AtomicBool::new(false));
    let object = Key::named(name);
    let unseen = unseen(ours.clone(), object.clone(), written.clone());
    manager.add(
        Controller::named(NAME)
            .leader_only()
            .client_go_retries()
            .watches(&ours, move |_| [trigger()])
            .stands_for(&ours, move |_| object.clone())
            .triggered_by(versions.changes().map(move |()| trigger()))
            .triggered_by(unseen.map(move |()| trigger()))
            .every(flags.cluster_operator_resync, trigger())
            .at_start(trigger())
            .needs([
                Rule::on::<ClusterOperator>(&[Get]).named(name),
                // A create cannot be limited by name.
                Rule::on::<ClusterOperator>(&[Create]),
                Rule::on_status::<ClusterOperator>(&[Update]).named(name),
            ])
            .does_not_need([Rule::on::<Event>(&[Create, Patch])])
            .sync_with(Reporter { flags: flags.clone(), versions, written }),
    );
}

/// Yields now and then while the last sync left an object that the cache does not have.
///
/// An object that is created and deleted while the watch is broken causes no event at all.
fn unseen(
    ours: Informer<PartialObjectMeta<ClusterOperator>>,
    key: Key,
    written: Arc<AtomicBool>,
) -> impl Stream<Item = ()> {
    let ticks = stream::repeat(CACHE_CHECK).then(tokio::time::sleep);
    ticks.filter(move |()| ready(written.load(Relaxed) && matches!(ours.get(&key), Ok(None))))
}

struct Reporter {
    flags: Flags,
    versions: Versions,
    /// Whether the last sync succeeded. After a failure, only the retry policy says when to try again.
    written: Arc<AtomicBool>,
}

impl Syncer for Reporter {
    async fn sync(&self, _: Key, cx: Cx) -> Result<Next> {
        self.written.store(false, Relaxed);
        let version = self.versions.get(OPERAND).unwrap_or_else(|| UNKNOWN.into());
        let operator = get_or_create(&cx, &self.flags.cluster_operator_name).await?;
        let stored = operator.status.clone().unwrap_or_default();
        let status = next_status(&self.flags, &version, stored, Timestamp::now());
        cx.update_status(&operator, |operator| operator.status = Some(status)).await?;
        self.written.store(true, Relaxed);
        Ok(Next::Done)
    }
}

async fn get_or_create(cx: &Cx, name: &str) -> Result<ClusterOperator> {
    let unread =
        |error| Error::from(error).context(format!("failed to get clusterOperator {name:?}"));
    if let Some(operator) = cx.get(&Key::named(name)).await.map_err(unread)? {
        return Ok(operator);
    }
    let mut operator = ClusterOperator::default();
    operator.metadata.name = Some(name.into());
    let created = cx.create(&operator).await;
    created.map_err(|error| Error::from(error).context("failed to create cluster operator"))
}
