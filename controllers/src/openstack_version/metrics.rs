//! How long updates have been waiting at each gate.

use jiff::Timestamp;
use watchkeep::{Informer, Manager};

use super::{gates::GATES, types::Version};
use crate::{gauge::Gauge, setting::BadSetting};

const WAITING: Gauge = Gauge {
    name: "watchkeep_openstack_update_waiting_seconds",
    help: "The longest that a minor update has been waiting at this gate.",
    labels: &["gate"],
};

pub fn export(manager: &mut Manager, versions: Informer<Version>) -> Result<(), BadSetting> {
    WAITING.export(manager, move |gauge| {
        let (versions, now) = (versions.list().readable(), Timestamp::now());
        let waits = Vec::from_iter(versions.iter().filter_map(|version| waiting(version)));
        for gate in GATES {
            let here = waits.iter().filter(|(at, _)| *at == gate.condition);
            let seconds = here.map(|&(_, since)| now.duration_since(since).as_secs_f64());
            gauge.with_label_values(&[gate.condition]).set(seconds.fold(0.0, f64::max));
        }
    })
}

/// The first gate that an update has not passed, and when it got there.
fn waiting(version: &Version) -> Option<(&'static str, Timestamp)> {
    let conditions = version.is_updating().then_some(&version.status.conditions)?;
    let at = GATES.iter().position(|gate| !conditions.is_true(gate.condition))?;
    // A gate's own time moves with its message. That of the gate before says when this one was reached.
    let times = GATES[at.saturating_sub(1)..=at].iter().filter_map(|gate| {
        conditions.get(gate.condition)?.last_transition_time.as_ref()?.parse().ok()
    });
    Some((GATES[at].condition, times.min()?))
}
