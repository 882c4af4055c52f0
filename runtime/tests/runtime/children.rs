//! Children as a set.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{ConfigMap, Namespace},
};
use kube::{
    Api, ResourceExt,
    api::PostParams,
    core::{ApiResource, PartialObjectMeta},
};
use serde_json::{Value, json};
use watchkeep::{Controller, Cx, Informer, Key, Next, NotOwned, Query, Result, Stepper};
use watchkeep_testkit::{Answer, Check, Fault, Match, ensure, ensure_eq, eventually};

use crate::support::{
    CONFIG_MAP, DEPLOYMENT, GADGET, Gadget, Running, Tally, World, child_of, context_of,
    deployment, running_context_of,
};

const FINALIZER: &str = "example.com/children";

fn map(name: &str) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": name}, "data": {"a": "1"}})).unwrap()
}

fn parts(names: &[&str]) -> Value {
    json!({"spec": {"parts": Value::from_iter(names.iter().map(|name| json!({"name": name, "count": 1})))}})
}

async fn names(world: &World) -> Check<Vec<Value>> {
    Ok(world.list(CONFIG_MAP).await?.iter().map(|map| map["metadata"]["name"].clone()).collect())
}

/// Applies a ConfigMap for each part, whatever comes of it, and prunes the others.
async fn sync(
    key: Key,
    cx: Cx,
    gadgets: &Informer<Gadget>,
    maps: &Informer<ConfigMap>,
) -> Result<Next> {
    let Some(gadget) = gadgets.get(&key)? else { return Ok(Next::Done) };
    let children = cx.children_of(&gadget);
    for part in &gadget.spec.parts {
        let _ = children.apply(&map(&part.name)).await;
    }
    children.keep(maps, &key.sibling("kept"));
    children.prune(maps).await?;
    Ok(Next::Done)
}

fn controller(world: &World, manager: &watchkeep::Manager) -> watchkeep::Runnable {
    let (gadgets, maps) = (world.informer(manager), world.informer(manager));
    let controller = Controller::named("c").reconciles(&gadgets).owns(&maps);
    controller.sync(async move |key, cx| sync(key, cx, &gadgets, &maps).await)
}

async fn stepper(world: &World) -> Check<Stepper> {
    let mut manager = world.manager().await?;
    manager.add(controller(world, &manager));
    Ok(manager.stepped().await?)
}

