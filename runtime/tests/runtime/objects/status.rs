//! The status that follows a sync.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};
use tokio::sync::Semaphore;
use watchkeep::{
    Controller, Error, Key, Manager, Next, Retry, Settings,
    conditions::{Condition, Conditions},
    status::{Health, health},
};
use watchkeep_testkit::{Check, Match, ensure, ensure_eq, eventually};

use super::{SHOP, Shop, condition, controller, reports, rests, status_writes, warns, world};
use crate::support::{DEPLOYMENT, Running, Tally, deployment, manager_on, settings};

#[tokio::test]
async fn the_status_follows_the_children_in_one_write_and_is_never_current_before_a_sync() -> Check
{
    let world = world().await?;
    let created = world.create(SHOP, "a", json!({"spec": {}})).await?;
    ensure!(matches!(health(&created), Health::InProgress(_)), "{created}");

    let start = async || -> Check<Running> {
        let mut manager = world.manager().await?;
        let child: Deployment = world.draft("web", deployment(&[]));
        let controller =
            controller(&world, &mut manager).owns(&world.informer::<Deployment>(&manager));
        let controller = controller.sync_object(async move |shop, cx| {
            let child = cx.children_of(&shop).apply(&child).await?;
            cx.edit_status(|status| status.url = Some("http://web".into()));
            cx.set_condition(Condition::new("Published", true));
            match &*shop.spec.mode {
                "waits" => cx.not_ready("NoLicence", "It has no licence"),
                "lenient" => cx.set_health(&child, Health::Current),
                _ => {}
            }
            Ok(Next::Done)
        });
        Ok(Running::with(manager, controller))
    };
    let running = start().await?;
    let shop = reports(&world, "a", "ChildNotReady", "Deployment web: 0 of 1 replicas exist").await;
    ensure_eq!(
        [&shop["status"]["url"], &condition(&shop, "Published")["status"]],
        ["http://web", "True"]
    );
    ensure!(matches!(health(&shop), Health::InProgress(_)));
    rests(&world).await;
    ensure_eq!(status_writes(&world), 1);

    let web = world.key("web").to_string();
    let overdue =
        json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    world
        .plane
        .patch_status(DEPLOYMENT, &web, &json!({"status": {"conditions": [overdue]}}))
        .await?;
    let shop =
        reports(&world, "a", "ChildFailed", "Deployment web: ProgressDeadlineExceeded").await;
    ensure!(matches!(health(&shop), Health::Failed(_)));
    warns(&world, "ChildFailed").await;
    let counts = |running: &Running, condition, status| {
        running.metrics().sum(
            "watchkeep_objects",
            &[("kind", "Shop"), ("condition", condition), ("status", status)],
        )
    };
    eventually("the gauge follows", async || {
        let found = [
            ("Stalled", "True"),
            ("Ready", "False"),
            ("Ready", "Unknown"),
            ("Reconciling", "True"),
        ];
        ensure_eq!(
            found.map(|(condition, status)| counts(&running, condition, status)),
            [1., 1., 0., 0.]
        );
        Ok(())
    })
    .await;

    world.patch(SHOP, "a", json!({"spec": {"mode": "lenient"}})).await?;
    reports(&world, "a", "Synced", "").await;
    world.plane.finish_rollout(&web).await?;
    world.patch(SHOP, "a", json!({"spec": {"mode": "waits"}})).await?;
    reports(&world, "a", "NoLicence", "It has no licence").await;
    world.patch(SHOP, "a", json!({"spec": {"mode": ""}})).await?;
    ensure_eq!(health(&reports(&world, "a", "Synced", "").await), Health::Current);

    let theirs = json!({"type": "Theirs", "status": "True", "severity": "low"});
    let by_hand = json!({"status": {"observedGeneration": null, "conditions": [theirs]}});
    world.plane.patch_status(SHOP, &world.key("a").to_string(), &by_hand).await?;
    ensure_eq!(*condition(&reports(&world, "a", "Synced", "").await, "Theirs"), theirs);

    running.stop().await?;
    world.proxy.clear_seen();
    let running = start().await?;
    eventually("it is synced after a restart", async || {
        ensure!(
            running.total("controller_runtime_reconcile_total") > 0.0
                && counts(&running, "Ready", "True") == 1.0
        );
        Ok(())
    })
    .await;
    let writes = world.proxy.seen(Match::any().writes());
    ensure!(writes.is_empty(), "{writes:?}");
    Ok(())
}

