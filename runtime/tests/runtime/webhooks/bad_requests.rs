//! Requests that an API server would not send.

use std::sync::Arc;

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use watchkeep_testkit::{Check, DEADLINE, ensure, ensure_eq};

use super::{Rig, limit_size};

/// Sends the rest of a POST's head and whatever follows it, and returns the whole response.
async fn exchange(rig: &Rig, target: &str, rest: &str) -> Check<String> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(rig.stored("ca.crt").await?.as_bytes())?)?;
    #[allow(deprecated, reason = "ring is the only provider in the build")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let socket = TcpStream::connect(rig.installation.webhook_addr()).await?;
    let mut stream =
        TlsConnector::from(Arc::new(config)).connect(rig.host().try_into()?, socket).await?;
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
    let with_body = |body: &str| format!("content-length: {}\r\n\r\n{body}", body.len());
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
