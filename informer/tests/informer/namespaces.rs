use watchkeep_informer::{CacheError, Key};
use watchkeep_testkit::{Match, rule};

use crate::support::*;

/// Three namespaces, holding the Widgets `a`, `b` and `c`.
async fn three(rig: &Rig) -> Outcome<[String; 3]> {
    let fresh = async |name| -> Outcome<String> {
        let namespace = rig.plane.fresh_namespace().await?;
        rig.plane.create(&widget(&namespace, name, 1)).await?;
        Ok(namespace)
    };
    Ok([fresh("a").await?, fresh("b").await?, fresh("c").await?])
}

#[tokio::test]
async fn a_forbidden_namespace_holds_back_no_other_and_joins_when_granted() -> Outcome {
    let mut rig = Rig::shared().await?;
    let [a, b, c] = three(&rig).await?;
    let user = rig.plane.identity([]).await?;
    let rights = || [rule(&["example.com"], &["widgets"], &["list", "watch"])];
    user.grant(&*a, rights()).await?;
    user.grant(&*b, rights()).await?;
    rig.reconnect(user.access(), |_| ())?;
    let widgets = rig.widgets().start_in([&a, &b, &c]);
    synced((*widgets).clone()).await;

    assert_eq!(failure(&widgets).await.code(), Some(403));
    assert!(widgets.status_in(&a).is_some_and(|status| status.is_synced()));
    rig.http.clear_seen();
    assert!(widgets.status_in("unwatched").is_none());
    assert!(matches!(widgets.get(&Key::new(&c, "c")), Err(CacheError::NotListed { .. })));
    assert_eq!(names(widgets.list_in(&a).complete()?), ["a"]);
    assert_eq!((widgets.list().gaps().len(), widgets.list().readable().len()), (1, 2));

    let events = Recorder::new(&widgets);
    events.take(2).await;
    user.grant(&*c, rights()).await?;
    events.hears(&["listed c 1"]).await;
    healthy(&widgets).await;

    widgets.relist_in(&b);
    events.hears(&["resynced b 1"]).await;
    rig.plane.apply(&widget(&a, "a", 2)).await?;
    events.hears(&["updated a 1 2"]).await;
    assert_eq!(widgets.list().complete()?.len(), 3);
    assert_eq!(rig.http.seen(Match::path(format!("/{a}/"))).len(), 0);
    Ok(())
}

#[tokio::test]
async fn namespaces_come_and_go_behind_one_view() -> Outcome {
    let rig = Rig::paged().await?;
    let [a, b, _] = three(&rig).await?;
    let widgets = rig.widgets().start_in([&a]);
    let (events, by_size) = (Recorder::new(&widgets), widgets.index(|w| [w.spec.size]));
    events.hears(&["listed a 1"]).await;
    widgets.set_namespaces([&a, &b]);
    events.hears(&["listed b 1"]).await;
    rig.watching(2).await;

    widgets.set_namespaces([&b]);
    events.hears(&["tombstone a 1"]).await;
    assert!(widgets.get(&Key::new(&a, "a"))?.is_none());
    assert_eq!(names(by_size.get(&1).complete()?), ["b"]);
    rig.watching(1).await;
    assert_eq!(rig.lists().len(), 2);

    widgets.set_namespaces([""; 0]);
    assert!(widgets.has_synced() && widgets.list().complete()?.is_empty());
    widgets.set_namespaces([&a]);
    events.hears(&["tombstone b 1", "listed a 1"]).await;
    Ok(())
}

#[tokio::test]
async fn a_handler_that_drops_a_namespace_leaves_no_subscriber_with_its_objects() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(2).await?;
    let widgets = rig.widgets().start_in([&rig.namespace]);
    let same = widgets.clone();
    let _handler = widgets.on_event(move |_| same.set_namespaces([""; 0]));
    let events = Recorder::new(&widgets);
    events.hears(&["listed w000 0", "listed w001 1", "tombstone w000 0", "tombstone w001 1"]).await;
    Ok(())
}

#[tokio::test]
async fn a_name_that_cannot_be_a_namespace_fails_with_no_request() -> Outcome {
    let rig = Rig::shared().await?;
    for name in ["", "..", "a/secrets"] {
        let error = failure(&rig.widgets().start_in([name])).await;
        assert_eq!(error.to_string(), format!("{name:?} is not a valid name"));
    }
    assert!(rig.http.seen(Match::any()).is_empty());
    Ok(())
}
