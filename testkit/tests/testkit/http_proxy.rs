use std::time::{Duration, Instant};

use http::{Request, Response, header::RETRY_AFTER};
use http_body_util::{BodyExt, Limited};
use hyper_util::{client::legacy, rt::TokioExecutor};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    client::{Body, ConfigExt},
};
use serde_json::json;
use watchkeep_testkit::{
    Access, Answer, Check, Fault, HttpProxy, Match, TcpProxy, ensure_eq, eventually,
};

use crate::{CONFIG_MAP, Outcome, POOL, Watch, config_map, is_stuck, refusal};

async fn get(client: &Client, path: &str) -> Check<Response<Body>> {
    Ok(client.send(Request::get(path).body(Body::empty())?).await?)
}

/// Gets `/version` with a client that prefers HTTP/2.
async fn get_preferring_http2(access: Access) -> Check<http::Version> {
    let tls = access.config().rustls_client_config()?;
    let connector = hyper_rustls::HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_only()
        .enable_all_versions();
    let client =
        legacy::Client::builder(TokioExecutor::new()).build::<_, String>(connector.build());
    let response = client.get(format!("{}/version", access.url()).parse()?).await?;
    let version = response.version();
    assert!(String::from_utf8(response.collect().await?.to_bytes().into())?.contains("gitVersion"));
    Ok(version)
}

#[tokio::test]
async fn both_protocols_are_spoken_and_credentials_pass_through() -> Outcome {
    let plane = POOL.shared().await?;
    let (both, old) = (HttpProxy::start(&plane).await?, HttpProxy::start_http1(&plane).await?);
    assert_eq!(get_preferring_http2(plane.access().via(&both)).await?, http::Version::HTTP_2);
    assert_eq!(get_preferring_http2(plane.access().via(&old)).await?, http::Version::HTTP_11);

    let nobody = plane.identity([]).await?;
    let stacked = TcpProxy::start(&both).await?;
    assert_eq!(
        get(&nobody.via(&stacked).client()?, "/api/v1/secrets?limit=1").await?.status(),
        403
    );
    assert_eq!(nobody.requests().await?[0].uri, "/api/v1/secrets?limit=1");
    let seen = both.seen(Match::any());
    let summary: Vec<_> = seen
        .iter()
        .map(|seen| (seen.http2, seen.connection, seen.param("limit"), seen.code))
        .collect();
    assert_eq!(summary, [(true, 0, None, Some(200)), (false, 1, Some("1"), Some(403))]);
    Ok(())
}

#[tokio::test]
async fn chosen_requests_are_answered_before_or_after_the_server_acts() -> Outcome {
    let plane = POOL.shared().await?;
    let namespace = plane.fresh_namespace().await?;
    let proxy = HttpProxy::start(&plane).await?;
    let client = plane.access().via(&proxy).client()?;
    let api = Api::<ConfigMap>::namespaced(client.clone(), &namespace);

    let before = proxy.add(
        Match::path("/configmaps").writes().skip(1).times(1),
        Fault::Answer(Answer::status(500)),
    );
    let mut outcomes = Vec::new();
    for name in ["a", "b", "c", "d"] {
        if name == "c" {
            proxy
                .add(Match::any().method("post").times(1), Fault::AnswerAfter(Answer::status(503)));
        }
        let created = api
            .create(&Default::default(), &serde_json::from_value(config_map(&namespace, name))?)
            .await;
        outcomes.push((refusal(created), api.get_opt(name).await?.is_some()));
    }
    assert_eq!(outcomes, [(None, true), (Some(500), false), (Some(503), true), (None, true)]);
    assert_eq!((before.hits(), proxy.seen(Match::any().reads()).len()), (1, 4));
    assert_eq!(plane.list(CONFIG_MAP, Some(&namespace)).await?.len(), 3);

    let busy = proxy
        .add(Match::any().param("continue"), Fault::Answer(Answer::status(429).retry_after(7)));
    assert_eq!(get(&client, "/version?continue=").await?.status(), 200);
    let response = get(&client, "/version?continue=x").await?;
    assert_eq!(response.headers()[RETRY_AFTER], "7");
    let status: serde_json::Value =
        serde_json::from_slice(&response.into_body().collect_bytes().await?)?;
    assert_eq!(
        (&status["reason"], &status["details"]["retryAfterSeconds"]),
        (&json!("TooManyRequests"), &json!(7))
    );
    busy.remove();
    assert_eq!(get(&client, "/version?continue=x").await?.status(), 200);
    Ok(())
}

