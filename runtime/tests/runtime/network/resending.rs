//! GOAWAY and REFUSED_STREAM.

use std::io;

use futures::{StreamExt, stream};
use http::Request;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use watchkeep_testkit::{Check, ControlPlane, TcpProxy};

use super::{Mock, connect};
use crate::support::{CONFIG_MAP, Tally, World};

// From RFC 9113: frame types, flags and error codes.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const NO_ERROR: u32 = 0;
const INTERNAL_ERROR: u32 = 2;
const REFUSED_STREAM: u32 = 7;
/// `:status: 200` in HPACK.
const OK: u8 = 0x88;

#[derive(Clone, Copy, Debug)]
enum Reaction {
    Reset(u32),
    GoAwayBefore(u32),
    GoAwayAfter(u32),
    HangUp,
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Notes each request's body, and reacts to the first `times` of them. It answers the rest.
async fn serve(
    mut connection: impl AsyncRead + AsyncWrite + Unpin,
    (reaction, times): (Reaction, usize),
    bodies: Tally<Vec<u8>>,
) -> io::Result<()> {
    connection.read_exact(&mut [0; 24]).await?;
    connection.write_all(&frame(SETTINGS, 0, 0, &[])).await?;
    loop {
        let [length @ .., kind] = connection.read_u32().await?.to_be_bytes();
        let (_flags, id) = (connection.read_u8().await?, connection.read_u32().await?);
        let mut payload = vec![0; u16::from_be_bytes([length[1], length[2]]).into()];
        connection.read_exact(&mut payload).await?;
        if kind != DATA {
            continue;
        }
        let go_away =
            |last: u32, code| frame(GOAWAY, 0, 0, &[last, code].map(u32::to_be_bytes).concat());
        let reaction = (bodies.push(payload) <= times).then_some(reaction);
        let reply = match reaction {
            None => frame(HEADERS, END_STREAM | END_HEADERS, id, &[OK]),
            Some(Reaction::Reset(code)) => frame(RST_STREAM, 0, id, &code.to_be_bytes()),
            Some(Reaction::GoAwayBefore(code)) => go_away(id.saturating_sub(2), code),
            Some(Reaction::GoAwayAfter(code)) => go_away(id, code),
            Some(Reaction::HangUp) => Vec::new(),
        };
        connection.write_all(&reply).await?;
        if let Some(Reaction::GoAwayAfter(_) | Reaction::HangUp) = reaction {
            return connection.shutdown().await;
        }
    }
}

/// Whether a POST succeeds, and how often it arrives.
async fn post(reaction: Reaction, times: usize) -> Check<(bool, usize)> {
    let bodies = Tally::new();
    let noted = bodies.clone();
    let server = Mock::tls(move |stream| serve(stream, (reaction, times), noted.clone())).await?;
    let request = Request::post("/things").body(b"thing".to_vec())?;
    let result = connect(server.config()?)?.to_kube().request_text(request).await;
    assert!(bodies.all().iter().all(|body| body == b"thing"), "{:?}", bodies.all());
    Ok((result.is_ok(), bodies.len()))
}

#[tokio::test]
async fn a_request_that_the_server_did_not_process_is_sent_again() -> Check {
    use Reaction::*;
    for reaction in [Reset(REFUSED_STREAM), GoAwayBefore(NO_ERROR), GoAwayBefore(INTERNAL_ERROR)] {
        assert_eq!(post(reaction, 3).await?, (true, 4), "{reaction:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_request_that_the_server_may_have_processed_is_not_sent_again() -> Check {
    use Reaction::*;
    let go_aways = [NO_ERROR, INTERNAL_ERROR, REFUSED_STREAM].map(GoAwayAfter);
    for reaction in [Reset(INTERNAL_ERROR), Reset(NO_ERROR), HangUp].into_iter().chain(go_aways) {
        assert_eq!(post(reaction, 1).await?, (false, 1), "{reaction:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_request_that_is_always_refused_fails_after_ten_attempts() -> Check {
    assert_eq!(post(Reaction::Reset(REFUSED_STREAM), usize::MAX).await?, (false, 10));
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn with_goaway_chance_no_call_fails_and_no_create_is_doubled() -> Check {
    const CREATES: usize = 1250;
    let plane = ControlPlane::builder().flag("--goaway-chance=0.02").start().await?;
    let (link, world) = (TcpProxy::start(plane.addr()).await?, World::on(plane).await?);
    let client = connect(world.plane.access().via(&link).config())?.to_kube();
    let maps = Api::<ConfigMap>::namespaced(client, &world.namespace);
    // With a generated name, a create that is processed twice leaves two objects.
    let draft = serde_json::from_value(json!({"metadata": {"generateName": "m-"}}))?;
    let create_and_get = async |_| {
        let created = maps.create(&Default::default(), &draft).await?;
        maps.get(&created.metadata.name.unwrap_or_default()).await
    };
    let results = stream::iter(0..CREATES).map(create_and_get).buffer_unordered(16);
    let failures: Vec<_> = results.filter_map(async |result| result.err()).collect().await;
    assert_eq!(failures.len(), 0, "the first: {}", failures[0]);
    assert_eq!(world.list(CONFIG_MAP).await?.len(), CREATES);
    assert!(link.total_connections() > 10, "the server sent too few GOAWAYs");
    Ok(())
}
