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
        if self.dry_run {
            return self.send(call).await;
        }
        self.pending().wrote(self.id(call.kind, call.key), None);
        let number = self.sync.journal.lock().note_write(&call);
        let outcome = self.send_and_follow(call).await;
        self.sync.journal.lock().note_answer(number, outcome.as_ref().err());
        tracing::debug!(
            resource = %call.kind,
            subresource = call.subresource,
            object = call.key.to_string(),
            error = outcome.as_ref().err().map(ToString::to_string),
            "sent a write"
        );
        outcome
    }

    async fn send_and_follow(&self, call: Call<'_>) -> Result<Received, ApiError> {
        if self.stores_nothing() {
            return self.send(call).await;
        }
        let (kind, key, attempt) = (call.kind, &call.kind.key(call.key), fastrand::u64(..));
        // A retry with `generateName` would create a second object.
        if matches!(call.verb, CallVerb::Create(_)) && key.name().is_empty() {
            let lags = Write::Unknown.lags(self.cluster.factory(), kind, key);
            self.pending().ambiguous_creates.insert(attempt, lags);
        }
        let delete = match call.verb {
            CallVerb::Delete(options) | CallVerb::Evict(options) => Some(options),
            _ => None,
        };
        let outcome = self.send(call).await;
        match (&outcome, delete.map(uid_of)) {
            (Ok(reply), None) => self.note_stored(&call, reply)?,
            (Ok(reply), Some(None)) => self.note_deleted(kind, key, reply.deleted_uid()?),
            (Ok(_), Some(uid)) => self.note_deleted(kind, key, uid),
            (Err(error), _) if error.is_ambiguous() => return outcome,
            // Another writer was first, and the caches may not know that either.
            (Err(error), Some(uid)) if error.is_not_found() => self.note_deleted(kind, key, uid),
            (Err(_), _) => {}
        }
        self.pending().ambiguous_creates.remove(&attempt);
        outcome
    }

    /// Reads an object from the server, and keeps the reply for this sync's writes.
    pub(super) async fn fetch(&self, kind: &Kind, key: &Key) -> Result<Received, ApiError> {
        let reply = self.send(Call::new(kind, key, CallVerb::Get)).await?;
        self.pending().keep_reply(self.id(kind, key), kind, reply.clone());
        if let Ok(meta) = reply.metadata() {
            let lags =
                Write::Stored(&meta, &reply).lags(self.cluster.factory(), kind, &(&meta).into());
            self.expect_in_caches(kind, &meta, &reply, lags, false);
        }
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

    pub(super) async fn send(&self, call: Call<'_>) -> Result<Received, ApiError> {
        // The context may have been moved to a task that lacks the sync's fence.
        let client = self.client();
        let sent = Fence::guard(self.sync.fence.clone(), client.call(call));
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
        let lags =
            uid.as_ref().map(|uid| Write::Deleted(uid).lags(self.cluster.factory(), kind, key));
        let mut pending = self.pending();
        pending.lagging.extend(lags.into_iter().flatten());
        pending.written.extend(uid);
        pending.unseen.insert(self.id(kind, key), None);
    }

    fn note_stored(&self, call: &Call, reply: &Received) -> Result<(), ApiError> {
        let (kind, meta) = (call.kind, reply.metadata()?);
        let (key, version) = (Key::from(&meta), meta.resource_version.as_deref());
        let id = self.id(kind, &key);
        let lags = Write::Stored(&meta, reply).lags(self.cluster.factory(), kind, &key);
        self.pending().lagging.extend_from_slice(&lags);
        // The reply to any other subresource is not the object.
        if matches!(call.subresource, None | STATUS) {
            let may_be_new = matches!(call.verb, CallVerb::Create(_) | CallVerb::Apply(..));
            self.expect_in_caches(kind, &meta, reply, lags, may_be_new);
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

    /// An object that comes and goes while a watch is broken causes no event. So if a cache lacks one that the sync
    /// knows to exist, the key is synced again should that cache catch up without it.
    fn expect_in_caches(
        &self,
        kind: &Kind,
        meta: &ObjectMeta,
        reply: &Received,
        lags: Vec<Lag>,
        may_be_new: bool,
    ) {
        let (key, informers) = (Key::from(meta), self.cluster.informers().clone());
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
