use std::{convert::Infallible, fmt, sync::Arc};

use kube::{Resource, core::ObjectMeta};
use watchkeep_client::{Key, Unreadable};

/// A change to a cache. The cache already holds this state or a newer one.
#[non_exhaustive]
pub enum Event<K: ?Sized> {
    /// An object appeared, or this subscriber can read it for the first time.
    #[non_exhaustive]
    Added {
        /// The object.
        object: Arc<K>,
        /// The object is not new: it comes from the first list, or was cached before this subscriber began.
        initial: bool,
    },
    /// An object changed, or is readable again. Both versions have the same UID.
    #[non_exhaustive]
    Updated {
        /// The last version that could be read.
        old: Arc<K>,
        /// The current version.
        new: Arc<K>,
    },
    /// The object is unchanged, and is sent again because of a relist or a periodic resync.
    #[non_exhaustive]
    Resynced {
        /// The object.
        object: Arc<K>,
    },
    /// An object was deleted, or left the informer's selector or namespaces.
    #[non_exhaustive]
    Deleted {
        /// The last version that could be read.
        object: Arc<K>,
        /// The deletion itself was not seen, so `object` may be stale.
        tombstone: bool,
    },
    /// An object exists, but its current version cannot be decoded.
    #[non_exhaustive]
    Unreadable {
        /// Which object, and why.
        error: Unreadable,
        /// The last version that could be read, if this subscriber was given one.
        last: Option<Arc<K>>,
    },
    /// An object that this subscriber only ever saw as unreadable was deleted, or no longer passes its filter.
    #[non_exhaustive]
    UnreadableDeleted {
        /// Which object it was.
        error: Unreadable,
    },
}

/// Which kind of [`Event`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventType {
    /// An add that comes from the first list, or from a replay of the cache.
    Listed,
    /// Any other add.
    Added,
    /// An update.
    Updated,
    /// A resync.
    Resynced,
    /// A delete, also of an unreadable object.
    Deleted,
    /// An object cannot be decoded.
    Unreadable,
}

impl fmt::Display for EventType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Listed => "listed",
            Self::Added => "added",
            Self::Updated => "updated",
            Self::Resynced => "resynced",
            Self::Deleted => "deleted",
            Self::Unreadable => "unreadable",
        })
    }
}

/// Events made by hand, to test a mapper or a predicate without a server.
///
/// ```
/// # use {k8s_openapi::api::core::v1::Pod, serde_json::{from_value, json}, watchkeep_informer::*};
/// fn nodes(event: &Event<Pod>) -> Vec<Key> {
///     event.objects().filter_map(|pod| Some(Key::named(pod.spec.as_ref()?.node_name.as_ref()?))).collect()
/// }
///
/// let on = |node| from_value::<Pod>(json!({"spec": {"containers": [], "nodeName": node}})).unwrap();
/// assert_eq!(nodes(&Event::updated(on("a"), on("b"))), [Key::named("a"), Key::named("b")]);
/// assert_eq!(nodes(&Event::deleted(on("a"))), [Key::named("a")]);
/// ```
impl<K> Event<K> {
    /// The event of a new object.
    pub fn added(object: K) -> Self {
        Self::Added { object: object.into(), initial: false }
    }

    /// The event of a change.
    pub fn updated(old: K, new: K) -> Self {
        Self::Updated { old: old.into(), new: new.into() }
    }

    /// The event of a resync.
    pub fn resynced(object: K) -> Self {
        Self::Resynced { object: object.into() }
    }

    /// The event of a delete that was seen.
    pub fn deleted(object: K) -> Self {
        Self::Deleted { object: object.into(), tombstone: false }
    }
}

impl<K: ?Sized> Event<K> {
    /// Which kind of event it is.
    pub fn type_(&self) -> EventType {
        match self {
            Self::Added { initial: true, .. } => EventType::Listed,
            Self::Added { .. } => EventType::Added,
            Self::Updated { .. } => EventType::Updated,
            Self::Resynced { .. } => EventType::Resynced,
            Self::Deleted { .. } | Self::UnreadableDeleted { .. } => EventType::Deleted,
            Self::Unreadable { .. } => EventType::Unreadable,
        }
    }

    /// The readable versions in this event, oldest first.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<K>> {
        match self {
            Self::Updated { old, new } => [Some(old), Some(new)],
            Self::Added { object, .. }
            | Self::Resynced { object }
            | Self::Deleted { object, .. } => [Some(object), None],
            Self::Unreadable { last, .. } => [last.as_ref(), None],
            Self::UnreadableDeleted { .. } => [None, None],
        }
        .into_iter()
        .flatten()
    }

    /// Whether this is a real change, and not part of a first list or a resync.
    pub fn is_change(&self) -> bool {
        !matches!(self, Self::Added { initial: true, .. } | Self::Resynced { .. })
    }

    pub(crate) fn try_map<T: ?Sized, E>(
        &self,
        mut convert: impl FnMut(&Arc<K>) -> Result<Arc<T>, E>,
    ) -> Result<Event<T>, E> {
        Ok(match self {
            Self::Added { object, initial } => {
                Event::Added { object: convert(object)?, initial: *initial }
            }
            Self::Updated { old, new } => Event::Updated { old: convert(old)?, new: convert(new)? },
            Self::Resynced { object } => Event::Resynced { object: convert(object)? },
            Self::Deleted { object, tombstone } => {
                Event::Deleted { object: convert(object)?, tombstone: *tombstone }
            }
            Self::Unreadable { error, last } => {
                let last = last.as_ref().map(convert).transpose()?;
                Event::Unreadable { error: error.clone(), last }
            }
            Self::UnreadableDeleted { error } => Event::UnreadableDeleted { error: error.clone() },
        })
    }
}

impl<K: Resource> Event<K> {
    /// The key of the object.
    pub fn key(&self) -> Key {
        self.metadata().last().map_or_else(|| Key::named(""), Key::from)
    }

    /// The metadata of every version in this event, readable or not, oldest first.
    ///
    /// A mapper that needs only labels, annotations or owners should use this and not
    /// [`objects`](Self::objects), so that it also follows objects that cannot be decoded.
    pub fn metadata(&self) -> impl Iterator<Item = &ObjectMeta> {
        let unreadable = match self {
            Self::Unreadable { error, .. } | Self::UnreadableDeleted { error } => Some(error),
            _ => None,
        };
        self.objects().map(|object| object.meta()).chain(unreadable.map(Unreadable::metadata))
    }
}

impl<K: ?Sized> Clone for Event<K> {
    fn clone(&self) -> Self {
        let Ok(event) = self.try_map(|object| Ok::<_, Infallible>(object.clone()));
        event
    }
}

/// Shows the key only, as the object may be a Secret.
impl<K: Resource> fmt::Debug for Event<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Added { .. } => "Added",
            Self::Updated { .. } => "Updated",
            Self::Resynced { .. } => "Resynced",
            Self::Deleted { .. } => "Deleted",
            Self::Unreadable { .. } => "Unreadable",
            Self::UnreadableDeleted { .. } => "UnreadableDeleted",
        };
        f.debug_tuple(name).field(&self.key()).finish()
    }
}
