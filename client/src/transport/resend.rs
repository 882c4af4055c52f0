//! Sends a request again if the server cannot have processed it, which is safe for any verb.
//!
//! An API server with `--goaway-chance` closes connections at random, to spread its clients over replicas.

use std::{error::Error, iter::successors, time::Duration};

use super::dial::ClosedAtOnce;
use crate::service::Request;

/// The pause before each further attempt. The first few are short, as a GOAWAY is no sign of trouble.
const PAUSES_MS: [u64; 9] = [0, 5, 10, 20, 40, 80, 160, 320, 640];

/// All attempts are made within this future, so none follows once its caller stops polling.
pub(super) async fn resending<T, E, F>(
    request: Request,
    send: impl Fn(Request) -> F,
) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
    E: Error + 'static,
{
    let (head, body) = request.into_parts();
    for pause in PAUSES_MS.map(Duration::from_millis) {
        // A streamed body can be sent only once.
        let Some(copy) = body.try_clone() else { break };
        match send(Request::from_parts(head.clone(), copy)).await {
            Err(error) if was_not_processed(&error) => {
                let (method, path) = (&head.method, head.uri.path());
                tracing::debug!(%method, path, "the server did not process a request; sending it again");
            }
            result => return result,
        }
        tokio::time::sleep(pause).await;
    }
    send(Request::from_parts(head, body)).await
}

fn was_not_processed(error: &(dyn Error + 'static)) -> bool {
    successors(Some(error), |&error| error.source()).any(|cause| {
        if let Some(error) = cause.downcast_ref::<h2::Error>() {
            // h2 gives the peer's GOAWAY only to streams above the last one that the peer accepted.
            let refused = error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM);
            return refused && error.is_remote();
        }
        // hyper cancels a request that is still queued when its connection closes.
        cause.downcast_ref().is_some_and(hyper::Error::is_canceled) || cause.is::<ClosedAtOnce>()
    })
}
