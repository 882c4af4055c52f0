//! A Watcher's states, and the status that each comes with. No I/O.

use jiff::Timestamp;
use watchkeep::conditions::{Condition, ConditionStatus, Conditions};

use super::types::{State, Status, Watcher};

pub const FINALIZER: &str = "operator.kyma-project.io/watcher";
const CONDITION: &str = "VirtualService";

/// Whether a live Watcher is yet to reach `Processing`.
pub fn must_begin(watcher: &Watcher) -> bool {
    // Anyone can write a state. Only the deletion timestamp means deletion.
    matches!(watcher.status.state, State::New | State::Deleting)
}

/// The status to apply for `state`, or `None` if the Watcher has it already.
///
/// An apply drops whatever of ours it omits, so this repeats what stays. Others' conditions are left out.
pub fn status(watcher: &Watcher, state: State, now: Timestamp) -> Option<Status> {
    let ours = watcher.status.conditions.get(CONDITION);
    let conditions = Conditions::from(ours.map(|condition| vec![condition.clone()]));
    let stored = Status { conditions, ..watcher.status };
    let mut wanted = Status { state, conditions: stored.conditions.clone(), ..stored };

    let configured = match state {
        State::Processing => Some(ConditionStatus::Unknown),
        State::Ready | State::Error => {
            wanted.observed_generation = watcher.metadata.generation;
            Some((state == State::Ready).into())
        }
        State::New | State::Deleting | State::Warning | State::Other => None,
    };
    if let Some(configured) = configured {
        let message = match configured {
            ConditionStatus::True => "VirtualService is configured",
            _ => "VirtualService is not configured",
        };
        let condition = Condition::new(CONDITION, configured).reason("Ready").message(message);
        // An apply cannot remove another writer's field, so wanting it gone would never converge.
        let theirs = ours.and_then(|condition| condition.observed_generation);
        wanted.conditions.set(condition.observed_generation(theirs), now);
    }
    (wanted != stored).then_some(wanted)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: &str = "2030-01-02T03:04:05Z";

    fn watcher(metadata: Value, status: Value) -> Watcher {
        serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()
    }

    #[test]
    fn a_live_watcher_begins_if_it_has_no_state_or_is_deleting() {
        let begins = |state| must_begin(&watcher(json!({}), json!({"state": state})));
        assert_eq!(["", "Deleting"].map(begins), [true; 2]);
        let later = ["Processing", "Ready", "Error", "Warning", "FromALaterRelease"];
        assert_eq!(later.map(begins), [false; 5]);
    }

    #[test]
    fn a_status_is_sent_whole_and_only_if_it_differs() {
        let of = |state, generation, holds, time| {
            let not = if holds == "True" { "" } else { "not " };
            json!({"state": state, "observedGeneration": generation, "conditions": [{
                "type": CONDITION, "status": holds, "reason": "Ready",
                "message": format!("VirtualService is {not}configured"), "lastTransitionTime": time,
            }]})
        };
        let ready = |generation| of("Ready", generation, "True", "then");
        let mut shared = ready(2);
        shared["conditions"][0]["observedGeneration"] = json!(1);
        let theirs = json!({"type": "Theirs", "status": "True"});
        shared["conditions"].as_array_mut().unwrap().insert(0, theirs);

        for (stored, state, expected) in [
            (ready(2), State::Ready, Value::Null),
            (shared, State::Ready, Value::Null),
            (ready(1), State::Ready, ready(2)),
            (ready(1), State::Error, of("Error", 2, "False", NOW)),
            (ready(1), State::Processing, of("Processing", 1, "Unknown", NOW)),
            (ready(1), State::Deleting, of("Deleting", 1, "True", "then")),
            (json!({}), State::Deleting, json!({"state": "Deleting"})),
        ] {
            let watcher = watcher(json!({"generation": 2}), stored);
            assert_eq!(json!(status(&watcher, state, NOW.parse().unwrap())), expected);
        }
    }
}
