//! Declared finalizers.

use std::time::Duration;

use kube::{CustomResourceExt, ResourceExt};
use serde_json::json;
use watchkeep::{CleanUp, Controller, Manager, Next, Settings};
use watchkeep_testkit::{Check, ensure, ensure_eq, eventually};

use super::{SHOP, Shop, controller, reports, world};
use crate::{
    deleting::names,
    support::{Running, Tally, World},
};

async fn remain(world: &World, expected: &[&str]) {
    eventually("the others have gone", async || {
        ensure_eq!(names(world, SHOP).await?, expected);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_clean_up_runs_outside_the_selector_and_the_filter_but_not_in_another_shard() -> Check {
    let (world, synced, cleaned) = (world().await?, Tally::new(), Tally::new());
    let operator = |builder: Manager| {
        let (mut manager, synced, cleaned) = (builder, synced.clone(), cleaned.clone());
        manager.add_crd(Shop::crd());
        let query = world.here().and(manager.shard()).labels("tier=web".parse().unwrap());
        let shops = manager.informers().of::<Shop>().matching(query).start();
        let controller =
            Controller::named("shops").reconciles(shops.only(|shop| shop.spec.mode != "hidden"));
        let controller = controller.finalizer("example.com/a", async move |shop, _| {
            cleaned.push(shop.name_any());
            Ok(())
        });
        manager.add(controller.sync_object(async move |shop, _| {
            assert_eq!((&*shop.spec.mode, shop.finalizers().len()), ("", 1));
            synced.push(shop.name_any());
            Ok(Next::Done)
        }));
        manager
    };
    let builder = || {
        Manager::builder(Settings::without_endpoints())
            .name("shops")
            .shard("shard=a".parse().unwrap())
    };
    let roles = operator(builder().build_offline()?).manifests(&world.namespace, "image")?;
    let installation = world.plane.install_operator(&roles).await?;
    let start = async || -> Check<_> {
        Ok(Running::start(operator(builder().config(installation.config()).build().await?)))
    };

    let test = async {
        let running = start().await?;
        let all = ["hidden", "moved", "plain", "relabelled", "while-down"];
        for name in all {
            let metadata = json!({"labels": {"tier": "web", "shard": "a"}});
            world.create(SHOP, name, json!({"metadata": metadata, "spec": {}})).await?;
        }
        synced.expect(&all).await;
        world.patch(SHOP, "hidden", json!({"spec": {"mode": "hidden"}})).await?;
        world.patch(SHOP, "moved", json!({"metadata": {"labels": {"shard": "b"}}})).await?;
        for name in ["relabelled", "while-down"] {
            world.patch(SHOP, name, json!({"metadata": {"labels": {"tier": null}}})).await?;
        }
        for name in &all[..4] {
            world.delete(SHOP, name).await?;
        }
        remain(&world, &["moved", "while-down"]).await;
        ensure_eq!(running.total("controller_runtime_reconcile_panics_total"), 0.0);
        running.stop().await?;
        world.delete(SHOP, "while-down").await?;
        let _running = start().await?;
        remain(&world, &["moved"]).await;
        cleaned.expect(&["hidden", "plain", "relabelled", "while-down"]).await;
        Ok(())
    };
    installation.run(test).await
}

#[tokio::test]
async fn a_clean_up_that_waits_or_fails_shows_in_the_status_and_holds_back_the_next() -> Check {
    let world = world().await?;
    let (mut manager, seconds) = (world.manager().await?, Tally::new());
    let tally = seconds.clone();
    let controller = controller(&world, &mut manager)
        .finalizer("example.com/first", async |shop, _| match &*shop.spec.mode {
            "waits" => Ok(CleanUp::After(Duration::from_secs(600))),
            "fails" => Err("the bucket is not empty".into()),
            _ => Ok(CleanUp::Done),
        })
        .finalizer("example.com/second", async move |_, _| {
            tally.push(());
            Ok(())
        });
    let _running = Running::with(manager, controller.sync_object(async |_, _| Ok(Next::Done)));
    world.create(SHOP, "a", json!({"spec": {"mode": "waits"}})).await?;
    reports(&world, "a", "Synced", "").await;
    world.delete(SHOP, "a").await?;
    reports(&world, "a", "CleaningUp", "example.com/first").await;
    world.patch(SHOP, "a", json!({"spec": {"mode": "fails"}})).await?;
    reports(&world, "a", "SyncFailed", "the bucket is not empty").await;
    ensure!(seconds.all().is_empty());
    world.patch(SHOP, "a", json!({"spec": {"mode": ""}})).await?;
    remain(&world, &[]).await;
    ensure_eq!(seconds.len(), 1);
    Ok(())
}
