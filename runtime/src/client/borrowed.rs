//! Makes up for what cannot be configured on a user's finished client: its retries and its pool.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::select_all;
use http::{Request, Response, request::Parts};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use kube::client::Body;
use tokio::time::timeout;
use tower::{BoxError, service_fn};
use watchkeep_informer::internal::is_watch;

struct Borrowed {
    client: kube::Client,
    echo: kube::Client,
    /// How many connections our calls may have left in the pool, where nothing pings them.
    idle: AtomicUsize,
    /// Half of what the silence timeout leaves for replacing a watch.
    hesitation: Duration,
}

/// Counts a call's connection as idle once its reply has been dealt with.
struct InUse(Arc<Borrowed>);

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.idle.fetch_add(1, Relaxed);
    }
}

pub(super) fn wrap(client: kube::Client, silence: Duration) -> kube::Client {
    let namespace = client.default_namespace().to_owned();
    let echo =
        |request: Request<Body>| ready(Ok::<_, BoxError>(Response::new(request.into_body())));
    let echo = kube::Client::new(service_fn(echo), &namespace);
    let hesitation = silence.mul_f64(0.02);
    let borrowed = Arc::new(Borrowed { client, echo, idle: AtomicUsize::new(0), hesitation });
    kube::Client::new(service_fn(move |request| borrowed.clone().send(request)), namespace)
}

impl Borrowed {
    async fn send(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> kube::Result<Response<UnsyncBoxBody<bytes::Bytes, kube::Error>>> {
        let (head, body) = request.into_parts();
        let may_reuse =
            self.idle.fetch_update(Relaxed, Relaxed, |idle| idle.checked_sub(1)).is_ok();
        let in_use = (!is_watch(&head.uri)).then(|| InUse(self.clone()));
        let response = match in_use.is_none() && may_reuse {
            true => self.open_watch(head).await?,
            false => self.send_once(head, body).await?,
        };
        let keep_in_use = move |frame| {
            let _ = &in_use;
            frame
        };
        Ok(response.map(|body| body.map_frame(keep_in_use).boxed_unsync()))
    }

    /// A watch that does not open promptly may be on an idle connection that has gone silent. There is no
    /// asking for a new one, but one request more than the pool holds must get one.
    async fn open_watch(&self, head: Parts) -> kube::Result<Response<Body>> {
        let attempt = || Box::pin(self.send_once(head.clone(), Body::empty()));
        let mut first = attempt();
        if let Ok(reply) = timeout(self.hesitation, &mut first).await {
            return reply;
        }
        let others = (0..=self.idle.swap(0, Relaxed)).map(|_| attempt());
        select_all(others.chain([first])).await.0
    }

    /// kube's retries, on by default, would replay a create. They spare a request whose body is a stream,
    /// and the only such bodies that kube hands out are those of responses: hence the echo.
    async fn send_once(&self, head: Parts, body: Body) -> kube::Result<Response<Body>> {
        let stream = self.echo.send(Request::new(body)).await?.into_body();
        self.client.send(Request::from_parts(head, stream)).await
    }
}
