//! Credentials, the request limit, `Retry-After`, and a client of the user's own.

use std::{
    num::NonZeroU32,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ConfigMap;
use prometheus::{IntCounter, Registry};
use serde_json::json;
use watchkeep::{Controller, Manager, Next, SetupError};
use watchkeep_testkit::{Answer, Check, Fault, Match, TcpProxy, ensure_eq, eventually};

use crate::support::{CONFIG_MAP, Running, Tally, World, context_of, manager_on, settings};

/// Runs a controller that gives each ConfigMap a mark.
fn marker(world: &World, manager: Manager) -> Running {
    let maps = world.informer::<ConfigMap>(&manager);
    let controller = Controller::named("c").reconciles(&maps).sync(async move |key, cx| {
        if let Some(map) = maps.get(&key)?.filter(|map| map.data.is_none()) {
            cx.patch(&map, &json!({"data": {"marked": "yes"}})).await?;
        }
        Ok(Next::Done)
    });
    Running::with(manager, controller)
}

async fn gets_marked(world: &World, name: &str) -> Check {
    world.map(name).await?;
    eventually("the ConfigMap is marked", async || {
        ensure_eq!(world.get(CONFIG_MAP, name).await?["data"]["marked"], "yes");
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn watches_and_writes_go_on_when_the_token_is_rotated_and_the_old_one_revoked() -> Check {
    let world = World::new().await?;
    let (identity, link) = (world.plane.admin().await?, TcpProxy::start(world.plane.addr()).await?);
    let manager = manager_on(identity.access_by_token_file().via(&link), settings()).await?;
    let running = marker(&world, manager);
    gets_marked(&world, "before").await?;

    identity.rotate_token().await?;
    identity.revoke_old_tokens().await?;
    link.cut();
    gets_marked(&world, "after").await?;
    assert_eq!(running.metrics().sum("rest_client_requests_total", &[("code", "401")]), 0.0);
    Ok(())
}

#[tokio::test]
async fn retry_after_is_honoured_on_a_list_a_watch_and_a_write() -> Check {
    let world = World::new().await?.plain();
    let kinds = [Match::any().reads(), Match::any().watches(), Match::any().writes()];
    for requests in kinds.clone() {
        world.proxy.add(requests.times(1), Fault::Answer(Answer::status(429).retry_after(1)));
    }
    let _running = marker(&world, world.manager().await?);
    gets_marked(&world, "a").await?;
    for requests in kinds {
        let seen = world.proxy.seen(requests);
        assert_eq!(seen[0].code, Some(429));
        assert!(seen[1].at - seen[0].at >= Duration::from_secs(1), "{seen:?}");
    }
    let lists = world.proxy.seen(Match::any().reads());
    let full = lists.iter().filter(|list| list.param("limit") != Some("1"));
    assert_eq!(full.count(), 2, "a busy server is no reason to relist");
    Ok(())
}

#[tokio::test]
async fn requests_keep_to_the_limit_and_say_who_sent_them() -> Check {
    let world = World::new().await?;
    let mut settings = settings();
    (settings.kube_api_qps, settings.kube_api_burst) = (10.0, NonZeroU32::new(5).unwrap());
    let manager =
        Manager::builder(settings).name("shop").config(world.access().config()).build().await?;
    let (cx, running) = context_of(manager).await;
    let (key, started) = (world.key("absent"), Instant::now());
    futures::future::try_join_all((0..15).map(|_| cx.get::<ConfigMap>(&key))).await?;
    assert!(started.elapsed() >= Duration::from_secs(1));

    let (metrics, host) = (running.metrics(), world.proxy.addr().to_string());
    let labels = [("code", "404"), ("method", "GET"), ("host", &*host)];
    assert_eq!(metrics.value("rest_client_requests_total", &labels), Some(15.0));
    for histogram in ["request", "rate_limiter"] {
        let count = format!("rest_client_{histogram}_duration_seconds_count");
        assert_eq!(metrics.value(&count, &[("verb", "GET"), ("host", &host)]), Some(15.0));
    }
    for request in world.proxy.seen(Match::any()) {
        assert!(request.headers["user-agent"].to_str()?.starts_with("shop/unknown ("));
    }
    Ok(())
}

#[tokio::test]
async fn a_users_own_client_works_with_short_watches_on_fresh_connections() -> Check {
    let world = World::new().await?.plain();
    let running = marker(&world, Manager::new(world.access().client()?));
    gets_marked(&world, "a").await?;
    let watch = &world.proxy.seen(Match::any().watches())[0];
    assert!(
        (15..=20).contains(&watch.param("timeoutSeconds").ok_or("no timeout")?.parse::<u64>()?)
    );
    assert_eq!(watch.headers["connection"], "close");
    assert!(watch.headers["user-agent"].to_str()?.starts_with("watchkeep/"));
    running.stop().await
}

#[tokio::test]
async fn kubes_own_retries_never_replay_a_create() -> Check {
    let world = World::new().await?;
    let mut config = world.access().config();
    config.default_retry = true;
    let own = Manager::new(config.clone().try_into()?);
    let built = Manager::builder(settings()).config(config).build().await?;
    for (name, manager) in [("own", own), ("built", built)] {
        let (cx, _running) = context_of(manager).await;
        world.proxy.add(Match::any().writes().times(1), Fault::AnswerAfter(Answer::status(503)));
        let error = cx.create(&world.draft::<ConfigMap>(name, json!({}))).await.unwrap_err();
        assert!(error.code() == Some(503) && error.is_ambiguous(), "{error}");
    }
    assert_eq!((world.writes(), world.list(CONFIG_MAP).await?.len()), (2, 2));
    Ok(())
}

#[tokio::test]
async fn a_users_own_registry_holds_their_metrics_and_ours() -> Check {
    let world = World::new().await?;
    let registry = Registry::new();
    registry.register(Box::new(IntCounter::new("orders_total", "Orders.")?))?;
    let build = || {
        Manager::builder(settings())
            .config(world.access().config())
            .registry(registry.clone())
            .build()
    };
    let running = Running::with(build().await?, Tally::new().sync(Controller::named("c")));
    let page = running.page("/metrics").await?.body;
    assert!(page.contains("\norders_total 0") && page.contains("\nworkqueue_adds_total{"));
    assert!(!page.contains("process_"));
    assert!(matches!(build().await, Err(SetupError::Metrics(_))));
    Ok(())
}
