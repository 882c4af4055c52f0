//! Children survive a restore from a backup, and state is created once.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use kube::ResourceExt;
use serde_json::{Value, json};
use watchkeep::{Action, CleanUp, Cx, NotOwned};
use watchkeep_testkit::{Check, Fault, Kind, Match};

use crate::{
    deleting::{FINALIZER, names, sync_of},
    support::{CONFIG_MAP, DEPLOYMENT, GADGET, Gadget, World, context_of, deployment},
};

pub const SECRET: Kind = ("v1", "Secret");

/// Deletes these kinds' objects and creates them again, with new UIDs and no owner references or field managers.
pub async fn back_up_and_restore(world: &World, kinds: &[Kind<'_>]) -> Check {
    for kind in kinds {
        for mut object in world.list(*kind).await? {
            let name = object["metadata"]["name"].as_str().ok_or("no name")?.to_owned();
            world.patch(*kind, &name, json!({"metadata": {"finalizers": null}})).await?;
            world.delete(*kind, &name).await?;
            let metadata = object["metadata"].as_object_mut().ok_or("no metadata")?;
            metadata.retain(|field, _| ["labels", "annotations", "finalizers"].contains(&&**field));
            world.create(*kind, &name, object).await?;
        }
    }
    Ok(())
}

async fn owner(world: &World, name: &str) -> Check<Gadget> {
    Ok(serde_json::from_value(world.get(GADGET, name).await?)?)
}

#[tokio::test]
async fn children_follow_their_restored_owner_and_no_other() -> Check {
    for is_held_by_label in [false, true] {
        let world = World::new().await?;
        let children = async |cx: &Cx, name| -> Check<_> {
            let children = cx.children_of(&owner(&world, name).await?);
            Ok(if is_held_by_label { children.held_by_label(FINALIZER) } else { children })
        };
        for name in ["owner", "rival"] {
            world
                .create(GADGET, name, json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {}}))
                .await?;
        }
        let map = |name| world.draft::<ConfigMap>(name, json!({"data": {"a": "1"}}));
        let (cx, _running) = world.context().await?;
        let before = children(&cx, "owner").await?;
        for name in ["wanted", "unwanted"] {
            before.apply(&map(name)).await.unwrap();
        }
        back_up_and_restore(&world, &[GADGET, CONFIG_MAP]).await?;

        // Neither another owner, nor another controller, nor the old owner in a cache that lags.
        for (controller, name) in [("test", "rival"), ("other", "owner")] {
            let (cx, maps, _running) = sync_of::<ConfigMap>(&world, controller).await?;
            children(&cx, name).await?.prune(&maps).await.unwrap();
            let refusal = children(&cx, name).await?.apply(&map("wanted")).await.unwrap_err();
            assert!(refusal.find::<NotOwned>().is_some(), "{refusal}");
        }
        assert_eq!(names(&world, CONFIG_MAP).await?, ["unwanted", "wanted"]);

        let (cx, maps, _running) = sync_of::<ConfigMap>(&world, "test").await?;
        let stored = children(&cx, "owner").await?.apply(&map("wanted")).await.unwrap();
        let reference = stored.owner_references().first().map(|owner| &owner.uid);
        assert_eq!(
            reference.or(stored.labels().get("watchkeep/owner-uid")).cloned(),
            owner(&world, "owner").await?.uid()
        );
        children(&cx, "owner").await?.prune(&maps).await.unwrap();
        assert_eq!(names(&world, CONFIG_MAP).await?, ["wanted"]);
        assert!(before.apply(&map("wanted")).await.is_err());
    }
    Ok(())
}

#[tokio::test]
async fn a_restored_child_that_is_held_by_label_goes_with_an_owner_that_was_never_synced() -> Check
{
    let world = World::new().await?;
    world
        .create(GADGET, "owner", json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {}}))
        .await?;
    let children = async |cx: &Cx| -> Check<_> {
        Ok(cx.children_of(&owner(&world, "owner").await?).held_by_label(FINALIZER))
    };
    children(&world.context().await?.0)
        .await?
        .apply(&world.draft::<ConfigMap>("a", json!({})))
        .await
        .unwrap();
    back_up_and_restore(&world, &[GADGET, CONFIG_MAP]).await?;
    world.delete(GADGET, "owner").await?;
    let (cx, maps, _running) = sync_of::<ConfigMap>(&world, "test").await?;
    assert_eq!(children(&cx).await?.remove_all(&maps).await.unwrap(), CleanUp::Done);
    assert!(world.list(CONFIG_MAP).await?.is_empty());
    Ok(())
}

