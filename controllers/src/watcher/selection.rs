//! Which Gateways a Watcher selects, and which Watchers select a Gateway, without scanning either kind.
//!
//! A Gateway is indexed under each of its labels, and a Watcher under one term of its selector. A look-up
//! gives candidates, and the whole selector then decides.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use kube::core::ObjectMeta;
use parking_lot::Mutex;
use watchkeep::{CacheError, Event, Index, Informer, Key, Selector, informer::Registration};

use super::types::{Gateway, Watcher};

/// Which of the cached Gateways a Watcher may select.
#[derive(Clone, Copy)]
pub enum Reach {
    OwnNamespace,
    AllCached,
}

/// A Watcher and a Gateway can meet only if theirs are equal.
type Zone = Option<String>;

impl Reach {
    fn zone(self, object: &ObjectMeta) -> Zone {
        object.namespace.clone().filter(|_| matches!(self, Self::OwnNamespace))
    }

    /// The index values of `object`, given its marks.
    fn file(self, object: &ObjectMeta, marks: impl IntoIterator<Item = Mark>) -> Vec<(Zone, Mark)> {
        marks.into_iter().map(|mark| (self.zone(object), mark)).collect()
    }
}

/// Something that a Gateway has, and that a selector can require.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Mark {
    Label(String, String),
    LabelKey(String),
    /// Every Gateway has it. It serves selectors that only exclude.
    Any,
}

fn marks(gateway: &ObjectMeta) -> impl Iterator<Item = Mark> {
    let of_label = |(key, value): (&String, &String)| {
        [Mark::Label(key.clone(), value.clone()), Mark::LabelKey(key.clone())]
    };
    gateway.labels.iter().flatten().flat_map(of_label).chain([Mark::Any])
}

/// How many Gateways have each mark. A wrong count costs time, and never changes a result.
#[derive(Default)]
struct Counts(HashMap<Mark, usize>);

impl Counts {
    fn follow(&mut self, event: &Event<Gateway>) {
        let (old, new) = match event {
            Event::Added { object, .. } => (None, Some(object)),
            Event::Updated { old, new, .. } => (Some(old), Some(new)),
            Event::Deleted { object, .. } => (Some(object), None),
            _ => return,
        };
        for mark in old.into_iter().flat_map(|gateway| marks(&gateway.metadata)) {
            if let Some(count @ 2..) = self.0.remove(&mark) {
                self.0.insert(mark, count - 1);
            }
        }
        for mark in new.into_iter().flat_map(|gateway| marks(&gateway.metadata)) {
            *self.0.entry(mark).or_default() += 1;
        }
    }

    /// Marks of which each selected Gateway has one: those of the term that the fewest Gateways meet.
    fn narrowest(&self, watcher: &Watcher) -> Vec<Mark> {
        let terms = watcher.selector_terms();
        let label = |key: &String, value: &String| Mark::Label(key.clone(), value.clone());
        let equal = terms.match_labels.iter().flatten().map(|(key, value)| vec![label(key, value)]);
        let others = terms.match_expressions.iter().flatten().filter_map(|term| {
            match term.operator.as_str() {
                "In" => Some(term.values.iter().flatten().map(|v| label(&term.key, v)).collect()),
                "Exists" => Some(vec![Mark::LabelKey(term.key.clone())]),
                _ => None,
            }
        });
        let met = |marks: &Vec<Mark>| marks.iter().filter_map(|m| self.0.get(m)).sum::<usize>();
        equal.chain(others).min_by_key(met).unwrap_or_else(|| vec![Mark::Any])
    }
}

pub struct Selection {
    reach: Reach,
    gateways: Index<Gateway, (Zone, Mark)>,
    watchers: Index<Watcher, (Zone, Mark)>,
    all_watchers: Informer<Watcher>,
    counts: Arc<Mutex<Counts>>,
    /// The Gateways that cannot be decoded. The event that ends this does not say what labels they had meanwhile.
    unreadable: Mutex<HashSet<Key>>,
    _counting: Registration,
}

impl Selection {
    pub fn new(watchers: &Informer<Watcher>, gateways: &Informer<Gateway>, reach: Reach) -> Self {
        let counts = Arc::<Mutex<Counts>>::default();
        let (to_count, to_index) = (counts.clone(), counts.clone());
        Self {
            _counting: gateways.on_event(move |event| to_count.lock().follow(event)),
            reach,
            gateways: gateways.index(move |it| reach.file(&it.metadata, marks(&it.metadata))),
            watchers: watchers
                .index(move |it| reach.file(&it.metadata, to_index.lock().narrowest(it))),
            all_watchers: watchers.clone(),
            counts,
            unreadable: Mutex::default(),
        }
    }

