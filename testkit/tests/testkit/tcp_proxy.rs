use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::json;
use watchkeep_testkit::{NewConnections, TcpProxy, ensure, ensure_eq, eventually};

use crate::{Outcome, POOL, Watch, config_map, is_stuck};

#[tokio::test]
async fn refusing_spares_open_connections_and_cutting_ends_them() -> Outcome {
    let plane = POOL.shared().await?;
    let namespace = plane.fresh_namespace().await?;
    let proxy = TcpProxy::start(plane.addr()).await?;
    let client = plane.access().via(&proxy).client()?;
    let mut watch = Watch::open(&client, &namespace).await?;

    let before = (proxy.open_connections(), proxy.total_connections());
    proxy.refuse();
    assert!(plane.access().via(&proxy).client()?.apiserver_version().await.is_err());
    plane.create(&config_map(&namespace, "a")).await?;
    assert_eq!(watch.next().await?.as_deref(), Some("a"));
    assert_eq!((proxy.open_connections(), proxy.total_connections()), (before.0, before.1 + 1));

    proxy.cut();
    plane.create(&config_map(&namespace, "b")).await?;
    assert_eq!(watch.next().await.ok().flatten(), None);
    proxy.heal();
    client.apiserver_version().await?;

    drop(proxy);
    eventually("the proxy is gone", async || {
        ensure!(client.apiserver_version().await.is_err());
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn silence_holds_data_back_and_closes_nothing() -> Outcome {
    let plane = POOL.shared().await?;
    let namespace = plane.fresh_namespace().await?;
    let proxy = TcpProxy::start(plane.addr()).await?;
    let access = plane.access().via(&proxy);
    let mut watch = Watch::open(&access.client()?, &namespace).await?;

    proxy.silence(NewConnections::Work);
    plane.create(&config_map(&namespace, "a")).await?;
    assert!(is_stuck(watch.next()).await);
    access.client()?.apiserver_version().await?;

    proxy.silence(NewConnections::Silent);
    assert!(is_stuck(access.client()?.apiserver_version()).await);
    proxy.heal();
    assert_eq!(watch.next().await?.as_deref(), Some("a"));

    proxy.silence(NewConnections::Work);
    drop(watch);
    eventually("connections that clients gave up are closed", async || {
        ensure_eq!(proxy.open_connections(), 0);
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_list_goes_silent_midway_and_a_delay_slows_both_directions() -> Outcome {
    let plane = POOL.shared().await?;
    let namespace = plane.fresh_namespace().await?;
    let mut large = config_map(&namespace, "large");
    large["data"] = json!({"x": "x".repeat(500_000)});
    plane.create(&large).await?;
    let proxy = TcpProxy::start(plane.addr()).await?;
    let client = plane.access().via(&proxy).client()?;

    proxy.silence_after(100_000, NewConnections::Work);
    client.apiserver_version().await?;
    assert!(!proxy.has_gone_silent());
    let api = Api::<ConfigMap>::namespaced(client.clone(), &namespace);
    let mut list = tokio::spawn(async move { api.list(&Default::default()).await });
    eventually("the silence begins", async || {
        ensure!(proxy.has_gone_silent());
        Ok(())
    })
    .await;
    assert!(is_stuck(&mut list).await);
    proxy.heal();
    assert_eq!(json!(list.await??.items[0].data), large["data"]);

    proxy.delay(Duration::from_millis(100));
    let started = Instant::now();
    client.apiserver_version().await?;
    assert!(started.elapsed() >= Duration::from_millis(200));
    Ok(())
}
