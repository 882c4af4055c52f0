//! Decides which Event an occurrence counts towards, and whether to write it now.

use std::{
    collections::HashSet,
    hash::Hash,
    num::{NonZeroU32, NonZeroUsize},
    sync::Arc,
    time::Duration,
};

use governor::{
    Quota, RateLimiter,
    clock::Clock,
    middleware::NoOpMiddleware,
    state::{InMemoryState, NotKeyed},
};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use lru::LruCache;
use tokio::time::Instant;

use super::{Occurrence, Severity};

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const DISTINCT_MESSAGES: usize = 10;
const GROUP_LIFE: Duration = Duration::from_secs(600);
const SPAM_QUOTA: Quota =
    Quota::per_hour(NonZeroU32::new(12).unwrap()).allow_burst(NonZeroU32::new(25).unwrap());

/// tokio's time, which tests can pause.
#[derive(Clone)]
struct TokioClock;

impl Clock for TokioClock {
    type Instant = std::time::Instant;

    fn now(&self) -> Self::Instant {
        Instant::now().into_std()
    }
}

type Bucket = RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<std::time::Instant>>;

/// A source, an object and a type.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Subject(Arc<str>, [Option<String>; 5], Severity);

/// A subject and a reason.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Group(Subject, String);

struct Messages {
    distinct: HashSet<String>,
    latest: Instant,
}

struct Series {
    name: String,
    first: Timestamp,
    count: i32,
}

pub(super) struct Correlator {
    groups: LruCache<Group, Messages>,
    /// By group and message; `None` is the group's combined Event.
    series: LruCache<(Group, Option<String>), Series>,
    buckets: LruCache<Subject, Bucket>,
}

fn cache<K: Hash + Eq, V>() -> LruCache<K, V> {
    LruCache::sparse(REMEMBERED)
}

impl Correlator {
    pub fn new() -> Self {
        Self { groups: cache(), series: cache(), buckets: cache() }
    }

    /// The Event as it should now be stored, or `None` if the spam filter holds it back.
    pub fn correlate(&mut self, occurrence: Occurrence) -> Option<Event> {
        let Occurrence { component, about, type_, reason, mut message, at } = occurrence;
        let object = [&about.api_version, &about.kind, &about.namespace, &about.name, &about.uid];
        let subject = Subject(component.clone(), object.map(Clone::clone), type_);
        let group = Group(subject.clone(), reason.clone());

        let own_message = (!self.is_one_of_many(&group, &message)).then(|| message.clone());
        if own_message.is_none() {
            message.insert_str(0, "(combined from similar events): ");
        }
        let start = || Series { name: event_name(about.name.as_deref(), at), first: at, count: 0 };
        let series = self.series.get_or_insert_mut((group, own_message), start);
        series.count = series.count.saturating_add(1);

        let bucket = || RateLimiter::direct_with_clock(SPAM_QUOTA, TokioClock);
        self.buckets.get_or_insert(subject, bucket).check().ok()?;
        Some(Event {
            metadata: ObjectMeta {
                name: Some(series.name.clone()),
                namespace: about.namespace.clone().or_else(|| Some("default".into())),
                ..ObjectMeta::default()
            },
            involved_object: about,
            source: Some(EventSource { component: Some(component.to_string()), host: None }),
            reporting_component: Some(component.to_string()),
            type_: Some(
                match type_ {
                    Severity::Normal => "Normal",
                    Severity::Warning => "Warning",
                }
                .into(),
            ),
            reason: Some(reason),
            message: Some(message),
            count: Some(series.count),
            first_timestamp: Some(Time(series.first)),
            last_timestamp: Some(Time(at)),
            ..Event::default()
        })
    }

    fn is_one_of_many(&mut self, group: &Group, message: &str) -> bool {
        let now = Instant::now();
        let start = || Messages { distinct: HashSet::new(), latest: now };
        let messages = self.groups.get_or_insert_mut(group.clone(), start);
        if now - std::mem::replace(&mut messages.latest, now) > GROUP_LIFE {
            messages.distinct.clear();
        }
        if messages.distinct.len() + 1 < DISTINCT_MESSAGES {
            messages.distinct.insert(message.into());
        }
        !messages.distinct.contains(message)
    }
}

fn event_name(object: Option<&str>, at: Timestamp) -> String {
    let name = format!("{}.{:x}", object.unwrap_or(""), at.as_nanosecond());
    if watchkeep_client::name::is_dns_subdomain(&name) {
        name
    } else {
        uuid::Uuid::new_v4().to_string()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ObjectReference;
    use tokio::time::advance;

    use super::*;

    fn occurrence(name: &str, reason: &str, message: &str) -> Occurrence {
        let about = ObjectReference { name: Some(name.into()), ..ObjectReference::default() };
        Occurrence::now(&"test".into(), about, Severity::Warning, reason, message.into())
    }

    #[tokio::test(start_paused = true)]
    async fn a_repeat_raises_the_count_of_the_same_event() {
        let mut correlator = Correlator::new();
        let first = correlator.correlate(occurrence("a", "Why", "m")).unwrap();
        let second = correlator.correlate(occurrence("a", "Why", "m")).unwrap();
        assert_eq!((first.count, second.count), (Some(1), Some(2)));
        assert_eq!(
            (&first.metadata, first.first_timestamp),
            (&second.metadata, second.first_timestamp)
        );
        assert!(first.metadata.name.unwrap().starts_with("a."));
        assert_eq!(first.metadata.namespace.as_deref(), Some("default"));
    }

    #[tokio::test(start_paused = true)]
    async fn from_the_tenth_distinct_message_they_are_combined_until_the_group_is_forgotten() {
        let mut correlator = Correlator::new();
        let mut say = |n: u32| {
            let event = correlator.correlate(occurrence("a", "Why", &n.to_string())).unwrap();
            (event.message.unwrap(), event.count.unwrap())
        };
        (1..=9).for_each(|n| assert_eq!(say(n), (n.to_string(), 1)));
        assert_eq!(say(10), ("(combined from similar events): 10".into(), 1));
        assert_eq!(say(11), ("(combined from similar events): 11".into(), 2));
        assert_eq!(say(3), ("3".into(), 2));
        advance(GROUP_LIFE + Duration::from_secs(1)).await;
        assert_eq!(say(12), ("12".into(), 1));
    }

    #[tokio::test(start_paused = true)]
    async fn spam_is_dropped_but_counted() {
        let mut correlator = Correlator::new();
        let written = (0..30).filter_map(|_| correlator.correlate(occurrence("a", "Why", "m")));
        assert_eq!(written.count(), 25);
        assert!(correlator.correlate(occurrence("a", "Other", "m")).is_none());
        assert!(correlator.correlate(occurrence("b", "Why", "m")).is_some());
        advance(Duration::from_secs(300)).await;
        assert_eq!(correlator.correlate(occurrence("a", "Why", "m")).unwrap().count, Some(31));
        assert!(correlator.correlate(occurrence("a", "Why", "m")).is_none());
    }

    #[test]
    fn an_object_with_an_odd_name_gets_a_uuid() {
        assert!(event_name(Some("system:node"), Timestamp::now()).parse::<uuid::Uuid>().is_ok());
    }
}
