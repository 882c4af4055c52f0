//! What follows a sync, on the paused clock.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::Level;
use watchkeep::{Controller, Error, Next, Result, Retry};

use crate::{
    logs::Logs,
    support::{Running, Tally, offline, settings},
};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Runs `controller` on one start key. `outcome` is given the number of each sync, from 1.
/// The tally has the time of each, in milliseconds from the start.
async fn run(
    settings: watchkeep::Settings,
    controller: Controller<&'static str>,
    outcome: fn(usize) -> Result<Next>,
) -> (Running, Tally<u128>) {
    let (times, start) = (Tally::new(), Instant::now());
    let noted = times.clone();
    let sync = async move |_, _| outcome(noted.push(start.elapsed().as_millis()));
    (Running::with(offline(settings).await, controller.at_start("key").sync(sync)), times)
}

fn broken(_: usize) -> Result<Next> {
    Err("broken".into())
}

#[tokio::test(start_paused = true)]
async fn a_failing_key_is_tried_31_times_then_dropped_and_a_later_trigger_starts_afresh() {
    let (logs, drops, start) = (Logs::capture(Level::ERROR), Tally::new(), Instant::now());
    let hook = drops.clone();
    let controller =
        Controller::keyed("c").retry(Retry::DropAfter(30)).on_drop(move |key, error| {
            hook.push((*key, error.to_string(), start.elapsed().as_millis()));
        });
    let feed = controller.feed();
    let (running, times) = run(settings(), controller, broken).await;
    sleep(DAY).await;

    let waits = Vec::from_iter(times.all().windows(2).map(|pair| pair[1] - pair[0]));
    assert_eq!(waits, Vec::from_iter((0..30).map(|n| (5 << n).min(1_000_000))));
    assert_eq!(drops.all(), [("key", "broken".to_owned(), 13_310_715)]);
    assert_eq!(running.total("workqueue_drops_total"), 1.0);
    assert_eq!(running.total("workqueue_retries_total"), 30.0);
    assert_eq!(running.total("controller_runtime_reconcile_errors_total"), 31.0);
    assert_eq!(logs.lines("dropping the key").len(), 1);

    feed.add("key");
    sleep(DAY).await;
    assert_eq!(times.len(), 62);
    assert_eq!(drops.all()[1].2, DAY.as_millis() + 13_310_715);
}

#[tokio::test(start_paused = true)]
async fn by_default_only_retries_spend_attempts_and_a_dropped_key_returns_in_ten_minutes() {
    let (drops, start) = (Tally::new(), Instant::now());
    let hook = drops.clone();
    let controller = Controller::keyed("c").on_drop(move |_, _| {
        hook.push(start.elapsed().as_millis());
    });
    let feed = controller.feed();
    let outcome = |n| if n <= 31 + 100 { broken(n) } else { Ok(Next::Done) };
    let (running, times) = run(settings(), controller, outcome).await;
    for _ in 0..100 {
        sleep(Duration::from_millis(173)).await;
        feed.add("key");
    }
    sleep(DAY).await;
    assert_eq!(drops.all(), [13_310_715]);
    assert_eq!(running.total("workqueue_drops_total"), 1.0);
    assert_eq!(times.all()[130..], [13_310_715, 13_910_715]);
}

#[tokio::test(start_paused = true)]
async fn a_trigger_starts_a_dropped_key_afresh_and_a_success_cancels_its_return() {
    let controller = Controller::keyed("c");
    let feed = controller.feed();
    let outcome = |n| if n <= 32 { broken(n) } else { Ok(Next::Done) };
    let (_running, times) = run(settings(), controller, outcome).await;
    sleep(Duration::from_secs(13_400)).await;
    feed.add("key");
    sleep(DAY).await;
    assert_eq!(times.all()[30..], [13_310_715, 13_400_000, 13_400_005]);
}

#[tokio::test(start_paused = true)]
async fn with_client_go_retries_or_a_stated_limit_triggers_spend_attempts_and_a_drop_is_final() {
    let keyed = || Controller::keyed("c").backoff(DAY, DAY);
    for controller in [keyed().client_go_retries(), keyed().retry(Retry::DropAfter(30))] {
        let feed = controller.feed();
        let outcome = |n| if n <= 31 { broken(n) } else { Ok(Next::Done) };
        let (running, times) = run(settings(), controller, outcome).await;
        for _ in 0..30 {
            sleep(Duration::from_secs(1)).await;
            feed.add("key");
        }
        sleep(DAY / 2).await;
        assert_eq!((times.len(), running.total("workqueue_drops_total")), (31, 1.0));
    }
}

