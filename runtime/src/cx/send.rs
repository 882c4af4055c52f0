//! The one path of every request about an object. A rule that is to hold for all writes belongs here.

use futures::{FutureExt, future::join_all};
use kube::core::{ObjectMeta, params::DeleteParams};
use watchkeep_client::{ApiError, Call, CallVerb, Key, Kind, Received};
use watchkeep_informer::untyped::Factory;

use super::Cx;
use crate::{
    caches::{Lag, Write, lacks},
    lease::Fence,
};

pub(super) const STATUS: Option<&str> = Some("status");

impl<D: Clone> Cx<D> {
    /// Sends a write behind the fence, and notes it, so that the key's next sync waits until the caches show it.
    pub(super) async fn write(&self, call: Call<'_>) -> Result<Received, ApiError> {
        let mut call = call;
        (call.dry_run, call.creator) = (self.dry_run, Some(&*self.field_manager));
        // What is noted before the request also holds if the sync is cancelled during it.
        if !self.dry_run {
            self.pending().wrote(self.id(call.kind, call.key), None);
            self.sync.journal.iter().for_each(|journal| journal.lock().note_write(&call));
        }
        if self.stores_nothing() {
            return self.send(call).await;
        }
        let (kind, key, attempt) = (call.kind, &call.kind.key(call.key), fastrand::u64(..));
        // A retry with `generateName` would create a second object.
        if matches!(call.verb, CallVerb::Create(_)) && key.name().is_empty() {
            let lags = Write::Unknown.lags(self.cluster.factory(), kind, key);
            self.pending().ambiguous_creates.insert(attempt, lags);
        }
        let outcome = self.send(call).await.and_then(|reply| {
            match call.verb {
                CallVerb::Delete(options) | CallVerb::Evict(options) => {
                    let uid =
                        uid_of(options).map_or_else(|| reply.deleted_uid(), |uid| Ok(Some(uid)));
                    self.note_deleted(kind, key, uid?);
                }
                _ => self.note_stored(&call, &reply)?,
            }
            Ok(reply)
        });
        match (&outcome, call.verb) {
            (Err(error), _) if error.is_ambiguous() => return outcome,
            // Another writer was first, and the caches may not know that either.
            (Err(error), CallVerb::Delete(options) | CallVerb::Evict(options))
                if error.is_not_found() =>
            {
                self.note_deleted(kind, key, uid_of(options));
            }
            _ => {}
        }
        self.pending().ambiguous_creates.remove(&attempt);
        outcome
    }

    /// Reads an object from the server, and keeps the reply for this sync's writes.
    pub(super) async fn fetch(&self, kind: &Kind, key: &Key) -> Result<Received, ApiError> {
        let reply = self.send(Call::new(kind, key, CallVerb::Get)).await?;
        self.pending().keep_reply(self.id(kind, key), kind, reply.clone());
        reply.metadata().iter().for_each(|meta| self.expect_in_caches(kind, meta, &reply, false));
        Ok(reply)
    }

    /// The object at `version`, as this sync has received it or else from the server. Another version is a conflict.
    pub(super) async fn fetch_at(
        &self,
        kind: &Kind,
        key: &Key,
        version: &str,
    ) -> Result<Received, ApiError> {
        if let Some(reply) = self.pending().reply(&self.id(kind, key), kind, version) {
            return Ok(reply);
        }
        let reply = self.fetch(kind, key).await?;
        match version_read(&reply.metadata()?)? == version {
            true => Ok(reply),
            false => Err(ApiError::conflict(format!(
                "{kind} {key:?} has been modified since it was read"
            ))),
        }
    }

    async fn send(&self, call: Call<'_>) -> Result<Received, ApiError> {
        // The context may have been moved to a task that lacks the sync's fence.
        let sent = Fence::guard(self.sync.fence.clone(), self.cluster.0.client.call(call));
        self.obey_retry_after(sent.await)
    }

    /// Delays the key's next sync by the error's `Retry-After`, even if the sync then ignores the error.
    pub(super) fn obey_retry_after<T>(&self, result: Result<T, ApiError>) -> Result<T, ApiError> {
        if let Some(wait) = result.as_ref().err().and_then(ApiError::retry_after) {
            self.hold_for(wait);
        }
        result
    }

    fn note_deleted(&self, kind: &Kind, key: &Key, uid: Option<String>) {
        uid.iter().for_each(|uid| self.await_in_caches(kind, key, Write::Deleted(uid)));
        let mut pending = self.pending();
        pending.written.extend(uid);
        pending.unseen.insert(self.id(kind, key), None);
    }

    fn note_stored(&self, call: &Call, reply: &Received) -> Result<(), ApiError> {
        let (kind, meta) = (call.kind, reply.metadata()?);
        let (key, version) = (Key::from(&meta), meta.resource_version.as_deref());
        let id = self.id(kind, &key);
        self.await_in_caches(kind, &key, Write::Stored(&meta, reply));
        // The reply to any other subresource is not the object.
        if matches!(call.subresource, None | STATUS) {
            let may_be_new = matches!(call.verb, CallVerb::Create(_) | CallVerb::Apply(..));
            self.expect_in_caches(kind, &meta, reply, may_be_new);
            self.pending().keep_reply(id.clone(), kind, reply.clone());
        }
        let mut pending = self.pending();
        // Removing the last finalizer deletes the object, and the reply has no new version.
        let version = version.filter(|_| meta.deletion_timestamp.is_none());
        pending.wrote(id, version.and_then(|version| version.parse().ok()));
        if let Some(uid) = meta.deletion_timestamp.as_ref().and(meta.uid.clone()) {
            pending.terminating.insert(uid, meta.clone());
        }
        pending.written.extend(meta.resource_version);
        Ok(())
    }

    fn await_in_caches(&self, kind: &Kind, key: &Key, write: Write) {
        let lags = write.lags(self.cluster.factory(), kind, key);
        self.pending().lagging.extend(lags);
    }

    /// An object that comes and goes while a watch is broken causes no event. So if a cache lacks one that the sync
    /// knows to exist, the key is synced again should that cache catch up without it.
    fn expect_in_caches(&self, kind: &Kind, meta: &ObjectMeta, reply: &Received, may_be_new: bool) {
        let (key, informers) = (Key::from(meta), self.cluster.informers().clone());
        let lags = Write::Stored(meta, reply).lags(self.cluster.factory(), kind, &key);
        if meta.deletion_timestamp.is_some() || (lags.is_empty() && !may_be_new) {
            return;
        }
        let (id, kind, meta, reply) =
            (self.id(kind, &key), kind.clone(), meta.clone(), reply.clone());
        let is_lacking = move || {
            lacks(Factory::of(&informers), &kind, &key, |query| reply.is_selected_by(query, &meta))
        };
        if is_lacking() {
            let is_missed = async move {
                join_all(lags.iter().map(Lag::ended)).await;
                is_lacking()
            };
            self.pending().unseen.insert(id, Some(is_missed.boxed()));
        }
    }
}

fn uid_of(options: &DeleteParams) -> Option<String> {
    options.preconditions.as_ref()?.uid.clone()
}

/// The resource version to send as a write's precondition.
pub(super) fn version_read(meta: &ObjectMeta) -> Result<&str, ApiError> {
    let unread = || ApiError::not_sent("this write needs an object that was read from the server");
    meta.resource_version.as_deref().ok_or_else(unread)
}