    /// The Gateways that `watcher` selects with its `selector`.
    pub fn gateways(
        &self,
        watcher: &Watcher,
        selector: &Selector,
    ) -> Result<Vec<Arc<Gateway>>, CacheError> {
        let marks = self.counts.lock().narrowest(watcher);
        let found =
            self.gateways.get_any(&self.reach.file(&watcher.metadata, marks)).matching(selector);
        // No index files an unreadable Gateway, and one that is out of reach must not fail the Watcher.
        let zone = self.reach.zone(&watcher.metadata);
        let matters = |gap: &&CacheError| match gap {
            CacheError::Unreadable(gateway) => self.reach.zone(gateway.metadata()) == zone,
            _ => true,
        };
        found.gaps().iter().find(matters).cloned().map_or_else(|| Ok(found.readable()), Err)
    }

    /// The Watchers that a Gateway's event may concern.
    pub fn watchers(&self, event: &Event<Gateway>) -> Vec<Key> {
        let is_or_was_unreadable = match event {
            Event::Unreadable { .. } => {
                self.unreadable.lock().insert(event.key());
                true
            }
            _ => self.unreadable.lock().remove(&event.key()),
        };
        if is_or_was_unreadable {
            return self.all_watchers.list().readable().iter().map(Key::of).collect();
        }
        // Every Watcher has its first sync after the first list, and a resync changes nothing.
        if !event.is_change() {
            return Vec::new();
        }
        let filed = event.metadata().flat_map(|gateway| self.reach.file(gateway, marks(gateway)));
        let candidates = self.watchers.get_any(&Vec::from_iter(filed));
        let selects = |watcher: &&Arc<Watcher>| {
            watcher.selector().is_ok_and(|selector| event.metadata().any(|g| selector.selects(g)))
        };
        candidates.readable().iter().filter(selects).map(Key::of).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::{btree_map, vec},
        prelude::*,
        sample::select,
        test_runner::{Config, RngSeed, TestRunner},
    };
    use serde_json::{Value, from_value, json};

    use super::*;

    fn watcher(selector: Value) -> Watcher {
        from_value(json!({"metadata": {}, "spec": {"gateway": {"selector": selector}}})).unwrap()
    }

    #[test]
    fn a_label_that_all_gateways_share_is_not_the_one_looked_up() {
        let label = |key: &str, value: &str| Mark::Label(key.into(), value.into());
        let counts = Counts([(label("app", "istio"), 900), (label("gw", "7"), 1)].into());
        let watcher = watcher(json!({"matchLabels": {"app": "istio", "gw": "7"}}));
        assert_eq!(counts.narrowest(&watcher), [label("gw", "7")]);
    }

    #[test]
    fn whatever_the_counts_a_selected_gateway_is_among_the_candidates() {
        let word = || select(&["a", "b", "c"][..]).prop_map(String::from);
        let labels = |most| btree_map(word(), word(), 0..=most);
        let operator = select(&["In", "NotIn", "Exists", "DoesNotExist"][..]);
        let term = (word(), operator, vec(word(), 1..3)).prop_map(|(key, operator, values)| {
            let values = operator.ends_with("In").then_some(values);
            json!({"key": key, "operator": operator, "values": values})
        });
        let cases = (labels(3), labels(3), labels(1), vec(term, 0..3));
        let config =
            Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let selected = std::cell::Cell::new(0);
        let outcome = TestRunner::new(config).run(&cases, |(labels, counted, equal, terms)| {
            let meta = |labels| ObjectMeta { labels: Some(labels), ..ObjectMeta::default() };
            let (gateway, counted) = (meta(labels), meta(counted));
            let watcher = watcher(json!({"matchLabels": equal, "matchExpressions": terms}));
            let wanted = Counts(marks(&counted).zip(1..).collect()).narrowest(&watcher);
            if watcher.selector().unwrap().selects(&gateway) {
                selected.set(selected.get() + 1);
                prop_assert!(marks(&gateway).any(|mark| wanted.contains(&mark)));
            }
            Ok(())
        });
        outcome.unwrap();
        assert!(selected.get() > 30, "{selected:?}");
    }
}