#[tokio::test]
async fn bodies_are_replaced_cut_short_stalled_or_endless() -> Outcome {
    let plane = POOL.shared().await?;
    let proxy = HttpProxy::start(&plane).await?;
    let client = plane.access().via(&proxy).client()?;
    let with = async |fault| {
        proxy.add(Match::any().times(1), fault);
        get(&client, "/readyz").await.map(Response::into_body)
    };

    assert_eq!(
        with(Fault::Answer(Answer::raw(502, "text/html", "<html>"))).await?.collect_bytes().await?,
        "<html>"
    );
    assert_eq!(with(Fault::Truncate(1)).await?.collect_bytes().await?, "o");
    let mut stalled = with(Fault::Stall(1)).await?;
    assert_eq!(stalled.frame().await.ok_or("no data")??.data_ref().ok_or("no data")?, "o");
    assert!(is_stuck(stalled.frame()).await);
    let endless = with(Fault::Answer(Answer::raw(200, "application/json", "\"").endless())).await?;
    assert!(
        Limited::new(endless, 20 << 20)
            .collect()
            .await
            .unwrap_err()
            .is::<http_body_util::LengthLimitError>()
    );
    let impossible = with(Fault::Answer(Answer::status(7))).await?.collect_bytes().await?;
    assert!(String::from_utf8(impossible.into())?.contains("invalid status code"));

    let started = Instant::now();
    with(Fault::Delay(Duration::from_millis(200))).await?;
    assert!(started.elapsed() >= Duration::from_millis(200));
    let mut hung = std::pin::pin!(with(Fault::Hang));
    assert!(is_stuck(&mut hung).await);
    proxy.heal();
    assert_eq!(hung.await?.collect_bytes().await?, "ok");
    Ok(())
}

#[tokio::test]
async fn events_of_an_open_watch_are_held_delayed_and_injected() -> Outcome {
    let plane = POOL.shared().await?;
    let namespace = plane.fresh_namespace().await?;
    let proxy = HttpProxy::start(&plane).await?;
    let mut watch = Watch::open(&plane.access().via(&proxy).client()?, &namespace).await?;

    let hold = proxy.add(Match::path("/configmaps"), Fault::HoldEvents);
    plane.create(&config_map(&namespace, "a")).await?;
    plane.create(&config_map(&namespace, "b")).await?;
    assert!(is_stuck(watch.next()).await);
    let event = json!({"type": "ADDED", "object": config_map(&namespace, "injected")}).to_string();
    assert_eq!(proxy.inject(Match::path("/secrets"), &event).await, 0);
    assert_eq!(proxy.inject(Match::path("/configmaps"), &event).await, 1);
    hold.remove();
    for name in ["injected", "a", "b"] {
        assert_eq!(watch.next().await?.as_deref(), Some(name));
    }

    proxy.add(Match::any(), Fault::DelayEvents(Duration::from_millis(300)));
    let started = Instant::now();
    plane.create(&config_map(&namespace, "c")).await?;
    assert_eq!(watch.next().await?.as_deref(), Some("c"));
    assert!(started.elapsed() >= Duration::from_millis(300));

    assert_eq!(proxy.end_watches(Match::any()), 1);
    assert_eq!(watch.next().await?, None);
    Ok(())
}

#[tokio::test]
async fn more_than_a_hundred_watches_stay_open_until_their_clients_go() -> Outcome {
    let plane = POOL.shared().await?;
    let namespace = plane.fresh_namespace().await?;
    let proxy = HttpProxy::start(&plane).await?;
    let client = plane.access().via(&proxy).client()?;
    let mut watches =
        futures::future::try_join_all((0..120).map(|_| Watch::open(&client, &namespace))).await?;
    assert_eq!(proxy.open_watches(Match::any().watches()), 120);

    plane.create(&config_map(&namespace, "a")).await?;
    for watch in &mut watches {
        assert_eq!(watch.next().await?.as_deref(), Some("a"));
    }
    drop(watches);
    eventually("the watches are closed", async || {
        ensure_eq!(proxy.open_watches(Match::any()), 0);
        Ok(())
    })
    .await;
    Ok(())
}
