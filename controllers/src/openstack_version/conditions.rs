//! A version's conditions, in the form that OpenStack's operators share.

use std::collections::BTreeMap;

use jiff::Timestamp;
use watchkeep::conditions::{Condition, ConditionStatus, Conditions};

pub const READY: &str = "Ready";
pub const INITIALIZED: &str = "Initialized";
pub const UPDATE_AVAILABLE: &str = "MinorUpdateAvailable";

/// What a condition says, from best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Completed,
    UpdateAvailable,
    AllWell,
    NotStarted,
    InProgress,
    /// These services run other images than the target's.
    Mismatch(Vec<&'static str>),
    UnknownTarget(String),
}

/// The state of each condition but `Ready`, by type.
pub type States = BTreeMap<&'static str, State>;

impl State {
    fn condition(&self, type_: &str) -> Condition {
        let holds = |message| Condition::new(type_, true).reason("Ready").message(message);
        let fails = |reason, severity: &str| {
            let mut condition = Condition::new(type_, false).reason(reason);
            condition.other.insert("severity".into(), severity.into());
            condition
        };
        // The misspelling is part of the interface.
        let error = |what| fails("Error", "Warning").message(format!("error occured {what}"));
        match self {
            Self::Completed => holds("completed"),
            Self::UpdateAvailable => holds("update available"),
            Self::AllWell => holds("Setup complete"),
            Self::NotStarted => Condition::new(type_, ConditionStatus::Unknown)
                .reason("Init")
                .message("not started"),
            Self::InProgress => fails("Requested", "Info").message("in progress"),
            Self::Mismatch(services) => error(format!(
                "Controlplane images do not match the target version for the following services: {}",
                services.join(", ")
            )),
            Self::UnknownTarget(target) => {
                error(format!("targetVersion \"{target}\" is not a known version"))
            }
        }
    }
}

/// The list that replaces `old`: `Ready`, which mirrors the worst state, and then `states`.
///
/// Unlike with [`Conditions::set`], any change to a condition moves its time.
pub fn rebuild(states: &States, old: &Conditions, now: Timestamp) -> Conditions {
    let ready = states.values().fold(&State::AllWell, Ord::max);
    let all = [(&READY, ready)].into_iter().chain(states);
    let mut conditions = Conditions::default();
    for (type_, state) in all {
        let new = state.condition(type_);
        let unchanged = |old: &&Condition| {
            (&old.status, &old.reason, &old.message) == (&new.status, &new.reason, &new.message)
                && old.other.get("severity") == new.other.get("severity")
                && old.last_transition_time.is_some()
        };
        match old.get(type_).filter(unchanged) {
            Some(old) => conditions.push(old.clone()),
            None => drop(conditions.set(new, now)),
        }
    }
    conditions
}
