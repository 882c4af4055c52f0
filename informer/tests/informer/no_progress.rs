//! Servers that keep answering and get nowhere, played on the paused clock. No real one can be made to.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream, stream::BoxStream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::time::sleep;
use watchkeep_informer::{Informer, Informers, Options, Query};

use crate::support::{Widget, names, widget};

const SECOND: Duration = Duration::from_secs(1);

type Chunks = BoxStream<'static, String>;
/// Answers the request with this number.
type Script = fn(usize) -> (u16, Chunks);

fn once(code: u16, body: Value) -> (u16, Chunks) {
    (code, stream::iter([format!("{body}\n")]).boxed())
}

fn object(name: &str, version: usize) -> Value {
    let mut object = widget("n", name, 1);
    object["metadata"]["resourceVersion"] = json!(version.to_string());
    object
}

fn page(next: &str, items: Vec<Value>) -> (u16, Chunks) {
    once(200, json!({"metadata": {"resourceVersion": "5", "continue": next}, "items": items}))
}

fn good_list(_: usize) -> (u16, Chunks) {
    page("", vec![object("a", 5)])
}

fn quiet_watch(_: usize) -> (u16, Chunks) {
    (200, stream::once(sleep(15 * SECOND)).map(|()| String::new()).boxed())
}

fn every(period: Duration, start: &str, text: String) -> (u16, Chunks) {
    let rest = stream::repeat(text).then(move |text| async move {
        sleep(period).await;
        text
    });
    (200, stream::iter([start.to_owned()]).chain(rest).boxed())
}

fn start(lists: Script, watches: Script) -> (Informer<Widget>, Arc<AtomicUsize>) {
    start_with(Options::default(), lists, watches)
}

fn start_with(
    mut options: Options,
    lists: Script,
    watches: Script,
) -> (Informer<Widget>, Arc<AtomicUsize>) {
    // The scripts tell a list from a watch.
    options.streaming_lists = false;
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    let serve = move |request: http::Request<kube::client::Body>| {
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let script = if is_watch { watches } else { lists };
        let (code, chunks) = script(counter.fetch_add(1, Ordering::Relaxed));
        let frames = chunks.map(|text| Ok::<_, Infallible>(Frame::data(Bytes::from(text))));
        async move {
            sleep(Duration::from_millis(1)).await;
            http::Response::builder().status(code).body(StreamBody::new(frames))
        }
    };
    (
        Informers::with_options(kube::Client::new(tower::service_fn(serve), "n"), options)
            .of()
            .start(),
        requests,
    )
}

/// After five minutes it must be failing with this complaint, having asked less than twice a second.
async fn is_reported(lists: Script, watches: Script, complaint: &str) {
    let (informer, requests) = start(lists, watches);
    sleep(200 * SECOND).await;
    let mut failing = 0;
    for _ in 0..100 {
        sleep(SECOND).await;
        let status = informer.status();
        failing += usize::from(status.error().is_some_and(|e| e.to_string().contains(complaint)));
    }
    assert!(failing > 50, "{complaint}: {failing}% of the time; {informer:?}");
    assert!(requests.load(Ordering::Relaxed) < 600, "{complaint}: {requests:?} requests");
}

