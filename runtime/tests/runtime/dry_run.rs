//! `--dry-run`, judged by the API server's own state.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch},
};
use serde_json::{Value, json};
use tracing::Level;
use watchkeep::{
    Controller, Manager, Next, Retry, Severity,
    conditions::{Condition, Timestamp},
};
use watchkeep_testkit::{
    Access, Answer, Check, Fault, HttpProxy, Match, consistently, ensure, ensure_eq, rule,
};

use crate::{
    logs::Logs,
    support::{
        CONFIG_MAP, GADGET, Gadget, Running, Tally, World, context_of, manager_on, settings,
    },
};

const SECRET: (&str, &str) = ("v1", "Secret");

async fn dry_manager(world: &World, access: Access) -> Check<Manager> {
    let mut settings = settings();
    (settings.dry_run, settings.leader_elect) = (true, true);
    settings.leader_election_namespace = Some(world.namespace.clone());
    manager_on(access, settings).await
}

async fn everything(world: &World) -> Check<Vec<Value>> {
    let mut all = Vec::new();
    for kind in [CONFIG_MAP, SECRET, GADGET, ("v1", "Event"), ("coordination.k8s.io/v1", "Lease")] {
        all.extend(world.list(kind).await?);
    }
    Ok(all)
}

#[tokio::test]
async fn no_write_is_stored_and_each_change_is_logged_once_with_secrets_withheld() -> Check {
    let (world, logs) = (World::new().await?, Logs::capture(Level::INFO));
    let map: ConfigMap =
        world.create_as("map", json!({"data": {"kept": "1", "changed": "1"}})).await?;
    let gadget: Gadget = world.create_as("gadget", json!({"spec": {"size": 1}})).await?;
    world.create(SECRET, "secret", json!({"stringData": {"password": "hunter1"}})).await?;
    world.map("doomed").await?;
    let before = everything(&world).await?;

    let (cx, running) = context_of(dry_manager(&world, world.access()).await?).await;
    let api = Api::<ConfigMap>::namespaced(cx.cluster().client(), &world.namespace);
    for round in 0..2 {
        cx.update(&map, |map| {
            drop(map.data.get_or_insert_default().insert("changed".into(), "2".into()))
        })
        .await?;
        cx.patch(&map, &json!({"data": {"kept": "1"}})).await?;
        cx.dry_run().patch(&map, &json!({"data": {"tried": "1"}})).await?;
        let now = Timestamp::now() + Duration::from_secs(round);
        let held = cx.add_finalizer(&gadget, "example.com/a").await?.ok_or("it is gone")?;
        cx.update_status(&held, |gadget| {
            gadget
                .status
                .get_or_insert_default()
                .conditions
                .set(Condition::new("Ready", true), now);
        })
        .await?;
        cx.children_of(&gadget)
            .apply(&world.draft::<ConfigMap>("child", json!({"data": {"a": "b"}})))
            .await
            .map_err(watchkeep::Error::into_std)?;
        cx.apply_if_changed(
            &world.draft::<Secret>("secret", json!({"stringData": {"password": "hunter2"}})),
        )
        .await?;
        cx.create(&world.draft::<ConfigMap>("", json!({"metadata": {"generateName": "new-"}})))
            .await?;
        cx.delete(&gadget).await?;
        cx.record(&map, Severity::Normal, "Seen", "it was seen");
        api.patch("map", &Default::default(), &Patch::Merge(json!({"data": {"kept": null}})))
            .await?;
        api.delete("doomed", &DeleteParams::foreground()).await?;
        api.delete_collection(&DeleteParams::default(), &Default::default()).await?;
    }
    let changes = running.total("watchkeep_dry_run_changes_total");
    running.stop().await?;
    ensure_eq!(everything(&world).await?, before);

    let lines = logs.lines("dry run: would");
    let expected = [
        ("update", "/map", r#"diff=data.changed: "1" -> "2""#),
        ("update", "/gadget", r#"+metadata.finalizers[0]: "example.com/a""#),
        ("update", "gadgets.tests.example.com/status", r#"+status.conditions[0].type: "Ready""#),
        ("create", "/child", r#"+data.a: "b""#),
        ("update", "/secret", "data.password: (withheld) -> (withheld)"),
        ("create", "/new-", ""),
        ("delete", "/gadget", ""),
        ("update", "/map", r#"diff=-data.kept: "1""#),
        ("delete", "/doomed", ""),
        ("delete", "/*", ""),
    ];
    ensure!(lines.len() == expected.len() && changes == 10.0, "{changes}: {lines:#?}");
    for (line, (verb, object, diff)) in lines.iter().zip(expected) {
        ensure!(
            [&format!("would {verb}"), object, diff].iter().all(|part| line.contains(part)),
            "{line}"
        );
    }
    ensure_eq!([logs.lines("hunter"), logs.lines("aHVudGVy")].concat(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_diff_needs_no_right_to_get_and_what_cannot_be_a_dry_run_is_not_sent() -> Check {
    let (world, logs) = (World::new().await?, Logs::capture(Level::INFO));
    let map: ConfigMap = world.create_as("map", json!({"data": {"a": "1"}})).await?;
    let identity = world.plane.identity([rule(&[""], &["configmaps"], &["list", "patch"])]).await?;
    let (cx, _running) = context_of(dry_manager(&world, identity.access()).await?).await;
    cx.patch(&map, &json!({"data": {"a": "2"}})).await?;
    ensure_eq!(logs.lines(r#"diff=data.a: "1" -> "2""#).len(), 1);

    identity.clear_requests()?;
    for (method, subresource) in [("GET", "exec"), ("POST", "proxy")] {
        let path = format!("/api/v1/namespaces/{}/pods/a/{subresource}", world.namespace);
        let request = http::Request::builder().method(method).uri(path).body(Vec::new())?;
        let error = cx.cluster().client().request_text(request).await.unwrap_err();
        ensure!(error.to_string().contains("cannot be sent as a dry run"), "{error}");
    }
    ensure_eq!(identity.requests().await?, []);
    ensure_eq!(logs.lines("dry run: would connect").len(), 2);
    Ok(())
}

/// A proxy that stands for an aggregated API with storage of its own, which accepts any write.
async fn with_machines(world: &World) -> Check<(HttpProxy, ApiResource, DynamicObject)> {
    let proxy = HttpProxy::start(&world.plane).await?;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("virt.example.com", "v1", "Machine"));
    let mut machine = DynamicObject::new("vm", &kind).within(&world.namespace);
    machine.data = json!({"spec": {"running": true}});
    let resource = |name| json!({"name": name, "singularName": "", "namespaced": true, "kind": "Machine", "verbs": []});
    let resources = ["machines", "machines/status", "machines/stop"].map(resource);
    let discovery = json!({"groupVersion": kind.api_version, "resources": resources});
    for (path, body) in [("/machines", json!(machine)), ("/apis/virt.example.com/v1", discovery)] {
        let answer = Answer::raw(200, "application/json", body.to_string());
        proxy.add(Match::path(path), Fault::Answer(answer));
    }
    Ok((proxy, kind, machine))
}

#[tokio::test]
async fn a_write_that_may_ignore_dry_run_is_logged_and_not_sent() -> Check {
    let (world, logs) = (World::new().await?, Logs::capture(Level::INFO));
    let (proxy, kind, machine) = with_machines(&world).await?;
    let (cx, running) = context_of(dry_manager(&world, world.access().via(&proxy)).await?).await;
    let client = cx.cluster().client();
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &world.namespace, &kind);
    let mut stopped = machine.clone();
    stopped.data["spec"]["running"] = json!(false);
    for _ in 0..2 {
        ensure_eq!(api.create(&Default::default(), &machine).await?.data, machine.data);
        api.replace("vm", &Default::default(), &machine).await?;
        api.replace("vm", &Default::default(), &stopped).await?;
        api.patch_status("vm", &Default::default(), &Patch::Merge(json!({"status": {}}))).await?;
        api.delete("vm", &DeleteParams::default()).await?;
        let token = format!("/api/v1/namespaces/{}/serviceaccounts/a/token", world.namespace);
        for (method, path) in [("PUT", format!("{}/vm/stop", api.resource_url())), ("POST", token)]
        {
            let request = http::Request::builder().method(method).uri(path);
            client.request_text(request.body(Vec::new())?).await?;
        }
        let console = http::Request::get(format!("{}/vm/console", api.resource_url()));
        let console = console.header("upgrade", "websocket").body(Vec::new())?;
        ensure!(client.request_text(console).await.is_err());
    }
    ensure_eq!(proxy.seen(Match::any().writes()).len(), 0);
    ensure_eq!(proxy.seen(Match::path("/console")).len(), 0);

    let expected = [
        ("create", "machines.virt.example.com", "+spec.running: true"),
        ("update", "machines.virt.example.com", "spec.running: true -> false"),
        ("write", "machines.virt.example.com/status", ""),
        ("delete", "machines.virt.example.com", ""),
        ("write", "machines.virt.example.com/stop", ""),
        ("create", "serviceaccounts/token", ""),
        ("connect", "machines.virt.example.com/console", ""),
    ];
    let lines = logs.lines("dry run: would");
    ensure!(lines.len() == expected.len(), "{lines:#?}");
    for (line, (verb, resource, diff)) in lines.iter().zip(expected) {
        let parts = [&format!("would {verb}"), resource, diff, "sent=false"];
        ensure!(parts.iter().all(|part| line.contains(part)), "{line}");
    }
    ensure_eq!(running.total("watchkeep_dry_run_changes_total"), 7.0);
    Ok(())
}

#[tokio::test]
async fn a_programs_own_dry_run_is_refused_where_it_may_be_ignored() -> Check {
    let world = World::new().await?;
    let (proxy, kind, machine) = with_machines(&world).await?;
    let access = world.access().via(&proxy);
    for manager in
        [dry_manager(&world, access.clone()).await?, manager_on(access, settings()).await?]
    {
        let (cx, _running) = context_of(manager).await;
        let cx = cx.dry_run().dynamic(kind.clone());
        for outcome in [cx.create(&machine).await.map(drop), cx.delete(&machine).await] {
            let error = outcome.err().ok_or("it was sent")?;
            ensure!(error.to_string().contains("cannot be sent as a dry run"), "{error}");
        }
    }
    ensure_eq!(proxy.seen(Match::any().writes()).len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_sync_that_waits_for_its_own_write_does_not_spin_but_a_change_still_triggers_it() -> Check
{
    let (world, syncs) = (World::new().await?, Tally::new());
    let manager = dry_manager(&world, world.access()).await?;
    let (maps, noted) = (world.informer::<ConfigMap>(&manager), syncs.clone());
    let controller = Controller::named("waits").reconciles(&maps).retry(Retry::Forever).sync(
        async move |key, cx| {
            noted.push(key.name().to_owned());
            cx.patch(&maps.get(&key)?.ok_or("it is gone")?, &json!({"data": {"a": "1"}})).await?;
            if key.name() == "polls" {
                Ok(Next::After(Duration::from_millis(1)))
            } else {
                Err("not there yet".into())
            }
        },
    );
    tokio::try_join!(world.map("polls"), world.map("fails"))?;
    let _running = Running::with(manager, controller);
    syncs.reaches(2).await;
    consistently(Duration::from_millis(2500), "neither is synced again", async || {
        ensure_eq!(syncs.len(), 2);
        Ok(())
    })
    .await;
    world.touch(CONFIG_MAP, "polls").await?;
    ensure_eq!(syncs.reaches(3).await[2], "polls");
    Ok(())
}
