use tokio::time::advance;
use watchkeep_workqueue::{Lane, Queue};

use crate::support::{ms, take};

fn lanes() -> (Queue<u32>, Queue<u32>) {
    let fast = Queue::builder().lanes().build();
    let slow = fast.in_lane(Lane::Slow);
    (fast, slow)
}

fn deliveries(queue: &Queue<u32>) -> Vec<(u32, Lane)> {
    (0..queue.len()).map(|_| take(queue)).map(|work| (*work, work.lane())).collect()
}

#[test]
fn a_fast_key_overtakes_a_slow_backlog() {
    let (fast, slow) = lanes();
    (0..1000).for_each(|key| slow.add(key));
    fast.add(1000);
    assert_eq!(deliveries(&fast)[..2], [(1000, Lane::Fast), (0, Lane::Slow)]);
}

#[test]
fn a_fast_add_promotes_and_a_slow_add_never_demotes() {
    let (fast, slow) = lanes();
    (1..=3).for_each(|key| slow.add(key));
    fast.add(4);
    fast.add(2);
    slow.add(2);
    assert_eq!(
        deliveries(&fast),
        [(4, Lane::Fast), (2, Lane::Fast), (1, Lane::Slow), (3, Lane::Slow)]
    );
}

#[test]
fn a_running_key_is_promoted_for_its_next_delivery() {
    let (fast, slow) = lanes();
    slow.add(1);
    slow.add(2);
    let work = take(&fast);
    slow.add(1);
    fast.add(1);
    drop(work);
    assert_eq!(deliveries(&fast), [(1, Lane::Fast), (2, Lane::Slow)]);
}

#[test]
fn no_key_starves_under_a_flood_of_fast_ones() {
    let (fast, slow) = lanes();
    (0..50).for_each(|key| slow.add(key));
    let mut served = Vec::new();
    for turn in 1..=500 {
        fast.add(1000 + turn);
        let work = take(&fast);
        if work.lane() == Lane::Slow {
            served.push((turn, *work));
        }
    }
    assert_eq!(served, (0..50).map(|key| (10 * (key + 1), key)).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_delayed_add_keeps_the_fastest_lane_asked_for() {
    let (fast, slow) = lanes();
    slow.add_rate_limited(1);
    slow.add_after(2, ms(10));
    fast.add_after(2, ms(50));
    advance(ms(10)).await;
    assert_eq!(deliveries(&fast), [(2, Lane::Fast), (1, Lane::Slow)]);
}

#[test]
fn without_lanes_the_queue_is_first_in_first_out() {
    let queue = Queue::new();
    queue.in_lane(Lane::Slow).add(1);
    queue.add(2);
    queue.add(1);
    assert_eq!(deliveries(&queue), [(1, Lane::Fast), (2, Lane::Fast)]);
}
