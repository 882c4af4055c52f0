//! What a controller remembers of its keys for people: errors, drops and keys that trigger themselves.

use std::collections::{HashMap, VecDeque};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use watchkeep_workqueue::{Lane, Queue};

use super::QueueKey;

const DROPS_KEPT: usize = 50;
const KEYS_SHOWN: usize = 1000;
const TRIGGERS_KEPT: usize = 32;
/// So many syncs in a row, each caused only by the one before, are not on their way to an end.
const ECHOES_TO_WARN: u32 = 20;

pub(super) struct Journal<Q> {
    /// Only keys that are running, held, failing or about to run again.
    notes: Mutex<HashMap<Q, Note>>,
    drops: Mutex<VecDeque<DropReport>>,
}

#[derive(Default)]
struct Note {
    last_error: Option<String>,
    /// For each trigger since its sync began: the new resource version, the deleted UID, or `None`.
    triggers: Vec<Option<Box<str>>>,
    echoes: u32,
}

impl<Q> Default for Journal<Q> {
    fn default() -> Self {
        Self { notes: Mutex::default(), drops: Mutex::default() }
    }
}

impl<Q: QueueKey> Journal<Q> {
    pub fn began(&self, key: &Q) {
        self.notes.lock().entry(key.clone()).or_default().triggers.clear();
    }

    pub fn triggered(&self, key: &Q, mark: Option<&str>) {
        if let Some(note) = self.notes.lock().get_mut(key)
            && note.triggers.len() < TRIGGERS_KEPT
        {
            note.triggers.push(mark.map(Into::into));
        }
    }

    /// `error` is that of a sync that will be retried.
    pub fn ended(&self, key: &Q, error: Option<String>) {
        if let Some(note) = self.notes.lock().get_mut(key) {
            note.last_error = error;
        }
    }

    /// Called once the caches have shown the sync's writes, and so have triggered what they will.
    pub fn settled(&self, key: &Q, written: &[String]) {
        let mut notes = self.notes.lock();
        let Some(note) = notes.get_mut(key) else { return };
        let own =
            |trigger: &Option<Box<str>>| written.iter().any(|w| Some(&**w) == trigger.as_deref());
        let echoed = !note.triggers.is_empty() && note.triggers.iter().all(own);
        note.echoes = if echoed { note.echoes.saturating_add(1) } else { 0 };
        let syncs = note.echoes;
        if syncs == 0 && note.last_error.is_none() {
            notes.remove(key);
        }
        drop(notes);
        if syncs % ECHOES_TO_WARN == 0 && (syncs / ECHOES_TO_WARN).is_power_of_two() {
            tracing::warn!(
                syncs,
                "this key keeps triggering itself: each sync writes something new"
            );
        }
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

    pub fn report(&self, controller: &str, queue: &Queue<Q>) -> QueueReport {
        let mut states = queue.snapshot();
        let total_keys = states.len();
        states.sort_by_key(|state| std::cmp::Reverse((state.running, state.waiting)));
        let notes = self.notes.lock();
        let keys = states.into_iter().take(KEYS_SHOWN).map(|state| KeyReport {
            key: state.key.to_string(),
            state: match (state.running, state.held, state.waiting) {
                (Some(_), ..) => State::Running,
                (_, true, _) => State::Held,
                (.., Some(_)) => State::Waiting,
                _ if queue.num_requeues(&state.key) > 0 => State::BackingOff,
                _ => State::Scheduled,
            },
            slow_lane: state.lane == Lane::Slow,
            waiting_seconds: state.waiting.map(|time| time.as_secs_f64()),
            running_seconds: state.running.map(|time| time.as_secs_f64()),
            due_in_seconds: state.due_in.map(|time| time.as_secs_f64()),
            retries: queue.num_requeues(&state.key),
            last_error: notes.get(&state.key).and_then(|note| note.last_error.clone()),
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
}

#[derive(Clone, Serialize)]
struct DropReport {
    key: String,
    at: Timestamp,
    attempts: u32,
    error: String,
}
