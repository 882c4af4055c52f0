//! The controllers that are running, in the manager itself or in its scopes.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use watchkeep_informer::untyped::AnyInformer;

use super::{QueueReport, Stepping};
use crate::explain::{Explanation, Question};

type Explain = dyn Fn(&Question) -> Option<Explanation> + Send + Sync;

/// What the debug pages and a stepper see of a controller.
pub(crate) struct Entry {
    pub name: Arc<str>,
    /// The controllers of different scopes may have one name.
    pub scope: Option<Arc<str>>,
    /// That of the objects that it reconciles.
    pub kind: Option<String>,
    pub needs: Vec<AnyInformer>,
    pub report: Box<dyn Fn() -> QueueReport + Send + Sync>,
    pub explain: Box<Explain>,
    pub stepping: Arc<dyn Stepping>,
}

/// Lists each entry until that is dropped.
#[derive(Clone, Default)]
pub(crate) struct Directory(Arc<Mutex<Vec<Weak<Entry>>>>);

impl Directory {
    pub(super) fn add(&self, entry: Entry) -> Arc<Entry> {
        let (entry, mut entries) = (Arc::new(entry), self.0.lock());
        entries.retain(|other| other.strong_count() > 0);
        entries.push(Arc::downgrade(&entry));
        entry
    }

    pub fn all(&self) -> Vec<Arc<Entry>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
