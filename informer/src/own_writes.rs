//! Tells when the caches have caught up with a write.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::core::ObjectMeta;

use crate::{Informers, Key, hub::Hub, kind::Kind, scope::Scope};

/// A write that the server accepted.
#[derive(Debug)]
pub struct Write<'a> {
    /// What kind of object was written.
    pub kind: &'a Kind,
    /// The object's metadata afterwards; for a delete, before.
    pub meta: &'a ObjectMeta,
    /// What became of it.
    pub outcome: Outcome<'a>,
}

/// What became of a written object.
#[derive(Debug)]
pub enum Outcome<'a> {
    /// It is stored as this JSON.
    Stored(&'a [u8]),
    /// It is gone, or terminating.
    Deleted,
}

#[derive(Clone)]
enum Sign {
    Version(u64),
    Gone { uid: String, or_terminating: bool },
}

impl Write<'_> {
    fn sign(&self) -> Option<Sign> {
        let meta = self.meta;
        // Removing the last finalizer deletes the object, and the reply has no new version.
        let released = meta.deletion_timestamp.is_some()
            && meta.finalizers.as_ref().is_none_or(Vec::is_empty)
            && meta.deletion_grace_period_seconds.unwrap_or(0) == 0;
        match self.outcome {
            Outcome::Deleted => Some(Sign::Gone { uid: meta.uid.clone()?, or_terminating: true }),
            _ if released => Some(Sign::Gone { uid: meta.uid.clone()?, or_terminating: false }),
            Outcome::Stored(_) => meta.resource_version.as_ref()?.parse().ok().map(Sign::Version),
        }
    }

    /// An object that is cached but no longer selected is about to arrive as a delete.
    fn concerns(&self, hub: &Hub, key: &Key) -> bool {
        hub.cache.read().stamp(key).is_some()
            || matches!(self.outcome, Outcome::Stored(all) if hub.subject.query.selects(self.meta, all))
    }
}

fn has_seen(hub: &Hub, scope: &Scope, key: &Key, sign: &Sign) -> bool {
    scope.stop.is_cancelled()
        || match sign {
            Sign::Version(written) => {
                let reached = scope.progress.lock().resource_version.parse::<u64>();
                reached.ok().is_none_or(|reached| reached >= *written)
            }
            Sign::Gone { uid, or_terminating } => hub
                .cache
                .read()
                .stamp(key)
                .is_none_or(|(_, now)| now.uid() != uid || (*or_terminating && now.terminating)),
        }
}

impl Informers {
    /// A future for each running informer that has yet to see `write`. They have no deadline.
    #[doc(hidden)]
    pub fn lagging(&self, write: &Write) -> Vec<BoxFuture<'static, ()>> {
        let Some(sign) = write.sign() else { return Vec::new() };
        let key = Key::from(write.meta);
        let wait = |hub: Arc<Hub>| -> Option<BoxFuture<'static, ()>> {
            let scope = hub.scope_of(key.namespace())?;
            let mut advanced = hub.advanced.subscribe();
            if !write.concerns(&hub, &key) || has_seen(&hub, &scope, &key, &sign) {
                return None;
            }
            let (key, sign) = (key.clone(), sign.clone());
            Some(Box::pin(async move {
                while !has_seen(&hub, &scope, &key, &sign) && advanced.changed().await.is_ok() {}
            }))
        };
        self.running(write.kind).iter().filter_map(|owner| wait(owner.0.clone())).collect()
    }
}
