//! Caches that are too large to stay decoded.

use serde_json::json;
use tokio::{sync::mpsc::unbounded_channel, time::timeout};
use watchkeep_informer::{CacheError, Source};
use watchkeep_testkit::DEADLINE;

use crate::support::*;

/// Creates Widgets of 300 KB, each of which is more than a cache keeps decoded. `odd` does not fit its type.
async fn fill(rig: &Rig) -> Outcome {
    let all = [("a", json!(1)), ("b", json!(2)), ("odd", json!("large"))].map(|(name, size)| {
        let mut widget = widget(&rig.namespace, name, size);
        widget["filler"] = json!("x".repeat(300_000));
        widget
    });
    Ok(rig.plane.create_all(all).await?)
}

#[tokio::test]
async fn an_undecodable_object_is_reported_by_whatever_first_reads_it() -> Outcome {
    let rig = Rig::shared().await?;
    fill(&rig).await?;
    for reader in ["get", "list", "index", "handler", "stream"] {
        let widgets = synced(rig.widgets().start()).await;
        let events = ["listed a 1", "listed b 2", "unreadable odd"];
        match reader {
            "get" => {
                assert!(matches!(widgets.get(&rig.key("odd")), Err(CacheError::Unreadable(_))))
            }
            "list" => assert_eq!(widgets.list().gaps().len(), 1),
            "index" => assert_eq!(widgets.index(|w| [w.spec.size]).get(&1).gaps().len(), 1),
            "handler" => Recorder::new(&widgets).hears(&events).await,
            _ => assert_eq!(
                Vec::from_iter(drain(&mut widgets.subscribe()).iter().map(words)),
                events
            ),
        }
        assert_eq!(rig.metric("undecodable_objects"), 1.0, "{reader}");
        assert_eq!(widgets.list().gaps().len(), 1, "{reader}");
    }
    rig.logs(r#"/odd\": spec.size: expected u32"#).await;
    Ok(())
}

#[tokio::test]
async fn an_undecodable_object_that_nobody_has_read_is_added_once_it_is_mended() -> Outcome {
    let rig = Rig::shared().await?;
    fill(&rig).await?;
    let widgets = synced(rig.widgets().start()).await;
    let (heard, mut hears) = unbounded_channel();
    let source = Source::from(&widgets);
    let (_handler, _never_replayed) =
        source.on_event_in_batches(move |event| _ = heard.send(words(event)));
    rig.put("odd", 3).await?;
    let event = timeout(DEADLINE, hears.recv()).await?;
    assert_eq!(event.as_deref(), Some("added odd 3"));
    assert_eq!(widgets.list().complete()?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn no_handler_sees_a_list_half_applied() -> Outcome {
    let rig = Rig::shared().await?;
    fill(&rig).await?;
    let widgets = rig.widgets().start();
    let by_size = widgets.index(|widget| [widget.spec.size]);
    let (cache, (sizes, mut seen)) = (widgets.clone(), unbounded_channel());
    let _handler = widgets.on_event(move |_| {
        let sum: u32 = cache.list().readable().iter().map(|widget| widget.spec.size).sum();
        _ = sizes.send((sum, by_size.values().iter().sum()));
    });
    let widgets = synced(widgets).await;
    rig.tcp.disconnect();
    for name in ["a", "b", "odd"] {
        rig.put(name, if name == "a" { 10 } else { 20 }).await?;
    }
    widgets.relist();
    rig.tcp.heal();
    for sums in [[(3, 3); 3], [(50, 30); 3]].concat() {
        let next = timeout(DEADLINE, seen.recv()).await?;
        assert_eq!(next, Some(sums));
    }
    Ok(())
}
