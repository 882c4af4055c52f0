//! Objects that do not fit their type.

use watchkeep_informer::{CacheError, predicate};

use crate::support::*;

#[tokio::test]
async fn one_undecodable_object_of_a_hundred_is_named_and_stops_nothing() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(99).await?;
    rig.put("odd", "hunter2").await?;
    let widgets = synced(rig.widgets().start()).await;
    let listing = widgets.list();
    let [CacheError::Unreadable(odd)] = listing.gaps() else { panic!("{listing:?}") };
    assert_eq!((odd.key(), odd.problem()), (rig.key("odd"), "spec.size: expected u32"));
    assert_eq!(listing.readable().len(), 99);
    assert_eq!((rig.metric("objects"), rig.metric("undecodable_objects")), (100.0, 1.0));
    let heard = Recorder::new(&widgets).take(100).await;
    assert!(heard.contains(&"unreadable odd".into()), "{heard:?}");
    rig.logs(r#"/odd\": spec.size: expected u32"#).await;
    assert!(!rig.log().contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn reads_tell_unreadable_from_absent_until_it_is_mended() -> Outcome {
    let rig = Rig::shared().await?;
    rig.put("a", 1).await?;
    let widgets = synced(rig.widgets().start()).await;
    let (events, by_size) = (Recorder::new(&widgets), widgets.index(|w| [w.spec.size]));
    rig.put("a", "large").await?;
    events.hears(&["listed a 1", "unreadable a 1"]).await;
    assert!(matches!(widgets.get(&rig.key("a")), Err(CacheError::Unreadable(_))));
    assert!(widgets.get(&rig.key("b"))?.is_none());
    for listing in [widgets.list(), widgets.list_in(&rig.namespace), by_size.get(&1)] {
        assert!(matches!(listing.complete(), Err(CacheError::Unreadable(_))));
    }
    assert!(widgets.list_in("elsewhere").complete()?.is_empty());

    rig.put("a", 2).await?;
    events.hears(&["updated a 1 2"]).await;
    assert_eq!(names(by_size.get(&2).complete()?), ["a"]);
    assert_eq!(rig.metric("undecodable_objects"), 0.0);
    Ok(())
}

#[tokio::test]
async fn the_delete_of_an_undecodable_object_is_delivered() -> Outcome {
    let rig = Rig::shared().await?;
    let widgets = synced(rig.widgets().start()).await;
    let events = Recorder::new(&widgets);
    rig.put("spoilt", 1).await?;
    for name in ["spoilt", "never"] {
        rig.put(name, "large").await?;
        rig.delete(name).await?;
    }
    events.hears(&["added spoilt 1", "unreadable spoilt 1", "deleted spoilt 1"]).await;
    events.hears(&["unreadable never", "unreadable-deleted never"]).await;
    assert!(widgets.list().complete()?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_relist_takes_no_undecodable_object_for_deleted_and_finds_those_that_are() -> Outcome {
    let rig = Rig::shared().await?;
    rig.put("gone", "large").await?;
    rig.put("spoilt", 1).await?;
    let widgets = rig.widgets().start();
    let events = Recorder::new(&widgets);
    events.hears(&["unreadable gone", "listed spoilt 1"]).await;
    rig.tcp.disconnect();
    rig.delete("gone").await?;
    rig.put("spoilt", "large").await?;
    widgets.relist();
    rig.tcp.heal();
    events.hears(&["unreadable-deleted gone", "unreadable spoilt 1"]).await;
    Ok(())
}

#[tokio::test]
async fn whoever_heard_of_an_unreadable_object_hears_how_it_ends() -> Outcome {
    let rig = Rig::shared().await?;
    let widgets = synced(rig.widgets().start()).await;
    let picky = Recorder::new(widgets.when(predicate::labels_changed));
    let filtered = Recorder::new(widgets.only(|widget| widget.spec.size >= 10));
    rig.put("a", 1).await?;
    rig.put("a", "large").await?;
    picky.hears(&["added a 1", "unreadable a 1"]).await;
    let late = Recorder::new(&widgets);
    rig.put("a", 2).await?;
    picky.hears(&["updated a 1 2"]).await;
    filtered.hears(&["unreadable a", "unreadable-deleted a"]).await;
    late.hears(&["unreadable a", "added a 2"]).await;
    Ok(())
}
