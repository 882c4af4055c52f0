//! Holds the queue to a slow, obvious model over random operations.

use std::collections::BTreeMap;
use std::task::Poll;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use watchkeep_workqueue::{Lane, Queue};

use crate::support::{Scraper, ms, try_get};

const KEYS: u8 = 8;

#[derive(Clone, Copy, Debug)]
enum Op {
    Add(u8, Lane),
    AddAfter(u8, Lane, u64),
    Get,
    Hold(u8),
    Release(u8),
    Advance(u64),
    ShutDown,
}

fn op() -> impl Strategy<Value = Op> {
    let lane = || prop_oneof![Just(Lane::Fast), Just(Lane::Slow)];
    prop_oneof![
        60 => (0..KEYS, lane()).prop_map(|(key, lane)| Op::Add(key, lane)),
        40 => (0..KEYS, lane(), 0..20u64).prop_map(|(key, lane, delay)| Op::AddAfter(key, lane, delay)),
        60 => Just(Op::Get),
        20 => (0..KEYS).prop_map(Op::Hold),
        100 => (0..KEYS).prop_map(Op::Release),
        30 => (0..10u64).prop_map(Op::Advance),
        1 => Just(Op::ShutDown),
    ]
}

/// A key with a lane and a time in milliseconds.
#[derive(Clone, Copy)]
struct Item {
    key: u8,
    lane: Lane,
    time: u64,
}

fn find(items: &[Item], key: u8) -> Option<Item> {
    items.iter().find(|item| item.key == key).copied()
}

fn remove(items: &mut Vec<Item>, key: u8) -> Option<Item> {
    items.iter().position(|item| item.key == key).map(|index| items.remove(index))
}

#[derive(Default)]
struct Model {
    now: u64,
    /// In delivery order.
    dirty: Vec<Item>,
    running: Vec<Item>,
    held: Vec<Item>,
    /// In the order of request.
    delayed: Vec<Item>,
    shut_down: bool,
    adds: u32,
    retries: u32,
    deliveries: u32,
}

impl Model {
    fn line(&self) -> impl Iterator<Item = Item> {
        self.dirty.iter().copied().filter(|item| self.taken(item.key).is_none())
    }

    fn taken(&self, key: u8) -> Option<Item> {
        find(&self.running, key).or(find(&self.held, key))
    }

    fn add(&mut self, item: Item) {
        match find(&self.dirty, item.key) {
            _ if self.shut_down => {}
            None => {
                self.adds += 1;
                self.dirty.push(item);
            }
            Some(old) if (old.lane, item.lane) == (Lane::Slow, Lane::Fast) => {
                remove(&mut self.dirty, item.key);
                self.dirty.push(Item { lane: Lane::Fast, ..old });
            }
            Some(_) => {}
        }
    }

    fn add_at(&mut self, mut item: Item) {
        if self.shut_down {
            return;
        }
        self.retries += 1;
        if item.time == self.now {
            return self.add(item);
        }
        if let Some(old) = self.delayed.iter_mut().find(|old| old.key == item.key) {
            if old.lane == Lane::Fast || item.lane == Lane::Fast {
                (old.lane, item.lane) = (Lane::Fast, Lane::Fast);
            }
            if old.time <= item.time {
                return;
            }
        }
        remove(&mut self.delayed, item.key);
        self.delayed.push(item);
    }

    fn get(&mut self) -> Poll<Option<(u8, Lane)>> {
        let preferred = if self.deliveries % 10 == 9 { Lane::Slow } else { Lane::Fast };
        let Some(item) = self.line().find(|item| item.lane == preferred).or(self.line().next())
        else {
            return if self.shut_down { Poll::Ready(None) } else { Poll::Pending };
        };
        self.deliveries += 1;
        remove(&mut self.dirty, item.key);
        self.running.push(Item { time: self.now, ..item });
        Poll::Ready(Some((item.key, item.lane)))
    }

    fn release(&mut self, key: u8) {
        if remove(&mut self.running, key).or(remove(&mut self.held, key)).is_some() {
            let again = remove(&mut self.dirty, key);
            self.dirty.extend(again);
        }
    }

