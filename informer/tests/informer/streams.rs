//! Streaming lists, on servers that serve them and on servers that do not.

use std::sync::Arc;

use watchkeep_informer::CacheError;
use watchkeep_testkit::{Answer, ControlPlane, Fault, Match, Pool, Seen, ensure, eventually};

use crate::support::*;

static NOT_STREAMING: Pool =
    Pool::with(|| ControlPlane::builder().flag("--feature-gates=WatchList=false"));

const LISTED: [&str; 3] = ["listed w000 0", "listed w001 1", "listed w002 2"];
const RESYNCED: [&str; 3] = ["resynced w000 0", "resynced w001 1", "resynced w002 2"];

fn streams() -> Match {
    Match::any().param("sendInitialEvents")
}

fn streams_and_lists(rig: &Rig) -> (usize, usize) {
    (rig.http.seen(streams()).len(), rig.lists().len())
}

#[tokio::test]
async fn one_request_is_both_the_list_and_the_watch() -> Outcome {
    let rig = Rig::shared_in(&STREAMING).await?;
    rig.fill(3).await?;
    let widgets = rig.widgets().start();
    let events = Recorder::new(&widgets);
    events.hears(&LISTED).await;
    synced(widgets.clone()).await;
    rig.delete("w001").await?;
    events.hears(&["deleted w001 1"]).await;
    let [only]: [Seen; 1] = rig.http.seen(Match::any()).try_into().unwrap();
    assert_eq!(only.param("resourceVersionMatch"), Some("NotOlderThan"));
    assert_eq!((only.param("resourceVersion"), rig.metric("streamed_watches")), (None, 1.0));
    Ok(())
}

#[tokio::test]
async fn on_a_connection_without_pings_a_short_watch_follows_the_stream() -> Outcome {
    let rig = Rig::shared_in(&STREAMING).await?;
    let rig = rig.without_pings(std::time::Duration::from_secs(25))?;
    rig.fill(3).await?;
    let widgets = synced(rig.widgets().start()).await;
    let watch = rig.watch_request(1).await;
    assert!(watch.param("timeoutSeconds").unwrap().parse::<u32>()? <= 20);
    rig.delete("w001").await?;
    rig.cache_equals_the_server(&widgets).await;
    assert_eq!(streams_and_lists(&rig), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_relist_is_streamed_and_decodes_only_what_changed() -> Outcome {
    let rig = Rig::shared_in(&STREAMING).await?;
    rig.fill(3).await?;
    let census = Census::default();
    let widgets = synced(rig.widgets().transform(census.transform()).start()).await;
    let (before, events) = (widgets.get(&rig.key("w000"))?.unwrap(), Recorder::new(&widgets));
    events.take(3).await;
    let hold = rig.http.add(Match::any(), Fault::HoldEvents);
    rig.put("w001", 7).await?;
    rig.delete("w002").await?;
    widgets.relist();
    rig.watch_request(1).await;
    hold.remove();
    events.hears(&["tombstone w002 2", "resynced w000 0", "updated w001 1 7"]).await;
    assert!(Arc::ptr_eq(&before, &widgets.get(&rig.key("w000"))?.unwrap()));
    assert_eq!((census.decoded(), streams_and_lists(&rig)), (4, (2, 0)));
    Ok(())
}

#[tokio::test]
async fn nothing_shows_of_a_stream_that_never_reaches_its_bookmark_and_pages_take_over() -> Outcome
{
    let rig = Rig::shared_in(&STREAMING).await?;
    rig.fill(3).await?;
    // About two of the objects.
    rig.http.add(streams(), Fault::Stall(1200));
    let pages = rig.http.add(Match::any().reads(), Fault::Hang);
    let (census, widgets) = (Census::default(), rig.widgets());
    let widgets = widgets.transform(census.transform()).start();
    let events = Recorder::new(&widgets);
    eventually("part of the stream has come", async || {
        ensure!(census.decoded() > 0);
        Ok(())
    })
    .await;
    assert!(matches!(widgets.get(&rig.key("w000")), Err(CacheError::NotListed { .. })));
    assert!(!widgets.has_synced());
    pages.remove();
    events.hears(&LISTED).await;
    Ok(())
}

#[tokio::test]
async fn a_stream_that_is_cut_deletes_nothing_and_only_a_second_cut_ends_streaming() -> Outcome {
    let rig = Rig::shared_in(&STREAMING).await?;
    rig.fill(3).await?;
    let widgets = synced(rig.widgets().start()).await;
    let events = Recorder::new(&widgets);
    events.take(3).await;
    rig.http.add(streams(), Fault::Truncate(700));
    for expected in [(2, 1), (3, 2), (3, 3)] {
        widgets.relist();
        events.hears(&RESYNCED).await;
        assert_eq!(streams_and_lists(&rig), expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_server_that_refuses_streams_is_asked_once_and_never_shows_as_failing() -> Outcome {
    let rig = Rig::shared_in(&NOT_STREAMING).await?;
    rig.fill(3).await?;
    // The first watch of a new CRD may meet a 429.
    synced(rig.widgets().start()).await;
    rig.http.clear_seen();
    let widgets = rig.widgets().start();
    let events = Recorder::new(&widgets);
    events.hears(&LISTED).await;
    widgets.relist();
    events.hears(&RESYNCED).await;
    assert_eq!((streams_and_lists(&rig), rig.metric("streamed_watches")), ((1, 2), 0.0));
    let log = rig.log();
    assert!(log.contains("listed in pages") && !log.contains("failed to list"), "{log}");
    Ok(())
}

#[tokio::test]
async fn an_error_event_or_an_ordinary_watch_is_remembered_as_a_refusal() -> Outcome {
    let rig = Rig::shared_in(&STREAMING).await?;
    rig.fill(3).await?;
    for body in [
        r#"{"type":"ERROR","object":{"kind":"Status","code":500}}"#,
        r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"1"}}}"#,
    ] {
        rig.http.heal();
        rig.http.clear_seen();
        rig.http.add(
            streams(),
            Fault::Answer(Answer::raw(200, "application/json", format!("{body}\n"))),
        );
        let widgets = rig.widgets().start();
        let events = Recorder::new(&widgets);
        events.hears(&LISTED).await;
        widgets.relist();
        events.hears(&RESYNCED).await;
        assert_eq!(streams_and_lists(&rig), (1, 2));
    }
    Ok(())
}

#[tokio::test]
async fn a_busy_server_is_asked_for_a_stream_again_rather_than_for_pages() -> Outcome {
    let rig = Rig::shared_in(&STREAMING).await?;
    rig.http.add(streams().times(2), Fault::Answer(Answer::status(429)));
    synced(rig.widgets().start()).await;
    assert_eq!(streams_and_lists(&rig), (3, 0));

    rig.http.add(streams(), Fault::Answer(Answer::status(429)));
    synced(rig.widgets().with_managed_fields().start()).await;
    assert_eq!(streams_and_lists(&rig), (6, 1));
    Ok(())
}

#[tokio::test]
async fn a_setting_turns_streaming_off() -> Outcome {
    let rig = Rig::shared_in(&STREAMING).await?.with(|options| options.streaming_lists = false)?;
    synced(rig.widgets().start()).await;
    assert_eq!(streams_and_lists(&rig), (0, 1));
    Ok(())
}
