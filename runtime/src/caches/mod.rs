//! What the runtime asks of the caches, which know nothing of syncs, writes or owners.

mod applied;
mod declared;
mod lag;
mod owners;
mod uncached;
mod unlabelled;

use watchkeep_informer::untyped::Hooks;

pub(crate) use self::{
    applied::{Applied, DIGEST_ANNOTATION_PREFIX},
    declared::{DeclaredReads, required},
    lag::{Lag, Write, lacks},
    owners::{CHILD_LABEL, ChildLabel, OWNER_ANNOTATION, OWNER_LABEL, owned_by},
    uncached::{equals_server, list_uncached},
    unlabelled::Unlabelled,
};

pub(crate) const HOOKS: Hooks =
    Hooks { attach: Some(Applied::attach), on_read: Some(declared::on_read) };
