use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::timeout;
use watchkeep_informer::{Event, predicate};
use watchkeep_testkit::{DEADLINE, Match, ensure_eq, eventually};

use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_late_subscriber_gets_the_cache_and_then_every_change() -> Outcome {
    const LAST: u32 = 60;
    let rig = Rig::shared().await?;
    rig.put("a", 0).await?;
    let widgets = synced(rig.widgets().start()).await;
    let mut recorders = Vec::new();
    for size in 1..=LAST {
        rig.put("a", size).await?;
        recorders.push(Recorder::new(&widgets));
    }
    for events in recorders {
        let first: u32 = events.take(1).await[0].strip_prefix("listed a ").ok_or("no")?.parse()?;
        let rest = Vec::from_iter((first..LAST).map(|n| format!("updated a {n} {}", n + 1)));
        assert_eq!(events.take(rest.len()).await, rest);
    }
    Ok(())
}

#[tokio::test]
async fn a_stream_that_is_never_read_holds_nobody_up_and_two_versions_of_each_key() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(100).await?;
    let census = Census::default();
    let widgets = synced(rig.widgets().transform(census.transform()).start()).await;
    let (mut idle, mut busy) = (widgets.subscribe(), widgets.subscribe());
    assert_eq!((drain(&mut idle).len(), drain(&mut busy).len()), (100, 100));

    // Made up, since the server would take minutes over 100,000 writes.
    let events = widgets.list().complete()?.into_iter().map(|stored| {
        let mut object = widget(&rig.namespace, stored.metadata.name.as_ref().unwrap(), "SIZE");
        object["metadata"]["uid"] = json!(stored.metadata.uid);
        format!("{}\n", json!({"type": "MODIFIED", "object": object}))
    });
    let round: String = events.collect();
    for size in 1001..=2000 {
        rig.inject(round.replace("\"SIZE\"", &size.to_string())).await;
        assert_eq!(timeout(DEADLINE, busy.by_ref().take(100).count()).await?, 100);
    }

    assert_eq!(census.decoded(), 100_100);
    assert!(census.most_alive() <= 301, "{}", census.most_alive());
    assert_eq!((census.alive(), rig.metric("subscriber_backlog")), (200, 100.0));
    let merged = Vec::from_iter((0..100).map(|n| format!("updated w{n:03} {n} 2000")));
    assert_eq!(Vec::from_iter(drain(&mut idle).iter().map(words)), merged);
    assert_eq!((census.alive(), rig.metric("subscriber_backlog")), (100, 0.0));
    Ok(())
}

#[tokio::test]
async fn a_slow_stream_gets_the_delete_of_what_it_saw_and_nothing_of_what_came_and_went() -> Outcome
{
    let rig = Rig::shared().await?;
    rig.put("seen", 1).await?;
    let widgets = synced(rig.widgets().start()).await;
    let (events, mut stream) = (Recorder::new(&widgets), widgets.subscribe());
    assert_eq!(drain(&mut stream).len(), 1);
    for name in ["seen", "unseen"] {
        rig.put(name, 2).await?;
        rig.delete(name).await?;
    }
    events.take(5).await;
    assert_eq!(Vec::from_iter(drain(&mut stream).iter().map(words)), ["deleted seen 2"]);
    Ok(())
}

#[tokio::test]
async fn a_filter_turns_entering_into_an_add_and_leaving_into_a_delete() -> Outcome {
    let rig = Rig::shared().await?;
    let widgets = synced(rig.widgets().start()).await;
    let events = Recorder::new(widgets.only(|widget| widget.spec.size >= 10));
    for size in [1, 2, 10, 11, 3] {
        rig.put("a", size).await?;
    }
    rig.delete("a").await?;
    rig.put("b", 12).await?;
    events.hears(&["added a 10", "updated a 10 11", "deleted a 11", "added b 12"]).await;
    Ok(())
}

#[tokio::test]
async fn predicates_hold_back_updates_only() -> Outcome {
    let rig = Rig::shared().await?;
    let widgets = synced(rig.widgets().start()).await;
    let specs = Recorder::new(widgets.when(predicate::generation_changed));
    let either = widgets.when(predicate::labels_changed).when(predicate::annotations_changed);
    let either = Recorder::new(either);
    rig.put("a", 1).await?;
    rig.label("a", json!({"k": "v"})).await?;
    rig.put("a", 2).await?;
    let annotate = json!({"metadata": {"annotations": {"k": "v"}}});
    rig.plane.patch(WIDGET, &rig.key("a").to_string(), &annotate).await?;
    rig.delete("a").await?;
    specs.hears(&["added a 1", "updated a 1 2", "deleted a 2"]).await;
    either.hears(&["added a 1", "updated a 1 1", "updated a 2 2", "deleted a 2"]).await;
    Ok(())
}

