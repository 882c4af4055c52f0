//! Finalizers.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::{FinalizerExt, PartialObjectMeta};
use serde_json::json;
use watchkeep::{
    CleanUp, Controller, Next, Retry,
    conditions::{Condition, Timestamp},
};
use watchkeep_testkit::{Check, ensure_eq, eventually};

use crate::support::{CONFIG_MAP, GADGET, Gadget, Running, Tally, World};

const OURS: &str = "example.com/ours";
const THEIRS: &str = "example.com/theirs";

#[tokio::test]
async fn an_object_is_released_only_after_its_clean_up_has_succeeded() -> Check {
    let world = World::new().await?;
    world.create(CONFIG_MAP, "a", json!({"metadata": {"finalizers": [THEIRS]}})).await?;
    let (manager, clean_ups) = (world.manager().await?, Tally::new());
    let (maps, noted) = (world.informer::<ConfigMap>(&manager), clean_ups.clone());
    let controller = Controller::named("c").reconciles(&maps).sync(async move |key, cx| {
        let Some(map) = maps.get(&key)? else { return Ok(Next::Done) };
        let clean_up = async { if noted.push(()) < 3 { Err("not yet".into()) } else { Ok(()) } };
        cx.with_finalizer(&map, OURS, clean_up).await?;
        Ok(Next::Done)
    });
    let _running = Running::with(manager, controller);
    let finalizers_become = async |wanted: &[&str]| {
        eventually("the finalizers change", async || {
            ensure_eq!(world.get(CONFIG_MAP, "a").await?["metadata"]["finalizers"], json!(wanted));
            Ok(())
        })
        .await;
    };
    finalizers_become(&[THEIRS, OURS]).await;
    assert_eq!(clean_ups.len(), 0);
    world.delete(CONFIG_MAP, "a").await?;
    finalizers_become(&[THEIRS]).await;
    clean_ups.stays_at(3).await;
    assert_eq!(world.writes(), 2);
    Ok(())
}

#[tokio::test]
async fn a_stale_view_cannot_erase_anothers_finalizer() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let bare = Arc::new(world.map("a").await?);
    let guarded = cx.add_finalizer(&bare, OURS).await?.ok_or("gone")?;
    let both = json!([OURS, THEIRS]);
    world.patch(CONFIG_MAP, "a", json!({"metadata": {"finalizers": both}})).await?;

    assert!(cx.add_finalizer(&bare, OURS).await.unwrap_err().is_conflict());
    assert!(cx.remove_finalizer(&guarded, OURS).await.unwrap_err().is_conflict());
    let unread = Arc::new(world.draft::<ConfigMap>("a", json!({})));
    assert!(cx.add_finalizer(&unread, OURS).await.is_err());
    assert_eq!(world.get(CONFIG_MAP, "a").await?["metadata"]["finalizers"], both);

    world.patch(CONFIG_MAP, "a", json!({"metadata": {"finalizers": null}})).await?;
    world.delete(CONFIG_MAP, "a").await?;
    assert!(cx.add_finalizer(&bare, OURS).await?.is_none());
    Ok(cx.remove_finalizer(&guarded, OURS).await?)
}

#[tokio::test]
async fn a_slow_clean_up_spends_no_retry_and_may_write_the_status() -> Check {
    let world = World::new().await?;
    world.create(GADGET, "a", json!({"metadata": {"finalizers": [OURS]}, "spec": {}})).await?;
    world.delete(GADGET, "a").await?;
    let (manager, looks) = (world.manager().await?, Tally::new());
    let (gadgets, noted) = (world.informer::<Gadget>(&manager), looks.clone());
    // No event triggers it, so only the clean-up's answer brings the key back.
    let controller = Controller::named("c").at_start(world.key("a")).reads(&gadgets);
    let controller = controller.retry(Retry::DropAfter(0)).sync(async move |key, cx| {
        let Some(gadget) = gadgets.get(&key)? else { return Ok(Next::Done) };
        let clean_up = async {
            let look = noted.push(());
            let progress = Condition::new("Deleting", true).message(format!("look {look}"));
            cx.update_status(&gadget, |gadget| {
                gadget.status.get_or_insert_default().conditions.set(progress, Timestamp::now());
            })
            .await?;
            Ok(if look < 3 { CleanUp::After(Duration::ZERO) } else { CleanUp::Done })
        };
        cx.with_clean_up(&gadget, OURS, clean_up).await?;
        Ok(Next::Done)
    });
    let running = Running::with(manager, controller);
    eventually("the object is gone", async || {
        ensure_eq!(world.list(GADGET).await?.len(), 0);
        Ok(())
    })
    .await;
    assert_eq!((looks.len(), running.total("controller_runtime_reconcile_errors_total")), (3, 0.0));
    Ok(())
}

/// The guide teaches this.
#[tokio::test]
async fn an_object_that_has_left_the_selector_is_cleaned_up_when_it_is_deleted() -> Check {
    fn awaits_us(object: &PartialObjectMeta<ConfigMap>) -> bool {
        object.metadata.deletion_timestamp.is_some() && object.has_finalizer(OURS)
    }

    let world = World::new().await?;
    world.create(CONFIG_MAP, "a", json!({"metadata": {"labels": {"ours": "yes"}}})).await?;
    let (mut manager, clean_ups) = (world.manager().await?, Tally::new());
    let maps = manager
        .informers()
        .of::<ConfigMap>()
        .matching(world.here().labels("ours".parse()?))
        .start();
    let (all, noted) =
        (world.informer::<PartialObjectMeta<ConfigMap>>(&manager), clean_ups.clone());
    let controller = Controller::named("c")
        .reconciles(&maps)
        .watches(all.only(awaits_us), |event| [event.key()]);
    manager.add(controller.sync(async move |key, cx| {
        let map = match maps.get(&key)? {
            None if all.get(&key)?.is_some_and(|map| awaits_us(&map)) => {
                cx.get(&key).await?.map(Arc::new)
            }
            cached => cached,
        };
        let Some(map) = map else { return Ok(Next::Done) };
        let clean_up = async {
            noted.push(());
            Ok(())
        };
        cx.with_finalizer(&map, OURS, clean_up).await?;
        Ok(Next::Done)
    }));
    let mut stepper = manager.stepped().await?;
    stepper.settle().await?;
    world.patch(CONFIG_MAP, "a", json!({"metadata": {"labels": null}})).await?;
    stepper.settle().await?;
    assert_eq!(clean_ups.len(), 0);
    world.delete(CONFIG_MAP, "a").await?;
    stepper.settle().await?;
    assert_eq!((clean_ups.len(), world.list(CONFIG_MAP).await?.len()), (1, 0));
    Ok(())
}
