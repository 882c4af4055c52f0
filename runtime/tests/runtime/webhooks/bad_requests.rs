//! Requests that an API server would not send.

use std::sync::Arc;

use futures::future::try_join_all;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use watchkeep::webhook::Webhook;
use watchkeep_testkit::{Check, DEADLINE, ensure, ensure_eq};

use super::{Rig, limit_size};
use crate::support::{GADGET, Gadget, Tally};

async fn connector(rig: &Rig) -> Check<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(rig.stored("ca.crt").await?.as_bytes())?)?;
    #[allow(deprecated, reason = "ring is the only provider in the build")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    Ok(Arc::new(config).into())
}

async fn connect(rig: &Rig, connector: &TlsConnector) -> Check<TlsStream<TcpStream>> {
    let socket = TcpStream::connect(rig.installation.webhook_addr()).await?;
    socket.set_nodelay(true)?;
    Ok(connector.connect(rig.host().try_into()?, socket).await?)
}

fn with_body(body: &str) -> String {
    format!("content-length: {}\r\n\r\n{body}", body.len())
}

/// A review of the create of a Gadget. `more` is further fields of the request.
fn review(spec: &str, more: &str) -> String {
    let kind = r#"{"group": "tests.example.com", "version": "v1", "kind": "Gadget"}"#;
    let object = format!(r#"{{"metadata": {{}}, "spec": {spec}}}"#);
    with_body(&format!(
        r#"{{"request": {{"uid": "a", "kind": {kind}, "operation": "CREATE", "object": {object}{more}}}}}"#
    ))
}

/// Has one review allowed, and leaves the connection open.
async fn ask(stream: &mut TlsStream<TcpStream>) -> Check {
    let request = format!("POST /validate/size HTTP/1.1\r\nhost: a\r\n{}", review("{}", ""));
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;
    let mut response = Vec::new();
    while !response.ends_with(b"}}") {
        ensure!(timeout(DEADLINE, stream.read_buf(&mut response)).await?? > 0, "it was closed");
    }
    ensure!(String::from_utf8(response)?.contains(r#""allowed":true"#));
    Ok(())
}

/// Sends the rest of a POST's head and whatever follows it, and returns the whole response.
async fn exchange(rig: &Rig, target: &str, rest: &str) -> Check<String> {
    let mut stream = connect(rig, &connector(rig).await?).await?;
    let request = format!("POST {target} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n{rest}");
    // The server may answer and close before all is sent.
    let _ = stream.write_all(request.as_bytes()).await.and(stream.flush().await);
    let mut response = Vec::new();
    let _ = timeout(DEADLINE, stream.read_to_end(&mut response)).await?;
    Ok(String::from_utf8(response)?)
}

#[tokio::test]
async fn a_large_slow_or_malformed_body_fails_that_request_alone() -> Check {
    let rig = Rig::new(limit_size).await?;
    let replica = rig.replica().await?;
    let chunk = "x".repeat((7 << 20) + 1);
    let cases = [
        ("content-length: 7340033\r\n\r\n".into(), "413", "limit of 7 MiB"),
        (
            format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n{chunk}", chunk.len()),
            "413",
            "limit of 7 MiB",
        ),
        ("content-length: 100\r\n\r\n{".into(), "408", "did not arrive within 4.5s"),
        (with_body(r#"{"request": "hunter2"}"#), "400", "line 1, column"),
        (with_body(&"[".repeat(100_000)), "400", "no review"),
    ];
    rig.installation
        .run(async {
            for (at, (rest, code, cause)) in cases.iter().enumerate() {
                let name = format!("fine-{at}");
                let (response, fine) = tokio::join!(
                    exchange(&rig, "/validate/size?timeout=5s", rest),
                    rig.gadget(&name, 1)
                );
                let response = fine.and(response)?;
                ensure!(
                    response.starts_with(&format!("HTTP/1.1 {code}")) && response.contains(cause),
                    "{response}"
                );
                ensure!(!response.contains("hunter2"));
            }
            Ok(())
        })
        .await?;
    ensure_eq!(
        replica.metrics().sum("controller_runtime_webhook_requests_total", &[("code", "413")]),
        2.0
    );
    Ok(())
}

#[tokio::test]
async fn idle_connections_neither_lock_the_api_server_out_nor_close_its_own() -> Check {
    let rig = Rig::new(limit_size).await?;
    let _replica = rig.replica().await?;
    rig.installation
        .run(async {
            rig.gadget("before", 1).await?;
            let mut idle = Vec::new();
            for _ in 0..520 {
                idle.push(TcpStream::connect(rig.installation.webhook_addr()).await?);
            }
            ensure_eq!(timeout(DEADLINE, idle[0].read(&mut [0])).await?.unwrap_or(0), 0);
            ensure!(exchange(&rig, "/other", "\r\n").await?.starts_with("HTTP/1.1 404"));
            rig.gadget("after", 1).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn idle_connections_that_have_had_an_answer_close_neither_new_nor_busy_ones() -> Check {
    let rig = Rig::new(limit_size).await?;
    let _replica = rig.replica().await?;
    rig.installation
        .run(async {
            let (connector, mut idle) = (connector(&rig).await?, Vec::new());
            let mut oldest = connect(&rig, &connector).await?;
            for count in 0..520 {
                if count % 100 == 0 {
                    ask(&mut oldest).await?;
                }
                idle.push(connect(&rig, &connector).await?);
                ask(&mut idle[count]).await?;
            }
            // In a burst the API server opens many connections before any has had an answer.
            for mut new in try_join_all((0..20).map(|_| connect(&rig, &connector))).await? {
                ask(&mut new).await?;
            }
            ask(&mut oldest).await?;
            let names = Vec::from_iter((0..10).map(|number| format!("burst-{number}")));
            try_join_all(names.iter().map(|name| rig.gadget(name, 1))).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_body_that_would_expand_beyond_the_memory_is_refused_undecoded() -> Check {
    let called = Tally::new();
    let noted = called.clone();
    let rig = Rig::new(move |manager| {
        let noted = noted.clone();
        manager.add_webhook(Webhook::mutating("grow", async move |mut gadget: Gadget, _| {
            noted.push(gadget.spec.parts.len());
            gadget.spec.size += 1;
            Ok(gadget)
        }));
    })
    .await?;
    let _replica = rig.replica().await?;
    let many = |item: &str| vec![item; (69 << 20) / 10 / (item.len() + 1)].join(",");
    let bodies = [
        review(&format!(r#"{{"extra": [{}]}}"#, many(r#"{"a":0}"#)), ""),
        review(&format!(r#"{{"extra": [{}]}}"#, many("[0]")), ""),
        review("{}", &format!(r#", "userInfo": {{"groups": [{}]}}"#, many(r#""""#))),
    ];
    rig.installation
        .run(async {
            for body in bodies {
                let response = exchange(&rig, "/mutate/grow?timeout=30s", &body).await?;
                ensure!(response.contains(r#""allowed":false"#), "{response:.300}");
                ensure!(response.contains("MiB of memory"), "{response:.300}");
            }
            ensure_eq!(called.len(), 0);
            let part = |number| json!({"name": format!("part-{number}"), "count": 1});
            let large = json!({"spec": {"parts": Value::from_iter((0..10_000).map(part))}});
            rig.world.create(GADGET, "large", large).await?;
            rig.world.patch(GADGET, "large", json!({"spec": {"size": 5}})).await?;
            ensure_eq!(called.all(), [10_000; 2]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_conversion_decodes_one_object_at_a_time_and_none_that_would_expand_too_far() -> Check {
    let rig = Rig::new(super::versions::wire).await?;
    let replica = rig.replica().await?;
    replica.ready().await;
    let convert = async |objects: String| {
        let wanted = r#""desiredAPIVersion": "versions.example.com/v2""#;
        let body = format!(r#"{{"request": {{"uid": "a", {wanted}, "objects": [{objects}]}}}}"#);
        exchange(&rig, "/convert/farms.versions.example.com", &with_body(&body)).await
    };
    let farm = |maps| {
        let extra = vec![r#"{"a":0}"#; maps].join(",");
        format!(r#"{{"apiVersion": "versions.example.com/v2", "extra": [{extra}]}}"#)
    };
    let list = convert(vec![farm(10_000); 10].join(" , ")).await?;
    ensure!(list.contains("Success") && list.matches("extra").count() == 10, "{list:.300}");
    let large = convert(farm(100_000)).await?;
    ensure!(large.contains("MiB of memory"), "{large:.300}");
    Ok(())
}
