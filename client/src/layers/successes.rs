//! Tells those who wait out an outage that the server is back.

use tokio::sync::watch;

use super::{Layer, from_fn};

pub(crate) fn note_successes(successes: watch::Sender<()>) -> Layer {
    from_fn(move |request, next| {
        let successes = successes.clone();
        async move {
            let response = next.send(request).await?;
            successes.send_if_modified(|()| response.status().is_success());
            Ok(response)
        }
    })
}
