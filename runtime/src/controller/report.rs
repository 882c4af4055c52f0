//! A controller's keys and latest drops, for `/debug/queues`.

use std::collections::VecDeque;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use watchkeep_workqueue::{Lane, Queue};

use super::{QueueKey, keys::Keys};

const DROPS_KEPT: usize = 50;
const KEYS_SHOWN: usize = 1000;

#[derive(Default)]
pub(super) struct RecentDrops(Mutex<VecDeque<DropReport>>);

impl RecentDrops {
    pub fn add(&self, key: String, attempts: u32, error: String) {
        let mut drops = self.0.lock();
        drops.truncate(DROPS_KEPT - 1);
        drops.push_front(DropReport { key, at: Timestamp::now(), attempts, error });
    }
}

impl QueueReport {
    pub(super) fn new<Q: QueueKey>(
        controller: &str,
        queue: &Queue<Q>,
        keys: &Keys<Q>,
        drops: &RecentDrops,
    ) -> Self {
        let mut queued = queue.snapshot();
        let total_keys = queued.len();
        queued.sort_by_key(|place| std::cmp::Reverse((place.running, place.waiting)));
        let keys = queued.into_iter().take(KEYS_SHOWN).map(|place| {
            let key = place.key.to_string();
            keys.update(&place.key, |known| KeyReport {
                key,
                state: match (place.running, place.held, place.waiting) {
                    (Some(_), ..) => State::Running,
                    (_, true, _) => State::Held,
                    (.., Some(_)) => State::Waiting,
                    _ if known.failures.count > 0 => State::BackingOff,
                    _ => State::Scheduled,
                },
                slow_lane: place.lane == Lane::Slow,
                waiting_seconds: place.waiting.map(|time| time.as_secs_f64()),
                running_seconds: place.running.map(|time| time.as_secs_f64()),
                due_in_seconds: place.due_in.map(|time| time.as_secs_f64()),
                retries: known.failures.count,
                last_error: known.failures.last_error.clone(),
                triggers: known.triggers.latest().map(ToString::to_string).collect(),
            })
        });
        let (keys, recent_drops) = (keys.collect(), drops.0.lock().iter().cloned().collect());
        Self { controller: controller.into(), total_keys, keys, recent_drops }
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
    last_error: Option<Box<str>>,
    triggers: Vec<String>,
}

#[derive(Clone, Serialize)]
struct DropReport {
    key: String,
    at: Timestamp,
    attempts: u32,
    error: String,
}
