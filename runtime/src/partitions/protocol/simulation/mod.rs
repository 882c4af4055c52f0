//! The protocol and the single leader under seeded schedules of faults. `WATCHKEEP_TEST_SCHEDULES` sets how many.

mod cluster;
mod data;

use std::{collections::BTreeMap, time::Duration};

use self::cluster::{ALL_KEYS, Cluster, Network, TICK, TIMING, ticks};
use super::PUBLISHED_DURATIONS;
use crate::lease::{Leader, LeaderLease, Timing};

const COUNT: Option<u16> = Some(8);
const SECOND: Duration = Duration::from_secs(1);
const PATIENT: Timing = Timing {
    lease_duration: Duration::from_secs(86_400),
    renew_deadline: Duration::from_secs(80_000),
    ..TIMING
};
const HASTY: Timing = Timing {
    lease_duration: Duration::from_secs(3),
    renew_deadline: Duration::from_secs(2),
    retry_period: Duration::from_millis(500),
};
/// Long enough for whatever has been left behind to expire.
const SETTLING: Duration = TIMING.lease_duration.saturating_mul(PUBLISHED_DURATIONS + 2);

fn settled(seed: u64, replicas: usize, count: Option<u16>) -> Cluster {
    let mut cluster = Cluster::new(seed);
    (0..replicas).for_each(|_| cluster.start(count, 0));
    let time = SECOND * 4 + TICK * cluster.rng.u32(..20);
    cluster.run_for(time);
    assert_at_rest(&cluster, seed);
    cluster
}

fn assert_at_rest(cluster: &Cluster, seed: u64) {
    assert_eq!(cluster.served(), ALL_KEYS, "seed {seed}");
    assert_eq!(cluster.replicas.iter().filter(|replica| replica.leads()).count(), 1, "seed {seed}");
    let held = Vec::from_iter(cluster.replicas.iter().map(|replica| replica.held()));
    assert!(held.iter().max().unwrap() - held.iter().min().unwrap() <= 1, "seed {seed}: {held:?}");
}

/// Runs for `time`. Returns the longest that a key went unserved, and the keys that did at all.
fn gaps(cluster: &mut Cluster, time: Duration) -> (Duration, u64) {
    let (mut waits, mut longest, mut unserved) = ([0; 64], 0, 0);
    for _ in 0..ticks(time) {
        cluster.advance();
        let waiting = ALL_KEYS & !cluster.served();
        unserved |= waiting;
        for (key, wait) in waits.iter_mut().enumerate() {
            *wait = if waiting >> key & 1 == 1 { *wait + 1 } else { 0 };
            longest = longest.max(*wait);
        }
    }
    (TICK * longest, unserved)
}

fn strike(cluster: &mut Cluster, counts: &[Option<u16>]) {
    let (at, until) = (
        cluster.rng.usize(..cluster.replicas.len().max(1)),
        cluster.tick + cluster.rng.u32(1..500),
    );
    let (fault, count, has_room) = (
        cluster.rng.u8(..12),
        counts[cluster.rng.usize(..counts.len())],
        cluster.replicas.len() < 4,
    );
    match (fault, cluster.replicas.get_mut(at)) {
        (0, Some(replica)) => replica.has_exited = true,
        (1, Some(replica)) => replica.is_stopping = true,
        (2, Some(replica)) => replica.frozen = until,
        (3, Some(replica)) => replica.cut_off = until,
        (4, Some(replica)) => replica.stalled = until,
        (5, Some(replica)) => replica.cache.held_back = until,
        (6, Some(replica)) => replica.cache.failing = until,
        // A new label changes the version, and is no renewal.
        (7, _) => cluster.edit(|_| {}),
        _ if has_room => cluster.start(count, 10),
        _ => {}
    }
}

