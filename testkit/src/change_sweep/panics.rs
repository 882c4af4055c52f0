//! Notices panics that the operator recovers from, as it does in syncs, mappers and webhooks.

use std::{
    panic,
    sync::{Arc, Once, Weak},
};

use parking_lot::Mutex;
use tokio::runtime::{self, Handle};

type First = Mutex<Option<String>>;

/// By runtime, as each test has its own.
static WATCHERS: Mutex<Vec<(runtime::Id, Weak<First>)>> = Mutex::new(Vec::new());

/// The first panic in one tokio runtime.
pub(super) struct Panics(Arc<First>);

impl Panics {
    /// The process's earlier panic hook still runs.
    pub fn watch() -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let earlier = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                let here = Handle::try_current().ok().map(|runtime| runtime.id());
                for (_, first) in WATCHERS.lock().iter().filter(|(id, _)| Some(*id) == here) {
                    if let Some(first) = first.upgrade() {
                        first.lock().get_or_insert_with(|| panic.to_string().replace('\n', " "));
                    }
                }
                earlier(panic);
            }));
        });
        let (first, mut watchers) = (Arc::default(), WATCHERS.lock());
        watchers.retain(|(_, first)| first.strong_count() > 0);
        watchers.push((Handle::current().id(), Arc::downgrade(&first)));
        Self(first)
    }

    pub fn take(&self) -> Option<String> {
        self.0.lock().take()
    }
}
