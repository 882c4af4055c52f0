//! What a copy's status means for its source's.

use crate::multicluster_agent::{
    resources::is_managed,
    wrapper::{Condition, State, Status, Wrapped, Wrapper},
};

/// The status that `source` should have, unless it already says what `copy` does.
///
/// The copy's conditions are no guide: there is one of each type, and outdated ones stay true.
pub fn status<T: Wrapped>(cluster: &str, copy: &Wrapper<T>, source: &Wrapper<T>) -> Option<Status> {
    let reports = is_managed(copy)
        && copy.metadata.deletion_timestamp.is_none()
        && source.is_placed_on(cluster);
    let entry = copy.entry_of(cluster).filter(|_| reports)?;
    let known = source.entry_of(cluster);
    if known.is_some_and(|known| known.state == entry.state && known.message == entry.message) {
        return None;
    }
    let type_ = match entry.state {
        State::Succeeded => "DeployComplete",
        State::Failed => "DeployFailed",
        State::Other(_) => "DeployPending",
    };
    let condition = Condition {
        type_: type_.into(),
        status: "True".into(),
        message: entry.message.clone(),
        last_transition_time: Some(entry.last_update_time.clone()),
    };
    let mut status = source.status.clone().unwrap_or_default();
    put(status.clusters.get_or_insert_default(), entry.clone(), |other| other.name == cluster);
    put(status.conditions.get_or_insert_default(), condition, |other| other.type_ == type_);
    Some(status)
}

fn put<E>(list: &mut Vec<E>, entry: E, replaces: impl Fn(&E) -> bool) {
    match list.iter_mut().find(|other| replaces(other)) {
        Some(old) => *old = entry,
        None => list.push(entry),
    }
}
