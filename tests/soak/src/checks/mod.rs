//! What is judged besides the objects.

pub mod audit;
mod leadership;
pub mod leaks;
pub mod log;
pub mod overlap;
pub mod queues;
pub mod reverts;
pub mod stall;

/// The one queue that a timer is meant to feed.
const HEARTBEAT: &str = "multicluster-agent-heartbeat";
