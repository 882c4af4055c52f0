//! Reads and plain writes through a context.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::{DynamicObject, PartialObjectMeta};
use serde_json::json;
use watchkeep::{ApiError, ConflictRetry, Key, conditions::Condition};
use watchkeep_testkit::{Answer, Check, Fault, Match};

use crate::support::{CONFIG_MAP, GADGET, Gadget, Tally, World, install, kind_of};

#[tokio::test]
async fn reads_tell_absent_from_unreadable_and_from_a_proxys_404() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    world.create(GADGET, "good", json!({"spec": {"size": 3}})).await?;
    world.create(GADGET, "bad", json!({"spec": {"size": "large"}})).await?;
    let get = async |name| cx.get::<Gadget>(&world.key(name)).await;
    assert_eq!(get("good").await?.ok_or("absent")?.spec.size, 3);
    assert!(get("absent").await?.is_none());
    assert!(get("bad").await.unwrap_err().to_string().contains("spec.size"));
    assert!(get("good/status").await.unwrap_err().to_string().contains("not a valid name"));

    let listing = cx.list::<Gadget>(&world.here()).await?;
    assert_eq!((listing.gaps().len(), listing.readable().len()), (1, 1));
    assert_eq!(cx.list::<Gadget>(&world.here().name("good")).await?.complete()?.len(), 1);
    assert_eq!(cx.server_version().await?.major, "1");

    world
        .proxy
        .add(Match::any(), Fault::Answer(Answer::raw(404, "text/html", "<h1>No route</h1>")));
    assert_eq!(get("good").await.unwrap_err().code(), Some(404));
    Ok(())
}

#[tokio::test]
async fn an_object_is_created_patched_and_deleted() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let draft: Gadget = world.draft("a", json!({"spec": {"size": 1}}));
    let created = cx.create(&draft).await?;
    assert!(cx.create(&draft).await.unwrap_err().is_already_exists());

    assert_eq!(cx.patch(&created, &json!({"spec": {"size": 2}})).await?.spec.size, 2);
    let conditional = json!({"metadata": {"resourceVersion": created.metadata.resource_version}});
    assert!(cx.patch(&created, &conditional).await.unwrap_err().is_conflict());
    cx.patch_status(&created, &json!({"status": {"phase": "Up"}})).await?;
    assert_eq!(world.get(GADGET, "a").await?["status"], json!({"phase": "Up"}));

    cx.delete(&created).await?;
    cx.delete(&created).await?;
    cx.create(&draft).await?;
    assert!(cx.delete(&created).await.unwrap_err().is_conflict(), "the name has a new owner");
    cx.delete(&draft).await?;
    assert!(world.list(GADGET).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn fields_that_the_type_does_not_model_survive_updates() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let part = |name, count| json!({"name": name, "count": count, "maker": name});
    let spec =
        json!({"size": 1, "colour": "red", "parts": [part("a", 1), part("b", 1), part("c", 1)]});
    world.create(GADGET, "a", json!({"spec": spec, "extra": [1]})).await?;
    let theirs = json!({"type": "Theirs", "status": "True", "heartbeat": 7});
    let ours = json!({"type": "Ready", "status": "False", "severity": "Low"});
    let status = json!({"status": {"phase": "Up", "conditions": [theirs, ours]}});
    let stored = world.plane.patch_status(GADGET, &world.key("a").to_string(), &status).await?;

    let gadget: Gadget = serde_json::from_value(stored)?;
    let edit = |gadget: &mut Gadget| {
        gadget.spec.parts.remove(0);
        gadget.spec.parts[1].count = 2;
    };
    let gadget = cx.update(&gadget, edit).await?;
    let ready = |gadget: &mut Gadget| {
        let conditions = &mut gadget.status.get_or_insert_default().conditions;
        conditions.set(Condition::new("Ready", true), Timestamp::now());
    };
    let gadget = cx.update_status(&gadget, ready).await?;

    let stored = world.get(GADGET, "a").await?;
    assert_eq!(
        stored["spec"],
        json!({"size": 1, "colour": "red", "parts": [part("b", 1), part("c", 2)]})
    );
    assert_eq!((&stored["extra"], &stored["status"]["phase"]), (&json!([1]), &json!("Up")));
    let conditions = &stored["status"]["conditions"];
    assert_eq!(conditions[0], theirs);
    assert_eq!(
        (&conditions[1]["status"], &conditions[1]["severity"]),
        (&json!("True"), &json!("Low"))
    );

    cx.update_status(&gadget, ready).await?;
    let methods =
        Vec::from_iter(world.proxy.seen(Match::any()).into_iter().map(|seen| seen.method));
    assert_eq!(methods, ["GET", "PUT", "PUT"], "one read, and no write without a change");
    Ok(())
}

#[tokio::test]
async fn an_update_of_metadata_alone_keeps_the_rest() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    world.create(CONFIG_MAP, "a", json!({"data": {"k": "v"}})).await?;
    let meta = cx.list::<PartialObjectMeta<ConfigMap>>(&world.here()).await?.complete()?.remove(0);
    cx.update(&meta, |meta| meta.metadata.labels = Some([("a".into(), "b".into())].into())).await?;
    let stored = world.get(CONFIG_MAP, "a").await?;
    assert_eq!(
        (&stored["data"]["k"], &stored["metadata"]["labels"]["a"]),
        (&json!("v"), &json!("b"))
    );
    Ok(())
}

