use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use watchkeep_testkit::{DEADLINE, http_get};

use crate::{
    cluster_operator::fixtures::{self as cluster_operator, converged, damage},
    harness::Outcome,
};

/// All that the server says before it closes the connection, or resets it.
async fn until_closed(stream: &mut TcpStream) -> Outcome<String> {
    let mut reply = Vec::new();
    let _reset = timeout(DEADLINE, stream.read_to_end(&mut reply)).await?;
    Ok(String::from_utf8(reply)?)
}

#[tokio::test]
async fn slow_idle_and_oversized_requests_hold_up_no_probe_and_no_sync() -> Outcome {
    let stage = cluster_operator::stage().await?;
    let operator = cluster_operator::at(&stage, "1").start().await?;
    converged(&stage, "1").await;

    // More than the server keeps open: idle, stuck in the head, and stuck in a huge body.
    let openings =
        ["", "GET /healthz HT", "POST /healthz HTTP/1.1\r\ncontent-length: 9999999999\r\n\r\n"];
    let mut stuck = Vec::new();
    for opening in openings.iter().cycle().take(240) {
        let mut stream = TcpStream::connect(operator.probes).await?;
        stream.write_all(opening.as_bytes()).await?;
        stuck.push(stream);
    }
    let mut oversized = TcpStream::connect(operator.probes).await?;
    let head = format!("GET /healthz HTTP/1.1\r\nx: {}\r\n\r\n", "x".repeat(1 << 20));
    let _may_be_cut_short = oversized.write_all(head.as_bytes()).await;
    assert!(!until_closed(&mut oversized).await?.contains("200 OK"));

    for path in ["/healthz", "/readyz"] {
        assert_eq!(http_get(operator.probes, path).await?.code, 200);
    }
    damage(&stage).await?;
    converged(&stage, "1").await;
    for stream in &mut stuck {
        assert!(!until_closed(stream).await?.contains("200 OK"));
    }
    Ok(())
}

#[tokio::test]
async fn each_address_serves_only_its_own_pages() -> Outcome {
    let stage = cluster_operator::stage().await?;
    let operator = cluster_operator::at(&stage, "1").start().await?;
    let pages = [
        (operator.metrics, "/metrics"),
        (operator.probes, "/readyz"),
        (operator.debug, "/debug/queues"),
    ];
    for (address, own) in pages {
        for (_, path) in pages {
            let expected = if path == own { 200 } else { 404 };
            assert_eq!(http_get(address, path).await?.code, expected, "{path} beside {own}");
        }
    }
    Ok(())
}
