use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};
use watchkeep_testkit::{Error, Metrics, free_addr, http_get};

use crate::{Outcome, POOL};

#[test]
fn series_are_found_by_name_and_some_labels() -> Outcome {
    let metrics = Metrics::parse(
        r#"# HELP depth How deep.
depth{name="a",lane="0"} 2
depth{name="a",lane="-100",} 3 1700000000
depth{name="} \"b\",\n\\"} +Inf
depth_total 1e3
"#,
    )?;
    assert_eq!(metrics.value("depth", &[("lane", "0")]), Some(2.0));
    assert_eq!(metrics.value("depth", &[("name", "a")]), None);
    assert_eq!(metrics.sum("depth", &[("name", "a")]), 5.0);
    assert_eq!(
        metrics.value("depth", &[("name", "} \"b\",\n\\"), ("lane", "")]),
        Some(f64::INFINITY)
    );
    assert_eq!(metrics.value("depth_total", &[]), Some(1000.0));
    assert_eq!((metrics.count("depth", &[]), metrics.total_series()), (3, 4));
    for bad in ["<html>", "depth{name=\"a} 1", "depth many"] {
        assert!(Metrics::parse(bad).is_err(), "{bad}");
    }
    Ok(())
}

#[tokio::test]
async fn the_api_servers_own_page_is_understood() -> Outcome {
    let page = POOL.shared().await?.raw("GET", "/metrics", "").await?;
    assert!(Metrics::parse(&page.body)?.sum("apiserver_request_total", &[("verb", "POST")]) > 0.0);
    Ok(())
}

#[tokio::test]
async fn a_failing_page_is_a_reply_but_no_scrape() -> Outcome {
    let listener = TcpListener::bind(free_addr()?).await?;
    let addr = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
            stream.write_all(b"HTTP/1.0 503 Service Unavailable\r\n\r\nnot synced").await.unwrap();
        }
    });
    let reply = http_get(addr, "/readyz").await?;
    assert_eq!((reply.code, reply.body.as_str()), (503, "not synced"));
    assert!(matches!(Metrics::scrape(addr).await, Err(Error::Refused { code: 503, .. })));
    Ok(())
}
