//! A replica's side of `explain`. The in-cluster test runs the command, as that needs a kubelet.

use std::{net::SocketAddr, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, from_value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use watchkeep::{Controller, Error, Next, Retry};
use watchkeep_testkit::{Check, Fault, Match, ensure, ensure_eq, eventually};

use super::{SHOP, controller, reports, world};
use crate::support::{Running, manager_on, settings};

async fn explains(running: &Running, path: &str, parts: &[&str]) -> Value {
    eventually(&format!("{path} is explained"), async || {
        let explanation =
            running.json(&format!("/debug/explain/{path}")).await?["explanations"][0].take();
        ensure!(parts.iter().all(|part| explanation.to_string().contains(part)), "{explanation:#}");
        Ok(explanation)
    })
    .await
}

#[tokio::test]
async fn it_explains_keys_that_rest_wait_hang_fail_or_are_paused_and_holds_no_values() -> Check {
    let world = world().await?;
    let mut manager = world.manager().await?;
    let (maps, hour) = (world.informer::<ConfigMap>(&manager), Duration::from_secs(3600));
    let controller =
        controller(&world, &mut manager).owns(&maps).workers(4).retry(Retry::DropAfter(2));
    manager.add(controller.sync_object(async move |shop, cx| {
        let name = shop.metadata.name.as_deref().unwrap_or_default();
        let labels = json!({"mode": shop.spec.mode});
        let map: ConfigMap = from_value(json!({"metadata": {"name": name, "labels": labels}}))?;
        cx.children_of(&shop).apply(&map).await?;
        match name {
            "waits" => cx.not_ready("NoLicence", "It has no licence"),
            "retries" => return Err(Error::retry_after(hour, "it is busy")),
            "terminal" => return Err(Error::terminal("it cannot work")),
            _ => {}
        }
        Ok(Next::Done)
    }));
    manager
        .add(Controller::keyed("census").at_start(7).sync(async move |_, _| Ok(Next::After(hour))));
    let running = Running::start(manager);
    world.proxy.add(Match::path("/configmaps/hangs").writes(), Fault::Hang);
    for name in ["rests", "waits", "retries", "terminal", "hangs"] {
        world.create(SHOP, name, json!({"spec": {"mode": "first-value"}})).await?;
    }
    world.create(SHOP, "dropped", json!({"spec": {"mode": "not a label value"}})).await?;
    let paused = json!({"annotations": {"watchkeep/paused": "true"}});
    world.create(SHOP, "paused", json!({"metadata": paused, "spec": {}})).await?;
    reports(&world, "rests", "Synced", "").await;
    world.patch(SHOP, "rests", json!({"spec": {"mode": "second-value"}})).await?;

    let namespace = &world.namespace;
    let (apply, trigger) = (
        format!("apply configmaps {namespace}/rests: metadata."),
        format!("Shop {namespace}/rests updated"),
    );
    for (name, parts) in [
        (
            "rests",
            &["at rest", &apply, "metadata.labels.mode", "status.observedGeneration", &trigger][..],
        ),
        ("waits", &[r#""waitsFor":["It has no licence"]"#]),
        ("retries", &["will be retried", "it is busy", r#""secs":35"#]),
        ("terminal", &["ended by a terminal error", "it cannot work"]),
        ("hangs", &["syncing for", "(no answer yet)"]),
        (
            "dropped",
            &[
                "dropped after its last retry",
                "attempt 3 failed",
                "(refused with 422)",
                "metadata.labels",
            ],
        ),
        ("paused", &["paused by the annotation"]),
    ] {
        let explanation = explains(&running, &format!("shop/{namespace}/{name}"), parts).await;
        ensure!(
            explanation["serves"] == true && !explanation.to_string().contains("value"),
            "{explanation}"
        );
    }
    explains(
        &running,
        &format!("shops.objects.example.com/{namespace}/absent"),
        &["no such object"],
    )
    .await;
    explains(&running, "census/default/7", &["done, again after 1h", "start"]).await;
    let answer = running.json("/debug/explain/pod/default/a").await?;
    ensure_eq!(answer, json!({"explanations": [], "known": ["shops", "Shop", "census"]}));
    Ok(())
}

async fn request(address: SocketAddr, line: &str, uid: &str) -> Check<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address).await?, String::new());
    stream
        .write_all(
            format!("{line} HTTP/1.1\r\nHost: a\r\nwatchkeep-pod-uid: {uid}\r\n\r\n").as_bytes(),
        )
        .await?;
    stream.read_to_string(&mut answer).await?;
    Ok(answer)
}

#[tokio::test]
async fn the_probes_port_answers_only_a_caller_that_knows_the_pods_uid() -> Check {
    let world = world().await?;
    for (own, given, code) in [
        (Some("1234"), "1234", 200),
        (Some("1234"), "4321", 403),
        (Some(""), "", 403),
        (None, "", 403),
    ] {
        let mut settings = settings();
        settings.pod_uid = own.map(Into::into);
        let manager = manager_on(world.access(), settings).await?;
        let (probes, _running) =
            (manager.addresses().probes.ok_or("off")?, Running::start(manager));
        let answer = request(probes, "GET /debug/explain/shop/a/b", given).await?;
        ensure!(answer.starts_with(&format!("HTTP/1.1 {code}")), "{answer}");
        let answer = request(probes, "PUT /debug/log-level/debug", given).await?;
        ensure_eq!(answer.contains("subscriber of its own"), code == 200);
    }
    Ok(())
}

#[tokio::test]
async fn a_standby_says_that_it_does_not_serve_the_key() -> Check {
    let world = world().await?;
    world.create(SHOP, "a", json!({"spec": {}})).await?;
    let start = async || -> Check<Running> {
        let mut settings = settings();
        (settings.leader_elect, settings.leader_election_namespace) =
            (true, Some(world.namespace.clone()));
        let mut manager = manager_on(world.access(), settings).await?;
        let controller = controller(&world, &mut manager).sync_object(async |_, _| Ok(Next::Done));
        Ok(Running::with(manager, controller))
    };
    let path = format!("shop/{}/a", world.namespace);
    let leader = start().await?;
    explains(&leader, &path, &[r#""serves":true"#]).await;
    explains(&start().await?, &path, &[r#""serves":false"#, "it is not the leader"]).await;
    Ok(())
}
