//! One version of an object, as a cache holds it.

use std::{any::Any, sync::Arc};

use parking_lot::Mutex;
use watchkeep_client::{Item, Unreadable};

use super::compress::{Compressed, Packer};

pub(crate) type AnyObject = dyn Any + Send + Sync;

/// A value that the cache keeps beside one version of an object, and never looks into.
pub type Attachment = Arc<dyn Any + Send + Sync>;
/// Makes an [`Attachment`] from an object as it has arrived, which still has its `managedFields`.
pub type Attach = fn(&Item, &Packer) -> Option<Attachment>;

/// Identifies one version of an object.
#[derive(Debug)]
pub struct VersionId {
    /// The UID and then the resource version, in one allocation.
    text: Box<str>,
    uid_length: u32,
    terminating: bool,
    pub(crate) attachment: Option<Attachment>,
}

impl VersionId {
    pub(crate) fn of(item: &Item, attachment: Option<Attachment>) -> Self {
        let uid_length = u32::try_from(item.uid().len()).unwrap_or(0);
        let text = [item.uid(), item.resource_version()].concat().into();
        Self { text, uid_length, terminating: item.is_terminating(), attachment }
    }

    /// The object's UID.
    pub fn uid(&self) -> &str {
        &self.text[..self.uid_length as usize]
    }

    /// Its resource version.
    pub fn resource_version(&self) -> &str {
        &self.text[self.uid_length as usize..]
    }

    /// Whether it has a deletion timestamp.
    pub fn is_terminating(&self) -> bool {
        self.terminating
    }

    /// Whether `item` is this version. Always false if it has no resource version.
    pub(crate) fn is_of(&self, item: &Item) -> bool {
        let version = self.resource_version();
        self.uid() == item.uid() && version == item.resource_version() && !version.is_empty()
    }
}

/// One version of an object, readable or not. The cache, its events and the backlogs of streams share it.
pub(crate) struct Version {
    pub id: VersionId,
    /// The object as it arrived. Without this, the decoded object is kept for good.
    pub(super) compressed: Option<Compressed>,
    /// Whether it came in a list, and not in a watch event.
    pub is_listed: bool,
    pub(super) slot: Mutex<Slot>,
}

/// What is known of a version's decoded object.
#[derive(Default)]
pub(super) struct Slot {
    pub state: State,
    /// Whether the decoded object has been used since the last sweep.
    pub is_used: bool,
    /// How often a read has had to decode it, as counted in `period`.
    pub misses: u8,
    pub period: u32,
}

#[derive(Default)]
pub(super) enum State {
    #[default]
    NeverDecoded,
    Decoded(Arc<AnyObject>),
    Freed,
    Unreadable(Unreadable),
}

impl Version {
    /// The decoded object, if it is at hand. This runs no user's code, so the cache may be locked.
    pub fn decoded(&self) -> Option<Arc<AnyObject>> {
        let Slot { state: State::Decoded(object), is_used, .. } = &mut *self.slot.lock() else {
            return None;
        };
        *is_used = true;
        Some(object.clone())
    }

    /// Whether it could be decoded, or `None` if that has not been tried.
    pub fn outcome(&self) -> Option<Result<(), Unreadable>> {
        match &self.slot.lock().state {
            State::NeverDecoded => None,
            State::Decoded(_) | State::Freed => Some(Ok(())),
            State::Unreadable(error) => Some(Err(error.clone())),
        }
    }
}
