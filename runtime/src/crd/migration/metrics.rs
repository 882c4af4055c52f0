use prometheus::{IntGauge, IntGaugeVec, Registry, register_int_gauge_vec_with_registry};

pub(crate) struct MigrationMetrics {
    remaining: IntGaugeVec,
    blocked: IntGaugeVec,
}

/// Those of one CRD.
pub(super) struct Gauges {
    pub remaining: IntGauge,
    pub blocked: IntGauge,
}

impl MigrationMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let gauge =
            |name, help| register_int_gauge_vec_with_registry!(name, help, &["crd"], registry);
        Ok(Self {
            remaining: gauge(
                "watchkeep_storage_migration_remaining_objects",
                "Objects that have yet to be rewritten in the storage version.",
            )?,
            blocked: gauge(
                "watchkeep_storage_migration_blocked",
                "1 while an old storage version cannot be retired.",
            )?,
        })
    }

    pub(super) fn of(&self, crd: &str) -> Gauges {
        let [remaining, blocked] =
            [&self.remaining, &self.blocked].map(|it| it.with_label_values(&[crd]));
        Gauges { remaining, blocked }
    }
}
