//! The informer of only the children that this program has applied.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{from_value, json};
use watchkeep::{Controller, Informer, Manager, Next, NotOwned, Settings, Stepper};
use watchkeep_testkit::{Check, Fault, Match, ensure, ensure_eq, eventually};

use crate::{
    deleting::names,
    support::{CONFIG_MAP, GADGET, Gadget, Running, World},
};

const FINALIZER: &str = "example.com/maps";

/// Each part of a Gadget is a ConfigMap. A Gadget of size 1 holds them by label.
async fn operator(world: &World) -> Check<(Stepper, Informer<ConfigMap>)> {
    let mut settings = Settings::without_endpoints();
    settings.namespaces = vec![world.namespace.clone()];
    let mut manager = Manager::builder(settings).config(world.access().config()).build().await?;
    let (maps, cached) = (manager.children::<ConfigMap>(), manager.children());
    let controller =
        Controller::named("gadgets").reconciles(&manager.informer::<Gadget>()).owns(&maps);
    let controller = controller.finalizer(FINALIZER, {
        let maps = maps.clone();
        async move |gadget, cx| {
            cx.children_of(&gadget).held_by_label(FINALIZER).remove_all(&maps).await
        }
    });
    manager.add(controller.sync_object(async move |gadget, cx| {
        let children = match gadget.spec.size {
            1 => cx.children_of(&gadget).held_by_label(FINALIZER),
            _ => cx.children_of(&gadget),
        };
        for part in &gadget.spec.parts {
            let map: ConfigMap =
                from_value(json!({"metadata": {"name": part.name}, "data": {"a": "ours"}}))?;
            match children.apply(&map).await {
                Err(error) if error.find::<NotOwned>().is_some() => return Ok(Next::Done),
                outcome => outcome?,
            };
        }
        children.prune(&maps).await?;
        Ok(Next::Done)
    }));
    Ok((manager.stepped().await?, cached))
}

fn spec(size: u32, parts: &[&str]) -> serde_json::Value {
    json!({"spec": {"size": size, "parts": Vec::from_iter(parts.iter().map(|name| json!({"name": name, "count": 1})))}})
}

async fn remove_label(world: &World, name: &str) -> Check {
    world
        .patch(CONFIG_MAP, name, json!({"metadata": {"labels": {"watchkeep/child-of": null}}}))
        .await
        .map(drop)
}

#[tokio::test]
async fn a_child_without_its_label_is_repaired_if_wanted_and_pruned_if_not() -> Check {
    let world = World::new().await?;
    world.map("foreign").await?;
    let (mut stepper, cached) = operator(&world).await?;
    world.create(GADGET, "g", spec(0, &["a", "b", "c", "d"])).await?;
    stepper.settle().await?;
    ensure_eq!(cached.list().complete()?.len(), 4);

    remove_label(&world, "a").await?;
    remove_label(&world, "b").await?;
    world.patch(GADGET, "g", spec(0, &["a", "c", "d"])).await?;
    stepper.settle().await?;
    ensure_eq!(names(&world, CONFIG_MAP).await?, ["a", "c", "d", "foreign"]);
    ensure_eq!(cached.list().complete()?.len(), 3);

    // This is also how an earlier release has left them.
    drop((stepper, cached));
    remove_label(&world, "c").await?;
    remove_label(&world, "d").await?;
    let kept = world.get(CONFIG_MAP, "c").await?["metadata"]["uid"].take();
    world.patch(GADGET, "g", spec(0, &["a", "c"])).await?;
    let (mut stepper, cached) = operator(&world).await?;
    stepper.settle().await?;
    ensure_eq!(names(&world, CONFIG_MAP).await?, ["a", "c", "foreign"]);
    ensure_eq!(
        (cached.list().complete()?.len(), &world.get(CONFIG_MAP, "c").await?["metadata"]["uid"]),
        (2, &kept)
    );

    world.proxy.clear_seen();
    ensure!(stepper.sync("gadgets", world.key("g")).await?.writes.is_empty());
    ensure_eq!(world.proxy.seen(Match::path("/configmaps/")).len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_foreign_object_with_the_name_is_left_alone_and_looked_at_again() -> Check {
    let world = World::new().await?;
    let foreign = world.create(CONFIG_MAP, "a", json!({"data": {"a": "theirs"}})).await?;
    let (mut stepper, _) = operator(&world).await?;
    world.create(GADGET, "g", spec(0, &["a"])).await?;
    let step = stepper.sync("gadgets", world.key("g")).await?;
    ensure!(matches!(step.result, Ok(Next::After(_))), "{step:?}");
    ensure_eq!(world.get(CONFIG_MAP, "a").await?, foreign);

    world.delete(CONFIG_MAP, "a").await?;
    stepper.sync("gadgets", world.key("g")).await?;
    ensure_eq!(world.get(CONFIG_MAP, "a").await?["data"]["a"], "ours");
    Ok(())
}

#[tokio::test]
async fn a_clean_up_removes_a_child_that_has_lost_the_label() -> Check {
    let world = World::new().await?;
    let (mut stepper, _) = operator(&world).await?;
    world.create(GADGET, "g", spec(1, &["a"])).await?;
    stepper.settle().await?;
    remove_label(&world, "a").await?;
    world.delete(GADGET, "g").await?;
    stepper.settle().await?;
    ensure!(names(&world, CONFIG_MAP).await?.is_empty() && names(&world, GADGET).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_edit_of_a_child_is_undone_while_another_cache_of_its_kind_lags() -> Check {
    let world = World::new().await?;
    let manager = world.manager().await?;
    let lagging = manager.informers().of::<ConfigMap>().matching(world.here().name("a")).start();
    let controller = Controller::named("gadgets")
        .reconciles(&world.informer::<Gadget>(&manager))
        .owns(&manager.children::<ConfigMap>())
        .sync_object(async |gadget, cx| {
            let map = json!({"metadata": {"name": "a"}, "data": {"a": "ours"}});
            cx.children_of(&gadget).apply(&from_value::<ConfigMap>(map)?).await?;
            Ok(Next::Done)
        });
    let _running = Running::with(manager, controller);
    world.create(GADGET, "g", spec(0, &[])).await?;
    eventually("it is cached", async || Ok(lagging.get(&world.key("a"))?.ok_or("not yet")?)).await;

    world.proxy.add(Match::any().param("fieldSelector"), Fault::HoldEvents);
    world.patch(CONFIG_MAP, "a", json!({"data": {"a": "theirs"}})).await?;
    eventually("the edit is undone", async || {
        ensure_eq!(world.get(CONFIG_MAP, "a").await?["data"]["a"], "ours");
        Ok(())
    })
    .await;
    Ok(())
}
