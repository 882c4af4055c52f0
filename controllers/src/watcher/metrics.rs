//! How many Watchers are in each state.

use watchkeep::{Informer, Manager};

use super::types::{State, Watcher};
use crate::{gauge::Gauge, setting::BadSetting};

const WATCHERS: Gauge = Gauge {
    name: "watchkeep_watchers",
    help: "Watchers that this process serves, by status.state.",
    labels: &["state"],
};

const STATES: [(State, &str); 7] = [
    (State::New, "New"),
    (State::Processing, "Processing"),
    (State::Ready, "Ready"),
    (State::Error, "Error"),
    (State::Deleting, "Deleting"),
    (State::Warning, "Warning"),
    (State::Other, "Other"),
];

pub fn export(manager: &mut Manager, watchers: Informer<Watcher>) -> Result<(), BadSetting> {
    WATCHERS.export(manager, move |gauge| {
        let watchers = watchers.list().readable();
        for (state, label) in STATES {
            let count = watchers.iter().filter(|watcher| watcher.status.state == state).count();
            gauge.with_label_values(&[label]).set(count as f64);
        }
    })
}
