//! Real threads and real time.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};
use watchkeep_workqueue::{Lane, Queue, Work};

use crate::support::{ms, poll_once, take};

const DEADLINE: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Object {
    version: AtomicU64,
    synced: AtomicU64,
    in_use: AtomicBool,
}

/// Gets a key, abandoning every `get` that is not ready within a few polls.
async fn get_impatiently(queue: &Queue<usize>, cancelled: &AtomicU64) -> Option<Work<usize>> {
    loop {
        tokio::select! {
            work = queue.get() => return work,
            () = yield_now() => cancelled.fetch_add(1, SeqCst),
        };
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_key_is_held_twice_and_no_add_is_lost_while_gets_are_cancelled() {
    let queue = Queue::<usize>::builder().lanes().build();
    let objects: Arc<[Object]> = (0..16).map(|_| Object::default()).collect();
    let cancelled = Arc::new(AtomicU64::new(0));

    let mut workers = JoinSet::new();
    for worker in 0..8 {
        let (queue, objects, cancelled) = (queue.clone(), objects.clone(), cancelled.clone());
        workers.spawn(async move {
            while let Some(work) = if worker < 2 {
                queue.get().await
            } else {
                get_impatiently(&queue, &cancelled).await
            } {
                let object = &objects[*work];
                assert!(!object.in_use.swap(true, SeqCst), "key {} is held twice", *work);
                let version = object.version.load(SeqCst);
                yield_now().await;
                let hold = work.hold();
                yield_now().await;
                object.synced.store(version, SeqCst);
                object.in_use.store(false, SeqCst);
                drop(hold);
            }
        });
    }

    // Only the last add of a key can be seen to be lost, so there are many short rounds.
    for round in 0..200 {
        thread::scope(|scope| {
            for producer in 0..2 {
                let (queue, objects) = (&queue, &objects);
                scope.spawn(move || {
                    let mut rng = fastrand::Rng::with_seed(round * 2 + producer);
                    for _ in 0..100 {
                        let key = rng.usize(..objects.len());
                        objects[key].version.fetch_add(1, SeqCst);
                        let queue = queue.in_lane(if rng.bool() { Lane::Fast } else { Lane::Slow });
                        if rng.u8(..8) == 0 { queue.add_after(key, ms(1)) } else { queue.add(key) }
                    }
                });
            }
        });
        let synced = async {
            while objects
                .iter()
                .any(|object| object.synced.load(SeqCst) != object.version.load(SeqCst))
            {
                workers.try_join_next().transpose().expect("a worker failed");
                sleep(ms(1)).await;
            }
        };
        timeout(DEADLINE, synced).await.expect("an add was lost");
    }

    timeout(DEADLINE, queue.shut_down_with_drain()).await.expect("the drain never ended");
    timeout(DEADLINE, workers.join_all()).await.expect("a worker missed the shutdown");
    assert!(cancelled.load(SeqCst) > 0);
    assert_eq!(queue.snapshot(), []);
}

/// Nothing polls the queue here, so a lost wake-up leaves the one patient worker asleep.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_cancelled_get_never_swallows_a_wake_up() {
    let queue = Queue::new();
    let (delivered, mut deliveries) = mpsc::channel(1);
    let worker = tokio::spawn({
        let queue = queue.clone();
        async move {
            while let Some(work) = queue.get().await {
                delivered.send(*work).await.unwrap();
            }
        }
    });
    for key in 0..2000 {
        let mut abandoned = Box::pin(queue.get());
        assert!(poll_once(abandoned.as_mut()).is_pending());
        if key % 20 == 0 {
            queue.add_after(key, ms(1))
        } else {
            queue.add(key)
        }
        drop(abandoned);
        assert_eq!(
            timeout(DEADLINE, deliveries.recv()).await.expect("the worker was not woken"),
            Some(key)
        );
    }
    queue.shut_down();
    worker.await.unwrap();
}

#[test]
fn a_queue_works_outside_a_runtime() {
    let queue = Queue::new();
    let mut get = pin!(queue.get());
    assert!(poll_once(get.as_mut()).is_pending());
    queue.add("a");
    assert!(matches!(poll_once(get), Poll::Ready(Some(work)) if *work == "a"));

    queue.add_after("b", ms(1));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    assert_eq!(runtime.block_on(queue.get()).as_deref(), Some(&"b"));
}

#[test]
fn a_worker_that_panics_gives_its_key_back() {
    let queue = Queue::new();
    queue.add("a");
    let work = take(&queue);
    queue.add("a");
    assert!(thread::spawn(move || panic!("cannot sync {}", *work)).join().is_err());
    assert_eq!(*take(&queue), "a");
}
