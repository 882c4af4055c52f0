use std::time::Duration;

use tokio::time::Instant;
use watchkeep_testkit::{Check, DEADLINE, consistently, ensure, ensure_eq, eventually, wait_for};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn eventually_returns_the_first_success() {
    let mut looks = 0;
    let found = eventually("the third look", async || {
        looks += 1;
        ensure!(looks >= 3);
        Ok(looks)
    });
    assert_eq!(found.await, 3);
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "waited 60s for: a sum; last seen: 1 + 1 is 2, not 3")]
async fn eventually_panics_with_the_last_failure() {
    eventually("a sum", async || {
        ensure_eq!(1 + 1, 3);
        Ok(())
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_check_that_hangs_is_ended_at_the_deadline() {
    let started = Instant::now();
    let error = wait_for(DEADLINE, "nothing", std::future::pending::<Check>).await.unwrap_err();
    assert!(error.to_string().ends_with("the check never returned"), "{error}");
    assert_eq!(started.elapsed(), DEADLINE);
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "stopped being true after 1s: it is early; seen: late")]
async fn consistently_looks_until_the_very_end() {
    let started = Instant::now();
    consistently(SECOND, "it is early", async || {
        ensure!(started.elapsed() < SECOND, "late");
        Ok(())
    })
    .await;
}
