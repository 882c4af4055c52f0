//! What `Api::exec`, `attach` and `portforward` send, written out so that kube's `ws` feature is not needed.

use http::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use watchkeep_client::{Client, Limits};
use watchkeep_testkit::Check;

use super::{Mock, connect, proxies::Proxy, read_head};
use crate::support::{World, context_of, manager_on, settings};

fn upgrade(path: &str) -> Check<Request<Body>> {
    let request = Request::get(path)
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", "MDEyMzQ1Njc4OWFiY2RlZg==")
        .header("sec-websocket-protocol", "v5.channel.k8s.io, v4.channel.k8s.io");
    Ok(request.body(Body::empty())?)
}

#[tokio::test]
async fn an_upgraded_connection_carries_bytes_both_ways() -> Check {
    let server = Mock::tls(async |mut stream| {
        if read_head(&mut stream).await?.contains("upgrade: websocket") {
            let head =
                "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket";
            stream.write_all(format!("{head}\r\n\r\n$ ").as_bytes()).await?;
            let (mut from, mut to) = tokio::io::split(stream);
            tokio::io::copy(&mut from, &mut to).await?;
        }
        Ok(())
    })
    .await?;
    let proxy = Proxy::start("http", server.addr, None).await?;
    let clients = [
        connect(server.config()?)?,
        connect(proxy.before(server.config()?, "")?)?,
        Client::builder(Limits::default()).borrow(server.config()?.try_into()?),
    ];
    for client in clients {
        let response = client.to_kube().send(upgrade("/exec")?).await?;
        assert_eq!(response.status(), StatusCode::SWITCHING_PROTOCOLS);
        let mut stream = TokioIo::new(hyper::upgrade::on(response).await?);
        stream.write_all(b"date").await?;
        let mut echo = [0; 6];
        stream.read_exact(&mut echo).await?;
        assert_eq!(&echo, b"$ date");
    }
    assert_eq!(proxy.targets.len(), 1);
    Ok(())
}

#[tokio::test]
async fn the_server_takes_exec_attach_and_portforward_for_upgrades() -> Check {
    let world = World::new().await?;
    // The server checks for an upgrade only once it has found the Pod's node. This kubelet hangs up.
    let kubelet = Mock::plain(async |_| Ok(())).await?;
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.addr.port()}},
    });
    let (name, metadata) = (&world.namespace, json!({"name": world.namespace}));
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status});
    world.plane.create(&node).await?;
    world.create(("v1", "ServiceAccount"), "own", json!({})).await?;
    let containers = json!([{"name": "c", "image": "none"}]);
    let spec = json!({"nodeName": name, "serviceAccountName": "own", "containers": containers});
    world.create(("v1", "Pod"), "p", json!({"spec": spec})).await?;

    let (cx, _running) = context_of(manager_on(world.plane.access(), settings()).await?).await;
    for action in ["exec?command=date&stdout=true", "attach?stdout=true", "portforward?ports=80"] {
        // An HTTP/2 connection is there for the taking.
        cx.server_version().await?;
        let request = upgrade(&format!("/api/v1/namespaces/{name}/pods/p/{action}"))?;
        let response = cx.cluster().client().send(request).await?;
        // The server either accepts the WebSocket itself, or first dials the kubelet.
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let body = response.into_body().collect_bytes().await?;
            let body = String::from_utf8_lossy(&body);
            assert!(body.contains("error dialing backend"), "{action}: {body}");
        }
    }
    world.plane.delete(("v1", "Node"), name).await?;
    Ok(())
}
