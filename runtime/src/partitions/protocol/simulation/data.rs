//! The objects that the replicas sync. They change at every tick, so a tick is also a version of them.

use std::collections::VecDeque;

use tokio::time::Instant;

use crate::{lease::Readiness, partitions::protocol::Caches};

/// A list of one object and a watch of a second, in ticks.
const CATCH_UP: u32 = 22;

/// One replica's copy.
#[derive(Default)]
pub struct Cache {
    pub version: u32,
    /// The ticks until which its watch is held back unnoticed, or is failing.
    pub held_back: u32,
    pub failing: u32,
    /// For each catch-up, the tick at which it began and the replica's time then.
    catch_ups: VecDeque<(u32, Instant)>,
    asked_as_of: Option<Instant>,
    current_as_of: Option<Instant>,
}

impl Cache {
    /// Takes a tick's events, which are `lag` ticks old. Returns whether its state has changed.
    pub fn advance(&mut self, tick: u32, is_connected: bool, lag: u32) -> bool {
        if tick == self.failing {
            // A watch stops failing only by catching up.
            self.version = tick;
        } else if is_connected && tick >= self.held_back.max(self.failing) {
            self.version = self.version.max(tick.saturating_sub(lag));
        }
        let is_failing = tick < self.failing;
        let has_ended =
            |(began, _): &mut (u32, _)| is_failing || (is_connected && tick >= *began + CATCH_UP);
        let Some((began, time)) = self.catch_ups.pop_front_if(has_ended) else {
            return tick == self.failing;
        };
        self.current_as_of = Some(time);
        if !is_failing {
            self.version = self.version.max(began);
        }
        true
    }

    pub fn state(&self, tick: u32) -> Caches {
        let readiness = if tick < self.failing { Readiness::Nothing } else { Readiness::All };
        Caches { readiness, current_as_of: self.current_as_of }
    }

    /// As the coordinator does.
    pub fn catch_up(&mut self, tick: u32, now: Instant, awaited: Option<Instant>) {
        if awaited > self.asked_as_of {
            self.asked_as_of = Some(now);
            self.catch_ups.push_back((tick, now));
        }
    }
}

/// Sets of keys, each with the version from which they were last written.
#[derive(Default)]
pub struct Written(Vec<(u64, u32)>);

impl Written {
    /// Returns whether this undoes a write that was made from a later version.
    pub fn reverts(&mut self, keys: u64, version: u32) -> bool {
        let reverts = self.0.iter().any(|(others, later)| others & keys != 0 && *later > version);
        self.0.iter_mut().for_each(|(others, _)| *others &= !keys);
        self.0.push((keys, version));
        self.0.retain(|(keys, _)| *keys != 0);
        reverts
    }
}
