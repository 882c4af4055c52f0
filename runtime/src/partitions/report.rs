//! Who holds what, for the metrics and `/debug/partitions`.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use prometheus::{
    IntCounter, IntGauge, IntGaugeVec, Registry, register_int_counter_with_registry as counter,
    register_int_gauge_vec_with_registry as gauges, register_int_gauge_with_registry as gauge,
};
use serde::Serialize;
use tokio::time::Instant;

use super::{Partition, protocol::Protocol};
use crate::lease::{Identity, Leader, Readiness};

pub(crate) type SharedReport = Arc<Mutex<Report>>;

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    replica: Identity,
    leader: Option<Identity>,
    /// The leader's number of partitions, or `None` if it has none.
    count: Option<u16>,
    held: BTreeSet<Partition>,
    unserved: BTreeSet<Partition>,
    members: Vec<MemberReport>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct MemberReport {
    identity: Identity,
    count: u16,
    layout: Arc<str>,
    readiness: Readiness,
    claims: BTreeSet<Partition>,
    has_expired: bool,
}

pub(super) struct Reporter {
    pub report: SharedReport,
    pub acquisitions: IntCounter,
    held_count: IntGauge,
    held: IntGaugeVec,
    unserved: IntGauge,
    disagreement: IntGauge,
}

impl Reporter {
    pub fn register(
        registry: &Registry,
        replica: Identity,
        count: u16,
    ) -> prometheus::Result<Self> {
        gauge!("watchkeep_partitions", "The value of --partitions.", registry)?.set(count.into());
        Ok(Self {
            report: Arc::new(Mutex::new(Report { replica, ..Report::default() })),
            acquisitions: counter!(
                "watchkeep_partition_acquisitions_total",
                "Partitions that this replica began to serve.",
                registry
            )?,
            held_count: gauge!(
                "watchkeep_partitions_held",
                "Partitions that this replica serves.",
                registry
            )?,
            held: gauges!(
                "watchkeep_partition_held",
                "1 for each of them.",
                &["partition"],
                registry
            )?,
            unserved: gauge!(
                "watchkeep_partitions_unserved",
                "Partitions that no replica serves, as this one sees it.",
                registry
            )?,
            disagreement: gauge!(
                "watchkeep_partitions_disagreement",
                "1 while this replica holds nothing because its settings differ from the leader's.",
                registry
            )?,
        })
    }

    pub fn update(&self, now: Instant, protocol: &Protocol, held: &BTreeSet<Partition>) {
        let (mut report, lock, own) = (self.report.lock(), protocol.lock(), &protocol.scheme);
        // Whoever has not renewed for our own lease duration serves nothing, whatever duration it states.
        let patience = lock.timing.lease_duration;
        if report.held != *held {
            for partition in report.held.difference(held) {
                let _ = self.held.remove_label_values(&[partition.to_string()]);
            }
            held.difference(&report.held)
                .for_each(|partition| self.held.with_label_values(&[partition.to_string()]).set(1));
            tracing::info!(partitions = ?held, "serving");
            report.held.clone_from(held);
        }
        report.unserved = (0..own.count).collect();
        if let Some(observed) = protocol.observed() {
            let live = observed.members.iter().filter(|(_, seen)| !seen.record.is_gone);
            report.members = Vec::from_iter(live.map(|(identity, seen)| MemberReport {
                identity: identity.clone(),
                count: seen.record.scheme.count,
                layout: seen.record.scheme.layout.clone(),
                readiness: seen.record.readiness,
                claims: seen.record.claims.clone(),
                has_expired: !seen.is_alive(now, patience),
            }));
            let scheme = observed.scheme.as_ref().unwrap_or(own);
            if scheme != own && self.disagreement.get() == 0 {
                tracing::warn!(
                    "this replica holds no partitions, as it differs from the leader in their number, \
                     the controllers that are split, the namespaces or the selector"
                );
            }
            self.disagreement.set((scheme != own).into());
            (report.leader, report.count) = (
                lock.leader().holder().cloned(),
                observed.scheme.as_ref().map(|scheme| scheme.count),
            );
            // Our own claims count only if we act on them.
            let serving = observed
                .others(&report.replica)
                .filter(|seen| seen.is_alive(now, patience) && seen.record.scheme == *scheme);
            let served = BTreeSet::from_iter(
                serving.flat_map(|seen| &seen.record.claims).chain(held).copied(),
            );
            let serves_all = matches!(lock.leader(), Leader::Single { .. })
                && now < lock.free_at().min(lock.changed_at() + patience);
            report.unserved = (0..scheme.count)
                .filter(|partition| !serves_all && !served.contains(partition))
                .collect();
        }
        self.held_count.set(held.len() as i64);
        self.unserved.set(report.unserved.len() as i64);
    }
}
