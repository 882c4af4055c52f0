//! How far a sync has brought its object, and the conditions that say so.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Health, PAUSED, READY, RECONCILING, STALLED, Status};
use crate::conditions::Condition;

const LONGEST_MESSAGE: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Progress {
    Ready,
    Reconciling { reason: String, message: String },
    Stalled { reason: String, message: String },
    Paused,
}

impl Progress {
    pub fn reconciling(reason: &str, message: &str) -> Self {
        Self::Reconciling { reason: reason.into(), message: cut(message) }
    }

    pub fn stalled(reason: &str, message: &str) -> Self {
        Self::Stalled { reason: reason.into(), message: cut(message) }
    }

    /// The reason and the message, unless it is ready or paused.
    pub fn cause(&self) -> Option<(&str, &str)> {
        match self {
            Self::Reconciling { reason, message } | Self::Stalled { reason, message } => {
                Some((reason, message))
            }
            Self::Ready | Self::Paused => None,
        }
    }

    /// Writes it into a status. kstatus wants `Reconciling` and `Stalled` to be absent unless they hold.
    pub fn show(&self, status: &mut Status, generation: Option<i64>, now: Timestamp) {
        let (reason, message) = self.cause().unwrap_or(match self {
            Self::Paused => ("Annotated", "Remove the annotation watchkeep/paused to resume"),
            _ => ("Synced", ""),
        });
        let mut set = |type_, holds| {
            let condition = Condition::new(type_, holds).reason(reason).message(message);
            status.conditions.set(condition.observed_generation(generation), now);
        };
        // The rest stays as it is, so a spec that is edited during a pause shows as not yet observed.
        if *self == Self::Paused {
            return set(PAUSED, true);
        }
        set(READY, *self == Self::Ready);
        let holding = match self {
            Self::Reconciling { .. } => Some(RECONCILING),
            Self::Stalled { .. } => Some(STALLED),
            Self::Ready | Self::Paused => None,
        };
        holding.into_iter().for_each(|type_| set(type_, true));
        for type_ in [RECONCILING, STALLED, PAUSED].into_iter().filter(|t| Some(*t) != holding) {
            status.conditions.remove_type(type_);
        }
        status.observed_generation = generation;
    }
}

fn cut(message: &str) -> String {
    message[..message.floor_char_boundary(LONGEST_MESSAGE)].into()
}

/// The children of one sync that are not current, by UID, each with its kind and name.
#[derive(Default)]
pub(crate) struct Unhealthy(BTreeMap<String, (String, Health)>);

impl Unhealthy {
    pub fn contains(&self, uid: &str) -> bool {
        self.0.contains_key(uid)
    }

    pub fn set(&mut self, uid: &str, name: impl FnOnce() -> String, health: Health) {
        match health {
            Health::Current => self.0.remove(uid),
            health => self.0.insert(uid.into(), (name(), health)),
        };
    }

    /// Names a child that has failed, if there is one, and else one that is not yet current.
    pub fn progress(&self) -> Progress {
        let has_failed = |health: &Health| matches!(health, Health::Failed(_));
        let worst = self.0.values().min_by_key(|(name, health)| (!has_failed(health), name));
        let Some((name, health)) = worst else { return Progress::Ready };
        let why = match health {
            Health::InProgress(why) | Health::Failed(why) | Health::Unknown(why) => why,
            Health::Terminating | Health::Current => "it is being deleted",
        };
        let message = match self.0.len() - 1 {
            0 => format!("{name}: {why}"),
            more => format!("{name}, and {more} more: {why}"),
        };
        match has_failed(health) {
            true => Progress::stalled("ChildFailed", &message),
            false => Progress::reconciling("ChildNotReady", &message),
        }
    }
}
