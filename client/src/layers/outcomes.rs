//! Notes what the outcomes of requests tell of the server.

use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Layer, from_fn};

#[derive(Debug, Default)]
pub(crate) struct Outcomes {
    /// Why the latest request that got as far as its credentials failed on them, if it did.
    pub credentials_problem: Mutex<Option<String>>,
    /// Tells those who wait out an outage that the server is back.
    pub successes: watch::Sender<()>,
}

impl Outcomes {
    pub fn layer(self: Arc<Self>) -> Layer {
        from_fn(move |request, next| {
            let outcomes = self.clone();
            async move {
                let outcome = next.send(request).await;
                let status = outcome.as_ref().map(http::Response::status);
                *outcomes.credentials_problem.lock() = match status {
                    Ok(status) => (status == StatusCode::UNAUTHORIZED)
                        .then(|| "the API server refuses our credentials (401)".into()),
                    Err(error) if error.lacks_credentials() => Some(error.to_string()),
                    Err(_) => return outcome,
                };
                outcomes.successes.send_if_modified(|()| status.is_ok_and(|s| s.is_success()));
                outcome
            }
        })
    }
}
