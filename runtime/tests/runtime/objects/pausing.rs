use kube::{CustomResourceExt, ResourceExt};
use serde_json::{Value, json};
use watchkeep::{
    Controller, Next, predicate,
    status::{Health, health},
};
use watchkeep_testkit::{Check, ensure, ensure_eq, eventually};

use super::{SHOP, Shop, condition, reports, world};
use crate::support::{Running, Tally};

#[tokio::test]
async fn an_annotation_pauses_an_object_in_either_form_of_sync_but_not_its_delete() -> Check {
    let world = world().await?;
    let (mut manager, objects, keys) = (world.manager().await?, Tally::new(), Tally::new());
    manager.add_crd(Shop::crd());
    // This predicate alone would hide the annotation.
    let shops = world.informer::<Shop>(&manager).when(predicate::generation_changed);
    manager.add(keys.sync(Controller::named("keys").reconciles(shops.clone())));
    let controller = Controller::named("objects")
        .reconciles(shops)
        .finalizer("example.com/a", async |_, _| Ok(()));
    let tally = objects.clone();
    let running = Running::with(
        manager,
        controller.sync_object(async move |shop, _| {
            tally.push(shop.name_any());
            Ok(Next::Done)
        }),
    );
    let pause = async |value: Value| {
        let is_paused = value == "true" || value == "Yes";
        world
            .patch(SHOP, "a", json!({"metadata": {"annotations": {"watchkeep/paused": value}}}))
            .await?;
        eventually("the condition and the gauge follow", async || {
            let shop = world.get(SHOP, "a").await?;
            ensure_eq!(condition(&shop, "Paused")["status"] == "True", is_paused);
            let paused = running.metrics().sum("watchkeep_objects", &[("condition", "Paused")]);
            ensure_eq!(paused, if is_paused { 2.0 } else { 0.0 });
            Ok(())
        })
        .await;
        Check::Ok(())
    };
    world.create(SHOP, "a", json!({"spec": {}})).await?;
    reports(&world, "a", "Synced", "").await;

    for (syncs, on, off) in [(1, json!("true"), json!(null)), (2, json!("Yes"), json!("false"))] {
        keys.reaches(syncs).await;
        pause(on).await?;
        let edited = world.patch(SHOP, "a", json!({"spec": {"mode": syncs.to_string()}})).await?;
        tokio::join!(objects.stays_at(syncs), keys.stays_at(syncs));
        ensure!(
            health(&edited) != Health::Current
                && health(&world.get(SHOP, "a").await?) != Health::Current
        );
        pause(off).await?;
        reports(&world, "a", "Synced", "").await;
    }
    keys.reaches(3).await;
    pause(json!("true")).await?;
    world.delete(SHOP, "a").await?;
    eventually("the clean-up lets it go", async || {
        ensure!(world.list(SHOP).await?.is_empty() && keys.len() > 3);
        Ok(())
    })
    .await;
    Ok(())
}
