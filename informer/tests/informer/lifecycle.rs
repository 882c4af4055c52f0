//! Starting, failing, recovering and stopping.

use std::{any::Any, pin::pin, time::Duration};

use futures::StreamExt;
use kube::core::{ApiResource, GroupVersionKind};
use tokio::time::timeout;
use watchkeep_informer::{CacheError, Informer, Status};
use watchkeep_testkit::{Answer, DEADLINE, Fault, Match, ensure, ensure_eq, eventually, rule};

use crate::support::*;

#[tokio::test]
async fn an_informer_stops_and_frees_its_objects_with_its_last_owner() -> Outcome {
    let rig = Rig::shared().await?;
    type Own = fn(&Informer<Widget>) -> Box<dyn Any>;
    let owners: [Own; 4] = [
        |widgets| Box::new(widgets.clone()),
        |widgets| Box::new(widgets.index(|widget| [widget.spec.size])),
        |widgets| Box::new(widgets.subscribe()),
        |widgets| Box::new(widgets.resync(Duration::from_secs(3600)).on_event(|_| ())),
    ];
    for (round, own) in owners.into_iter().enumerate() {
        let census = Census::default();
        let owner = own(&synced(rig.widgets().transform(census.transform()).start()).await);
        rig.put(&format!("w{round}"), 1).await?;
        let holds = async |count: usize| {
            eventually("it holds so many objects", async || {
                ensure_eq!(census.alive(), count);
                Ok(())
            })
            .await;
        };
        holds(round + 1).await;
        drop(owner);
        holds(0).await;
        rig.watching(0).await;
        assert_eq!(rig.metric("watches"), 0.0);
    }
    Ok(())
}

#[tokio::test]
async fn asking_again_for_a_stopped_informer_starts_a_new_one() -> Outcome {
    let rig = Rig::shared().await?;
    drop(synced(rig.widgets().start()).await);
    rig.put("a", 1).await?;
    assert_eq!(names(synced(rig.widgets().start()).await.list().complete()?), ["a"]);
    Ok(())
}

#[tokio::test]
async fn the_status_follows_rights_and_a_relist_finds_that_they_are_gone() -> Outcome {
    let mut rig = Rig::shared().await?;
    rig.put("a", 1).await?;
    let user = rig.plane.identity([]).await?;
    rig.reconnect(user.access(), |_| ())?;
    let widgets = rig.widgets().start();
    let mut statuses = pin!(widgets.statuses());
    let mut next = async || timeout(DEADLINE, statuses.next()).await.unwrap().unwrap();
    assert!(matches!(next().await, Status::Pending));
    assert_eq!(next().await.error().and_then(|error| error.code()), Some(403));
    let read = widgets.get(&rig.key("a"));
    assert!(matches!(read, Err(CacheError::NotListed { cause: Some(_), .. })), "{read:?}");
    assert_eq!((widgets.has_synced(), rig.metric("failing_watches")), (false, 1.0));

    let rights = rule(&["example.com"], &["widgets"], &["list", "watch"]);
    user.set_rules(&*rig.namespace, [rights]).await?;
    assert!(next().await.is_synced());

    user.set_rules(&*rig.namespace, []).await?;
    assert!(widgets.status().is_synced());
    widgets.relist();
    assert_eq!(next().await.error().and_then(|error| error.code()), Some(403));
    assert!(widgets.has_synced() && widgets.get(&rig.key("a"))?.is_some());
    Ok(())
}

#[tokio::test]
async fn the_right_to_list_without_the_right_to_watch_is_not_synced() -> Outcome {
    let mut rig = Rig::shared().await?;
    let user = rig.plane.identity([rule(&["example.com"], &["widgets"], &["list"])]).await?;
    rig.reconnect(user.access(), |_| ())?;
    let widgets = rig.widgets().start();
    assert!(failure(&widgets).await.to_string().contains("cannot watch"));
    assert!(!widgets.has_synced());
    Ok(())
}

#[tokio::test]
async fn a_relist_cuts_a_backoff_short() -> Outcome {
    let rig =
        Rig::shared().await?.with(|options| options.watch_max_delay = Duration::from_secs(30))?;
    let refusal = rig.http.add(Match::any(), Fault::Answer(Answer::status(500)));
    let widgets = rig.widgets().start();
    // Left alone, the twelfth attempt would come after minutes.
    eventually("it has tried twelve times", async || {
        widgets.relist();
        ensure!(refusal.hits() >= 12);
        Ok(())
    })
    .await;
    refusal.remove();
    widgets.relist();
    healthy(&widgets).await;
    Ok(())
}

#[tokio::test]
async fn a_kind_can_be_missing_installed_removed_and_installed_again() -> Outcome {
    let rig = Rig::shared().await?;
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Gadget"));
    let gadgets = rig.informers.dynamic(&resource).start();
    for name in ["first", "second"] {
        eventually("the kind is missing", async || {
            ensure_eq!(failure(&gadgets).await.code(), Some(404));
            Ok(())
        })
        .await;
        rig.plane.install_crds(crd("Gadget")).await?;
        let mut gadget = widget(&rig.namespace, name, 1);
        gadget["kind"] = "Gadget".into();
        rig.plane.create(&gadget).await?;
        eventually("only the new object is cached", async || {
            ensure_eq!(names(gadgets.list().complete()?), [name]);
            Ok(())
        })
        .await;
        rig.plane.remove_crd("gadgets.example.com").await?;
    }
    Ok(())
}