#[tokio::test]
async fn a_prune_deletes_only_this_owners_children_that_were_neither_applied_nor_kept() -> Check {
    let world = World::new().await?;
    let owner = world.create(GADGET, "g", parts(&["a", "b", "kept"])).await?;
    world.create(GADGET, "other", parts(&["c"])).await?;
    world.map("orphan").await?;
    let mut stepper = stepper(&world).await?;
    stepper.settle().await?;
    let reference = json!([{
        "apiVersion": GADGET.0, "kind": GADGET.1, "name": "g", "uid": owner["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    }]);
    assert_eq!(world.get(CONFIG_MAP, "a").await?["metadata"]["ownerReferences"], reference);

    world.patch(GADGET, "g", parts(&["a"])).await?;
    assert_eq!(stepper.sync("c", world.key("g")).await?.writes, ["delete configmaps b"]);
    assert_eq!(names(&world).await?, ["a", "c", "kept", "orphan"]);
    assert!(stepper.settle().await?.iter().all(|step| step.writes.is_empty()));
    Ok(())
}

#[tokio::test]
async fn nothing_is_pruned_after_a_failed_apply() -> Check {
    let world = World::new().await?;
    world.create(GADGET, "g", parts(&["old"])).await?;
    let mut stepper = stepper(&world).await?;
    stepper.settle().await?;
    world.patch(GADGET, "g", parts(&["new"])).await?;
    world.proxy.add(Match::any().method("PATCH").times(1), Fault::Answer(Answer::status(500)));
    let failed = stepper.sync("c", world.key("g")).await?;
    assert!(failed.result.unwrap_err().to_string().contains("an apply has failed"));
    assert_eq!(names(&world).await?, ["old"]);
    stepper.settle().await?;
    assert_eq!(names(&world).await?, ["new"]);
    Ok(())
}

#[tokio::test]
async fn a_cache_that_is_incomplete_or_behind_prunes_nothing_wrongly() -> Check {
    let world = World::new().await?.plain();
    let (owner, other) = (world.map("owner").await?, world.map("other").await?);
    let (earlier, _running) = world.context().await?;
    for name in ["released", "recreated", "edited"] {
        earlier.create(&world.draft::<Gadget>(name, child_of(&owner))).await?;
    }
    world.proxy.clear_seen();
    let unreadable = json!({"spec": {"size": "large"}});
    world.create(GADGET, "theirs", child_of(&other)).await?;
    world.patch(GADGET, "theirs", unreadable).await?;

    let lists = world.proxy.add(Match::path("/gadgets").reads(), Fault::Hang);
    let manager = world.manager().await?;
    let gadgets = world.informer::<Gadget>(&manager);
    let (cx, _running) = running_context_of(manager, "test").await;
    let prune = async |owner: &ConfigMap| cx.children_of(owner).prune(&gadgets).await;
    assert!(prune(&owner).await.unwrap_err().to_string().contains("not been listed"));
    lists.remove();
    gadgets.synced().await;
    assert!(prune(&other).await.unwrap_err().to_string().contains("cannot decode"));
    assert_eq!(world.writes(), 0);

    world.proxy.add(Match::any(), Fault::HoldEvents);
    world.patch(GADGET, "released", json!({"metadata": {"ownerReferences": null}})).await?;
    world.delete(GADGET, "recreated").await?;
    world.create(GADGET, "recreated", child_of(&owner)).await?;
    world.touch(GADGET, "edited").await?;
    prune(&owner).await.unwrap();
    let left =
        Vec::from_iter(world.list(GADGET).await?.iter().map(|g| g["metadata"]["name"].clone()));
    assert_eq!(left, ["recreated", "released", "theirs"]);
    Ok(())
}

#[tokio::test]
async fn anothers_object_is_refused_even_if_no_cache_has_seen_it() -> Check {
    let world = World::new().await?;
    let (first, second) = (world.map("first").await?, world.map("second").await?);
    let manager = world.manager().await?;
    let (maps, gadgets) =
        (world.informer::<ConfigMap>(&manager), world.informer::<Gadget>(&manager));
    tokio::join!(maps.synced(), gadgets.synced());
    world.proxy.add(Match::any(), Fault::HoldEvents);
    let (cx, _running) = context_of(manager).await;

    let of_first = json!({"metadata": child_of(&first)["metadata"]});
    let stored = [
        world.create(CONFIG_MAP, "x", of_first).await?,
        world.create(GADGET, "x", child_of(&first)).await?,
    ];
    let children = cx.children_of(&second).adopt_orphans();
    let gadget = world.draft::<Gadget>("x", json!({"spec": {"size": 2}}));
    for error in
        [children.apply(&map("x")).await.unwrap_err(), children.apply(&gadget).await.unwrap_err()]
    {
        assert_eq!(
            error.find::<NotOwned>().map(|taken| &taken.child),
            Some(&world.key("x")),
            "{error}"
        );
        assert!(
            ["/second", "\"first\""].iter().all(|name| error.to_string().contains(name)),
            "{error}"
        );
    }
    assert_eq!([world.get(CONFIG_MAP, "x").await?, world.get(GADGET, "x").await?], stored);

    world.map("orphan").await?;
    let refusal = cx.children_of(&second).apply(&map("orphan")).await.unwrap_err();
    assert_eq!(refusal.find::<NotOwned>().unwrap().owner, None);
    assert_eq!(children.apply(&map("orphan")).await.unwrap().owner_references()[0].name, "second");
    Ok(())
}

#[tokio::test]
async fn a_child_that_came_and_went_while_its_watch_was_broken_is_made_again() -> Check {
    let world = World::new().await?;
    let manager = world.manager().await?;
    let (maps, controller) = (world.informer::<ConfigMap>(&manager), controller(&world, &manager));
    let running = Running::with(manager, controller);
    running.ready().await;
    world.proxy.add(Match::path("/configmaps"), Fault::HoldEvents);
    let exists = || eventually("the child exists", async || world.get(CONFIG_MAP, "a").await);
    world.create(GADGET, "g", parts(&["a"])).await?;
    exists().await;
    world.delete(CONFIG_MAP, "a").await?;
    maps.relist();
    exists().await;
    Ok(())
}

#[tokio::test]
async fn an_object_that_came_and_went_is_made_again_whichever_verb_wrote_it() -> Check {
    for verb in ["create", "apply"] {
        let world = World::new().await?;
        let manager = world.manager().await?;
        let (maps, syncs) = (world.informer::<ConfigMap>(&manager), Tally::new());
        let (noted, wanted) = (syncs.clone(), world.draft::<ConfigMap>("a", json!({})));
        let controller = Controller::keyed("c").reads(&maps);
        let feed = controller.feed();
        let controller = controller.sync(async move |_: u8, cx| {
            match verb {
                "create" => drop(cx.create(&wanted).await?),
                _ => drop(cx.apply_if_changed(&wanted).await?),
            }
            noted.push(());
            Ok(Next::Done)
        });
        let running = Running::with(manager, controller);
        running.ready().await;
        world.proxy.add(Match::path("/configmaps"), Fault::HoldEvents);
        feed.add(0);
        syncs.reaches(1).await;
        world.delete(CONFIG_MAP, "a").await?;
        maps.relist();
        eventually("it exists again", async || world.get(CONFIG_MAP, "a").await).await;
    }
    Ok(())
}

#[tokio::test]
async fn an_object_that_was_created_while_its_watch_was_failing_is_made_again_too() -> Check {
    let world = World::new().await?;
    let manager = world.manager().await?;
    let (maps, wanted) =
        (world.informer::<ConfigMap>(&manager), world.draft::<ConfigMap>("a", json!({})));
    let controller = Controller::keyed("c").reads(maps.optional());
    let feed = controller.feed();
    let _running = Running::with(
        manager,
        controller.sync(async move |_: u8, cx| {
            cx.create(&wanted).await?;
            Ok(Next::Done)
        }),
    );
    maps.synced().await;
    let refusal = world
        .proxy
        .add(Match::path("/configmaps").method("GET"), Fault::Answer(Answer::status(403)));
    world.proxy.end_watches(Match::any());
    eventually("the watch fails", async || {
        Ok(maps.status().error().map(drop).ok_or("it works")?)
    })
    .await;
    let exists = || eventually("it exists", async || world.get(CONFIG_MAP, "a").await);
    feed.add(0);
    exists().await;
    world.delete(CONFIG_MAP, "a").await?;
    refusal.remove();
    exists().await;
    Ok(())
}

#[tokio::test]
async fn a_context_that_has_outlived_its_sync_prunes_nothing() -> Check {
    let world = World::new().await?;
    let (owner, mut manager) = (world.map("owner").await?, world.manager().await?);
    let (maps, lent) = (world.informer::<ConfigMap>(&manager), Tally::new());
    let noted = lent.clone();
    manager.add(Controller::keyed("c").reads(&maps).sync(async move |_: u8, cx| {
        cx.children_of(&owner).apply(&map("wanted")).await?;
        noted.push(cx.children_of(&owner));
        Ok(Next::Done)
    }));
    let mut stepper = manager.stepped().await?;
    stepper.sync("c", 0u8).await?;
    stepper.settle().await?;
    let refusal = lent.all()[0].prune(&maps).await.unwrap_err();
    assert!(refusal.to_string().contains("only a running sync"), "{refusal}");
    assert_eq!(names(&world).await?, ["owner", "wanted"]);
    Ok(())
}

#[tokio::test]
async fn a_child_out_of_its_owners_reach_is_refused_before_anything_is_sent() -> Check {
    let world = World::new().await?;
    let (owner, manager) = (world.map("owner").await?, world.manager().await?);
    let (cx, _running) = context_of(manager).await;
    let mut elsewhere = map("a");
    elsewhere.metadata.namespace = Some("default".into());
    let cluster_scoped = Namespace { metadata: map("a").metadata, ..Default::default() };
    let children = cx.children_of(&owner);
    for (error, cause) in [
        (children.apply(&elsewhere).await.unwrap_err(), "outside its namespace"),
        (children.apply(&cluster_scoped).await.unwrap_err(), "outside its namespace"),
        (children.held_by_label(FINALIZER).apply(&elsewhere).await.unwrap_err(), FINALIZER),
        (cx.children_of(&map("unread")).apply(&map("a")).await.unwrap_err(), "not read"),
    ] {
        assert!(error.is_terminal() && error.to_string().contains(cause), "{error}");
    }
    assert_eq!(world.writes(), 0);
    Ok(())
}

#[tokio::test]
async fn children_held_by_label_are_repaired_and_go_before_their_owner() -> Check {
    let world = World::new().await?;
    let away = World::on(world.plane.clone()).await?;
    let mut manager = world.manager().await?;
    let remote = manager.connector().connect("other", away.access().config())?;
    let gadgets = world.informer::<Gadget>(&manager);
    let maps = remote.informers().of::<PartialObjectMeta<ConfigMap>>();
    let maps = maps.matching(Query::all().namespace(&away.namespace)).start();
    let (resource, copy) =
        (ApiResource::erase::<ConfigMap>(&()), away.manifest(CONFIG_MAP, "copy", json!({})));
    let controller = Controller::named("c").reconciles(&gadgets).owns(&maps);
    manager.add(controller.sync(async move |key, cx| {
        let Some(gadget) = gadgets.get(&key)? else { return Ok(Next::Done) };
        let children = |owner: &Arc<Gadget>| {
            cx.in_cluster(&remote).children_of(owner).held_by_label(FINALIZER)
        };
        if let Some(gadget) =
            cx.with_clean_up(&gadget, FINALIZER, children(&gadget).remove_all(&maps)).await?
        {
            children(&gadget)
                .apply_dynamic(&resource, &serde_json::from_value(copy.clone())?)
                .await?;
        }
        Ok(Next::Done)
    }));
    world.create(GADGET, "g", parts(&[])).await?;
    let mut stepper = manager.stepped().await?;
    stepper.settle().await?;
    away.delete(CONFIG_MAP, "copy").await?;
    stepper.settle().await?;
    assert!(away.get(CONFIG_MAP, "copy").await?["metadata"]["ownerReferences"].is_null());

    away.patch(CONFIG_MAP, "copy", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    world.delete(GADGET, "g").await?;
    stepper.settle().await?;
    assert_eq!(world.list(GADGET).await?.len(), 1);
    away.patch(CONFIG_MAP, "copy", json!({"metadata": {"finalizers": null}})).await?;
    stepper.settle().await?;
    assert!(world.list(GADGET).await?.is_empty() && names(&away).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_child_is_replaced_only_when_asked_and_only_by_a_valid_one() -> Check {
    let world = World::new().await?;
    let (owner, (cx, _running)) = (world.map("owner").await?, world.context().await?);
    let job = |image: &str| {
        let pod =
            json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
        world.draft::<Job>("job", json!({"spec": {"template": {"spec": pod}}}))
    };
    let first = cx.children_of(&owner).apply(&job("a")).await.unwrap();
    let refusal = cx.children_of(&owner).apply(&job("b")).await.unwrap_err();
    assert!(refusal.to_string().contains("at spec.template"), "{refusal}");

    let replacing = cx.children_of(&owner).replace_if_immutable();
    assert!(replacing.apply(&job("")).await.is_err());
    assert_eq!(replacing.apply(&job("a")).await.unwrap().uid(), first.uid());
    let second = replacing.apply(&job("b")).await.unwrap();
    assert!(second.uid() != first.uid());
    assert_eq!(json!(second)["spec"]["template"]["spec"]["containers"][0]["image"], "b");
    Ok(())
}

#[tokio::test]
async fn the_fields_of_an_earlier_manager_are_taken_over_and_others_stay() -> Check {
    let world = World::new().await?;
    let (owner, (cx, _running)) = (world.map("owner").await?, world.context().await?);
    let mut theirs = deployment(&["KEPT", "DEBUG"]);
    theirs["metadata"] = child_of(&owner)["metadata"].clone();
    let by_go = PostParams { field_manager: Some("manager".into()), ..Default::default() };
    let api = Api::<Deployment>::namespaced(world.plane.client()?, &world.namespace);
    api.create(&by_go, &world.draft("web", theirs)).await?;
    world.patch(DEPLOYMENT, "web", json!({"metadata": {"labels": {"by": "a-user"}}})).await?;
    let env = |stored: &Deployment| {
        json!(stored)["spec"]["template"]["spec"]["containers"][0]["env"].clone()
    };

    let mut ours = deployment(&["KEPT"]);
    let wanted = world.draft::<Deployment>("web", ours.clone());
    assert_eq!(env(&cx.children_of(&owner).apply(&wanted).await.unwrap())[1]["name"], "DEBUG");
    let children = cx.children_of(&owner).takes_over_from("manager");
    let stored = children.apply(&wanted).await.unwrap();
    assert_eq!((env(&stored), &*stored.labels()["by"]), (env(&wanted), "a-user"));

    ours["spec"]["strategy"] = json!({"type": "Recreate"});
    let wanted = world.draft::<Deployment>("web", ours.clone());
    assert_eq!(
        json!(children.apply(&wanted).await.unwrap())["spec"]["strategy"],
        ours["spec"]["strategy"]
    );
    let writes = world.writes();
    children.apply(&wanted).await.unwrap();
    assert_eq!(world.writes(), writes);
    Ok(())
}

#[tokio::test]
async fn a_default_that_a_new_manifest_forbids_is_removed() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let mut fields = deployment(&["A"]);
    cx.apply_if_changed(&world.draft::<Deployment>("web", fields.clone())).await?;
    fields["spec"]["strategy"] = json!({"type": "Recreate"});
    cx.apply_if_changed(&world.draft::<Deployment>("web", fields.clone())).await?;
    assert_eq!(world.get(DEPLOYMENT, "web").await?["spec"]["strategy"], fields["spec"]["strategy"]);
    Ok(())
}

#[tokio::test]
async fn an_owner_that_lost_a_name_gets_it_when_the_winner_lets_go() -> Check {
    let world = World::new().await?;
    let winner = world.map("winner").await?;
    world.create(CONFIG_MAP, "x", json!({"metadata": child_of(&winner)["metadata"]})).await?;
    let loser: Gadget = world.create_as("loser", parts(&[])).await?;
    let (manager, outcomes) = (world.manager().await?, Tally::new());
    let (maps, noted) =
        (world.informer::<PartialObjectMeta<ConfigMap>>(&manager), outcomes.clone());
    let controller = Controller::keyed("c").at_start(0).reads(&maps).sync(async move |_, cx| {
        noted.push(cx.children_of(&loser).apply(&map("x")).await.is_ok());
        Ok(Next::Done)
    });
    let _running = Running::with(manager, controller);
    assert_eq!(outcomes.reaches(1).await, [false]);
    world.delete(CONFIG_MAP, "x").await?;
    eventually("the loser has the name", async || {
        ensure!(outcomes.all().contains(&true));
        ensure_eq!(
            world.get(CONFIG_MAP, "x").await?["metadata"]["ownerReferences"][0]["name"],
            "loser"
        );
        Ok(())
    })
    .await;
    Ok(())
}