#[tokio::test(start_paused = true)]
async fn no_schedule_of_faults_puts_two_replicas_on_a_key_or_reverts_a_write_and_each_ends_with_all_keys_served()
 {
    let schedules: u64 =
        std::env::var("WATCHKEEP_TEST_SCHEDULES").map_or(2000, |number| number.parse().unwrap());
    // The last fifth have no partitions, so that single leaders compete only with each other and with client-go's.
    for seed in 0..schedules + schedules / 4 {
        let mut cluster = Cluster::new(seed);
        let rng = &mut cluster.rng;
        cluster.network = Network {
            longest_delay: rng.u32(..12),
            lost: rng.u8(..15),
            late: rng.u8(..100),
            longest_sync: rng.u32(..60),
            slowness: 0,
        };
        let counts = &[COUNT, COUNT, Some(5), None][..cluster.rng.usize(2..=4)];
        let counts = if seed < schedules { counts } else { &[None][..] };
        cluster.start(counts[0], 10);
        // In every other schedule the replicas differ in their durations, so that the stated one rises and falls.
        let timings = &[TIMING, HASTY][..=seed as usize % 2];
        for _ in 0..20 {
            cluster.timing = timings[cluster.rng.usize(..timings.len())];
            strike(&mut cluster, counts);
            let time = TICK * cluster.rng.u32(..80);
            cluster.run_for(time);
        }

        // A last rollout, on a network that has healed.
        (cluster.network, cluster.timing) = (Network::default(), TIMING);
        cluster.late.clear();
        for replica in &mut cluster.replicas {
            (replica.frozen, replica.cut_off, replica.stalled, replica.is_stopping) =
                (0, 0, 0, true);
        }
        let count = counts[cluster.rng.usize(..counts.len())];
        (0..2).for_each(|_| cluster.start(count, 10));
        cluster.run_for(SETTLING);
        assert_at_rest(&cluster, seed);
    }
}

