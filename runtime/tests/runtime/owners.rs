//! Whose key a child's change queues.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::Resource;
use serde_json::json;
use watchkeep::{Controller, Next, Query, predicate};
use watchkeep_testkit::{Check, TcpProxy};

use crate::support::{
    CONFIG_MAP, GADGET, Gadget, Running, Tally, World, child_of, install, kind_of, manager_on,
    settings,
};

/// A controller of the world's ConfigMaps that owns Gadgets behind a generation predicate.
async fn owning_gadgets(world: &World) -> Check<(Running, Tally<String>)> {
    let (manager, synced) = (world.manager().await?, Tally::new());
    let controller = Controller::named("c")
        .reconciles(&world.informer::<ConfigMap>(&manager))
        .owns(world.informer::<Gadget>(&manager).when(predicate::generation_changed));
    Ok((Running::with(manager, synced.sync(controller)), synced))
}

#[tokio::test]
async fn a_child_deleted_or_replaced_during_a_gap_queues_its_old_and_new_owners() -> Check {
    let world = World::new().await?;
    let widgets = world.own_kind();
    let widget = kind_of(&widgets);
    install(&world.plane, &widgets, "Namespaced").await?;
    world.create(widget, "deleted", child_of(&world.map("bereft").await?)).await?;
    world.create(widget, "replaced", child_of(&world.map("former").await?)).await?;
    let (next, _) = (world.map("next").await?, world.map("bystander").await?);

    let link = TcpProxy::start(world.plane.addr()).await?;
    let manager = manager_on(world.plane.access().via(&link), settings()).await?;
    // Owners come through another connection, so that only the children can explain a sync.
    let direct = watchkeep::informer::Informers::new(world.plane.client()?);
    let (synced, owners) = (Tally::new(), direct.of::<ConfigMap>().matching(world.here()).start());
    let children = manager.informers().dynamic(&widgets).start();
    let controller = Controller::named("c").reconciles(&owners).owns(&children);
    let running = Running::with(manager, synced.sync(controller));
    synced.expect(&["bereft", "bystander", "former", "next"]).await;

    link.disconnect();
    world.delete(widget, "deleted").await?;
    world.delete(widget, "replaced").await?;
    world.create(widget, "replaced", child_of(&next)).await?;
    world.plane.expire_watches(widget).await?;
    link.heal();
    synced.expect(&["bereft", "former", "next"]).await;
    assert!(running.total("watchkeep_informer_relists_total") >= 1.0);
    Ok(())
}

#[tokio::test]
async fn a_child_deleted_behind_a_generation_predicate_queues_its_owner() -> Check {
    let world = World::new().await?;
    world.create(GADGET, "child", child_of(&world.map("owner").await?)).await?;
    let (_running, synced) = owning_gadgets(&world).await?;
    synced.expect(&["owner"]).await;
    world.touch(GADGET, "child").await?;
    synced.stays_at(0).await;
    world.delete(GADGET, "child").await?;
    synced.expect(&["owner"]).await;
    Ok(())
}

#[tokio::test]
async fn a_child_that_is_unreadable_still_queues_its_owner() -> Check {
    let world = World::new().await?;
    let owner = world.map("owner").await?;
    world.create(GADGET, "turns", child_of(&owner)).await?;
    let (_running, synced) = owning_gadgets(&world).await?;
    synced.expect(&["owner"]).await;

    world.patch(GADGET, "turns", json!({"spec": {"size": "large"}})).await?;
    synced.expect(&["owner"]).await;
    world.delete(GADGET, "turns").await?;
    synced.expect(&["owner"]).await;

    let mut never_readable = child_of(&owner);
    never_readable["spec"]["size"] = json!("large");
    world.create(GADGET, "born", never_readable).await?;
    synced.expect(&["owner"]).await;
    world.delete(GADGET, "born").await?;
    synced.expect(&["owner"]).await;
    Ok(())
}

#[tokio::test]
async fn only_controlling_owners_of_the_right_kind_are_queued_the_old_and_the_new() -> Check {
    let world = World::new().await?;
    let (old, new) = (world.map("old").await?, world.map("new").await?);
    let other = world.map("other").await?;
    world.create(GADGET, "child", child_of(&old)).await?;
    let (_running, synced) = owning_gadgets(&world).await?;
    synced.expect(&["new", "old", "other"]).await;

    let misfits =
        [("controller", json!(false)), ("kind", json!("Secret")), ("apiVersion", json!("x.io/v1"))];
    for (field, value) in misfits {
        let mut child = child_of(&other);
        child["metadata"]["ownerReferences"][0][field] = value;
        world.create(GADGET, &field.to_lowercase(), child).await?;
    }
    let mut adoption = child_of(&new);
    adoption["spec"]["size"] = json!(2);
    world.patch(GADGET, "child", adoption).await?;
    synced.expect(&["new", "old"]).await;
    Ok(())
}

#[tokio::test]
async fn a_cluster_scoped_owner_is_queued_without_its_childs_namespace() -> Check {
    let world = World::new().await?;
    let (manager, keys) = (world.manager().await?, Tally::new());
    let one = Query::all().name(&world.namespace);
    let owners = manager.informers().of::<Namespace>().matching(one).start();
    let controller =
        Controller::named("c").reconciles(&owners).owns(&world.informer::<ConfigMap>(&manager));
    let noted = keys.clone();
    let controller = controller.sync(async move |key, _| {
        noted.push(key.to_string());
        Ok(Next::Done)
    });
    let _running = Running::with(manager, controller);
    keys.expect(&[&world.namespace]).await;
    let owner = owners.list().complete()?[0].controller_owner_ref(&());
    world.create(CONFIG_MAP, "child", json!({"metadata": {"ownerReferences": [owner]}})).await?;
    keys.expect(&[&world.namespace]).await;
    Ok(())
}