#[tokio::test]
async fn a_resync_period_repeats_the_cache_to_its_subscriber_alone_with_no_request() -> Outcome {
    let rig = Rig::shared().await?;
    rig.put("a", 1).await?;
    let widgets = synced(rig.widgets().start()).await;
    rig.http.clear_seen();
    let started = std::time::Instant::now();
    let periodic = Recorder::new(widgets.resync(Duration::from_millis(1)));
    let never = Recorder::new(widgets.resync(Duration::ZERO));
    periodic.hears(&["listed a 1", "resynced a 1", "resynced a 1"]).await;
    assert!(started.elapsed() >= Duration::from_secs(2), "the least period is a second");
    rig.put("a", 2).await?;
    never.hears(&["listed a 1", "updated a 1 2"]).await;
    assert_eq!(rig.http.seen(Match::any()).len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_handler_reads_the_cache_and_its_indexes_already_changed() -> Outcome {
    let rig = Rig::shared().await?;
    let widgets = synced(rig.widgets().start()).await;
    let (cache, by_size) = (widgets.clone(), widgets.index(|widget| [widget.spec.size]));
    let found = Arc::new(Mutex::new(Vec::new()));
    let inbox = found.clone();
    let _handler = widgets.on_event(move |event| {
        let size = cache.get(&event.key()).unwrap().map(|widget| widget.spec.size);
        inbox.lock().push((size, by_size.values()));
    });
    rig.put("a", 1).await?;
    rig.put("a", 2).await?;
    rig.delete("a").await?;
    eventually("it has read thrice", async || {
        ensure_eq!(*found.lock(), [(Some(1), vec![1]), (Some(2), vec![2]), (None, vec![])]);
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_dropped_handler_is_spared_the_rest_of_a_list() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(3).await?;
    let widgets = rig.widgets().start();
    let (slot, (calls, called)) = (Arc::new(Mutex::new(None)), mpsc::channel());
    let own = slot.clone();
    *slot.lock() = Some(widgets.on_event(move |event| {
        calls.send(words(event)).unwrap();
        own.lock().take();
    }));
    let other = Recorder::new(&widgets);
    other.take(3).await;
    assert_eq!(Vec::from_iter(called.try_iter()), ["listed w000 0"]);
    Ok(())
}

#[tokio::test]
async fn a_panic_in_a_handler_or_a_filter_costs_only_that_subscriber_that_event() -> Outcome {
    let rig = Rig::shared().await?;
    let widgets = synced(rig.widgets().start()).await;
    let _handler = widgets.on_event(|event| assert!(!matches!(event, Event::Added { .. })));
    let fragile = Recorder::new(widgets.only(|widget| 6 / widget.spec.size > 0));
    let sound = Recorder::new(&widgets);
    rig.put("a", 0).await?;
    rig.put("b", 1).await?;
    sound.hears(&["added a 0", "added b 1"]).await;
    fragile.hears(&["added b 1"]).await;
    assert_eq!(rig.metric("panics_total"), 3.0);
    rig.logs("an event handler panicked").await;
    Ok(())
}

#[tokio::test]
async fn a_panic_in_an_index_function_leaves_out_only_that_object() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(2).await?;
    let widgets = synced(rig.widgets().start()).await;
    let (index, events) = (widgets.index(|widget| [6 / widget.spec.size]), Recorder::new(&widgets));
    assert_eq!(index.values(), [6]);
    rig.put("w001", 0).await?;
    rig.put("w000", 2).await?;
    events.take(4).await;
    assert_eq!((index.values(), rig.metric("panics_total")), (vec![3], 2.0));
    assert_eq!(widgets.list().complete()?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_panic_in_a_transform_makes_only_that_object_unreadable() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(2).await?;
    let widgets = rig.widgets().transform(|widget| widget.spec.size = 6 / widget.spec.size).start();
    let events = Recorder::new(&widgets);
    events.hears(&["unreadable w000", "listed w001 6"]).await;
    let error = widgets.get(&rig.key("w000")).unwrap_err().to_string();
    assert!(error.contains("transform panicked"), "{error}");
    assert_eq!(rig.metric("panics_total"), 1.0);
    rig.put("w000", 2).await?;
    rig.delete("w001").await?;
    events.hears(&["added w000 3", "deleted w001 6"]).await;
    Ok(())
}
