//! Keeps an OpenShift ClusterOperator in existence, with a status that says "available, at this version".

mod related;
mod status;
mod types;
mod version;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{Stream, StreamExt, future::ready, stream};
use jiff::Timestamp;
use kube::core::PartialObjectMeta;
use watchkeep::{
    Controller, Cx, Error, Informer, Key, Manager, Next, Query, Result, Syncer, Versions, flags,
    manifests::{Rule, Verb::*},
};

pub use self::related::RelatedObject;
use self::{status::next_status, types::ClusterOperator};
use crate::Definition;

/// The entry of the version store that is reported.
pub const OPERAND: &str = "operator";
const MACHINE_APPROVER: &str = "machine-approver";
const UNKNOWN: &str = "unknown";
const CACHE_CHECK: Duration = Duration::from_secs(2);

/// The `cluster-operator` controller.
pub const DEFINITION: Definition = Definition {
    name: "cluster-operator",
    crds: include_str!("crds.yaml"),
    shardable: false,
    confinable: true,
    rules: |flags| rules(&flags.cluster_operator),
    add: |manager, flags| {
        let flags = &flags.cluster_operator;
        let versions = version::store(manager, flags.release_version_file.as_deref())?;
        add(manager, flags, versions);
        Ok(())
    },
};

/// Its flags.
#[derive(clap::Args, Clone, Debug)]
#[group(id = "cluster-operator")]
#[command(about = None, long_about = None, next_help_heading = "cluster-operator")]
#[non_exhaustive]
pub struct Flags {
    /// A file that holds the version to report, and is followed. Default: the variable RELEASE_VERSION
    #[arg(long, value_name = "FILE")]
    pub release_version_file: Option<PathBuf>,
    /// Also sync this often, which revives a dropped key; 0 for never
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = flags::duration)]
    pub cluster_operator_resync: Duration,
    /// The ClusterOperator's name
    #[arg(long, value_name = "NAME", default_value = MACHINE_APPROVER, value_parser = flags::name)]
    pub cluster_operator_name: String,
    /// The namespace that it lists as related
    #[arg(long, value_name = "NAMESPACE", default_value = "openshift-cluster-machine-approver", value_parser = flags::namespace)]
    pub cluster_operator_namespace: String,
    /// What the Available message calls the operator
    #[arg(long, value_name = "TEXT", default_value = "Cluster Machine Approver")]
    pub cluster_operator_title: String,
    /// The whole list of related objects, each as `RESOURCE[.GROUP][[/NAMESPACE]/NAME]`. Default: the namespace and, for machine-approver, certificate requests
    #[arg(long, value_name = "OBJECT", value_delimiter = ',')]
    pub cluster_operator_related_objects: Vec<RelatedObject>,
}

impl Default for Flags {
    fn default() -> Self {
        watchkeep::flags::defaults()
    }
}

fn rules(flags: &Flags) -> Vec<Rule> {
    let name = &flags.cluster_operator_name;
    vec![
        Rule::on::<ClusterOperator>(&[Get, List, Watch]).named(name),
        // A create cannot be limited by name.
        Rule::on::<ClusterOperator>(&[Create]),
        Rule::on_status::<ClusterOperator>(&[Update]).named(name),
    ]
}

/// Adds the controller, reporting whatever `versions` holds for [`OPERAND`], now and later.
pub fn add(manager: &mut Manager, flags: &Flags, versions: Versions) {
    // Every trigger adds the same key, so that bursts make one sync.
    let trigger = || Key::named("trigger");
    // It only triggers: the sync reads from the server.
    let ours = (manager.informers().of::<PartialObjectMeta<ClusterOperator>>())
        .matching(Query::all().name(&flags.cluster_operator_name))
        .triggers_only()
        .start();
    let written = Arc::new(AtomicBool::new(false));
    let unseen = unseen(ours.clone(), Key::named(&flags.cluster_operator_name), written.clone());
    manager.add(
        Controller::named(DEFINITION.name)
            .leader_only()
            .client_go_retries()
            .watches(&ours, move |_| [trigger()])
            .triggered_by(versions.changes().map(move |()| trigger()))
            .triggered_by(unseen.map(move |()| trigger()))
            .every(flags.cluster_operator_resync, trigger())
            .at_start(trigger())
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