#[tokio::test]
async fn each_way_to_fail_shows_on_the_object_and_in_an_event_with_no_secrets_data() -> Check {
    let (world, mut settings) = (world().await?, settings());
    settings.sync_timeout = Duration::from_secs(3);
    let data = json!({"stringData": {"password": "hunter2", "config": r#"{"port": "swordfish"}"#}});
    world.create(("v1", "Secret"), "login", data).await?;
    let mut manager = manager_on(world.access(), settings).await?;
    let controller = controller(&world, &mut manager).workers(8).sync_object(async |shop, cx| {
        let secret = cx.get::<Secret>(&Key::of(&shop).sibling("login")).await?.ok_or("absent")?;
        let data = secret.data.unwrap_or_default();
        let password = String::from_utf8_lossy(&data["password"].0);
        cx.edit_status(|status| status.url = Some("kept".into()));
        match &*shop.spec.mode {
            "fails" => Err(format!("the password {password} is refused").into()),
            "terminal" => Err(Error::terminal("that cannot work")),
            "panics" => panic!("{:?}", &password[1..]),
            "hangs" => std::future::pending().await,
            _ => Ok(serde_json::from_slice::<std::collections::HashMap<String, u16>>(
                &data["config"].0,
            )
            .map(|_| Next::Done)?),
        }
    });
    let _running = Running::with(manager, controller);
    let cases = [
        ("fails", "SyncFailed", "the password (withheld) is refused"),
        ("terminal", "TerminalError", "that cannot work"),
        ("panics", "SyncFailed", "the sync panicked"),
        ("hangs", "SyncFailed", "the sync took longer than 3s"),
        ("parses", "SyncFailed", "some JSON does not fit its type"),
    ];
    for (mode, ..) in cases {
        world.create(SHOP, mode, json!({"spec": {"mode": mode}})).await?;
    }
    for (mode, reason, words) in cases {
        let shop = reports(&world, mode, reason, words).await;
        ensure_eq!(matches!(health(&shop), Health::Failed(_)), mode == "terminal");
        ensure_eq!(shop["status"]["url"], "kept");
        warns(&world, reason).await;
    }
    world.create(SHOP, "unreadable", json!({"spec": {"address": "nowhere"}})).await?;
    reports(&world, "unreadable", "SyncFailed", "spec.address").await;
    let shown = json!([world.list(SHOP).await?, world.list(("v1", "Event")).await?]).to_string();
    ensure!(!shown.contains("unter2") && !shown.contains("swordfish"), "{shown}");
    Ok(())
}

#[tokio::test]
async fn a_message_that_always_differs_causes_no_loop_and_a_dropped_key_stays_dropped() -> Check {
    let world = world().await?;
    for mode in ["numbers", "letters", "waits"] {
        let (mut manager, syncs) = (world.manager().await?, Tally::new());
        let (tally, instant) = (syncs.clone(), Duration::from_millis(1));
        let controller =
            controller(&world, &mut manager).retry(Retry::DropAfter(30)).backoff(instant, instant);
        let controller = controller.sync_object(async move |_, cx| {
            let count = tally.push(());
            match mode {
                "numbers" => return Err(format!("request {count} has failed").into()),
                "letters" => return Err("x".repeat(count).into()),
                _ => cx.not_ready("Waiting", format!("for the {count}th time")),
            }
            Ok(Next::Done)
        });
        world.proxy.clear_seen();
        let running = Running::with(manager, controller);
        world.create(SHOP, mode, json!({"spec": {}})).await?;
        let (reason, attempts, writes) = match mode {
            "numbers" => ("RetriesExhausted", 31, 2),
            "letters" => ("RetriesExhausted", 31, 6),
            _ => ("Waiting", 1, 1),
        };
        reports(&world, mode, reason, "").await;
        syncs.stays_at(attempts).await;
        ensure_eq!(status_writes(&world), writes);
        running.stop().await?;
        world.delete(SHOP, mode).await?;
    }
    warns(&world, "RetriesExhausted").await;
    Ok(())
}

#[tokio::test]
async fn a_status_is_for_the_generation_that_was_synced_and_never_for_a_namesake() -> Check {
    let world = world().await?;
    let (mut manager, began, go) =
        (world.manager().await?, Tally::new(), Arc::new(Semaphore::new(0)));
    let (tally, gate) = (began.clone(), go.clone());
    let controller = controller(&world, &mut manager).sync_object(async move |_, _| {
        tally.push(());
        gate.acquire().await?.forget();
        Ok(Next::Done)
    });
    let _running = Running::with(manager, controller);
    world.create(SHOP, "a", json!({"spec": {}})).await?;
    began.reaches(1).await;
    world.patch(SHOP, "a", json!({"spec": {"mode": "new"}})).await?;
    go.add_permits(1);
    began.reaches(2).await;
    let shop = world.get(SHOP, "a").await?;
    ensure_eq!(
        [&shop["status"]["observedGeneration"], &condition(&shop, "Ready")["observedGeneration"]],
        [1, 1]
    );

    world.delete(SHOP, "a").await?;
    world.create(SHOP, "a", json!({"spec": {}})).await?;
    go.add_permits(1);
    began.reaches(3).await;
    ensure_eq!(world.get(SHOP, "a").await?["status"], json!({"observedGeneration": -1}));
    Ok(())
}

#[tokio::test]
async fn a_kind_that_is_not_the_programs_own_gets_no_status() -> Check {
    let world = world().await?;
    let (mut manager, synced) = (world.manager().await?, Tally::new());
    let tally = synced.clone();
    let controller = Controller::named("theirs").reconciles(&world.informer::<Shop>(&manager));
    manager.add(controller.sync_object(async move |_, _| {
        tally.push(());
        Err(Error::terminal("no"))
    }));
    let _running = Running::start(manager);
    world.create(SHOP, "a", json!({"spec": {}})).await?;
    synced.reaches(1).await;
    rests(&world).await;
    ensure_eq!(world.writes(), 0);
    Ok(())
}

#[tokio::test]
async fn a_status_type_may_lack_the_generation_but_not_the_conditions() -> Check {
    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(
        group = "objects.example.com",
        version = "v1",
        kind = "Shop",
        root = "Old",
        namespaced,
        status = "OldStatus"
    )]
    struct OldSpec {}
    #[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
    struct OldStatus {
        #[serde(default)]
        conditions: Conditions,
    }
    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(
        group = "objects.example.com",
        version = "v1",
        kind = "Shop",
        root = "Bare",
        namespaced,
        status = "BareStatus"
    )]
    struct BareSpec {}
    #[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
    struct BareStatus {}

    let world = world().await?;
    world.create(SHOP, "a", json!({"spec": {}})).await?;
    let mut manager = world.manager().await?;
    let old = Controller::named("old").reconciles(&world.informer::<Old>(&manager));
    let bare = Controller::named("bare").reconciles(&world.informer::<Bare>(&manager));
    manager.add(old.keeps_status(true).sync_object(async |_, _| Ok(Next::Done)));
    manager.add(bare.keeps_status(true).sync_object(async |_, _| Ok(Next::Done)));
    let mut stepper = manager.stepped().await?;
    for writes in [1, 0] {
        ensure_eq!(stepper.sync("old", world.key("a")).await?.writes.len(), writes);
        reports(&world, "a", "Synced", "").await;
    }
    let error = stepper.sync("bare", world.key("a")).await?.result.unwrap_err();
    ensure!(error.is_terminal() && error.to_string().contains("needs `conditions`"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_wiring_whose_status_cannot_work_is_refused_with_the_cause() -> Check {
    let refusal = |crd, controllers: &[&str]| -> Check<String> {
        let mut manager = Manager::builder(Settings::default()).build_offline()?;
        for name in controllers {
            let controller = Controller::named(name).reconciles(&manager.informer::<Shop>());
            manager.add(controller.sync_object(async |_, _| Ok(Next::Done)));
        }
        manager.add_crd(crd);
        Ok(manager.crd_manifests().err().ok_or("it was accepted")?.to_string())
    };
    ensure!(refusal(Shop::crd(), &["a", "b"])?.contains("keeps_status(false)"));
    let mut strict = json!(Shop::crd());
    strict["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["required"] =
        json!(["url"]);
    ensure!(refusal(from_value(strict)?, &["a"])?.contains("status.url"));
    Ok(())
}

#[tokio::test]
async fn a_refused_status_write_names_the_missing_subresource() -> Check {
    let world = world().await?;
    let (cx, _running) = world.context().await?;
    let map: ConfigMap = world.map("a").await?;
    let error = cx.patch_status(&map, &json!({"status": {}})).await.unwrap_err().to_string();
    ensure!(error.contains("configmaps has no status subresource"), "{error}");
    Ok(())
}
