//! The alerts and panels about the controllers' own metrics.

use watchkeep::Manager;

/// Adds them to a manager's manifests. Those of a controller that does not run stay quiet and empty.
pub fn add_monitoring_to(manager: &mut Manager) {
    manager.add_alerts(include_str!("alerts.yaml"));
    manager.add_panels(include_str!("panels.json"));
}
