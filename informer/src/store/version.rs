//! One version of an object, on its way into the cache.

use std::{any::Any, sync::Arc};

use watchkeep_client::{Item, Unreadable};

pub(crate) type AnyObject = dyn Any + Send + Sync;
pub(crate) type IndexId = u64;
/// What one index's function returned for one object.
pub(crate) type IndexValues = Box<dyn Any + Send + Sync>;

/// A value that the cache keeps beside one version of an object, and never looks into.
pub type Attachment = Arc<dyn Any + Send + Sync>;
/// Makes an [`Attachment`] from an object as it has arrived, which still has its `managedFields`.
pub type Attach = fn(&Item) -> Option<Attachment>;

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

/// One version of an object, as the server sent it.
pub(crate) struct Version {
    pub version_id: VersionId,
    pub body: Result<Body, Unreadable>,
    /// The results of the index functions, computed just before the version enters the cache.
    pub indexed: Vec<(IndexId, IndexValues)>,
}

/// A readable version in its stored and decoded forms. They are the same unless the cache is compact.
pub(crate) struct Body {
    pub kept: Arc<AnyObject>,
    /// `None` if it was freed, as nobody seemed to need it.
    pub decoded: Option<Arc<AnyObject>>,
}
