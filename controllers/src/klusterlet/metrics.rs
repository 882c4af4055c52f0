//! How many Klusterlets are available.

use watchkeep::{Informer, Manager, conditions::ConditionStatus};

use super::{health::AVAILABLE, types::Klusterlet};
use crate::{gauge::Gauge, setting::BadSetting};

const KLUSTERLETS: Gauge = Gauge {
    name: "watchkeep_klusterlets",
    help: "Klusterlets that this process serves, by their Available condition.",
    labels: &["available"],
};

pub fn export(manager: &mut Manager, klusterlets: Informer<Klusterlet>) -> Result<(), BadSetting> {
    KLUSTERLETS.export(manager, move |gauge| {
        let [yes, no, unknown, unsupported] =
            ["True", "False", "Unknown", "Unsupported"].map(|is| gauge.with_label_values(&[is]));
        for klusterlet in klusterlets.list().readable() {
            match klusterlet.status.conditions.get(AVAILABLE).map(|condition| &condition.status) {
                _ if klusterlet.agents().is_err() => unsupported.inc(),
                Some(ConditionStatus::True) => yes.inc(),
                Some(ConditionStatus::False) => no.inc(),
                _ => unknown.inc(),
            }
        }
    })
}
