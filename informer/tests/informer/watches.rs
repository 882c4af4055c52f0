//! How a watch resumes, and when it gives way to a list.

use std::time::Duration;

use serde_json::{Value, json};
use watchkeep_testkit::{Answer, Fault, Match};

use crate::support::*;

fn version(object: &Value) -> Option<&str> {
    object["metadata"]["resourceVersion"].as_str()
}

#[tokio::test]
async fn a_watch_that_ends_resumes_from_its_last_event_with_no_list() -> Outcome {
    let rig = Rig::shared().await?;
    let widgets = synced(rig.widgets().start()).await;
    let events = Recorder::new(&widgets);
    let written = rig.put("a", 1).await?;
    events.hears(&["added a 1"]).await;
    rig.http.clear_seen();
    rig.http.end_watches(Match::any());
    let next = rig.watch_request(0).await;
    assert_eq!(next.param("resourceVersion"), version(&written));
    assert_eq!(next.param("allowWatchBookmarks"), Some("true"));
    rig.delete("a").await?;
    events.hears(&["deleted a 1"]).await;
    assert_eq!((rig.list_requests(), rig.metric("watch_restarts_total")), (0, 1.0));
    Ok(())
}

#[tokio::test]
async fn a_bookmark_moves_the_resume_point_and_an_event_of_another_kind_does_not() -> Outcome {
    let rig = Rig::shared().await?;
    let widgets = synced(rig.widgets().start()).await;
    let events = Recorder::new(&widgets);
    let metadata = json!({"namespace": rig.namespace, "name": "stray"});
    let stray = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let mut stray = rig.plane.create(&stray).await?;
    let later = version(&stray).ok_or("no version")?.to_owned();
    stray["metadata"]["resourceVersion"] = json!("999999999");

    let bookmark = json!({"kind": WIDGET.1, "metadata": {"resourceVersion": later}});
    rig.inject(json!({"type": "BOOKMARK", "object": bookmark}).to_string()).await;
    rig.inject(json!({"type": "ADDED", "object": stray}).to_string()).await;
    rig.logs("skipped a watch event of another kind").await;
    rig.http.clear_seen();
    rig.http.end_watches(Match::any());
    assert_eq!(rig.watch_request(0).await.param("resourceVersion"), Some(&*later));
    rig.put("a", 1).await?;
    events.hears(&["added a 1"]).await;
    assert_eq!((names(widgets.list().complete()?), rig.list_requests()), (vec!["a".into()], 0));
    Ok(())
}

#[tokio::test]
async fn a_very_short_watch_is_followed_by_a_wait_and_a_list() -> Outcome {
    let wait = Duration::from_millis(300);
    let rig = Rig::paged().await?.with(|options| options.watch_max_delay = wait)?;
    let empty = Fault::Answer(Answer::raw(200, "application/json", ""));
    let rule = rig.http.add(Match::any().watches(), empty);
    let widgets = rig.widgets().start();
    rig.logs("the watch ended as soon as it began").await;
    rule.remove();
    healthy(&widgets).await;
    let relist = rig.lists()[1].at;
    let short = rig.watches().into_iter().rfind(|watch| watch.at < relist).ok_or("no watch")?;
    assert!(relist - short.at >= wait);
    Ok(())
}

#[tokio::test]
async fn an_error_event_leads_to_a_list_unless_it_is_a_429() -> Outcome {
    for (code, lists) in [(429, 0), (410, 1), (500, 1), (504, 1)] {
        let rig = Rig::shared().await?;
        let widgets = synced(rig.widgets().start()).await;
        let status = json!({"kind": "Status", "status": "Failure", "code": code});
        rig.http.clear_seen();
        rig.inject(json!({"type": "ERROR", "object": status}).to_string()).await;
        rig.watch_request(0).await;
        rig.put("a", 1).await?;
        rig.cache_equals_the_server(&widgets).await;
        assert_eq!(rig.list_requests(), lists, "{code}");
    }
    Ok(())
}

#[tokio::test]
async fn the_longest_silence_timeout_still_gives_a_watch_that_the_server_accepts() -> Outcome {
    let rig = Rig::paged().await?.without_pings(Duration::MAX)?;
    let widgets = synced(rig.widgets().start()).await;
    let seconds: u64 = rig.watches()[0].param("timeoutSeconds").ok_or("none")?.parse()?;
    assert!((300..=600).contains(&seconds), "{seconds}");
    rig.put("a", 1).await?;
    rig.cache_equals_the_server(&widgets).await;
    Ok(())
}
