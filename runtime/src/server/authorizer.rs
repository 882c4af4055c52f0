//! Asks the API server who a caller of `/metrics` is, and whether it may get that path.

use std::{
    num::{NonZeroU32, NonZeroUsize},
    time::Duration,
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{HeaderMap, StatusCode, header};
use k8s_openapi::api::{authentication::v1::TokenReview, authorization::v1::SubjectAccessReview};
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use watchkeep_client::{ApiError, Call, CallVerb, Client, Key, Kind, Object, layers::Unlimited};

const ALLOWED_FOR: Duration = Duration::from_secs(60);
const DENIED_FOR: Duration = Duration::from_secs(30);
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// For tokens that were not allowed before. So made-up ones cannot flood the API server, or lock a scraper out.
const REVIEWS_PER_SECOND: NonZeroU32 = NonZeroU32::new(20).unwrap();

/// By a token's digest.
type Answers<T> = Mutex<LruCache<[u8; 32], T>>;

pub(crate) struct Authorizer {
    client: Client,
    reviews: DefaultDirectRateLimiter,
    allowed: Answers<Instant>,
    denied: Answers<(Instant, StatusCode)>,
}

impl Authorizer {
    pub fn new(client: Client) -> Self {
        Self {
            // Callers must not use up the controllers' request limit.
            client: client.with_extension(Unlimited),
            reviews: RateLimiter::direct(Quota::per_second(REVIEWS_PER_SECOND)),
            allowed: Mutex::new(LruCache::sparse(REMEMBERED)),
            denied: Mutex::new(LruCache::sparse(REMEMBERED)),
        }
    }

    pub async fn check(&self, headers: &HeaderMap) -> Result<(), StatusCode> {
        let credentials = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let token = bearer.ok_or(StatusCode::UNAUTHORIZED)?.1.trim();
        let digest: [u8; 32] = Sha256::digest(token).into();
        let (allowed, denied) =
            (self.allowed.lock().get(&digest).copied(), self.denied.lock().get(&digest).copied());
        match (allowed, denied) {
            (Some(since), _) if since.elapsed() < ALLOWED_FOR => return Ok(()),
            (_, Some((since, status))) if since.elapsed() < DENIED_FOR => return Err(status),
            (None, _) if self.reviews.check().is_err() => {
                return Err(StatusCode::TOO_MANY_REQUESTS);
            }
            _ => {}
        }
        let answer = self.review(token).await.map_err(|error| {
            tracing::warn!(error = error.to_string(), "cannot check a caller of /metrics");
            StatusCode::INTERNAL_SERVER_ERROR
        })?;
        if let Err(status) = answer {
            self.allowed.lock().pop(&digest);
            self.denied.lock().put(digest, (Instant::now(), status));
        } else {
            self.allowed.lock().put(digest, Instant::now());
        }
        answer
    }

    async fn review(&self, token: &str) -> Result<Result<(), StatusCode>, ApiError> {
        let status =
            self.ask::<TokenReview>(json!({"token": token})).await?.status.unwrap_or_default();
        let Some(user) = status.user.filter(|_| status.authenticated == Some(true)) else {
            return Ok(Err(StatusCode::UNAUTHORIZED));
        };
        let question = json!({
            "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
            "nonResourceAttributes": {"path": "/metrics", "verb": "get"},
        });
        let status = self.ask::<SubjectAccessReview>(question).await?.status;
        Ok(status.is_some_and(|status| status.allowed).then_some(()).ok_or(StatusCode::FORBIDDEN))
    }

    async fn ask<K: Object<DynamicType = ()>>(&self, spec: Value) -> Result<K, ApiError> {
        let kind = Kind::of::<K>(&());
        let review = json!({"apiVersion": kind.resource.api_version, "kind": kind.resource.kind, "spec": spec});
        self.client
            .call(Call::new(&kind, &Key::named(""), CallVerb::Create(&review)))
            .await?
            .whole()
    }
}
