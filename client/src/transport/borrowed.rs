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
use kube::client::Body;
use tokio::time::timeout;
use tower::{BoxError, service_fn};

use super::{body::holding, resend::resending};
use crate::{
    ApiError,
    service::{self, Service, is_watch},
};

struct Borrowed {
    client: kube::Client,
    echo: kube::Client,
    /// How many connections our calls may have left in the pool, where nothing pings them.
    idle: AtomicUsize,
    /// How long a watch may take to open before more attempts are made.
    open_timeout: Duration,
}

/// Counts a call's connection as idle once its reply has been dealt with.
struct InUse(Arc<Borrowed>);

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.idle.fetch_add(1, Relaxed);
    }
}

pub(crate) fn borrow(client: kube::Client, silence: Duration) -> Service {
    let echo =
        |request: Request<Body>| ready(Ok::<_, BoxError>(Response::new(request.into_body())));
    let (echo, open_timeout) = (kube::Client::new(service_fn(echo), ""), silence.mul_f64(0.02));
    let borrowed = Arc::new(Borrowed { client, echo, idle: AtomicUsize::new(0), open_timeout });
    Service::new(service_fn(move |request| borrowed.clone().send(request)))
}

impl Borrowed {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<service::Response, ApiError> {
        let (head, body) = request.into_parts();
        let may_reuse =
            self.idle.fetch_update(Relaxed, Relaxed, |idle| idle.checked_sub(1)).is_ok();
        let in_use = (!is_watch(&head.uri)).then(|| InUse(self.clone()));
        let response = match in_use.is_none() && may_reuse {
            true => self.open_watch(head).await?,
            false => self.send_without_retries(head, body).await?,
        };
        Ok(holding(response, in_use))
    }

    /// A watch that does not open promptly may be on an idle connection that has gone silent. kube cannot be
    /// asked for a new connection, so this sends one request more than there are idle ones.
    async fn open_watch(&self, head: Parts) -> kube::Result<Response<Body>> {
        let attempt = || Box::pin(self.send_without_retries(head.clone(), Body::empty()));
        let mut first = attempt();
        if let Ok(reply) = timeout(self.open_timeout, &mut first).await {
            return reply;
        }
        let others = (0..=self.idle.swap(0, Relaxed)).map(|_| attempt());
        select_all(others.chain([first])).await.0
    }

    /// kube's retries are on by default, cannot be turned off on a finished client, and would replay a create. They spare
    /// a request whose body is a stream. kube makes such bodies only for responses, so `echo` turns the body into one.
    async fn send_without_retries(&self, head: Parts, body: Body) -> kube::Result<Response<Body>> {
        let send = |request: Request<Body>| async {
            let (head, body) = request.into_parts();
            let stream = self.echo.send(Request::new(body)).await?.into_body();
            self.client.send(Request::from_parts(head, stream)).await
        };
        resending(Request::from_parts(head, body), send).await
    }
}
