//! Which requests get which fault.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{Answer, Seen};

/// A choice of requests. Each method narrows it.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Match {
    path: String,
    /// The last segment of the path.
    collection: Option<String>,
    method: Option<String>,
    watch: Option<bool>,
    writes: bool,
    params: Vec<String>,
    skip: usize,
    times: Option<usize>,
}

impl Match {
    /// All requests.
    pub fn any() -> Self {
        Self::default()
    }

    /// Requests whose path contains this text, such as `/configmaps`.
    pub fn path(part: impl Into<String>) -> Self {
        Self { path: part.into(), ..Self::default() }
    }

    /// Lists and watches of this resource, in any namespace.
    pub(crate) fn collection(resource: &str) -> Self {
        Self { collection: Some(resource.into()), ..Self::default() }.method("GET")
    }

    /// Only this HTTP method, such as `POST`.
    pub fn method(self, method: &str) -> Self {
        Self { method: Some(method.to_ascii_uppercase()), ..self }
    }

    /// Only watches.
    pub fn watches(self) -> Self {
        Self { watch: Some(true), ..self }
    }

    /// Only gets, and lists in pages.
    pub fn reads(self) -> Self {
        Self { watch: Some(false), ..self.method("GET") }
    }

    /// Only methods other than `GET`, and no review of one's own right.
    pub fn writes(self) -> Self {
        Self { writes: true, ..self }
    }

    /// Only requests that give this query parameter a value; `continue` picks the later pages of a list.
    pub fn param(mut self, name: impl Into<String>) -> Self {
        self.params.push(name.into());
        self
    }

    /// In a rule, spares the first `count` requests.
    pub fn skip(self, count: usize) -> Self {
        Self { skip: count, ..self }
    }

    /// In a rule, stops after `count` requests. Without this a rule holds until it is removed.
    pub fn times(self, count: usize) -> Self {
        Self { times: Some(count), ..self }
    }

    pub(super) fn matches(&self, request: &Seen) -> bool {
        request.path.contains(&self.path)
            && self.collection.as_ref().is_none_or(|name| name == request.last_segment())
            && self.method.as_ref().is_none_or(|method| *method == request.method)
            && self.watch.is_none_or(|watch| watch == request.is_watch())
            && (!self.writes || request.is_write())
            && self
                .params
                .iter()
                .all(|name| request.param(name).is_some_and(|value| !value.is_empty()))
    }
}

/// What an [`HttpProxy`](super::HttpProxy) does to a request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Fault {
    /// Answers in the server's place. The server never sees the request.
    Answer(Answer),
    /// Lets the server act on the request, then answers in its place.
    AnswerAfter(Answer),
    /// Forwards the request this much later.
    Delay(Duration),
    /// Forwards the request only when the rule is removed, if its client is still waiting.
    Hang,
    /// Ends the response's body after this many bytes, as if that were all.
    Truncate(usize),
    /// Goes quiet for good after this many bytes of the response's body.
    Stall(usize),
    /// Delivers each watch event this long after the server sent it.
    ///
    /// Also applies to watches that are already open, and ignores [`Match::skip`] and [`Match::times`].
    DelayEvents(Duration),
    /// Holds watch events back, and delivers them in order when the rule is removed. A streaming list's objects pass.
    ///
    /// Also applies to watches that are already open, and ignores [`Match::skip`] and [`Match::times`].
    HoldEvents,
}

/// A rule of an [`HttpProxy`](super::HttpProxy). Dropping this handle leaves the rule in force.
#[derive(Clone, Debug)]
pub struct Rule {
    entry: Arc<Entry>,
    rules: Rules,
}

impl Rule {
    /// How many requests, or watch events, it has been applied to.
    pub fn hits(&self) -> usize {
        self.entry.hits.load(Ordering::Relaxed)
    }

    /// Ends the rule, and releases what it holds.
    pub fn remove(&self) {
        self.rules
            .0
            .send_modify(|entries| entries.retain(|entry| !Arc::ptr_eq(entry, &self.entry)));
    }

    pub(super) fn fault(&self) -> &Fault {
        &self.entry.fault
    }

    pub(super) async fn removed(&self) {
        let gone = |entries: &Vec<_>| !entries.iter().any(|entry| Arc::ptr_eq(entry, &self.entry));
        // Cannot fail, as `self` holds a sender.
        let _ = self.rules.0.subscribe().wait_for(gone).await;
    }
}

#[derive(Debug)]
struct Entry {
    requests: Match,
    fault: Fault,
    matched: AtomicUsize,
    hits: AtomicUsize,
}

impl Entry {
    fn is_for_events(&self) -> bool {
        matches!(self.fault, Fault::DelayEvents(_) | Fault::HoldEvents)
    }

    /// Counts a matching request, and tells whether it gets the fault.
    fn takes_turn(&self) -> bool {
        let turn = self.matched.fetch_add(1, Ordering::Relaxed).checked_sub(self.requests.skip);
        turn.is_some_and(|turn| self.requests.times.is_none_or(|times| turn < times))
    }
}

/// The rules in force, oldest first.
#[derive(Clone, Debug, Default)]
pub(super) struct Rules(watch::Sender<Vec<Arc<Entry>>>);

impl Rules {
    pub(super) fn add(&self, requests: Match, fault: Fault) -> Rule {
        let entry = Arc::new(Entry {
            requests,
            fault,
            matched: AtomicUsize::new(0),
            hits: AtomicUsize::new(0),
        });
        self.0.send_modify(|entries| entries.push(entry.clone()));
        Rule { entry, rules: self.clone() }
    }

    pub(super) fn clear(&self) {
        self.0.send_modify(Vec::clear);
    }

    pub(super) fn for_request(&self, request: &Seen) -> Option<Rule> {
        self.hit(|entry| {
            !entry.is_for_events() && entry.requests.matches(request) && entry.takes_turn()
        })
    }

    pub(super) async fn delay_event(&self, watch: &Seen, arrived: Instant) {
        if let Some(rule) = self.hit(|entry| {
            matches!(entry.fault, Fault::DelayEvents(_)) && entry.requests.matches(watch)
        }) && let Fault::DelayEvents(delay) = rule.fault()
        {
            tokio::select! {
                () = sleep_until(arrived + *delay) => {}
                () = rule.removed() => {}
            }
        }
    }

    pub(super) async fn hold_event(&self, watch: &Seen) {
        while let Some(rule) = self
            .hit(|entry| matches!(entry.fault, Fault::HoldEvents) && entry.requests.matches(watch))
        {
            rule.removed().await;
        }
    }

    fn hit(&self, applies: impl Fn(&Entry) -> bool) -> Option<Rule> {
        let entry = self.0.borrow().iter().find(|entry| applies(entry))?.clone();
        entry.hits.fetch_add(1, Ordering::Relaxed);
        Some(Rule { entry, rules: self.clone() })
    }
}
