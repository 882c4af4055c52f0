//! What sets the compact cache apart. What it has in common is tested in both modes elsewhere.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use tokio::time::timeout;
use watchkeep_informer::CacheError;
use watchkeep_testkit::{DEADLINE, Fault, Match};

use crate::support::*;

/// Enough for the dictionary to be learnt and used.
const MANY: usize = 300;

#[tokio::test]
async fn indexes_filters_and_handlers_share_one_decoding_of_a_listed_object() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(20).await?;
    let census = Census::default();
    let widgets = rig.widgets().compact().transform(census.transform()).start();
    let indexes = [2, 5].map(|n| widgets.index(move |widget| [widget.spec.size % n]));
    let (all, few) = (Recorder::new(&widgets), Recorder::new(widgets.only(|w| w.spec.size > 18)));
    let mut unread = widgets.subscribe();
    all.take(20).await;
    few.hears(&["listed w019 19"]).await;
    assert_eq!(indexes.each_ref().map(|index| index.keys(&0).len()), [10, 4]);
    assert_eq!((census.decoded(), census.alive()), (20, 0));

    rig.put("w019", 20).await?;
    few.hears(&["updated w019 19 20"]).await;
    assert_eq!((census.decoded(), census.alive()), (22, 0));
    assert_eq!(drain(&mut unread).last().map(words).as_deref(), Some("added w019 20"));
    Ok(())
}

#[tokio::test]
async fn no_list_replay_index_or_resync_holds_more_than_one_object_decoded() -> Outcome {
    let rig = Rig::shared().await?.with(|options| options.page_size = 100)?;
    rig.fill(MANY as u32).await?;
    let each = |what| Vec::from_iter((0..MANY).map(|n| format!("{what} w{n:03} {n}")));
    let census = Census::default();
    let widgets = rig.widgets().compact().transform(census.transform());
    let widgets = widgets.start_in([&rig.namespace]);
    let early = Recorder::new(&widgets);
    assert_eq!(early.take(MANY).await, each("listed"));
    healthy(&widgets).await;

    let late = Recorder::new(widgets.resync(Duration::from_secs(1)));
    assert_eq!(late.take(2 * MANY).await, [each("listed"), each("resynced")].concat());
    drop(late);
    let streamed = widgets.subscribe().take(MANY).map(|event| words(&event));
    assert_eq!(timeout(DEADLINE, streamed.collect::<Vec<_>>()).await?, each("listed"));
    assert_eq!(widgets.index(|widget| [widget.spec.size]).values().len(), MANY);
    widgets.relist();
    assert_eq!(early.take(MANY).await, each("resynced"));
    widgets.set_namespaces([""; 0]);
    assert_eq!(early.take(MANY).await, each("tombstone"));
    assert_eq!(census.most_alive(), 1);
    Ok(())
}

#[tokio::test]
async fn a_relist_decodes_only_what_changed_when_no_handler_asks() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(5).await?;
    let census = Census::default();
    let widgets = synced(rig.widgets().compact().transform(census.transform()).start()).await;
    rig.http.add(Match::any(), Fault::HoldEvents);
    rig.put("w001", 7).await?;
    widgets.relist();
    rig.watch_request(1).await;
    assert_eq!(census.decoded(), 6);
    assert_eq!(widgets.get(&rig.key("w001"))?.map(|widget| widget.spec.size), Some(7));
    Ok(())
}

#[tokio::test]
async fn a_first_list_that_is_half_applied_does_not_pass_for_complete() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(3).await?;
    let widgets = rig.widgets().compact().start();
    let (cache, (answers, answered)) = (widgets.clone(), std::sync::mpsc::channel());
    let last = rig.key("w002");
    let _handler = widgets.on_event(move |_| {
        answers.send((cache.list().complete().is_ok(), cache.get(&last).is_ok())).unwrap();
    });
    synced(widgets).await;
    assert_eq!(Vec::from_iter(answered.try_iter()), [(false, false), (false, false), (true, true)]);
    Ok(())
}

#[tokio::test]
async fn a_transform_that_fails_on_a_later_read_makes_the_object_unreadable_not_absent() -> Outcome
{
    let rig = Rig::shared().await?;
    rig.put("a", 1).await?;
    let broken = Arc::new(AtomicBool::new(false));
    let flag = broken.clone();
    let widgets = rig.widgets().compact().transform(move |_| assert!(!flag.load(Ordering::SeqCst)));
    let widgets = synced(widgets.start()).await;
    broken.store(true, Ordering::SeqCst);
    assert!(matches!(widgets.get(&rig.key("a")), Err(CacheError::Unreadable(_))));
    assert!(matches!(widgets.list().complete(), Err(CacheError::Unreadable(_))));
    let events = Recorder::new(&widgets);
    rig.delete("a").await?;
    events.hears(&["unreadable a", "unreadable-deleted a"]).await;
    Ok(())
}
