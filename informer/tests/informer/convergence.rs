//! Whatever happens to the connection, caches and subscribers end up equal to the server.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::json;
use watchkeep_informer::{CacheError, Event, Informer, Key};
use watchkeep_testkit::{ControlPlane, Pool, ensure, ensure_eq, eventually};

use crate::support::*;

static WITH_BOOKMARKS: Pool = Pool::with(|| ControlPlane::builder().progress_notify(true));

async fn churn_cut_and_expire(rig: &Rig, widgets: &Informer<Widget>) -> Outcome {
    let events = Recorder::new(widgets);
    for name in ["changed", "gone", "kept", "reborn"] {
        rig.put(name, 1).await?;
    }
    events.hears(&["added changed 1", "added gone 1", "added kept 1", "added reborn 1"]).await;
    let lists = rig.list_requests();

    rig.tcp.disconnect();
    rig.put("changed", 2).await?;
    rig.put("brief", 1).await?;
    rig.delete("brief").await?;
    rig.tcp.heal();
    events.hears(&["updated changed 1 2", "added brief 1", "deleted brief 1"]).await;
    assert_eq!(rig.list_requests(), lists, "a cut needs no list");

    rig.tcp.disconnect();
    rig.put("changed", 3).await?;
    rig.delete("gone").await?;
    rig.put("new", 1).await?;
    rig.delete("reborn").await?;
    rig.put("reborn", 2).await?;
    rig.plane.expire_watches(WIDGET).await?;
    assert_eq!(widgets.list().complete()?.len(), 4, "it serves what it had");
    rig.tcp.heal();
    events.hears(&["tombstone gone 1", "updated changed 2 3", "resynced kept 1"]).await;
    events.hears(&["added new 1", "tombstone reborn 1", "added reborn 2"]).await;
    rig.logs("the watched version expired").await;
    assert!(rig.metric("relists_total") >= 1.0);

    rig.delete("new").await?;
    rig.cache_equals_the_server(widgets).await;
    Ok(())
}

#[tokio::test]
async fn the_cache_equals_a_live_list_after_churn_a_cut_and_a_real_410() -> Outcome {
    let rig = Rig::leased(&POOL).await?;
    let widgets = synced(rig.widgets().start()).await;
    churn_cut_and_expire(&rig, &widgets).await
}

#[tokio::test]
async fn real_bookmarks_move_the_resume_point_and_the_cache_still_survives_a_410() -> Outcome {
    // Short watches, as the server sends a bookmark just before each ends.
    let rig = Rig::leased(&WITH_BOOKMARKS).await?;
    let rig = rig.without_pings(std::time::Duration::from_secs(7))?;
    let widgets = synced(rig.widgets().start()).await;
    let metadata = json!({"namespace": rig.namespace, "name": "other-kind"});
    let other = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let other = rig.plane.create(&other).await?;
    let later: u64 = other["metadata"]["resourceVersion"].as_str().ok_or("none")?.parse()?;
    eventually("a watch resumes from a version that no Widget had", async || {
        let watch = rig.watches().pop().ok_or("no watch")?;
        ensure!(watch.param("resourceVersion").ok_or("none")?.parse::<u64>()? >= later);
        Ok(())
    })
    .await;
    churn_cut_and_expire(&rig, &widgets).await
}

#[tokio::test]
async fn a_name_that_comes_back_is_a_delete_and_then_an_add() -> Outcome {
    let rig = Rig::shared().await?;
    rig.put("a", 1).await?;
    let widgets = synced(rig.widgets().start()).await;
    let (events, mut stream) = (Recorder::new(&widgets), widgets.subscribe());
    assert_eq!(drain(&mut stream).len(), 1);
    rig.delete("a").await?;
    rig.put("a", 2).await?;
    events.hears(&["listed a 1", "deleted a 1", "added a 2"]).await;
    assert_eq!(Vec::from_iter(drain(&mut stream).iter().map(words)), ["deleted a 1", "added a 2"]);
    Ok(())
}

fn follow(view: &mut BTreeMap<Key, String>, event: &Event<Widget>) {
    match event {
        Event::Deleted { .. } | Event::UnreadableDeleted { .. } => drop(view.remove(&event.key())),
        _ => view.extend(event.metadata().last().map(versioned)),
    }
}

#[tokio::test]
async fn random_writes_cuts_and_relists_leave_every_view_equal_to_the_server() -> Outcome {
    for seed in 0..4 {
        let rig = Rig::leased(&POOL).await?.with(|options| options.page_size = 2)?;
        let widgets = rig.widgets().start();
        let by_size = widgets.index(|widget| [widget.spec.size]);
        let (mut stream, mut streamed) = (widgets.subscribe(), BTreeMap::new());
        let handled = Arc::new(Mutex::new(BTreeMap::new()));
        let view = handled.clone();
        let _handler = widgets.on_event(move |event| follow(&mut view.lock(), event));

        let mut rng = fastrand::Rng::with_seed(seed);
        for step in 0..120 {
            let name = format!("w{}", rng.u8(..6));
            match rng.u8(..20) {
                _ if step == 60 => rig.plane.expire_watches(WIDGET).await?,
                0..8 => drop(rig.put(&name, rng.u32(..3)).await?),
                8 | 9 => drop(rig.put(&name, "large").await?),
                10..14 => drop(rig.delete(&name).await?),
                14 => rig.tcp.disconnect(),
                15 | 16 => rig.tcp.heal(),
                17 => widgets.relist(),
                _ => drain(&mut stream).iter().for_each(|event| follow(&mut streamed, event)),
            }
        }
        rig.tcp.heal();

        let live = rig.live().await?;
        eventually(&format!("all views are right, with seed {seed}"), async || {
            let listing = widgets.list();
            let mut cached = BTreeMap::new();
            for gap in listing.gaps() {
                let CacheError::Unreadable(object) = gap else { return Err(gap.clone().into()) };
                cached.extend([versioned(object.metadata())]);
            }
            cached.extend(listing.readable().iter().map(|widget| versioned(&widget.metadata)));
            drain(&mut stream).iter().for_each(|event| follow(&mut streamed, event));
            ensure_eq!([&cached, &streamed, &*handled.lock()], [&live; 3]);
            Ok(())
        })
        .await;
        let objects = rig.plane.list(WIDGET, Some(&rig.namespace)).await?;
        for size in 0..3 {
            let wanted = objects.iter().filter(|object| object["spec"]["size"] == size);
            let wanted = Vec::from_iter(wanted.map(|object| object["metadata"]["name"].clone()));
            assert_eq!(wanted, names(by_size.get(&size).readable()), "seed {seed}");
        }
    }
    Ok(())
}
