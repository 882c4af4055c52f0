//! Uncached lists of a namespace's app configs, each of which confirms all the deletions that wait for one.
//!
//! With a list for each deletion, removing many app configs would cost the square of their number.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use watchkeep::{CacheError, Listing, Result};

use super::{
    item::Item,
    wrapper::{AppConfig, Wrapper},
};

/// The pause before a namespace is listed again, for each app config in it.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// An older list confirms nothing, however long its deletions have waited for the request limit.
const OLDEST: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Side {
    Admin,
    Local,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Named,
    Unnamed,
    AskAgainIn(Duration),
}

/// Locked during a list, so that the other workers wait for that one.
type Latest = Arc<tokio::sync::Mutex<Option<List>>>;

#[derive(Default)]
pub struct Confirmations {
    /// Since when the caches have shown no user of each item that waits for a list.
    waiting: Mutex<HashMap<Item, Instant>>,
    latest: Mutex<HashMap<(Side, String), Latest>>,
}

struct List {
    began: Instant,
    next_at: Instant,
    named: Result<HashSet<Item>, CacheError>,
}

impl Confirmations {
    /// Begins a sync of `item`. Returns since when it has waited for a list, which is now unless its last sync was put off.
    pub fn take_waiting(&self, item: &Item) -> Instant {
        self.waiting.lock().remove(item).unwrap_or_else(Instant::now)
    }

    /// Whether an app config that `counts` names `item`, in a list that began at `since` or later.
    pub async fn ask(
        &self,
        (side, item, since): (Side, &Item, Instant),
        list: impl Future<Output = Result<Listing<Wrapper<AppConfig>>>>,
        counts: impl Fn(&Wrapper<AppConfig>) -> bool,
    ) -> Result<Answer> {
        let latest = self.latest_in(side, item.key.namespace().unwrap_or_default());
        let mut latest = latest.lock().await;
        let now = Instant::now();
        let list = match &mut *latest {
            Some(list) if list.began >= since && list.began.elapsed() < OLDEST => list,
            Some(list) if now < list.next_at => {
                self.waiting.lock().insert(item.clone(), since);
                return Ok(Answer::AskAgainIn(list.next_at - now));
            }
            latest => {
                let listing = list.await?;
                let gap = listing.gaps().first().cloned();
                let apps = listing.readable();
                let count = u32::try_from(apps.len()).unwrap_or(u32::MAX);
                let next_at = Instant::now() + (PAUSE_FOR_EACH * count).min(LONGEST_PAUSE);
                let named = apps.iter().filter(|app| counts(app));
                let named = named.flat_map(|app| app.dependencies());
                let named = gap.map_or_else(|| Ok(named.collect()), Err);
                latest.insert(List { began: now, next_at, named })
            }
        };
        let named = list.named.as_ref().map_err(CacheError::clone)?;
        Ok(if named.contains(item) { Answer::Named } else { Answer::Unnamed })
    }

    fn latest_in(&self, side: Side, namespace: &str) -> Latest {
        self.latest.lock().entry((side, namespace.into())).or_default().clone()
    }

    /// Frees the lists that are too old to be used.
    pub fn sweep(&self) {
        let is_recent = |list: &List| list.began.elapsed() < OLDEST;
        self.latest.lock().retain(|_, latest| {
            latest.try_lock().map_or(true, |list| list.as_ref().is_some_and(is_recent))
        });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use serde_json::{from_value, json};
    use tokio::time::advance;
    use watchkeep::Key;

    use super::{super::item::Kind, *};

    #[tokio::test(start_paused = true)]
    async fn one_list_serves_the_deletions_that_came_before_it_and_none_that_came_after() {
        let (confirmations, lists) = (Confirmations::default(), Cell::new(0));
        let app =
            |n| json!({"metadata": {"namespace": "n"}, "spec": {"secrets": [format!("{n}")]}});
        let ask = async |name: &str| {
            let item = Item { kind: Kind::Secret, key: Key::new("n", name) };
            let list = async {
                lists.set(lists.get() + 1);
                Ok((0..100).map(|n| Ok(from_value(app(n)).unwrap())).collect())
            };
            let question = (Side::Admin, &item, confirmations.take_waiting(&item));
            confirmations.ask(question, list, |_| true).await.unwrap()
        };
        assert_eq!(ask("first").await, Answer::Unnamed);
        advance(Duration::from_millis(400)).await;
        for name in ["a", "b", "7", "late"] {
            assert_eq!(ask(name).await, Answer::AskAgainIn(Duration::from_millis(600)));
        }
        advance(Duration::from_millis(600)).await;
        let answers = [ask("a").await, ask("b").await, ask("7").await];
        assert_eq!((answers, lists.get()), ([Answer::Unnamed, Answer::Unnamed, Answer::Named], 2));

        advance(OLDEST).await;
        assert_eq!((ask("late").await, lists.get()), (Answer::Unnamed, 3));
        advance(OLDEST).await;
        confirmations.sweep();
        assert!(confirmations.latest.lock().is_empty() && confirmations.waiting.lock().is_empty());
    }
}
