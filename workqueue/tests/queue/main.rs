//! The work queue, tested through its public API.

mod concurrency;
mod lanes;
mod limiters;
mod metrics;
mod model;
mod replay;
mod support;
mod waiting;
