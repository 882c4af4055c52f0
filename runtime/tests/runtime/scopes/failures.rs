//! Set-ups and tasks that fail, on the paused clock.

use std::{collections::BTreeMap, time::Duration};

use futures::stream;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use watchkeep::{Controller, Error, Items, Next, RunError};

use super::in_states;
use crate::support::{Running, Tally, offline, settings};

type All = BTreeMap<String, u32>;

fn sent() -> (mpsc::UnboundedSender<All>, Items<u32>) {
    let (send, mut receive) = mpsc::unbounded_channel();
    (send, Items::from_stream(stream::poll_fn(move |cx| receive.poll_recv(cx))))
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_fails_backs_off_alone_and_a_new_item_starts_it_at_once() {
    let (mut manager, starts, (send, items)) = (offline(settings()).await, Tally::new(), sent());
    let (noted, began) = (starts.clone(), Instant::now());
    manager.for_each("things", items, async move |version, scope| {
        noted.push((scope.name().to_owned(), began.elapsed().as_secs()));
        let idle = || Controller::named("twin").sync(async |_, _| Ok(Next::Done));
        match scope.name() {
            _ if version > 1 => {}
            "error" => return Err("it broke".into()),
            "terminal" => return Err(Error::terminal("it is invalid")),
            "panic" => panic!("in the set-up"),
            "task" => scope.add_task(async { panic!("in a task") }),
            "hang" => std::future::pending().await,
            "twins" => [idle(), idle()].into_iter().for_each(|twin| scope.add(twin)),
            _ => scope.add_task(async {}),
        }
        Ok(())
    });
    let running = Running::start(manager);
    let names = ["error", "terminal", "panic", "task", "hang", "twins", "sound"];
    let all = |version| All::from(names.map(|name| (name.into(), version)));
    let times = |name: &str| {
        Vec::from_iter(
            starts.all().into_iter().filter(|start| start.0 == name).map(|start| start.1),
        )
    };
    send.send(all(1)).unwrap();
    send.send(all(1)).unwrap();
    sleep(Duration::from_secs(130)).await;
    in_states(&running, [1, 0, 1, 5]).await;
    for name in ["error", "panic", "task"] {
        assert_eq!(times(name), [0, 1, 3, 7, 15, 31, 63, 127], "{name}");
    }
    assert_eq!(times("hang"), [0, 121]);
    assert_eq!(["terminal", "twins", "sound"].map(times), [[0], [0], [0]]);
    assert_eq!(running.total("watchkeep_scope_failures_total"), 27.0);

    send.send(all(2)).unwrap();
    drop(send);
    sleep(Duration::from_secs(1000)).await;
    in_states(&running, [0, 0, 7, 0]).await;
    assert_eq!(names.map(|name| times(name).pop()), [Some(130); 7]);
    running.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_hangs_in_a_scope_delays_a_stop_by_five_seconds() {
    let (mut manager, (send, items)) = (offline(settings()).await, sent());
    manager.for_each("things", items, async |_, scope| {
        let hung = Controller::keyed("hung").at_start(0);
        scope.add(hung.sync(async |_, _| std::future::pending().await));
        Ok(())
    });
    let running = Running::start(manager);
    send.send([("a".into(), 1)].into()).unwrap();
    sleep(Duration::from_secs(1)).await;
    let began = Instant::now();
    running.stop().await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn two_sets_of_one_name_stop_the_manager() {
    let mut manager = offline(settings()).await;
    (0..2).for_each(|_| manager.for_each("twin", sent().1, async |_, _| Ok(())));
    let outcome = manager.run_until(async {}).await;
    assert!(matches!(outcome, Err(RunError::DuplicateName(name)) if name == "twin"));
}
