//! A sync, as the workers call it.

use futures::future::BoxFuture;

use super::{Next, retries::Attempt};
use crate::{Cx, Error, Result};

pub(super) type SyncFn<Q> = Box<dyn Fn(Q, Cx) -> Syncing + Send + Sync>;

pub(super) struct Syncing {
    pub sync: BoxFuture<'static, Result<Next>>,
    pub report: Option<Report>,
}

/// Writes the object's status, however its sync has ended. It returns the new resource version if another sync would
/// find nothing new in it.
pub(super) type Report =
    Box<dyn FnOnce(Option<&Error>, Attempt) -> BoxFuture<'static, Result<Option<String>>> + Send>;