    fn advance(&mut self, millis: u64) {
        self.now += millis;
        let mut due: Vec<_> = self.delayed.extract_if(.., |item| item.time <= self.now).collect();
        due.sort_by_key(|item| item.time);
        due.into_iter().for_each(|item| self.add(item));
    }

    fn assert_matches(&self, queue: &Queue<u8>) {
        let mut actual: Vec<_> = (queue.snapshot().into_iter())
            .map(|state| {
                (state.key, state.waiting, state.running, state.held, state.due_in, state.lane)
            })
            .collect();
        actual.sort_by_key(|state| state.0);
        let describe = |key| {
            let (dirty, delayed) = (find(&self.dirty, key), find(&self.delayed, key));
            let lane = dirty.or(self.taken(key)).or(delayed)?.lane;
            let age = |item: Item| ms(self.now - item.time);
            let due_in = delayed.map(|item| ms(item.time - self.now));
            Some((
                key,
                dirty.map(age),
                find(&self.running, key).map(age),
                find(&self.held, key).is_some(),
                due_in,
                lane,
            ))
        };
        assert_eq!(actual, (0..KEYS).filter_map(describe).collect::<Vec<_>>());
        assert_eq!((queue.len(), queue.shutting_down()), (self.line().count(), self.shut_down));
    }
}

/// The queue is inspected only after the steps marked `true`, since looking at it also fires its deadlines.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn check(lanes: bool, steps: Vec<(Op, bool)>) {
    let scraper = Scraper::new();
    let builder = Queue::builder().metrics(&scraper.metrics, "q");
    let queue = if lanes { builder.lanes() } else { builder }.build();
    let item = |key, lane, time| Item { key, lane: if lanes { lane } else { Lane::Fast }, time };
    let (mut model, mut works, mut holds) = (Model::default(), BTreeMap::new(), BTreeMap::new());
    for (op, inspect) in steps {
        match op {
            Op::Add(key, lane) => {
                queue.in_lane(lane).add(key);
                model.add(item(key, lane, model.now));
            }
            Op::AddAfter(key, lane, delay) => {
                queue.in_lane(lane).add_after(key, ms(delay));
                model.add_at(item(key, lane, model.now + delay));
            }
            Op::Get => {
                let got = try_get(&queue).map(|work| {
                    let work = work?;
                    let seen = (*work, work.lane());
                    works.insert(*work, work);
                    Some(seen)
                });
                assert_eq!(got, model.get());
            }
            Op::Hold(key) => {
                holds.extend(works.remove(&key).map(|work| (key, work.hold())));
                model.held.extend(remove(&mut model.running, key));
            }
            Op::Release(key) => {
                drop((works.remove(&key), holds.remove(&key)));
                model.release(key);
            }
            Op::Advance(millis) => {
                tokio::time::advance(ms(millis)).await;
                model.advance(millis);
            }
            Op::ShutDown => {
                queue.shut_down();
                model.shut_down = true;
                model.delayed.clear();
            }
        }
        if inspect {
            model.assert_matches(&queue);
        }
    }

    assert_eq!(scraper.value("adds_total"), f64::from(model.adds));
    assert_eq!(scraper.value("retries_total"), f64::from(model.retries));
    assert_eq!(
        scraper.value("work_duration_seconds_count"),
        f64::from(model.deliveries) - model.running.len() as f64
    );
    let priorities: &[_] =
        if lanes { &[("0", Lane::Fast), ("-100", Lane::Slow)] } else { &[("", Lane::Fast)] };
    for (priority, lane) in priorities {
        assert_eq!(
            scraper.depth(priority),
            model.dirty.iter().filter(|item| item.lane == *lane).count() as f64
        );
    }
    model.assert_matches(&queue);
}

fn steps() -> impl Strategy<Value = Vec<(Op, bool)>> {
    prop::collection::vec((op(), any::<bool>()), 0..300)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_queue_without_lanes_matches_the_model(steps in steps()) {
        check(false, steps);
    }

    #[test]
    fn a_queue_with_lanes_matches_the_model(steps in steps()) {
        check(true, steps);
    }
}
