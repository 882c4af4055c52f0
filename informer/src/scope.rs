use std::{
    mem::discriminant,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::ApiError;

/// How an informer, or one of its namespaces, is doing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Status {
    /// The first list and watch are under way.
    Pending,
    /// The cache is filled and being kept current.
    Synced,
    /// The latest attempt failed and will be repeated. The cache keeps what it had.
    Failing(ApiError),
}

impl Status {
    /// Whether the cache is filled and being kept current.
    pub fn is_synced(&self) -> bool {
        matches!(self, Self::Synced)
    }

    /// Why it is failing, if it is. [`ApiError::code`] tells a missing CRD (404) from missing rights (403).
    pub fn error(&self) -> Option<&ApiError> {
        match self {
            Self::Failing(error) => Some(error),
            _ => None,
        }
    }

    pub(crate) fn differs_from(&self, other: &Self) -> bool {
        discriminant(self) != discriminant(other)
            || self.error().map(ApiError::code) != other.error().map(ApiError::code)
    }
}

/// The part of an informer that one reflector fills: a namespace, or the whole cluster.
pub(crate) struct Scope {
    pub namespace: Option<String>,
    pub stop: CancellationToken,
    pub relist: Notify,
    pub progress: Mutex<Progress>,
    /// Set together with the last of the first list's objects, under the cache's lock.
    listed: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct Progress {
    pub status: Status,
    pub ever_synced: bool,
    /// Subscribers have been told everything up to here.
    pub resource_version: String,
    pub last_contact: Instant,
}

impl Scope {
    pub fn new(namespace: Option<String>, stop: CancellationToken) -> Self {
        let progress = Progress {
            status: Status::Pending,
            ever_synced: false,
            resource_version: String::new(),
            last_contact: Instant::now(),
        };
        let (relist, listed) = (Notify::new(), AtomicBool::new(false));
        Self { namespace, stop, relist, progress: Mutex::new(progress), listed }
    }

    pub fn status(&self) -> Status {
        self.progress.lock().status.clone()
    }

    pub fn is_listed(&self) -> bool {
        self.listed.load(Ordering::Acquire)
    }

    pub fn mark_listed(&self) {
        self.listed.store(true, Ordering::Release);
    }
}
