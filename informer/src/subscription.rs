use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use futures::Stream;
use parking_lot::Mutex;

use crate::{
    Event, Key, Object, Registration, Source,
    cache::AnyObject,
    codec::{Codec, Opened},
    sieve::Unreadables,
};

/// An endless stream of an informer's events, which holds nobody up however slowly it is read.
///
/// Changes to one key that have not been read yet are merged, keeping the oldest old version and the
/// newest new one, so the backlog is bounded by the number of keys. The delete of an object that the
/// reader has seen is never lost. Cancelling a read loses nothing.
#[must_use = "streams do nothing unless polled"]
pub struct Subscription<K> {
    backlog: Arc<Mutex<Backlog>>,
    codec: Arc<Codec>,
    _registration: Registration,
    objects: PhantomData<fn() -> K>,
}

impl<K: Object> Subscription<K> {
    pub(crate) fn new(source: Source<K>) -> Self {
        let backlog = Arc::<Mutex<Backlog>>::default();
        {
            let mut all = source.informer().hub().backlogs.lock();
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(&backlog));
        }
        let (inbox, codec) = (backlog.clone(), source.informer().hub().codec.clone());
        let registration = source.register(move |notice, event| {
            let mut inbox = inbox.lock();
            inbox.push(&notice.key, event);
            let reader = inbox.reader.take();
            drop(inbox);
            reader.into_iter().for_each(Waker::wake);
        });
        Self { backlog, codec, _registration: registration, objects: PhantomData }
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
        Poll::Ready(Some(self.codec.open_event(&event, &mut Opened::default())))
    }
}

impl<K> fmt::Debug for Subscription<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("backlog", &self.backlog.lock().len()).finish()
    }
}

type AnyEvent = Event<AnyObject>;

#[derive(Default)]
pub(crate) struct Backlog {
    /// By the arrival of each key's oldest undelivered change.
    line: BTreeMap<u64, Pending>,
    places: HashMap<Key, u64>,
    arrivals: u64,
    unreadables: Unreadables,
    reader: Option<Waker>,
}

/// At least one of the two events is there.
struct Pending {
    key: Key,
    /// The end of the object that the reader knows.
    gone: Option<AnyEvent>,
    /// What has the name now.
    current: Option<AnyEvent>,
}

/// The readable version that the reader had before `event`.
fn version_before(event: &AnyEvent) -> Option<Arc<AnyObject>> {
    match event {
        Event::Added { .. } => None,
        other => other.objects().next().cloned(),
    }
}

fn merge(earlier: AnyEvent, later: AnyEvent) -> AnyEvent {
    let before = version_before(&earlier);
    match later {
        Event::Resynced { .. } => earlier,
        Event::Unreadable { error, .. } => Event::Unreadable { error, last: before },
        Event::Added { object: new, .. } | Event::Updated { new, .. } => match before {
            Some(old) => Event::Updated { old, new },
            None => Event::Added { object: new, initial: false },
        },
        deleted => deleted,
    }
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.line.len()
    }

    fn push(&mut self, key: &Key, event: AnyEvent) {
        self.arrivals += 1;
        let place = *self.places.entry(key.clone()).or_insert(self.arrivals);
        let empty = || Pending { key: key.clone(), gone: None, current: None };
        let pending = self.line.entry(place).or_insert_with(empty);
        let earlier = pending.current.take();
        if !matches!(event, Event::Deleted { .. } | Event::UnreadableDeleted { .. }) {
            pending.current = Some(match earlier {
                Some(earlier) => merge(earlier, event),
                None => event,
            });
            return;
        }
        let known = earlier.is_none_or(|earlier| version_before(&earlier).is_some())
            || self.unreadables.contains(key);
        if pending.gone.is_none() {
            if known {
                pending.gone = Some(event);
            } else {
                self.line.remove(&place);
                self.places.remove(key);
            }
        }
    }

    fn pop(&mut self) -> Option<AnyEvent> {
        let mut first = self.line.first_entry()?;
        let pending = first.get_mut();
        let event = pending.gone.take().or_else(|| pending.current.take())?;
        let event = self.unreadables.retell(&pending.key, event);
        if pending.current.is_none() {
            self.places.remove(&first.remove().key);
        }
        Some(event)
    }
}
