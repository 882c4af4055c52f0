//! Replies that are not what was asked for. Each gives a clear error, costs no object, and passes.

use kube::core::ApiResource;
use serde_json::json;
use watchkeep_informer::CacheError;
use watchkeep_testkit::{Answer, Fault, Match, ensure, eventually};

use crate::support::*;

const PAGE: &str = "<html><body>hunter2: no healthy upstream</body></html>\n";
const OVER_THE_DEFAULT: &str = "larger than the limit of 16777216 bytes";

fn answer(code: u16, content_type: &str, body: &str) -> Answer {
    Answer::raw(code, content_type, body.to_owned())
}

/// Breaks these requests with each fault in turn, and expects its complaint.
async fn survives(
    start: impl AsyncFn() -> Outcome<Rig>,
    requests: Match,
    faults: Vec<(Fault, &str)>,
) -> Outcome {
    for (fault, complaint) in faults {
        let rig = start().await?;
        rig.fill(2).await?;
        let widgets = synced(rig.widgets().start()).await;
        let rule = rig.http.add(requests.clone(), fault);
        widgets.relist();
        eventually("the status names the cause", async || {
            let error = failure(&widgets).await.to_string();
            ensure!(error.contains(complaint), "{error}");
            Ok(())
        })
        .await;
        assert_eq!(names(widgets.list().complete()?), ["w000", "w001"], "{complaint}");
        assert!(!rig.log().contains("hunter2"), "a body was logged");
        rig.delete("w000").await?;
        rule.remove();
        rig.cache_equals_the_server(&widgets).await;
        healthy(&widgets).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_list_costs_no_object_and_the_informer_recovers() -> Outcome {
    let json = |body| answer(200, "application/json", body);
    let list = |items| format!(r#"{{"kind":"WidgetList","metadata":{{}},"items":[{items}]}}"#);
    let (nameless, shapeless) = (list(r#"{"metadata":{}}"#), list(r#"{"metadata":7}"#));
    let answers = [
        (answer(502, "text/html", PAGE), "HTTP 502 with a body (text/html)"),
        (answer(503, "text/html", PAGE).endless(), "HTTP 503 with a body (text/html)"),
        (answer(200, "text/html", PAGE), "not a Kubernetes list"),
        (json(""), "not a Kubernetes list"),
        (json(r#"{"kind":"Widget","metadata":{}}"#), "not a Kubernetes list"),
        (json(r#"{"items":[{"spec":""#).endless(), OVER_THE_DEFAULT),
        (json(r#"{"kind":""#).endless(), OVER_THE_DEFAULT),
        (json(&nameless), "an object has no name"),
        (json(&shapeless), "no readable metadata"),
    ];
    let mut faults = Vec::from(answers.map(|(answer, says)| (Fault::Answer(answer), says)));
    faults.push((Fault::Truncate(700), "the list is truncated"));
    survives(Rig::paged, Match::any().reads(), faults).await
}

#[tokio::test]
async fn a_bad_watch_costs_no_object_and_the_informer_recovers() -> Outcome {
    let json = |body| answer(200, "application/json", body);
    let answers = [
        (answer(502, "text/html", PAGE), "HTTP 502 with a body (text/html)"),
        (answer(200, "text/html", PAGE), "not a watch event"),
        (json("{\"type\":\"MOVED\",\"object\":{}}\n"), "not a watch event"),
        (json("{\"type\":\"ADDED\",\"object\":{\"metadata\":{}}}\n"), "an object has no name"),
        (json(r#"{"type":"DELETED","object":{"#), "ended in the middle of an event"),
        (json(r#"{"type":"ADDED","object":""#).endless(), OVER_THE_DEFAULT),
    ];
    let faults = answers.map(|(answer, says)| (Fault::Answer(answer), says));
    survives(Rig::shared, Match::any().watches(), faults.into()).await
}

#[tokio::test]
async fn an_object_over_the_size_limit_is_unreadable_and_stops_nothing_else() -> Outcome {
    let rig = Rig::shared().await?.with(|options| options.max_object_size = 4000)?;
    rig.fill(20).await?;
    let create = async |name| {
        let mut large = widget(&rig.namespace, name, 1);
        (large["filler"], large["metadata"]["labels"]) =
            (json!("x".repeat(4000)), json!({"a": "b"}));
        rig.plane.create(&large).await
    };
    create("listed").await?;
    let widgets = synced(rig.widgets().start()).await;
    rig.http.clear_seen();
    create("watched").await?;
    rig.put("plain", 1).await?;
    eventually("the next object arrives", async || {
        ensure!(widgets.get(&rig.key("plain"))?.is_some());
        Ok(())
    })
    .await;
    for name in ["listed", "watched"] {
        let Err(CacheError::Unreadable(object)) = widgets.get(&rig.key(name)) else { panic!() };
        assert!(object.problem().contains("limit of 4000 bytes"), "{object}");
        assert_eq!(json!(object.metadata().labels), json!({"a": "b"}));
    }
    assert_eq!(widgets.list().readable().len(), 21);
    rig.delete("listed").await?;
    rig.plane.patch(WIDGET, &rig.key("watched").to_string(), &json!({"filler": null})).await?;
    rig.cache_equals_the_server(&widgets).await;
    assert_eq!(rig.list_requests(), 0);
    Ok(())
}

#[tokio::test]
async fn an_object_that_is_too_deep_is_unreadable_and_stops_nothing_else() -> Outcome {
    let rig = Rig::shared().await?;
    let deep = "[".repeat(2000) + &"]".repeat(2000);
    let path = format!("/apis/example.com/v1/namespaces/{}/widgets", rig.namespace);
    let create = async |name| -> Outcome {
        let body = widget(&rig.namespace, name, "DEEP").to_string().replace("\"DEEP\"", &deep);
        assert_eq!(rig.plane.raw("POST", &path, &body).await?.code, 201);
        Ok(())
    };
    create("listed").await?;
    let builder = rig.informers.dynamic(&ApiResource::erase::<Widget>(&()));
    let widgets = synced(builder.matching(rig.query()).start()).await;
    rig.http.clear_seen();
    create("watched").await?;
    rig.put("plain", 1).await?;
    eventually("the next object arrives", async || {
        ensure!(widgets.get(&rig.key("plain"))?.is_some());
        Ok(())
    })
    .await;
    for name in ["listed", "watched"] {
        let Err(CacheError::Unreadable(object)) = widgets.get(&rig.key(name)) else { panic!() };
        assert!(object.problem().ends_with("nested too deeply"), "{object}");
    }
    assert_eq!((rig.lists().len(), rig.watches().len()), (0, 0));
    Ok(())
}
