//! The latest errors and dropped keys of a controller, for `/debug/queues`.

use std::collections::{HashMap, VecDeque};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use watchkeep_workqueue::{Lane, Queue};

use super::{QueueKey, retries::Retries, triggers::TriggerLog};

const DROPS_KEPT: usize = 50;
const KEYS_SHOWN: usize = 1000;

pub(super) struct FailureLog<Q> {
    /// The last error of each key that will be retried.
    errors: Mutex<HashMap<Q, String>>,
    drops: Mutex<VecDeque<DropReport>>,
}

impl<Q> Default for FailureLog<Q> {
    fn default() -> Self {
        Self { errors: Mutex::default(), drops: Mutex::default() }
    }
}

impl<Q: QueueKey> FailureLog<Q> {
    /// Records the end of a sync. `error` is `Some` only if the key will be retried.
    pub fn ended(&self, key: &Q, error: Option<String>) {
        match error {
            Some(error) => self.errors.lock().insert(key.clone(), error),
            None => self.errors.lock().remove(key),
        };
    }

    pub fn dropped(&self, key: &Q, attempts: u32, error: String) {
        let mut drops = self.drops.lock();
        drops.truncate(DROPS_KEPT - 1);
        drops.push_front(DropReport {
            key: key.to_string(),
            at: Timestamp::now(),
            attempts,
            error,
        });
    }

    pub fn report(
        &self,
        controller: &str,
        queue: &Queue<Q>,
        retries: &Retries<Q>,
        triggers: &TriggerLog<Q>,
    ) -> QueueReport {
        let mut states = queue.snapshot();
        let total_keys = states.len();
        states.sort_by_key(|state| std::cmp::Reverse((state.running, state.waiting)));
        let errors = self.errors.lock();
        let keys = states.into_iter().take(KEYS_SHOWN).map(|state| KeyReport {
            key: state.key.to_string(),
            state: match (state.running, state.held, state.waiting) {
                (Some(_), ..) => State::Running,
                (_, true, _) => State::Held,
                (.., Some(_)) => State::Waiting,
                _ if retries.count(&state.key) > 0 => State::BackingOff,
                _ => State::Scheduled,
            },
            slow_lane: state.lane == Lane::Slow,
            waiting_seconds: state.waiting.map(|time| time.as_secs_f64()),
            running_seconds: state.running.map(|time| time.as_secs_f64()),
            due_in_seconds: state.due_in.map(|time| time.as_secs_f64()),
            retries: retries.count(&state.key),
            last_error: errors.get(&state.key).cloned(),
            triggers: triggers.latest(&state.key),
        });
        let (keys, recent_drops) = (keys.collect(), self.drops.lock().iter().cloned().collect());
        QueueReport { controller: controller.into(), total_keys, keys, recent_drops }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QueueReport {
    controller: String,
    total_keys: usize,
    keys: Vec<KeyReport>,
    recent_drops: Vec<DropReport>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum State {
    Running,
    Held,
    Waiting,
    BackingOff,
    Scheduled,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct KeyReport {
    key: String,
    state: State,
    slow_lane: bool,
    waiting_seconds: Option<f64>,
    running_seconds: Option<f64>,
    due_in_seconds: Option<f64>,
    retries: u32,
    last_error: Option<String>,
    triggers: Vec<String>,
}

#[derive(Clone, Serialize)]
struct DropReport {
    key: String,
    at: Timestamp,
    attempts: u32,
    error: String,
}