#[tokio::test(start_paused = true)]
async fn a_list_that_gets_nowhere_is_reported_and_slowed() {
    let lists: [(Script, &str); 6] = [
        (|n| page(["a", "b"][n % 2], vec![object("a", 5)]), "repeats a page"),
        (|n| page(&n.to_string(), Vec::new()), "pages lead nowhere"),
        (|n| page(&n.to_string(), vec![object("a", 5)]), "pages lead nowhere"),
        (|_| once(410, json!({"code": 410, "reason": "Expired"})), "410"),
        (|_| every(5 * SECOND, r#"{"items":["#, " ".into()), "bytes came in"),
        (
            |_| every(SECOND / 1000, r#"{"items":["#, format!("{},", object("a", 5))),
            "keeps repeating",
        ),
    ];
    for (list, complaint) in lists {
        is_reported(list, quiet_watch, complaint).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_gets_nowhere_is_reported_and_slowed() {
    fn event(verb: &str, object: Value) -> Value {
        json!({"type": verb, "object": object})
    }
    let watches: [(Script, &str); 6] = [
        (|_| once(200, event("BOOKMARK", object("", 5))), "brings nothing"),
        (|n| once(200, event("BOOKMARK", object("", 5 + n))), "brings nothing"),
        (|_| once(200, event("MODIFIED", object("a", 5))), "brings nothing"),
        (|_| once(200, event("ERROR", json!({"code": 410, "reason": "Expired"}))), "410"),
        (|_| every(5 * SECOND, r#"{"type":"#, " ".into()), "brings nothing"),
        (
            |_| {
                let stray = json!({"kind": "Other", "metadata": {"name": "a"}});
                every(SECOND / 10, "", format!("{}\n", event("ADDED", stray)))
            },
            "another kind",
        ),
    ];
    for (watch, complaint) in watches {
        is_reported(good_list, watch, complaint).await;
    }
}

#[tokio::test(start_paused = true)]
async fn watches_that_each_bring_one_change_are_paced() {
    let (informer, requests) = start(
        |n| once(200, json!({"metadata": {"resourceVersion": (5 + n).to_string()}, "items": []})),
        |n| once(200, json!({"type": "MODIFIED", "object": object("a", 5 + n)})),
    );
    sleep(100 * SECOND).await;
    assert!(informer.status().is_synced(), "{informer:?}");
    assert!((90..=220).contains(&requests.load(Ordering::Relaxed)), "{requests:?}");
}

#[tokio::test(start_paused = true)]
async fn a_list_as_an_aggregated_api_may_send_it_is_read_and_followed() {
    fn odd(name: &str) -> Value {
        let metadata =
            json!({"name": name, "namespace": null, "uid": null, "resourceVersion": null});
        json!({"kind": "OtherName", "metadata": metadata, "spec": {"size": 1}})
    }
    let (informer, _) = start(
        |_| once(200, json!({"kind": "OtherNameList", "items": [odd("a"), odd("a")]})),
        |_| every(5 * SECOND, "", format!("{}\n", json!({"type": "ADDED", "object": odd("b")}))),
    );
    sleep(6 * SECOND).await;
    assert_eq!(names(informer.list().complete().unwrap()), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_reflector_that_panics_is_reported_and_restarted() {
    let (informer, _) = start(
        |n| if n == 0 { (200, stream::poll_fn(|_| panic!("boom")).boxed()) } else { good_list(n) },
        quiet_watch,
    );
    sleep(SECOND / 2).await;
    assert!(informer.status().error().is_some_and(|error| error.to_string().contains("panicked")));
    sleep(5 * SECOND).await;
    assert!(informer.status().is_synced(), "{informer:?}");
}

#[test]
fn an_informer_whose_runtime_is_gone_is_failing() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let informer = runtime.block_on(async {
        let (informer, _) = start(good_list, quiet_watch);
        informer.synced().await;
        informer
    });
    drop(runtime);
    assert!(informer.status().error().is_some(), "{informer:?}");
}

#[tokio::test(start_paused = true)]
async fn the_backoff_reaches_a_long_maximum_also_when_lists_time_out() {
    let lists: [Script; 2] =
        [|_| once(500, json!({"code": 500})), |_| (200, stream::pending().boxed())];
    for list in lists {
        let mut options = Options::default();
        options.watch_max_delay = 300 * SECOND;
        let (_informer, requests) = start_with(options, list, quiet_watch);
        sleep(3600 * SECOND).await;
        let before = requests.load(Ordering::Relaxed);
        sleep(3000 * SECOND).await;
        assert!((4..=10).contains(&(requests.load(Ordering::Relaxed) - before)), "{requests:?}");
    }
}

/// Twenty informers on one client, and the number of requests that failed. `answer` is given the informer's namespace.
fn many(
    answer: impl Fn(&str) -> Option<u16> + Send + 'static,
) -> (Vec<Informer<Widget>>, Arc<AtomicUsize>) {
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    let serve = move |request: http::Request<kube::client::Body>| {
        let query = request.uri().query().unwrap_or_default();
        let code = answer(request.uri().path().split('/').nth(5).unwrap_or_default());
        counter.fetch_add((code != Some(200)).into(), Ordering::Relaxed);
        let seconds = query.split('&').find_map(|pair| pair.strip_prefix("timeoutSeconds="));
        let chunks = match seconds.filter(|_| code == Some(200)) {
            Some(seconds) => {
                let end = sleep(SECOND * seconds.parse().unwrap());
                stream::once(end).map(|()| String::new()).boxed()
            }
            None => good_list(0).1,
        };
        let frames = chunks.map(|text| Ok::<_, Infallible>(Frame::data(Bytes::from(text))));
        let response = code.map(|code| {
            http::Response::builder().status(code).body(StreamBody::new(frames)).unwrap()
        });
        std::future::ready(response.ok_or(std::io::Error::other("connection refused")))
    };
    let mut options = Options::default();
    options.streaming_lists = false;
    let all = Informers::with_options(kube::Client::new(tower::service_fn(serve), "n"), options);
    let start = |n: u8| all.of().matching(Query::all().namespace(format!("n{n}"))).start();
    ((0..20).map(start).collect(), requests)
}

#[tokio::test(start_paused = true)]
async fn after_an_outage_the_first_informer_to_get_through_ends_the_backoff_of_the_others() {
    for failure in [None, Some(503)] {
        let began = tokio::time::Instant::now();
        let is_down = move || (30..120).contains(&began.elapsed().as_secs());
        let (informers, _) = many(move |_| if is_down() { failure } else { Some(200) });
        let synced = || informers.iter().filter(|informer| informer.status().is_synced()).count();
        sleep(119 * SECOND).await;
        assert_eq!(synced(), 0);
        while synced() == 0 {
            sleep(SECOND / 10).await;
        }
        sleep(2 * SECOND).await;
        assert_eq!(synced(), informers.len(), "{failure:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_success_of_others_does_not_hurry_a_kind_that_fails_alone() {
    for failure in [None, Some(403), Some(503)] {
        let answer = move |namespace: &str| if namespace == "n0" { failure } else { Some(200) };
        let (_informers, failed) = many(answer);
        sleep(600 * SECOND).await;
        assert!(failed.load(Ordering::Relaxed) < 30, "{failure:?}: {failed:?} requests");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_cache_recovers_although_its_first_good_watch_is_cut_short() {
    // Three watches end at once, each followed by a list. The next brings a change before it ends too.
    const GOOD_WATCH: usize = 7;
    let lists: Script = |n| match n < GOOD_WATCH {
        true => good_list(n),
        false => once(200, json!({"metadata": {"resourceVersion": "6"}, "items": []})),
    };
    let watches: Script = |n| match n {
        ..GOOD_WATCH => (200, stream::empty().boxed()),
        GOOD_WATCH => once(200, json!({"type": "MODIFIED", "object": object("a", 6)})),
        _ => quiet_watch(n),
    };
    let (informer, requests) = start(lists, watches);
    while requests.load(Ordering::Relaxed) <= GOOD_WATCH {
        sleep(SECOND / 10).await;
    }
    sleep(5 * SECOND).await;
    assert!(informer.status().is_synced(), "{informer:?}");
    assert_eq!(names(informer.list().complete().unwrap()), ["a"]);
}
