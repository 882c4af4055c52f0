//! The state of informers, for probes, metrics and debug pages.

mod catching_up;
mod freshness;
mod metrics;
mod report;
mod status;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) use self::{
    metrics::Counters,
    report::Reporting,
    status::{Scope, Scopes},
};
pub use self::{
    metrics::InformerMetrics,
    report::Report,
    status::{ScopeReport, Status},
};

/// Runs `log` and ignores a panic in it. The panic being logged may have come from the log subscriber itself.
pub(crate) fn ignore_panic(log: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(log));
}
