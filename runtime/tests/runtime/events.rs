//! Events on a real server.

use std::time::Duration;

use serde_json::{Value, json};
use watchkeep::Severity::{Normal, Warning};
use watchkeep_testkit::{
    Answer, Check, Fault, Kind, Match, TcpProxy, ensure, ensure_eq, eventually,
};

use crate::support::{World, context_of, manager_on, settings};

const EVENT: Kind = ("v1", "Event");

/// Waits until the namespace has one Event, with this count.
async fn only_event(world: &World, count: u32) -> Value {
    eventually("the Event is stored", async || {
        let mut events = world.list(EVENT).await?;
        ensure_eq!(
            Vec::from_iter(events.iter().map(|event| event["count"].clone())),
            [json!(count)]
        );
        Ok(events.remove(0))
    })
    .await
}

#[tokio::test]
async fn a_repeat_raises_the_count_and_an_expired_event_is_created_again() -> Check {
    let world = World::new().await?;
    let ((cx, _running), map) = (world.context().await?, world.map("a").await?);
    let record = || cx.record(&map, Warning, "Stuck", "it is stuck");
    record();
    let event = only_event(&world, 1).await;
    let about = &event["involvedObject"];
    assert_eq!(json!([about["kind"], about["uid"]]), json!(["ConfigMap", map.metadata.uid]));
    let says = [&event["type"], &event["reason"], &event["message"], &event["source"]["component"]];
    assert_eq!(says, ["Warning", "Stuck", "it is stuck", "test"]);

    record();
    only_event(&world, 2).await;
    world.delete(EVENT, event["metadata"]["name"].as_str().ok_or("no name")?).await?;
    record();
    assert_eq!(only_event(&world, 3).await["firstTimestamp"], event["firstTimestamp"]);
    Ok(())
}

#[tokio::test]
async fn recording_never_blocks_and_a_hung_server_does_not_outlast_the_shutdown_deadline() -> Check
{
    let world = World::new().await?;
    let mut settings = settings();
    settings.graceful_shutdown_timeout = Duration::from_millis(300);
    let (cx, running) = context_of(manager_on(world.access(), settings).await?).await;
    let (map, hang) = (world.map("a").await?, world.proxy.add(Match::any(), Fault::Hang));
    // This thread also runs the writer, so a full buffer that blocked would block for good.
    (0..5000).for_each(|n| cx.record(&map, Normal, "Busy", n.to_string()));
    eventually("the first is on its way", async || {
        ensure!(hang.hits() > 0);
        Ok(())
    })
    .await;
    running.stop().await?;
    assert_eq!(world.writes(), 1);
    Ok(())
}

#[tokio::test]
async fn a_stop_flushes_the_events_of_every_cluster() -> Check {
    let (world, remote) = (World::new().await?, World::new().await?);
    let manager = world.manager().await?;
    let cluster = manager.connector().connect("remote", remote.access().config())?;
    let (cx, running) = context_of(manager).await;
    world.proxy.add(Match::any(), Fault::Delay(Duration::from_millis(50)));
    remote.proxy.add(Match::any(), Fault::Delay(Duration::from_millis(300)));
    let (here, there) = (world.map("a").await?, remote.map("a").await?);
    for reason in ["One", "Two", "Three"] {
        cx.record(&here, Normal, reason, "");
        cx.in_cluster(&cluster).record(&there, Normal, reason, "");
    }
    running.stop().await?;
    assert_eq!((world.list(EVENT).await?.len(), remote.list(EVENT).await?.len()), (3, 3));
    Ok(())
}

#[tokio::test]
async fn an_event_is_retried_after_a_broken_connection_but_not_after_a_refusal() -> Check {
    let world = World::new().await?;
    let link = TcpProxy::start(&world.proxy).await?;
    let manager = manager_on(world.plane.access().via(&link), settings()).await?;
    let ((cx, running), map) = (context_of(manager).await, world.map("a").await?);
    link.refuse();
    cx.record(&map, Normal, "Delayed", "");
    eventually("the first try fails", async || {
        ensure!(running.metrics().sum("rest_client_requests_total", &[("code", "<error>")]) > 0.0);
        Ok(())
    })
    .await;
    link.heal();
    assert_eq!(only_event(&world, 1).await["reason"], "Delayed");

    world.proxy.add(Match::any().times(1), Fault::Answer(Answer::status(500)));
    cx.record(&map, Normal, "Refused", "");
    cx.record(&map, Normal, "Delayed", "");
    only_event(&world, 2).await;
    assert_eq!(world.writes(), 3);
    Ok(())
}
