//! How a cache proves that it has caught up with the server.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};
use watchkeep_informer::{Informers, Key, Options, untyped::Factory};
use watchkeep_testkit::{Fault, Match};

use crate::support::*;

#[tokio::test]
async fn a_stuck_watch_is_passed_by_a_list_of_one_object_and_a_short_watch() -> Outcome {
    let rig = Rig::paged().await?;
    rig.fill(3).await?;
    rig.http.add(Match::any().watches().times(1), Fault::Stall(0));
    let widgets = synced(rig.widgets().start()).await;
    rig.put("w000", 7).await?;
    rig.delete("w001").await?;
    // The server's version moves on, and no Widget will ever have it.
    rig.plane.fresh_namespace().await?;
    Factory::of(&rig.informers).catch_up().await;
    assert_eq!(names(widgets.list().complete()?), ["w000", "w002"]);
    assert_eq!(widgets.get(&rig.key("w000"))?.ok_or("absent")?.spec.size, 7);
    assert_eq!((rig.lists().len(), rig.version_checks().len()), (1, 1));
    assert_eq!(rig.watches()[1].param("timeoutSeconds"), Some("1"));

    rig.put("later", 1).await?;
    rig.cache_equals_the_server(&widgets).await;
    assert_eq!(rig.metric("watch_restarts_total"), 0.0);
    Ok(())
}

#[tokio::test]
async fn a_cache_that_only_triggers_is_not_asked_to_catch_up() -> Outcome {
    let rig = Rig::paged().await?;
    let _widgets = synced(rig.widgets().triggers_only().start()).await;
    Factory::of(&rig.informers).catch_up().await;
    assert_eq!((rig.version_checks().len(), rig.watches().len()), (0, 1));
    Ok(())
}

/// How long a catch-up takes, and how many full lists, if the first watch is stuck and the server is `backlog` changes
/// ahead. It sends ten a second, and ends each watch on time. Its own version is one that no object has.
async fn catch_up_with(backlog: u32) -> (Duration, usize) {
    let requests = Arc::new(Mutex::new(Vec::<String>::new()));
    let noted = requests.clone();
    let object = |version: u32| {
        let mut object = widget("n", "a", version);
        object["metadata"]["resourceVersion"] = json!(version.to_string());
        object
    };
    let serve = move |request: http::Request<kube::client::Body>| {
        let query = request.uri().query().unwrap_or_default().to_owned();
        let number = |name: &str| {
            query.split('&').find_map(|pair| pair.strip_prefix(name)?.parse::<u32>().ok())
        };
        let latest = if noted.lock().is_empty() { 1 } else { 1 + backlog };
        let chunks = match (number("timeoutSeconds="), number("resourceVersion=")) {
            (Some(1), Some(from)) => (stream::iter(from + 1..from + 11))
                .then(move |version| async move {
                    sleep(Duration::from_millis(100)).await;
                    let event = json!({"type": "MODIFIED", "object": object(version)});
                    if version <= latest { format!("{event}\n") } else { String::new() }
                })
                .boxed(),
            (Some(_), _) => stream::pending().boxed(),
            (None, _) => {
                let version = if noted.lock().is_empty() { "1" } else { "1000" };
                let list =
                    json!({"metadata": {"resourceVersion": version}, "items": [object(latest)]});
                stream::iter([list.to_string()]).boxed()
            }
        };
        noted.lock().push(query);
        let frames = chunks.map(|text| Ok::<_, Infallible>(Frame::data(Bytes::from(text))));
        std::future::ready(http::Response::builder().body(StreamBody::new(frames)))
    };
    let mut options = Options::default();
    options.streaming_lists = false;
    let all = Informers::with_options(kube::Client::new(tower::service_fn(serve), "n"), options);
    let widgets = synced(all.of::<Widget>().start()).await;
    sleep(Duration::from_secs(1)).await;
    let began = Instant::now();
    Factory::of(&all).catch_up().await;
    assert_eq!(widgets.get(&Key::new("n", "a")).unwrap().unwrap().spec.size, 1 + backlog);
    let lists = requests.lock().iter().filter(|query| query.contains("limit=500")).count();
    (began.elapsed(), lists)
}

#[tokio::test(start_paused = true)]
async fn a_short_watch_that_ends_within_a_backlog_proves_nothing() {
    for (backlog, seconds, lists) in [(0, 1, 1), (3, 1, 1), (10, 2, 1), (23, 3, 1), (500, 5, 2)] {
        assert_eq!(
            catch_up_with(backlog).await,
            (Duration::from_secs(seconds), lists),
            "{backlog}"
        );
    }
}
