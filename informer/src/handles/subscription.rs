use std::{
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use futures::Stream;
use parking_lot::Mutex;

use super::{informer::Informer, running::Registration, source::Source};
use crate::{Event, Object, store::Store, subscribe::Backlog};

/// An endless stream of an informer's events. Reading it slowly never blocks the informer or other subscribers.
///
/// Changes to one key that have not been read yet are merged, keeping the oldest old version and the
/// newest new one, so the backlog is bounded by the number of keys. The delete of an object that the
/// reader has seen is never lost. Cancelling a read loses nothing.
#[derive(derive_more::Debug)]
#[debug("Subscription({} unread)", backlog.lock().len())]
#[must_use = "streams do nothing unless polled"]
pub struct Subscription<K> {
    backlog: Arc<Mutex<Backlog>>,
    store: Arc<Store>,
    _registration: Registration,
    objects: PhantomData<fn() -> K>,
}

impl<K: Object> Informer<K> {
    /// See [`Source::subscribe`].
    pub fn subscribe(&self) -> Subscription<K> {
        Source::from(self).subscribe()
    }
}

impl<K: Object> Source<K> {
    /// A stream of an add for each cached object, then every change. It may be read at any pace.
    pub fn subscribe(self) -> Subscription<K> {
        let backlog = Arc::<Mutex<Backlog>>::default();
        {
            let mut all = self.informer().shared().dispatcher.backlogs.lock();
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(&backlog));
        }
        let (unread, store) = (backlog.clone(), self.informer().shared().store.clone());
        let registration = self.add_handler(
            move |key, event| {
                let mut unread = unread.lock();
                unread.push(key, event);
                let reader = unread.reader.take();
                drop(unread);
                reader.into_iter().for_each(Waker::wake);
            },
            usize::MAX,
        );
        Subscription { backlog, store, _registration: registration, objects: PhantomData }
    }
}

impl<K: Object> Stream for Subscription<K> {
    type Item = Event<K>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event<K>>> {
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let mut backlog = self.backlog.lock();
        let Some(event) = backlog.pop() else {
            backlog.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        drop(backlog);
        budget.made_progress();
        Poll::Ready(Some(self.store.open_event(&event)))
    }
}
