//! The decision: from what is observed to a version's next status.

use jiff::Timestamp;

use super::{
    conditions::{self, INITIALIZED, READY, State, States, UPDATE_AVAILABLE},
    gates::GATES,
    images::Images,
    installation::Installation,
    release::Release,
    types::{ServiceDefaults, Status, Version},
};

const GLANCE_WSGI: &str = "glanceWsgi";

/// The status that `version` should have. Without a readable control plane there is no `installation`.
pub fn next_status(
    release: &Release,
    version: &Version,
    installation: Option<Installation>,
    now: Timestamp,
) -> Status {
    let mut status = version.status.clone();
    status.observed_generation = version.metadata.generation;

    let mut states = States::from([(INITIALIZED, State::NotStarted)]);
    if version.is_updating() {
        states.extend(GATES.iter().map(|gate| (gate.condition, State::NotStarted)));
    }
    // A new version first shows that it has been seen. That write triggers the next sync.
    if !status.conditions.is_empty() || version.metadata.deletion_timestamp.is_some() {
        let initialized = publish(release, version, &mut status);
        if let (State::Completed, Some(installation)) = (&initialized, installation) {
            follow(release, version, installation, &mut status, &mut states);
        }
        states.insert(INITIALIZED, initialized);
    }
    status.conditions = conditions::rebuild(&states, &version.status.conditions, now);
    status
}

/// Remembers the release, and publishes the target's images if it is a remembered one.
fn publish(release: &Release, version: &Version, status: &mut Status) -> State {
    let (available, target) = (&release.version, &version.spec.target_version);
    status.available_version = Some(available.clone());
    let remembered = status.container_image_version_defaults.entry(available.clone());
    remembered.or_default().remember(&release.images);
    remember_service_defaults(available, target, status);

    let Some(defaults) = status.container_image_version_defaults.get(target) else {
        return State::UnknownTarget(target.clone());
    };
    let (custom, published) = (&version.spec.custom_container_images, &status.container_images);
    status.container_images =
        Images::effective(custom, defaults).with_unknown(published, custom, defaults);
    status.service_defaults = service_defaults(target, status);
    State::Completed
}

/// A new release inherits the defaults in effect that we do not know, as their absence has a meaning:
/// without `rabbitmqVersion`, upstream takes RabbitMQ to be 3.9.
fn remember_service_defaults(available: &str, target: &str, status: &mut Status) {
    let mut inherited = status.service_defaults.clone();
    inherited.retain(|name, _| is_of_a_release(name, status));
    inherited.extend(status.available_service_defaults.get(target).cloned().unwrap_or_default());
    inherited.remove(GLANCE_WSGI);
    let remembered = status.available_service_defaults.entry(available.into()).or_insert(inherited);
    remembered.entry(GLANCE_WSGI).or_insert("true".into());
}

/// Those of `target`, and the published ones that belong to no release.
fn service_defaults(target: &str, status: &Status) -> ServiceDefaults {
    let mut defaults = status.service_defaults.clone();
    defaults.retain(|name, _| !is_of_a_release(name, status));
    defaults.extend(status.available_service_defaults.get(target).cloned().unwrap_or_default());
    defaults
}

fn is_of_a_release(service_default: &str, status: &Status) -> bool {
    status.available_service_defaults.values().any(|release| release.contains_key(service_default))
}

/// Reports how far the target has been rolled out.
fn follow(
    release: &Release,
    version: &Version,
    installation: Installation,
    status: &mut Status,
    states: &mut States,
) {
    let (plane, target) = (&installation.control_plane.status, &version.spec.target_version);
    let still_installing = plane.deployed_version.is_none()
        && !installation.every_node_set(|set| {
            set.status.deployed_version.as_ref().is_some_and(|deployed| !deployed.is_empty())
        });
    if still_installing {
        return;
    }
    if version.is_updating() {
        for gate in GATES {
            let state = gate.check(installation, target, &status.container_images);
            let waiting = state != State::Completed;
            states.insert(gate.condition, state);
            if waiting {
                return;
            }
        }
    }
    if plane.conditions.has(READY) {
        status.deployed_version = Some(target.clone());
    }
    if status.deployed_version.as_ref().is_some_and(|deployed| *deployed != release.version) {
        states.insert(UPDATE_AVAILABLE, State::UpdateAvailable);
    }
}
