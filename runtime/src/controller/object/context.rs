use std::{ops::Deref, sync::Arc};

use kube::{Resource, core::object::HasStatus};
use parking_lot::Mutex;
use serde::Serialize;
use watchkeep_client::{AsObject, Unreadable};

use crate::{
    Cx,
    conditions::Condition,
    status::{Health, Progress},
};

/// The context of [`sync_object`](crate::Controller::sync_object): a [`Cx`], and a say in the object's status.
///
/// These calls send nothing. All that they are told goes into the one write of the status that follows the sync, even
/// if the sync fails.
#[derive(derive_more::Debug)]
#[debug("{cx:?}")]
pub struct ObjectCx<K> {
    pub(super) cx: Cx,
    pub(super) draft: Arc<Mutex<Draft<K>>>,
}

/// What is to be written after the sync.
pub(super) struct Draft<K> {
    /// `None` if there is nothing to report on.
    pub subject: Option<Subject<K>>,
    /// The object with the author's edits of its status.
    pub edited: Option<K>,
    pub conditions: Vec<Condition>,
    /// It takes the place of what the children's health says.
    pub progress: Option<Progress>,
}

pub(super) enum Subject<K> {
    Object(Arc<K>),
    Unreadable(Unreadable),
}

impl<K> Default for Draft<K> {
    fn default() -> Self {
        Self { subject: None, edited: None, conditions: Vec::new(), progress: None }
    }
}

impl<K> ObjectCx<K> {
    /// Says that the object is not ready, though the sync succeeds. `reason` is one word in CamelCase.
    ///
    /// Nothing is retried, so [`track`](Cx::track) what it waits for or return [`Next::After`](crate::Next::After).
    pub fn not_ready(&self, reason: &str, message: impl AsRef<str>) {
        self.draft.lock().progress = Some(Progress::reconciling(reason, message.as_ref()));
    }

    /// Overrules the [health](crate::status::health) of a child, as its apply has returned it.
    ///
    /// Any other object that was read from the server counts as a child from then on.
    pub fn set_health<C: Resource + Serialize>(&self, child: &impl AsObject<C>, health: Health) {
        let child = child.as_object();
        let json = serde_json::to_value(child).unwrap_or_default();
        self.cx.overrule_health(json["kind"].as_str().unwrap_or("Object"), child.meta(), health);
    }

    /// Sets a condition of your own, at the generation that is being synced. It stays until you change or remove it.
    pub fn set_condition(&self, condition: Condition) {
        self.draft.lock().conditions.push(condition);
    }

    /// Edits fields of your own in the status. As with [`Cx::update_status`], only what `edit` changes is written.
    pub fn edit_status(&self, edit: impl FnOnce(&mut K::Status))
    where
        K: HasStatus<Status: Default> + Clone,
    {
        let draft = self.draft.lock();
        let Some(Subject::Object(object)) = &draft.subject else { return };
        let mut edited = draft.edited.as_ref().unwrap_or(object).clone();
        // `edit` may call this context.
        drop(draft);
        edit(edited.status_mut().get_or_insert_default());
        self.draft.lock().edited = Some(edited);
    }

    pub(super) fn report_on(&self, object: Option<&Arc<K>>) {
        self.draft.lock().subject = object.cloned().map(Subject::Object);
    }
}

impl<K> Deref for ObjectCx<K> {
    type Target = Cx;

    fn deref(&self) -> &Cx {
        &self.cx
    }
}

impl<K> Clone for ObjectCx<K> {
    fn clone(&self) -> Self {
        Self { cx: self.cx.clone(), draft: self.draft.clone() }
    }
}
