//! Servers that misbehave in ways that a real one cannot be made to, on a paused clock.

use std::{convert::Infallible, num::NonZeroU32};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::*;
use crate::{Encoding, Kind, Limits, Query};

const END: &str = r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"50","annotations":{"k8s.io/initial-events-end":"true"}}}}
"#;

fn event(type_: &str, name: &str, version: u64) -> String {
    let metadata = json!({"name": name, "resourceVersion": version.to_string()});
    format!("{}\n", json!({"type": type_, "object": {"metadata": metadata}}))
}

/// Streams from a server that is at version 100, sends one of `chunks` each second, and then keeps quiet.
async fn stream_of(chunks: Vec<String>) -> Result<(Listed<String>, OpenWatch), ApiError> {
    let serve = move |request: http::Request<_>| {
        let body = match request.uri().query().is_some_and(|query| query.contains("watch")) {
            true => (stream::iter(chunks.clone()))
                .then(|chunk| async { (sleep(Duration::from_secs(1)).await, chunk).1 })
                .chain(stream::pending())
                .boxed(),
            false => stream::iter([r#"{"metadata":{"resourceVersion":"100"},"items":[]}"#.into()])
                .boxed(),
        };
        let body = body.map(|chunk: String| Ok::<_, Infallible>(Frame::data(Bytes::from(chunk))));
        async { http::Response::builder().body(StreamBody::new(body)) }
    };
    let client =
        Client::builder(Limits::default()).wrap(kube::Client::new(tower::service_fn(serve), ""));
    let (kind, query) = (&Kind::of::<Pod>(&()), &Query::all());
    let mut take = |item: &Item| Ok((item.key(), item.resource_version().to_owned()));
    let objects = Collection { kind, query, encoding: Encoding::Json };
    client.stream_list(objects, Duration::from_secs(300), &mut take).await
}

/// Why it fails, and after how many seconds.
async fn failure_of(chunks: Vec<String>) -> (String, u64) {
    let began = Instant::now();
    let error = stream_of(chunks).await.unwrap_err().to_string();
    (error.rsplit(": ").next().unwrap().into(), began.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn changes_before_the_bookmark_are_in_the_list_and_those_after_it_in_the_watch() {
    let added = ["c", "a", "b"].map(|name| event("ADDED", name, 1)).concat();
    let changes = event("DELETED", "c", 2) + &event("MODIFIED", "b", 3);
    let chunks = vec![added, changes + END + &event("ADDED", "d", 51), event("ADDED", "e", 52)];
    let (listed, mut watch) = stream_of(chunks).await.unwrap();
    let items =
        Vec::from_iter(listed.items.iter().map(|(key, version)| format!("{key}@{version}")));
    assert_eq!((items.join(" "), listed.resource_version), ("a@1 b@3".into(), "50".into()));

    let mut later = Vec::new();
    let following = watch.follow(|event| {
        let WatchEvent::Changed(item) = event else { panic!("{event:?}") };
        later.push(item.key().to_string());
        Ok(())
    });
    timeout(Duration::from_secs(60), following).await.unwrap_err();
    assert_eq!(later, ["d", "e"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_stream_is_waited_for_while_it_brings_objects() {
    let objects = (0..60).map(|n| event("ADDED", &n.to_string(), n));
    assert_eq!(stream_of(objects.chain([END.into()]).collect()).await.unwrap().0.items.len(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_stream_without_its_bookmark_is_given_up_within_seconds() {
    let first = || vec![event("ADDED", "a", 1)];
    assert_eq!(failure_of(first()).await, ("it has gone quiet".into(), 6));
    let blank_lines = [first(), vec!["\n".into(); 100]].concat();
    assert_eq!(failure_of(blank_lines).await.0, "it has gone quiet");
    let plain_bookmark = [first(), vec![event("BOOKMARK", "", 2)]].concat();
    assert_eq!(failure_of(plain_bookmark).await, ("it is an ordinary watch".into(), 2));
    let busy = (95..400).map(|n| event("ADDED", &n.to_string(), n)).collect();
    assert_eq!(
        failure_of(busy).await,
        ("it brings changes that were made after it began".into(), 7)
    );
    let without_versions = (0..400).map(|n| event("ADDED", &n.to_string(), 0)).collect();
    assert_eq!(failure_of(without_versions).await, ("its time is up".into(), 305));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_brings_no_new_object_is_given_up_within_seconds() {
    let (added, deleted) = (event("ADDED", "a", 1), event("DELETED", "a", 1));
    let (start, end) = added.split_at(9);
    for (case, chunks) in [
        ("repeats", vec![added.clone(); 400]),
        ("deletes", (0..400).map(|n| event("DELETED", &n.to_string(), 1)).collect()),
        ("comes and goes", [&added, &deleted].into_iter().cycle().take(400).cloned().collect()),
        ("no chunk ends an event", [vec![start.into()], vec![[end, start].concat(); 400]].concat()),
    ] {
        let (cause, seconds) = failure_of(chunks).await;
        assert!(cause == "it brings no new object" && seconds <= 8, "{case}: {cause}, {seconds} s");
    }
}

/// The request limit keeps real time.
#[tokio::test]
async fn streams_wait_for_the_request_limit_however_long_that_takes() {
    let serve = async |_: http::Request<_>| http::Response::builder().body(END.to_owned());
    let limits = Limits { silence_timeout: Duration::from_millis(250), ..Limits::default() };
    let client = (Client::builder(limits).request_limit(10.0, NonZeroU32::MIN))
        .wrap(kube::Client::new(tower::service_fn(serve), ""));
    let (kind, query) = (&Kind::of::<Pod>(&()), &Query::all());
    let (objects, began) = (Collection { kind, query, encoding: Encoding::Json }, Instant::now());
    let stream = async |_| {
        let mut take = |item: &Item| Ok((item.key(), ()));
        client.stream_list(objects, Duration::from_secs(300), &mut take).await.unwrap();
    };
    futures::future::join_all((0..7).map(stream)).await;
    assert!(began.elapsed() >= Duration::from_millis(550), "{:?}", began.elapsed());
}
