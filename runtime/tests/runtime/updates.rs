//! The requests that updates of cached objects cost, as the server's audit log counts them.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use watchkeep::{Controller, Cx, Informer, Next, conditions::Condition, informer::Object};
use watchkeep_testkit::{Answer, Check, Fault, Identity, Kind, Match, ensure_eq, eventually, rule};

use crate::support::{GADGET, Gadget, Running, Tally, World, context_of, manager_on, settings};

/// An identity that may read and update in the world's namespace, but not patch.
async fn updater(world: &World) -> Check<Identity> {
    let (identity, groups) = (world.plane.identity([]).await?, ["", "tests.example.com"]);
    let verbs = ["get", "list", "watch", "update"];
    let rules = [
        rule(&groups, &["gadgets", "configmaps", "secrets"], &verbs),
        rule(&groups, &["gadgets/status"], &["update"]),
    ];
    identity.grant(&*world.namespace, rules).await?;
    Ok(identity)
}

/// The gets, lists and updates since the last call. No request may have been forbidden.
async fn requests(identity: &Identity) -> Check<[usize; 3]> {
    let requests = identity.take_requests().await?;
    assert!(requests.iter().all(|request| request.code != Some(403)), "{requests:?}");
    let count = |verb| requests.iter().filter(|request| request.verb == verb).count();
    Ok(["get", "list", "update"].map(count))
}

async fn create_many(world: &World, kind: Kind<'_>, count: usize, fields: Value) -> Check {
    let fields = &fields;
    let create = |n| async move { world.create(kind, &format!("{n:04}"), fields.clone()).await };
    stream::iter(0..count).map(create).buffer_unordered(16).map_ok(drop).try_collect().await
}

fn set_ready(gadget: &mut Gadget) {
    let conditions = &mut gadget.status.get_or_insert_default().conditions;
    conditions.set(Condition::new("Ready", true), Timestamp::now());
}

struct Setup<K> {
    world: World,
    identity: Identity,
    cache: Informer<K>,
    cx: Cx,
    _running: Running,
}

impl<K: Object<DynamicType = ()>> Setup<K> {
    async fn new(world: World) -> Check<Self> {
        let identity = updater(&world).await?;
        let manager = manager_on(identity.via(&world.proxy), settings()).await?;
        let cache = world.informer::<K>(&manager);
        cache.synced().await;
        let (cx, _running) = context_of(manager).await;
        requests(&identity).await?;
        Ok(Self { world, identity, cache, cx, _running })
    }

    /// Waits for the cache to have this version of the object.
    async fn cached(&self, stored: &Value) -> Arc<K> {
        let meta = &stored["metadata"];
        eventually("the cache has the version", async || {
            let key = self.world.key(meta["name"].as_str().ok_or("no name")?);
            let object = self.cache.get(&key)?.ok_or("absent")?;
            ensure_eq!(object.meta().resource_version.as_deref(), meta["resourceVersion"].as_str());
            Ok(object)
        })
        .await
    }
}

impl Setup<Gadget> {
    /// After an update has checked a watched object against a read.
    async fn warm() -> Check<Self> {
        let setup = Self::new(World::new().await?).await?;
        setup.cx.update_status(&setup.gadget("first", json!({})).await?, set_ready).await?;
        assert_eq!(requests(&setup.identity).await?, [1, 0, 1]);
        Ok(setup)
    }

    async fn gadget(&self, name: &str, spec: Value) -> Check<Arc<Gadget>> {
        Ok(self.cached(&self.world.create(GADGET, name, json!({"spec": spec})).await?).await)
    }
}

#[tokio::test]
async fn a_backlog_of_statuses_costs_about_one_request_each() -> Check {
    const COUNT: usize = 400;
    let world = World::new().await?;
    create_many(&world, GADGET, COUNT, json!({"spec": {"size": 1}})).await?;
    let theirs = json!({"type": "Theirs", "status": "True", "heartbeat": 7});
    let status = json!({"status": {"phase": "Up", "conditions": [theirs]}});
    world.plane.patch_status(GADGET, &world.key("0399").to_string(), &status).await?;

    let identity = updater(&world).await?;
    let manager = manager_on(identity.access(), settings()).await?;
    let (gadgets, done) = (world.informer::<Gadget>(&manager), Tally::new());
    let (controller, noted) = (Controller::named("ready").reconciles(&gadgets), done.clone());
    let sync = controller.workers(4).sync(async move |key, cx| {
        let Some(gadget) = gadgets.get(&key)? else { return Ok(Next::Done) };
        let ready = cx.update_status(&gadget, set_ready).await?;
        if ready.metadata.resource_version != gadget.metadata.resource_version {
            noted.push(());
        }
        Ok(Next::Done)
    });
    let _running = Running::with(manager, sync);
    done.reaches(COUNT).await;

    let [gets, lists, updates] = requests(&identity).await?;
    println!("{gets} gets, {lists} lists, {updates} updates");
    assert_eq!(updates, COUNT);
    // Each worker may check its first object against a read.
    assert!(gets <= 4 && lists <= 2, "{gets} gets and {lists} lists");
    let status = world.get(GADGET, "0399").await?["status"].take();
    assert_eq!((&status["phase"], &status["conditions"][0]), (&json!("Up"), &theirs));
    assert_eq!(status["conditions"][1]["type"], "Ready");
    Ok(())
}

