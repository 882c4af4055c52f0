//! Sends requests with the current credentials, and renews those when they are due or refused.

use std::{
    sync::{
        Arc, Once, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::StreamExt;
use http::{StatusCode, header};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{
    credentials::{Credentials, Issued, REREAD_INTERVAL, Source},
    tls::Identity,
};
use crate::{
    ApiError, ConfigError,
    service::{Request, Response, Service, is_watch},
};

/// The pause after a renewal that did not help. It doubles each time.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Makes new connections, which present this client certificate.
type Open = Box<dyn Fn(Option<&Identity>) -> Result<Service, String> + Send + Sync>;

pub(super) struct Authenticator {
    source: Source,
    open: Open,
    /// How long a request waits for a renewal, which goes on without it.
    renewal_timeout: Duration,
    state: Mutex<State>,
    /// Whether the server has accepted a request since the last renewal.
    was_accepted: AtomicBool,
    rereading: Once,
}

struct State {
    session: Session,
    renew_at: Option<Instant>,
    expires_at: Option<Instant>,
    /// Why the last renewal failed.
    failure: Option<ApiError>,
    /// The last renewal, which is under way until this is cancelled.
    renewal: Option<CancellationToken>,
    pause: Duration,
    paused_until: Instant,
}

/// Credentials, and the connections that present their certificate.
#[derive(Clone)]
struct Session {
    credentials: Credentials,
    connections: Service,
    replaced: CancellationToken,
}

impl Authenticator {
    pub fn new(
        source: Source,
        open: Open,
        renewal_timeout: Duration,
    ) -> Result<Arc<Self>, ConfigError> {
        let Issued { credentials, renew_in, .. } =
            source.at_start().map_err(ConfigError::unusable)?;
        let connections = open(credentials.identity.as_ref()).map_err(ConfigError::Kubeconfig)?;
        let now = Instant::now();
        // A plugin first runs for the first request.
        let expires_at = source.has_plugin().then_some(now);
        let state = Mutex::new(State {
            session: Session { credentials, connections, replaced: CancellationToken::new() },
            renew_at: expires_at.or(renew_in.map(|wait| now + wait)),
            expires_at,
            failure: None,
            renewal: None,
            pause: Duration::ZERO,
            paused_until: now,
        });
        let (was_accepted, rereading) = (AtomicBool::new(false), Once::new());
        Ok(Arc::new(Self { source, open, renewal_timeout, state, was_accepted, rereading }))
    }

    pub async fn send(self: Arc<Self>, request: Request) -> Result<Response, ApiError> {
        if self.source.has_certificate_files() {
            self.rereading.call_once(|| drop(tokio::spawn(reread(Arc::downgrade(&self)))));
        }
        let session = self.session().await?;
        if !self.source.can_change() {
            return session.send(request).await;
        }
        let (head, body) = request.into_parts();
        let copy = body.try_clone().map(|body| Request::from_parts(head.clone(), body));
        let used = session.credentials.clone();
        let mut response = session.send(Request::from_parts(head, body)).await?;
        // The server does nothing for a request that it cannot authenticate, so any verb may be repeated.
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(session) = self.instead_of(&used).await?
            && let Some(copy) = copy
        {
            response = session.send(copy).await?;
        }
        if response.status() != StatusCode::UNAUTHORIZED {
            self.was_accepted.store(true, Relaxed);
        }
        Ok(response)
    }

    async fn session(self: &Arc<Self>) -> Result<Session, ApiError> {
        let renewal = {
            let (mut state, now) = (self.state.lock(), Instant::now());
            if state.renew_at.is_none_or(|at| now < at) {
                return Ok(state.session.clone());
            }
            let renewal = self.renew(&mut state, false);
            if !state.has_expired() {
                return Ok(state.session.clone());
            }
            renewal
        };
        self.wait_for(renewal).await?;
        self.state.lock().outcome()
    }

    /// A session with other credentials than those that the server has refused, if there is one.
    async fn instead_of(self: &Arc<Self>, used: &Credentials) -> Result<Option<Session>, ApiError> {
        let renewal = {
            let mut state = self.state.lock();
            if state.session.credentials != *used {
                return Ok(Some(state.session.clone()));
            }
            self.renew(&mut state, true)
        };
        self.wait_for(renewal).await?;
        Ok(Some(self.state.lock().outcome()?).filter(|session| session.credentials != *used))
    }

    async fn wait_for(&self, renewal: Option<CancellationToken>) -> Result<(), ApiError> {
        let Some(renewal) = renewal else { return Ok(()) };
        timeout(self.renewal_timeout, renewal.cancelled()).await.map_err(|_| {
            let origin = if self.source.has_plugin() { "plugin" } else { "file" };
            let waited = self.renewal_timeout;
            ApiError::no_credentials(format!("the credential {origin} gave nothing in {waited:?}"))
        })
    }

    /// Joins the renewal that is under way, or starts one unless it is too soon.
    fn renew(self: &Arc<Self>, state: &mut State, refused: bool) -> Option<CancellationToken> {
        if let Some(renewal) = state.renewal.as_ref().filter(|renewal| !renewal.is_cancelled()) {
            return Some(renewal.clone());
        }
        let did_help = self.was_accepted.swap(false, Relaxed) && state.failure.is_none();
        if did_help || (!refused && state.failure.is_none()) {
            (state.pause, state.paused_until) = (Duration::ZERO, Instant::now());
        }
        // A file is cheap enough to read after every refusal.
        if Instant::now() < state.paused_until && (self.source.has_plugin() || !refused) {
            return None;
        }
        let renewal = state.renewal.insert(CancellationToken::new()).clone();
        let (this, finished) = (self.clone(), renewal.clone().drop_guard());
        // In a task of its own, so that it outlasts a request that gives up.
        tokio::spawn(async move {
            let issued = this.source.fetch().await;
            this.finish(issued, refused);
            drop(finished);
        });
        Some(renewal)
    }

    fn finish(&self, issued: Result<Issued, String>, refused: bool) {
        let mut state = self.state.lock();
        let problem = issued.and_then(|issued| self.adopt(&mut state, issued)).err();
        if refused || problem.is_some() {
            state.pause = (state.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            state.paused_until = Instant::now() + state.pause;
        }
        if let Some(problem) = &problem {
            tracing::warn!(cause = %problem, "cannot renew the credentials");
        }
        state.failure = problem.map(ApiError::no_credentials);
    }

    fn adopt(&self, state: &mut State, issued: Issued) -> Result<(), String> {
        let (session, identity) = (&mut state.session, &issued.credentials.identity);
        if session.credentials.identity != *identity {
            session.connections = (self.open)(identity.as_ref())?;
            std::mem::take(&mut session.replaced).cancel();
            if session.credentials.identity.is_some() {
                tracing::info!("the client certificate changed; replacing the connections");
            }
        }
        session.credentials = issued.credentials;
        let at = |wait: Option<Duration>| Instant::now().checked_add(wait?);
        (state.renew_at, state.expires_at) = (at(issued.renew_in), at(issued.expires_in));
        Ok(())
    }
}

/// Notices a new certificate even while no request is made, as open watches use the old one.
async fn reread(authenticator: Weak<Authenticator>) {
    loop {
        sleep(REREAD_INTERVAL).await;
        let Some(authenticator) = authenticator.upgrade() else { return };
        authenticator.renew(&mut authenticator.state.lock(), false);
    }
}

impl State {
    fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= Instant::now())
    }

    /// How the last renewal went.
    fn outcome(&self) -> Result<Session, ApiError> {
        self.failure.clone().map_or_else(|| Ok(self.session.clone()), Err)
    }
}

impl Session {
    async fn send(self, mut request: Request) -> Result<Response, ApiError> {
        if let Some(authorization) = self.credentials.authorization {
            request.headers_mut().insert(header::AUTHORIZATION, authorization);
        }
        let outlasts_certificate = self.credentials.identity.is_some() && is_watch(request.uri());
        let response = self.connections.oneshot(request).await?;
        if !outlasts_certificate || !response.status().is_success() {
            return Ok(response);
        }
        // The watch ends as if it had timed out, so that its reader resumes it on a new connection.
        let replaced = self.replaced.cancelled_owned();
        Ok(response
            .map(|body| StreamBody::new(BodyStream::new(body).take_until(replaced)).boxed_unsync()))
    }
}