#[tokio::test(start_paused = true)]
async fn retry_forever_never_drops_a_key() {
    let controller = Controller::keyed("c").retry(Retry::Forever);
    let (running, times) = run(settings(), controller, broken).await;
    sleep(DAY).await;
    // 19 attempts while the wait doubles, then one in each 1000 s.
    assert_eq!(times.len(), 19 + 85);
    assert_eq!(running.total("workqueue_drops_total"), 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_terminal_error_is_not_retried_and_resets_the_backoff() {
    let controller = Controller::keyed("c");
    let feed = controller.feed();
    let outcome = |n| if n % 3 == 0 { Err(Error::terminal("invalid")) } else { broken(n) };
    let (running, times) = run(settings(), controller, outcome).await;
    sleep(Duration::from_secs(1)).await;
    feed.add("key");
    sleep(DAY).await;
    assert_eq!(times.all(), [0, 5, 15, 1000, 1005, 1015]);
    assert_eq!(running.total("controller_runtime_terminal_reconcile_errors_total"), 2.0);
    assert_eq!(running.total("workqueue_drops_total"), 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_success_resets_the_backoff_and_may_ask_for_another_sync() {
    let outcome = |n| match n {
        3 => Ok(Next::After(Duration::from_secs(1))),
        5 => Ok(Next::After(Duration::ZERO)),
        _ => broken(n),
    };
    let (running, times) = run(settings(), Controller::keyed("c"), outcome).await;
    sleep(DAY).await;
    assert_eq!(times.all(), [0, 5, 15, 1015, 1020]);
    let metrics = running.metrics();
    let count = |result| metrics.sum("controller_runtime_reconcile_total", &[("result", result)]);
    assert_eq!(["error", "requeue_after", "success"].map(count), [3.0, 1.0, 1.0]);
}

#[tokio::test(start_paused = true)]
async fn the_settings_override_a_controllers_own_backoff() {
    let seconds = Duration::from_secs;
    let controller =
        || Controller::keyed("c").retry(Retry::DropAfter(3)).backoff(seconds(1), seconds(3));
    let (_running, own) = run(settings(), controller(), broken).await;
    let mut flags = settings();
    flags.failure_base_delay = Some(seconds(2));
    let (_running, overridden) = run(flags, controller(), broken).await;
    sleep(DAY).await;
    assert_eq!(own.all(), [0, 1000, 3000, 6000]);
    assert_eq!(overridden.all(), [0, 2000, 5000, 8000]);
}

#[tokio::test(start_paused = true)]
async fn retries_keep_to_the_overall_rate() {
    let controller = Controller::keyed("c").retry(Retry::DropAfter(4)).retry_rate(1.0, 2);
    let (_running, times) = run(settings(), controller, broken).await;
    sleep(DAY).await;
    assert_eq!(Vec::from_iter(times.all().iter().map(|ms| (ms + 50) / 1000)), [0, 0, 0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_panicking_drop_hook_does_not_cost_the_worker() {
    let controller =
        Controller::keyed("c").retry(Retry::DropAfter(0)).on_drop(|_, _| panic!("hook"));
    let (_running, times) = run(settings(), controller.at_start("other"), broken).await;
    sleep(DAY).await;
    assert_eq!(times.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_held_key_waits_whatever_triggers_it_and_holds_no_worker() {
    let controller = Controller::keyed("c").at_start("held").at_start("other");
    let (feed, times, start) = (controller.feed(), Tally::new(), Instant::now());
    let noted = times.clone();
    let controller = controller.sync(async move |key, cx| {
        if noted.push((key, start.elapsed().as_millis())) == 1 {
            cx.hold_for(Duration::from_secs(3));
            feed.add(key);
        }
        Ok(Next::Done)
    });
    let _running = Running::with(offline(settings()).await, controller);
    sleep(DAY).await;
    assert_eq!(times.all(), [("held", 0), ("other", 0), ("held", 3000)]);
}

#[tokio::test(start_paused = true)]
async fn an_error_can_name_its_own_delay_and_still_spends_a_retry() {
    let outcome = |n| match n {
        1 => Err(Error::retry_after(Duration::from_secs(60), "busy")),
        3 => Err(Error::retry_after(Duration::from_millis(1), "nearly")),
        _ => broken(n),
    };
    let controller = Controller::keyed("c").retry(Retry::DropAfter(3));
    let (running, times) = run(settings(), controller, outcome).await;
    sleep(DAY).await;
    assert_eq!(times.all(), [0, 60_000, 60_010, 60_011]);
    assert_eq!(running.total("workqueue_drops_total"), 1.0);
}

#[tokio::test(start_paused = true)]
async fn the_log_tells_when_a_held_key_is_really_retried() {
    let logs = Logs::capture(Level::WARN);
    let sync = async |key, cx: watchkeep::Cx| {
        cx.hold_for(if key == "brief" { Duration::from_secs(7) } else { Duration::MAX });
        broken(0)
    };
    let controller = Controller::keyed("c").at_start("endless").at_start("brief").sync(sync);
    let _running = Running::with(offline(settings()).await, controller);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(logs.lines("retry_in=7s").len(), 2);
    assert_eq!(logs.lines("broken").len(), 3);
}

/// Fails until `outage` is over, while `keys` keys are each triggered five times a second.
/// Returns when the last of them succeeded.
async fn recovery(controller: Controller<u32>, keys: u32, outage: Duration) -> Duration {
    let (feed, recovered, start) = (controller.feed(), Tally::new(), Instant::now());
    let noted = recovered.clone();
    let controller = controller.retry(Retry::Forever).sync(async move |_, _| {
        if start.elapsed() < outage {
            return broken(0);
        }
        noted.push(start.elapsed());
        Ok(Next::Done)
    });
    let _running = Running::with(offline(settings()).await, controller);
    while start.elapsed() < outage {
        (0..keys).for_each(|key| feed.add(key));
        sleep(Duration::from_millis(200)).await;
    }
    sleep(DAY).await;
    assert_eq!(recovered.len(), keys as usize);
    recovered.all().into_iter().max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn triggers_during_an_outage_inflate_neither_the_backoff_nor_the_overall_limit() {
    let outage = Duration::from_secs(60);
    for keys in [1, 50] {
        let recovered = recovery(Controller::keyed("c"), keys, outage).await;
        assert!(recovered <= 2 * outage + Duration::from_millis(5), "{keys} keys: {recovered:?}");
    }
    let original = recovery(Controller::keyed("c").client_go_retries(), 1, outage).await;
    assert!(original > 10 * outage, "{original:?}");
}

#[tokio::test(start_paused = true)]
async fn a_success_or_a_terminal_error_cancels_the_pending_retry() {
    let outcomes: [fn(usize) -> Result<Next>; 2] = [
        |n| if n == 1 { broken(n) } else { Ok(Next::Done) },
        |n| if n == 1 { broken(n) } else { Err(Error::terminal("invalid")) },
    ];
    for outcome in outcomes {
        let controller = Controller::keyed("c").backoff(DAY / 2, DAY);
        let feed = controller.feed();
        let (_running, times) = run(settings(), controller, outcome).await;
        sleep(Duration::from_secs(1)).await;
        feed.add("key");
        sleep(DAY).await;
        assert_eq!(times.all(), [0, 1000]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_sync_outlives_a_later_success_and_a_failure_in_between() {
    let outcome = |n| match n {
        1 => Ok(Next::After(Duration::from_secs(60))),
        3 => broken(n),
        _ => Ok(Next::Done),
    };
    let controller = Controller::keyed("c");
    let feed = controller.feed();
    let (_running, times) = run(settings(), controller, outcome).await;
    for _ in 0..2 {
        sleep(Duration::from_secs(1)).await;
        feed.add("key");
    }
    sleep(DAY).await;
    assert_eq!(times.all(), [0, 1000, 2000, 2005, 60_000]);
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_dies_ends_the_manager() {
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Unprintable;
    impl std::fmt::Display for Unprintable {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            panic!("outside any sync")
        }
    }
    let _logs = Logs::capture(Level::ERROR);
    let mut manager = offline(settings()).await;
    manager.add(Controller::keyed("c").at_start(Unprintable).sync(async |_, _| Ok(Next::Done)));
    let outcome = manager.run_until(sleep(DAY)).await;
    assert!(matches!(outcome, Err(watchkeep::RunError::Task(_))), "{outcome:?}");
}
