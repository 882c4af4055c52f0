use std::{convert::Infallible, fmt, sync::Arc};

use kube::{Resource, core::ObjectMeta};

use crate::{Key, Unreadable};

/// A change to a cache. The cache already holds this state or a newer one.
#[non_exhaustive]
pub enum Event<K: ?Sized> {
    /// An object appeared, or this subscriber can read it for the first time.
    #[non_exhaustive]
    Added {
        /// The object.
        object: Arc<K>,
        /// It was there already: this is the first list, or the subscriber came late.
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
    /// Nothing changed: a relist or a resync period came by.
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
    /// An object that this subscriber knew only as unreadable is gone, or left its filter.
    #[non_exhaustive]
    UnreadableDeleted {
        /// Which object it was.
        error: Unreadable,
    },
}

impl<K: ?Sized> Event<K> {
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

    /// Whether something happened just now, as opposed to a first list or a resync.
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