#[tokio::test(start_paused = true)]
async fn at_a_join_or_a_sigterm_keys_wait_under_2_s_and_only_those_that_must_move() {
    for seed in 0..60 {
        let mut cluster = settled(seed, 3, COUNT);
        cluster.network.longest_delay = 1;
        let before = Vec::from_iter(cluster.replicas.iter().map(|replica| replica.open_keys));
        cluster.start(COUNT, 0);
        let (wait, unserved) = gaps(&mut cluster, SECOND * 5);
        assert!(
            wait < SECOND * 2 && unserved == cluster.replicas[3].open_keys,
            "seed {seed}: {wait:?}"
        );
        assert!(
            cluster
                .replicas
                .iter()
                .zip(before)
                .all(|(replica, had)| replica.open_keys == had & !unserved)
        );
        assert_at_rest(&cluster, seed);

        let leaving = &mut cluster.replicas[seed as usize % 4];
        leaving.is_stopping = true;
        let its_keys = leaving.open_keys;
        let (wait, unserved) = gaps(&mut cluster, SECOND * 5);
        assert!(wait < SECOND * 2 && unserved == its_keys, "seed {seed}: {wait:?}");
        assert_eq!(cluster.replicas.len(), 3);
        assert_at_rest(&cluster, seed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_killed_frozen_or_cut_off_replicas_keys_are_served_within_the_lease_duration_and_two_retry_periods()
 {
    for seed in 0..120 {
        let mut cluster = settled(seed, 4, COUNT);
        // One or two of them, so that some runs lose the leader, and some the leader and another.
        let mut lost_keys = 0;
        for replica in &mut cluster.replicas[..=seed as usize % 2] {
            lost_keys |= replica.open_keys;
            match seed % 3 {
                0 => replica.has_exited = true,
                1 => replica.frozen = u32::MAX,
                _ => replica.cut_off = u32::MAX,
            }
        }
        let (wait, unserved) = gaps(&mut cluster, TIMING.lease_duration * 2);
        assert!(wait <= TIMING.lease_duration + TIMING.retry_period * 2, "seed {seed}: {wait:?}");
        assert_eq!(
            (unserved, cluster.served()),
            (lost_keys, ALL_KEYS),
            "seed {seed}: the others must work on"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn at_rest_each_replica_renews_one_lease_and_those_of_replicas_that_are_gone_are_deleted() {
    for seed in 0..20 {
        let mut cluster = settled(seed, 5, Some(40));
        (cluster.replicas[0].has_exited, cluster.replicas[1].is_stopping) = (true, true);
        cluster.run_for(SETTLING);
        assert_eq!(cluster.server.view.members.len(), 3, "seed {seed}");
        cluster.server.written.clear();
        cluster.run_for(TIMING.retry_period * 10);
        let mut renewals = BTreeMap::<_, u32>::new();
        cluster.server.written.iter().for_each(|lease| *renewals.entry(lease).or_default() += 1);
        assert_eq!(Vec::from_iter(renewals.into_values()), [10; 3], "seed {seed}");

        cluster.replicas.iter_mut().for_each(|replica| replica.is_stopping = true);
        cluster.run_for(SECOND * 2);
        let view = &cluster.server.view;
        assert!(cluster.replicas.is_empty() && view.members.is_empty(), "seed {seed}: {view:?}");
        assert_eq!(view.leader.record, Leader::Released, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rolling_update_to_partitions_to_another_count_and_back_leaves_no_key_waiting_for_a_lease_to_expire()
 {
    for seed in 0..30 {
        let mut cluster = settled(seed, 3, None);
        for count in [COUNT, Some(5), None] {
            for _ in 0..3 {
                cluster.start(count, 0);
                let surge = gaps(&mut cluster, SECOND * 3).0;
                cluster.replicas[0].is_stopping = true;
                let wait = surge.max(gaps(&mut cluster, SECOND * 3).0);
                assert!(wait < SECOND * 2, "seed {seed}, to {count:?}: {wait:?}");
            }
            assert_at_rest(&cluster, seed);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_replica_releases_the_leaders_lease_also_when_its_view_lags_behind_its_writes() {
    for seed in 0..300 {
        let mut cluster = settled(seed, 1 + seed as usize % 3, COUNT);
        cluster.network.longest_delay = 3;
        for _ in 0..cluster.replicas.len() {
            // Some stop together, and some while they take over from the one before.
            let time = TICK * cluster.rng.u32(..20);
            cluster.run_for(time);
            cluster.replicas.iter_mut().find(|next| !next.is_stopping).unwrap().is_stopping = true;
        }
        cluster.run_for(TIMING.renew_deadline);
        let view = &cluster.server.view;
        assert!(cluster.replicas.is_empty(), "seed {seed}: {view:?}");
        assert_eq!(view.leader.record, Leader::Released, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_whose_cache_keeps_failing_gives_up_its_keys_and_a_short_failure_moves_none() {
    for seed in 0..30 {
        let (mut cluster, grace) = (settled(seed, 3, COUNT), TIMING.grace());
        let at = seed as usize % 3;
        let (identity, its_keys) =
            (cluster.replicas[at].identity.clone(), cluster.replicas[at].open_keys);
        cluster.replicas[at].cache.failing = cluster.tick + ticks(grace - SECOND);
        assert_eq!(gaps(&mut cluster, grace * 3).1, its_keys, "seed {seed}");
        assert_eq!(cluster.replicas[at].open_keys, its_keys, "seed {seed}");

        cluster.replicas[at].cache.failing = u32::MAX;
        let (wait, unserved) = gaps(&mut cluster, grace * 3);
        assert!(wait < grace + SECOND * 2 && unserved == its_keys, "seed {seed}: {wait:?}");
        let leader = cluster.replicas.iter().find(|replica| replica.leads());
        assert!(leader.is_some_and(|leader| leader.identity != identity), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_returns_with_a_failing_cache_takes_no_keys() {
    for seed in 0..30 {
        let mut cluster = settled(seed, 4, COUNT);
        let back = cluster.tick + ticks(TIMING.lease_duration * 2);
        for replica in cluster.replicas.iter_mut().filter(|replica| !replica.leads()) {
            (replica.cut_off, replica.cache.failing) = (back, u32::MAX);
        }
        cluster.run_for(TIMING.lease_duration * 2);
        assert_eq!(gaps(&mut cluster, SETTLING).1, 0, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_crashes_again_and_again_costs_one_eviction_at_most() {
    for seed in 0..30 {
        let (mut cluster, life) = (settled(seed, 1, COUNT), SECOND * (1 + seed as u32 % 4));
        for _ in 0..20 {
            let is_past_the_first = cluster.tick > ticks(SECOND * 7 + life + TIMING.lease_duration);
            cluster.start(COUNT, 0);
            let unserved = gaps(&mut cluster, life).1;
            assert!(!is_past_the_first || unserved == 0, "seed {seed}, tick {}", cluster.tick);
            cluster.replicas[1].has_exited = true;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_states_a_day_is_evicted_within_the_leaders_stated_duration_and_has_stopped_by_then()
 {
    for seed in 0..30 {
        let mut cluster = settled(seed, 2, COUNT);
        cluster.timing = PATIENT;
        cluster.start(COUNT, 10);
        cluster.run_for(SECOND * 6);
        assert_at_rest(&cluster, seed);
        let (patient, stated) =
            (&mut cluster.replicas[2], TIMING.lease_duration * PUBLISHED_DURATIONS);
        match seed % 3 {
            0 => patient.has_exited = true,
            1 => patient.frozen = cluster.tick + ticks(stated + SECOND * 4),
            _ => patient.cut_off = cluster.tick + ticks(stated + SECOND * 4),
        }
        let wait = gaps(&mut cluster, SETTLING).0;
        assert!(wait <= stated + TIMING.retry_period * 2, "seed {seed}: {wait:?}");
        assert_at_rest(&cluster, seed);
    }
}

#[tokio::test(start_paused = true)]
async fn the_stated_duration_stays_while_a_member_may_count_on_it() {
    for is_capped in [true, false] {
        let mut cluster = Cluster::new(1);
        for timing in [TIMING, HASTY, HASTY] {
            cluster.timing = timing;
            cluster.start(COUNT, 0);
            cluster.run_for(SECOND * 4);
        }
        // The first builds with partitions counted on whatever was stated.
        cluster.server.drops_capped = !is_capped;
        cluster.run_for(SECOND);
        cluster.replicas[0].is_stopping = true;
        cluster.run_for(SECOND * 2);
        let stated =
            |cluster: &Cluster| cluster.server.view.leader.record.term().unwrap().published;
        let counted_on = if is_capped { HASTY } else { TIMING };
        assert_eq!(stated(&cluster), counted_on.lease_duration * PUBLISHED_DURATIONS);
        cluster.server.drops_capped = false;
        cluster.run_for(SECOND * 2);
        assert_eq!(stated(&cluster), HASTY.lease_duration * PUBLISHED_DURATIONS);
    }
}

#[tokio::test(start_paused = true)]
async fn partitions_move_also_when_each_write_takes_longer_than_the_retry_period() {
    for seed in 0..10 {
        let mut cluster = settled(seed, 1, COUNT);
        cluster.network.slowness = ticks(TIMING.retry_period) + 1;
        cluster.start(COUNT, 0);
        cluster.run_for(SETTLING);
        assert_at_rest(&cluster, seed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_deleted_or_cleared_by_hand_stays_with_its_leader() {
    let edits: [fn(&mut LeaderLease); 3] = [
        |lease| *lease = LeaderLease::default(),
        |lease| lease.record = Leader::Missing,
        // This one looks like a release, but for its acquire time.
        |lease| lease.record = Leader::Released,
    ];
    for seed in 0..120 {
        let mut cluster = Cluster::new(seed);
        (cluster.client_go, cluster.network.longest_delay) = (0, 2);
        (0..3).for_each(|_| cluster.start([COUNT, None][seed as usize % 2], 10));
        let time = SECOND * 6 + TICK * cluster.rng.u32(..20);
        cluster.run_for(time);
        let leader = |cluster: &Cluster| cluster.replicas.iter().position(|it| it.leads());
        let before = leader(&cluster);
        cluster.edit(edits[seed as usize % 3]);
        assert_eq!(gaps(&mut cluster, SETTLING).1, 0, "seed {seed}");
        assert_eq!((leader(&cluster), cluster.replicas.len()), (before, 3), "seed {seed}");
    }
}