#[tokio::test]
async fn an_update_after_a_change_is_one_request_and_keeps_unknown_fields_and_owners() -> Check {
    let setup = Setup::warm().await?;
    let Setup { world, identity, cx, .. } = &setup;
    let part = |name, count| json!({"name": name, "count": count, "maker": name});
    let spec = json!({"size": 1, "colour": "red", "parts": [part("a", 1), part("b", 1)]});
    let gadget = setup.gadget("a", spec).await?;
    cx.update(&gadget, |gadget| gadget.spec.parts[1].count = 2).await?;
    assert_eq!(requests(identity).await?, [0, 0, 1]);
    let stored = world.get(GADGET, "a").await?;
    let parts = json!([part("a", 1), part("b", 2)]);
    assert_eq!(stored["spec"], json!({"size": 1, "colour": "red", "parts": parts}));
    let owners = stored["metadata"]["managedFields"].as_array().ok_or("no owners")?;
    assert!(owners.iter().any(|owner| owner["fieldsV1"]["f:spec"]["f:colour"].is_object()));

    let status = json!({"conditions": [{"type": "Ready", "status": "False", "severity": "Low"}]});
    let (key, patch) = (world.key("a").to_string(), json!({"status": status}));
    let gadget = setup.cached(&world.plane.patch_status(GADGET, &key, &patch).await?).await;
    cx.update_status(&gadget, set_ready).await?;
    assert_eq!(requests(identity).await?, [0, 0, 1]);
    let ready = world.get(GADGET, "a").await?["status"]["conditions"][0].take();
    assert_eq!((&ready["status"], &ready["severity"]), (&json!("True"), &json!("Low")));
    Ok(())
}

#[tokio::test]
async fn an_update_from_a_lagging_cache_is_a_conflict_or_not_found() -> Check {
    let setup = Setup::warm().await?;
    let Setup { world, identity, cx, .. } = &setup;
    let (changed, gone) =
        (setup.gadget("a", json!({})).await?, setup.gadget("b", json!({})).await?);
    world.proxy.add(Match::any().watches(), Fault::HoldEvents);
    world.patch(GADGET, "a", json!({"spec": {"size": 10}})).await?;
    world.delete(GADGET, "b").await?;

    let grow = |gadget: &mut Gadget| gadget.spec.size += 1;
    assert!(cx.update(&changed, grow).await.unwrap_err().is_conflict());
    assert!(cx.update(&gone, grow).await.unwrap_err().is_not_found());
    assert_eq!(requests(identity).await?[2], 2, "the server judged both");
    assert_eq!(world.get(GADGET, "a").await?["spec"]["size"], 10);
    assert!(world.get(GADGET, "b").await.is_err());
    Ok(())
}

/// Labels each of the cached objects, in order.
async fn label_all<K: watchkeep::Writable<DynamicType = ()>>(setup: &Setup<K>) -> Check {
    for object in setup.cache.list().complete()? {
        let label =
            |object: &mut K| object.meta_mut().labels = Some([("a".into(), "b".into())].into());
        setup.cx.update::<K>(&object, label).await?;
    }
    Ok(())
}

#[tokio::test]
async fn secrets_are_read_one_by_one() -> Check {
    let world = World::new().await?;
    create_many(&world, ("v1", "Secret"), 20, json!({})).await?;
    let setup = Setup::<Secret>::new(world).await?;
    label_all(&setup).await?;
    assert_eq!(requests(&setup.identity).await?, [20, 0, 20]);
    Ok(())
}

#[tokio::test]
async fn an_update_loses_nothing_that_a_list_left_out() -> Check {
    let world = World::new().await?;
    create_many(&world, GADGET, 3, json!({"spec": {"colour": "red"}})).await?;
    let mut items = world.list(GADGET).await?;
    items.iter_mut().for_each(|item| item["spec"] = json!({}));
    let metadata = json!({"resourceVersion": items[0]["metadata"]["resourceVersion"]});
    let list = json!({"metadata": metadata, "items": items}).to_string();
    let abridged = Fault::Answer(Answer::raw(200, "application/json", list));
    world.proxy.add(Match::any().reads().param("limit"), abridged);
    world.proxy.add(Match::any().param("sendInitialEvents"), Fault::Answer(Answer::status(400)));
    world.proxy.add(Match::any().watches(), Fault::HoldEvents);
    let setup = Setup::<Gadget>::new(world).await?;
    label_all(&setup).await?;
    for gadget in setup.world.list(GADGET).await? {
        assert_eq!(gadget["spec"]["colour"], "red");
        assert_eq!(gadget["metadata"]["labels"]["a"], "b");
    }
    Ok(())
}
