//! Why a request could not be judged or converted, in words that quote no Secret.

use std::time::Duration;

use serde::{Deserializer, de::DeserializeOwned};
use tokio::{task::JoinHandle, time::timeout};
use tokio_util::task::AbortOnDropHandle;
use watchkeep_client::{ApiError, Kind};
use watchkeep_informer::CacheError;

use crate::Error;

const WITHHELD: &str = "the message is withheld, as it may quote a secret";
const LONGEST_MESSAGE: usize = 1024;

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("the {0} cannot be decoded: {1}")]
    Undecodable(&'static str, String),
    #[error("the object has so many parts that decoding it could take over {0} MiB of memory")]
    TooLarge(usize),
    #[error("the webhook failed: {0}")]
    Error(String),
    #[error("the webhook panicked; the operator's log has the details")]
    Panic,
    #[error("the webhook took longer than {0:?}")]
    Deadline(Duration),
}

impl Failure {
    /// The error of a closure that was given objects of `kind`.
    pub fn of(kind: &Kind, error: impl Into<Error>) -> Self {
        let error = error.into();
        if let Some(failure) = error.find::<Self>() {
            return failure.clone();
        }
        let safe = error.find::<ApiError>().map(ToString::to_string);
        let safe = safe.or(error.find::<CacheError>().map(ToString::to_string));
        Self::Error(if kind.is_confidential() {
            safe.unwrap_or(WITHHELD.into())
        } else {
            shortened(error.to_string())
        })
    }
}

fn shortened(mut message: String) -> String {
    message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
    message
}

pub(super) fn decode<'de, K: DeserializeOwned>(
    kind: &Kind,
    what: &'static str,
    json: impl Deserializer<'de>,
) -> Result<K, Failure> {
    serde_path_to_error::deserialize(json).map_err(|error| {
        let problem = if kind.is_confidential() {
            format!("{}: {WITHHELD}", error.path())
        } else {
            error.to_string()
        };
        Failure::Undecodable(what, shortened(problem))
    })
}

/// Waits for work that runs in a task of its own, so that neither a panic nor a blocked thread holds the answer up.
pub(super) async fn within<T>(
    deadline: Duration,
    task: JoinHandle<Result<T, Failure>>,
) -> Result<T, Failure> {
    let ended = timeout(deadline, AbortOnDropHandle::new(task)).await;
    ended.map_err(|_| Failure::Deadline(deadline))?.map_err(|_| Failure::Panic)?
}
