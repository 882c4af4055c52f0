use tokio::time::advance;
use watchkeep_workqueue::{Lane, Queue, QueueMetrics};

use crate::support::{Scraper, ms, take};

fn named(scraper: &Scraper, name: &str) -> Queue<u8> {
    Queue::builder().metrics(&scraper.metrics, name).build()
}

#[test]
fn every_series_starts_at_zero() {
    let scraper = Scraper::new();
    let _queue = named(&scraper, "q");
    for (metric, kind, suffix) in [
        ("adds_total", "counter", ""),
        ("retries_total", "counter", ""),
        ("unfinished_work_seconds", "gauge", ""),
        ("longest_running_processor_seconds", "gauge", ""),
        ("queue_duration_seconds", "histogram", "_count"),
        ("work_duration_seconds", "histogram", "_count"),
    ] {
        assert!(
            scraper.text().contains(&format!("# TYPE workqueue_{metric} {kind}\n")),
            "{metric}"
        );
        assert_eq!(scraper.value(&format!("{metric}{suffix}")), 0.0, "{metric}");
    }
    assert_eq!(scraper.depth(""), 0.0);
}

#[test]
fn depth_follows_a_key_between_lanes() {
    let scraper = Scraper::new();
    let queue = Queue::builder().metrics(&scraper.metrics, "q").lanes().build();
    let depths = || (scraper.depth("0"), scraper.depth("-100"));
    assert_eq!(depths(), (0.0, 0.0));
    queue.in_lane(Lane::Slow).add(1);
    assert_eq!(depths(), (0.0, 1.0));
    queue.add(1);
    assert_eq!((depths(), scraper.value("adds_total")), ((1.0, 0.0), 1.0));
    drop(take(&queue));
    assert_eq!(depths(), (0.0, 0.0));
}

#[tokio::test(start_paused = true)]
async fn durations_leave_out_delays_and_holds() {
    let scraper = Scraper::new();
    let queue = named(&scraper, "q");
    queue.add_after(1, ms(60_000));
    advance(ms(61_000)).await;
    let work = take(&queue);
    advance(ms(2_000_000)).await;
    let hold = work.hold();
    advance(ms(5000)).await;
    drop(hold);

    assert_eq!(scraper.value("queue_duration_seconds_sum"), 1.0);
    assert_eq!(scraper.value("work_duration_seconds_sum"), 2000.0);
    let buckets = |histogram: &str| {
        let metric = format!("{histogram}_duration_seconds_bucket");
        ["0.00000001", "0.1", "1", "1000", "+Inf"]
            .map(|bound| scraper.labelled(&metric, &format!(",le={bound:?}")))
    };
    assert_eq!(buckets("queue"), [0.0, 0.0, 1.0, 1.0, 1.0]);
    assert_eq!(buckets("work"), [0.0, 0.0, 0.0, 0.0, 1.0]);
    assert_eq!(scraper.text().matches("work_duration_seconds_bucket").count(), 13);
}

#[tokio::test(start_paused = true)]
async fn unfinished_work_is_the_age_of_running_keys() {
    let scraper = Scraper::new();
    let queue = named(&scraper, "q");
    let ages = || {
        (
            scraper.value("unfinished_work_seconds"),
            scraper.value("longest_running_processor_seconds"),
        )
    };
    queue.add(1);
    queue.add(2);
    let older = take(&queue);
    advance(ms(2000)).await;
    let newer = take(&queue);
    advance(ms(1000)).await;
    assert_eq!(ages(), (4.0, 3.0));
    let _hold = older.hold();
    assert_eq!(ages(), (1.0, 1.0));
    drop(newer);
    assert_eq!(ages(), (0.0, 0.0));
}

#[test]
fn series_go_away_with_their_queue() {
    let scraper = Scraper::new();
    let queue = named(&scraper, "q");
    let clone = queue.clone();
    queue.add(1);
    drop(queue);
    assert_eq!(scraper.value("adds_total"), 1.0);
    drop(clone);
    assert_eq!(scraper.text(), "");
}

#[test]
fn queues_that_share_a_name_are_added_up() {
    let scraper = Scraper::new();
    let [first, second, other] = ["q", "q", "other"].map(|name| named(&scraper, name));
    [&first, &second, &other].iter().for_each(|queue| queue.add(1));
    assert_eq!((scraper.value("adds_total"), scraper.depth("")), (2.0, 2.0));
    drop(first);
    assert_eq!(scraper.depth(""), 1.0);
}

#[test]
fn an_unnamed_queue_is_not_reported() {
    let scraper = Scraper::new();
    let queue = named(&scraper, "");
    queue.add(1);
    assert_eq!(scraper.text(), "");
}

#[test]
fn a_name_stays_text() {
    let scraper = Scraper::new();
    let _queue = named(&scraper, "a\"b\nc");
    assert!(
        scraper.text().contains(r#"workqueue_adds_total{controller="a\"b\nc",name="a\"b\nc"} 0"#)
    );
}

#[test]
fn registering_twice_is_an_error() {
    assert!(matches!(
        QueueMetrics::register(&Scraper::new().registry),
        Err(prometheus::Error::AlreadyReg)
    ));
}
