//! Blocked getters, the timer and the drain, on the paused clock.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use watchkeep_workqueue::{Queue, Work};

use crate::support::{ms, poll_once, take};

type Key = &'static str;

/// The paused clock moves only when every task is blocked.
async fn settle() {
    sleep(ms(1)).await;
}

async fn blocked_get(queue: &Queue<Key>) -> JoinHandle<Option<Work<Key>>> {
    let queue = queue.clone();
    let getter = tokio::spawn(async move { queue.get().await });
    settle().await;
    assert!(!getter.is_finished());
    getter
}

async fn drain(queue: &Queue<Key>) -> JoinHandle<()> {
    let queue = queue.clone();
    let drain = tokio::spawn(async move { queue.shut_down_with_drain().await });
    settle().await;
    drain
}

async fn finish<T>(task: JoinHandle<T>) -> T {
    timeout(Duration::from_secs(3600), task).await.expect("the task was not woken").unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_add_wakes_one_getter() {
    let queue = Queue::new();
    let getters = [blocked_get(&queue).await, blocked_get(&queue).await, blocked_get(&queue).await];
    queue.add("a");
    queue.add("b");
    settle().await;
    assert_eq!(getters.iter().filter(|getter| getter.is_finished()).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_getter_cancelled_after_its_wake_up_passes_it_on() {
    let queue = Queue::new();
    let patient = blocked_get(&queue).await;
    let mut cancelled = Box::pin(queue.get());
    assert!(poll_once(cancelled.as_mut()).is_pending());
    queue.add("a");
    drop(cancelled);
    assert_eq!(finish(patient).await.as_deref(), Some(&"a"));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_outlives_the_getter_that_first_waited_for_it() {
    let (queue, start) = (Queue::new(), Instant::now());
    queue.add_after("a", ms(50));
    let (first, second) = (blocked_get(&queue).await, blocked_get(&queue).await);
    first.abort();
    assert_eq!(finish(second).await.as_deref(), Some(&"a"));
    assert_eq!(start.elapsed(), ms(50));
}

#[tokio::test(start_paused = true)]
async fn an_earlier_deadline_shortens_the_wait() {
    let queue = Queue::new();
    queue.add_after("late", ms(500));
    let getter = blocked_get(&queue).await;
    let start = Instant::now();
    queue.add_after("early", ms(10));
    assert_eq!(finish(getter).await.as_deref(), Some(&"early"));
    assert_eq!(start.elapsed(), ms(10));
}

#[tokio::test(start_paused = true)]
async fn keys_due_together_wake_a_getter_each() {
    let queue = Queue::new();
    let getters = [blocked_get(&queue).await, blocked_get(&queue).await, blocked_get(&queue).await];
    let start = Instant::now();
    for key in ["a", "b", "c"] {
        queue.add_after(key, ms(10));
    }
    for getter in getters {
        assert!(finish(getter).await.is_some());
    }
    assert_eq!(start.elapsed(), ms(10));
}

#[tokio::test(start_paused = true)]
async fn delays_spawn_no_task() {
    let queue = Queue::new();
    (0..1000).for_each(|key| queue.add_after(key, ms(key + 1)));
    assert_eq!(queue.get().await.as_deref(), Some(&0));
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_longest_delay_can_be_waited_for_and_shortened() {
    let queue = Queue::new();
    queue.add_after("a", Duration::MAX);
    assert!(timeout(Duration::from_secs(86_400), queue.get()).await.is_err());
    queue.add_after("a", ms(1));
    assert_eq!(queue.get().await.as_deref(), Some(&"a"));
}

#[tokio::test]
async fn a_busy_worker_lets_other_tasks_run() {
    let queue = Queue::new();
    let other = tokio::spawn(async {});
    for _ in 0..1000 {
        queue.add("a");
        drop(queue.get().await);
    }
    assert!(other.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_held_key_is_delivered_when_the_hold_ends() {
    let queue = Queue::new();
    queue.add("a");
    let hold = take(&queue).hold();
    queue.add("a");
    let getter = blocked_get(&queue).await;
    drop(hold);
    assert_eq!(finish(getter).await.as_deref(), Some(&"a"));
}

#[tokio::test(start_paused = true)]
async fn either_shutdown_wakes_every_getter() {
    for with_drain in [false, true] {
        let queue = Queue::new();
        queue.add_after("never", ms(100));
        let getters = [blocked_get(&queue).await, blocked_get(&queue).await];
        if with_drain {
            queue.shut_down_with_drain().await
        } else {
            queue.shut_down()
        }
        for getter in getters {
            assert!(finish(getter).await.is_none());
        }
        sleep(ms(200)).await;
        assert!(queue.shutting_down() && queue.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_work_that_starts_meanwhile() {
    let queue = Queue::new();
    queue.add("a");
    queue.add("b");
    let a = take(&queue);
    let drains = [drain(&queue).await, drain(&queue).await];
    let b = take(&queue);
    drop(a);
    settle().await;
    assert!(!drains.iter().any(JoinHandle::is_finished));
    drop(b);
    for drain in drains {
        finish(drain).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_neither_the_line_nor_a_hold() {
    let queue = Queue::new();
    queue.add("a");
    queue.add("b");
    let work = take(&queue);
    let drain = drain(&queue).await;
    assert!(!drain.is_finished());
    let _hold = work.hold();
    finish(drain).await;
    assert_eq!(queue.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_releases_a_drain_in_progress_but_not_a_later_one() {
    let queue = Queue::new();
    queue.add("a");
    let _work = take(&queue);
    queue.shut_down();
    let drain = drain(&queue).await;
    assert!(!drain.is_finished());
    queue.shut_down();
    finish(drain).await;
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_delay_frees_its_key_and_leaves_one_that_is_in_line() {
    let (queue, hour) = (Queue::new(), std::time::Duration::from_secs(3600));
    queue.add("waiting");
    for key in ["waiting", "delayed"] {
        queue.add_after(key, hour);
        assert_eq!([queue.cancel_delay(&key), queue.cancel_delay(&key)], [Some(hour), None]);
    }
    tokio::time::sleep(2 * hour).await;
    assert_eq!(Vec::from_iter(queue.snapshot().into_iter().map(|state| state.key)), ["waiting"]);
}
