//! Remembers whether the server accepts our credentials.

use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;

use super::{Layer, from_fn};

/// Why the latest request that got as far as its credentials failed on them, if it did.
pub(crate) type CredentialsProblem = Arc<Mutex<Option<String>>>;

pub(crate) fn watch_credentials(problem: CredentialsProblem) -> Layer {
    from_fn(move |request, next| {
        let problem = problem.clone();
        async move {
            let outcome = next.send(request).await;
            *problem.lock() = match &outcome {
                Ok(response) => (response.status() == StatusCode::UNAUTHORIZED)
                    .then(|| "the API server refuses our credentials (401)".into()),
                Err(error) if error.lacks_credentials() => Some(error.to_string()),
                Err(_) => return outcome,
            };
            outcome
        }
    })
}