#[tokio::test]
async fn an_update_of_a_stale_or_unread_object_is_refused() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let freeze = |map: &mut ConfigMap| map.immutable = Some(true);
    let stale = world.map("a").await?;
    world.touch(CONFIG_MAP, "a").await?;
    assert!(cx.update(&stale, freeze).await.unwrap_err().is_conflict());
    assert!(cx.update(&world.draft::<ConfigMap>("a", json!({})), freeze).await.is_err());
    assert_eq!(world.writes(), 0);

    let fresh = cx.get::<ConfigMap>(&world.key("a")).await?.ok_or("absent")?;
    world.touch(CONFIG_MAP, "a").await?;
    assert!(cx.update(&fresh, freeze).await.unwrap_err().is_conflict());
    Ok(())
}

#[tokio::test]
async fn dynamic_objects_of_a_cluster_scoped_kind_are_read_and_written() -> Check {
    let world = World::new().await?;
    let widgets = world.own_kind();
    install(&world.plane, &widgets, "Cluster").await?;
    let (cx, _running) = world.context().await?;
    let cx = cx.dynamic(widgets.clone());

    let widget =
        cx.create(&DynamicObject::new("a", &widgets).data(json!({"spec": {"n": 1}}))).await?;
    let widget = cx.update(&widget, |widget| widget.data["spec"]["n"] = json!(2)).await?;
    cx.apply_status(&widget, &json!({"phase": "Up"})).await?;
    let read: DynamicObject = cx.get(&Key::named("a")).await?.ok_or("absent")?;
    assert_eq!(read.data, json!({"spec": {"n": 2}, "status": {"phase": "Up"}}));

    let wanted = DynamicObject::new("b", &widgets).data(json!({"spec": {"n": 3}}));
    cx.apply_if_changed(&wanted).await?;
    cx.apply_if_changed(&wanted).await?;
    assert_eq!(world.writes(), 4);
    cx.delete(&read).await?;
    assert_eq!(world.plane.list(kind_of(&widgets), None).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_conflict_is_retried_on_a_fresh_read() -> Check {
    let world = World::new().await?;
    let (cx, _running) = &world.context().await?;
    let stale: Arc<Gadget> =
        world.create_as("a", json!({"spec": {"size": 1}})).await.map(Arc::new)?;
    world.patch(GADGET, "a", json!({"spec": {"size": 10}})).await?;
    let seen = &Tally::new();
    let grow = async |retry: ConflictRetry| {
        let attempt = |gadget: Arc<Gadget>| async move {
            seen.push(gadget.spec.size);
            Ok(cx.update(&gadget, |gadget| gadget.spec.size += 1).await?.spec.size)
        };
        cx.retry_on_conflict(&retry, stale.clone(), attempt).await
    };
    assert_eq!(grow(ConflictRetry::default()).await.unwrap(), Some(11));
    assert_eq!(seen.all(), [1, 10]);

    world.proxy.add(Match::any().writes(), Fault::Answer(Answer::status(409)));
    assert!(grow(ConflictRetry::after([Duration::ZERO; 2])).await.unwrap_err().is_conflict());
    assert_eq!(seen.all()[2..], [1, 11, 11]);

    world.delete(GADGET, "a").await?;
    assert_eq!(grow(ConflictRetry::default()).await.unwrap(), None);
    Ok(())
}

#[tokio::test]
async fn a_404_for_something_else_does_not_pass_for_the_object_being_gone() -> Check {
    let world = World::new().await?;
    let (cx, _running) = &world.context().await?;
    // ConfigMaps have no status subresource.
    let attempt = |map: Arc<ConfigMap>| async move { Ok(cx.patch_status(&map, &json!({})).await?) };
    let map = Arc::new(world.map("a").await?);
    let error = cx.retry_on_conflict(&ConflictRetry::default(), map, attempt).await.unwrap_err();
    assert_eq!(error.find().and_then(ApiError::code), Some(404));
    assert_eq!(world.writes(), 1);
    Ok(())
}

#[tokio::test]
async fn a_conflict_from_kubes_own_api_is_retried_too() -> Check {
    let world = World::new().await?;
    let (cx, _running) = &world.context().await?;
    let api = &kube::Api::<Gadget>::namespaced(cx.cluster().client(), &world.namespace);
    let stale: Arc<Gadget> =
        world.create_as("a", json!({"spec": {"size": 1}})).await.map(Arc::new)?;
    world.patch(GADGET, "a", json!({"spec": {"size": 10}})).await?;
    let replace = |gadget: Arc<Gadget>| async move {
        Ok(api.replace("a", &Default::default(), &gadget).await?.spec.size)
    };
    let retry = ConflictRetry::default();
    assert_eq!(cx.retry_on_conflict(&retry, stale.clone(), replace).await.unwrap(), Some(10));
    world.delete(GADGET, "a").await?;
    assert_eq!(cx.retry_on_conflict(&retry, stale, replace).await.unwrap(), None);
    Ok(())
}
