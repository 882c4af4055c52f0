//! The path of one request through the proxy.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use http::{
    HeaderMap, Request, Response, Uri, Version,
    header::{
        ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING,
    },
    request::Parts,
};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    Answer, Fault, RECORDED_REQUESTS, Seen, Shared,
    answer::Chunks,
    framing::{Framing, PROTOBUF},
    tripwire::Fate,
};
use crate::{
    Error,
    error::{BoxError, describe},
};

/// Far more than the server takes, so that it is the one to refuse.
const LARGEST_REQUEST: usize = 64 << 20;

type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>, BoxError>>>;

impl Shared {
    pub(super) async fn handle(
        self: Arc<Self>,
        connection: usize,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, BoxError> {
        let at = Instant::now();
        let (mut head, body) = request.into_parts();
        let body = Limited::new(body, LARGEST_REQUEST).collect().await?.to_bytes();
        let mut headers = head.headers.clone();
        headers.remove(AUTHORIZATION);
        let seen = Seen {
            method: head.method.to_string(),
            path: head.uri.path().to_owned(),
            query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
            headers,
            body,
            http2: head.version == Version::HTTP_2,
            connection,
            at,
            code: None,
        };
        if self.is_plain.load(Ordering::Relaxed) {
            // A client that names a version may have no way back to pages, as kube's watcher has none.
            if seen.param("sendInitialEvents") == Some("true")
                && seen.param("resourceVersion").is_none()
            {
                return Ok(into_body(
                    Answer::status_saying(422, "the proxy serves no streaming lists").response(),
                ));
            }
            ask_for_plain_json(&mut head.headers);
        }
        let recorded = self.record(seen.clone());
        if let Some(wire) = self.tripwire.get()
            && let fate @ (Fate::Fatal | Fate::Lost) = wire.judge(&seen)
        {
            if fate == Fate::Fatal {
                self.forward(head, seen).await;
                wire.tripped.cancel();
            }
            // Until the sweep kills the sender.
            return std::future::pending().await;
        }
        let response = self.respond(head, seen).await;
        recorded.lock().code = Some(response.status().as_u16());
        Ok(into_body(response))
    }

    fn record(&self, seen: Seen) -> Arc<Mutex<Seen>> {
        let (entry, mut record) = (Arc::new(Mutex::new(seen)), self.seen.lock());
        if record.len() == RECORDED_REQUESTS {
            record.pop_front();
        }
        record.push_back(entry.clone());
        entry
    }

    async fn respond(&self, head: Parts, seen: Seen) -> Response<Chunks> {
        let Some(rule) = self.rules.for_request(&seen) else {
            return self.forward(head, seen).await;
        };
        match rule.fault() {
            Fault::Answer(answer) => return answer.response(),
            Fault::Delay(delay) => sleep(*delay).await,
            Fault::Hang => rule.removed().await,
            _ => {}
        }
        let response = self.forward(head, seen).await;
        match rule.fault() {
            Fault::AnswerAfter(answer) => answer.response(),
            Fault::Truncate(bytes) => response.map(|chunks| first_bytes(chunks, *bytes)),
            Fault::Stall(bytes) => {
                response.map(|chunks| first_bytes(chunks, *bytes).chain(stream::pending()).boxed())
            }
            _ => response,
        }
    }

    async fn forward(&self, mut head: Parts, seen: Seen) -> Response<Chunks> {
        head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        head.version = Version::HTTP_11;
        head.extensions.clear();
        for name in [CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING] {
            head.headers.remove(name);
        }
        let mut response =
            match self.upstream.send(Request::from_parts(head, seen.body.clone().into())).await {
                Ok(response) => {
                    response.map(|body| body.into_data_stream().map_err(BoxError::from).boxed())
                }
                Err(error) => {
                    return Answer::raw(
                        502,
                        "text/plain",
                        describe(&Error::transport("forwarding", error)),
                    )
                    .response();
                }
            };
        for name in [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING] {
            response.headers_mut().remove(name);
        }
        match Framing::of(response.headers()) {
            Some(framing) if seen.is_watch() && response.status().is_success() => {
                response.map(|chunks| self.watches.relay(seen, framing, chunks, self.rules.clone()))
            }
            _ => response,
        }
    }
}

fn into_body(response: Response<Chunks>) -> Response<Body> {
    response.map(|chunks| StreamBody::new(chunks.map_ok(Frame::data).boxed()))
}

/// A client that takes protobuf alone still gets that.
fn ask_for_plain_json(headers: &mut HeaderMap) {
    headers.remove(ACCEPT_ENCODING);
    let offered = headers.get(ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
    let others =
        Vec::from_iter(offered.split(',').filter(|media_type| !media_type.contains(PROTOBUF)))
            .join(",");
    if let Ok(accept) = others.parse()
        && !others.is_empty()
    {
        headers.insert(ACCEPT, accept);
    }
}

fn first_bytes(chunks: Chunks, limit: usize) -> Chunks {
    stream::try_unfold((chunks, limit), |(mut chunks, left)| async move {
        let next = if left == 0 { None } else { chunks.try_next().await? };
        Ok(next.map(|mut chunk| {
            chunk.truncate(left);
            let left = left - chunk.len();
            (chunk, (chunks, left))
        }))
    })
    .boxed()
}