fn secret(world: &World, password: &str) -> Secret {
    world.draft(
        "a",
        json!({"metadata": {"labels": {"ours": "yes"}}, "stringData": {"password": password}}),
    )
}

fn password(secret: Secret) -> Vec<u8> {
    secret.data.unwrap_or_default().remove("password").unwrap_or_default().0
}

#[tokio::test]
async fn a_password_is_created_once_whatever_a_cache_says() -> Check {
    let world = World::new().await?;
    let (owner, manager) = (world.map("owner").await?, world.manager().await?);
    let ours =
        manager.informers().of::<Secret>().matching(world.here().labels("ours".parse()?)).start();
    ours.synced().await;
    world.proxy.add(Match::any(), Fault::HoldEvents);
    let (cx, _running) = context_of(manager).await;
    let create = async |cx: &Cx, new| {
        password(cx.children_of(&owner).create_if_absent(&secret(&world, new)).await.unwrap())
    };
    assert_eq!(create(&world.context().await?.0, "first").await, b"first");
    world.patch(SECRET, "a", json!({"metadata": {"labels": null}})).await?;
    assert_eq!(create(&cx, "second").await, b"first");
    assert_eq!(world.get(SECRET, "a").await?["metadata"]["labels"]["ours"], "yes");
    Ok(())
}

#[tokio::test]
async fn state_that_exists_costs_no_request_and_one_that_has_gone_is_not_made_empty() -> Check {
    let world = World::new().await?;
    let owner = world.map("owner").await?;
    let create = async |cx: &Cx, wanted: Secret| {
        password(cx.children_of(&owner).create_if_absent(&wanted).await.unwrap())
    };
    let (cx, _running) = world.context().await?;
    create(&cx, secret(&world, "first")).await;
    assert_eq!(cx.outcomes()[0].action, Action::Created);

    let (cx, _cache, _running) = sync_of::<Secret>(&world, "test").await?;
    world.proxy.clear_seen();
    assert_eq!(create(&cx, secret(&world, "second")).await, b"first");
    assert!(world.proxy.seen(Match::any()).is_empty());

    world.proxy.add(Match::any(), Fault::HoldEvents);
    world.delete(SECRET, "a").await?;
    let mut relabelled = secret(&world, "third");
    relabelled.labels_mut().insert("new".into(), "yes".into());
    assert_eq!(create(&cx, relabelled).await, b"third");
    Ok(())
}

#[tokio::test]
async fn a_password_that_was_applied_before_survives_the_move_to_creating_it_once() -> Check {
    let world = World::new().await?;
    let (owner, (cx, _running)) = (world.map("owner").await?, world.context().await?);
    let children = cx.children_of(&owner);
    children.apply(&secret(&world, "first")).await.unwrap();
    let user = world.draft::<Secret>("a", json!({"stringData": {"user": "ann"}}));
    let add_password = |new: &mut Secret| {
        _ = new.string_data.get_or_insert_default().insert("password".into(), "second".into())
    };
    assert_eq!(password(children.apply_with_initial(&user, add_password).await.unwrap()), b"first");
    let stored = children.create_if_absent(&secret(&world, "third")).await.unwrap();
    assert_eq!(json!(stored.data), json!({"password": "Zmlyc3Q=", "user": "YW5u"}));
    Ok(())
}

#[tokio::test]
async fn an_initial_field_is_set_at_creation_alone_and_the_others_still_come_and_go() -> Check {
    let world = World::new().await?;
    let (owner, (cx, _running)) = (world.map("owner").await?, world.context().await?);
    let apply = async |variables: &[&str], seconds| -> Value {
        let wanted = world.draft::<Deployment>("web", deployment(variables));
        let initial = |new: &mut Deployment| {
            new.spec.get_or_insert_default().min_ready_seconds = Some(seconds)
        };
        let stored =
            json!(cx.children_of(&owner).apply_with_initial(&wanted, initial).await.unwrap());
        let env = "/spec/template/spec/containers/0/env";
        assert_eq!(stored.pointer(env), json!(wanted).pointer(env));
        stored["spec"]["minReadySeconds"].clone()
    };
    assert_eq!(apply(&["A", "B"], 3).await, 3);
    assert_eq!(apply(&["A"], 4).await, 3);
    world.patch(DEPLOYMENT, "web", json!({"spec": {"minReadySeconds": 9}})).await?;
    assert_eq!(apply(&["C"], 4).await, 9);
    Ok(())
}
