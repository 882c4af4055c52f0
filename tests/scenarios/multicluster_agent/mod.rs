//! The agent between two API servers. The tests stand in for Verrazzano's other controllers.

mod bad_input;
mod chaos;
mod connection;
mod copies;
mod dependencies;
mod heartbeat;
pub mod rig;
mod status;
