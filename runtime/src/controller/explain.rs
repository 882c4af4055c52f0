//! What a controller can say about one key.

use std::{any::Any, time::Duration};

use watchkeep_informer::Key;
use watchkeep_workqueue::{KeyState, Lane};

use super::{
    Next, QueueKey,
    history::{End, PastSync},
    retries::Verdict,
    worker::Workers,
};
use crate::{
    explain::{Explanation, Question, SyncSummary, rounded},
    lease::Role,
};

impl<Q: QueueKey> Workers<Q> {
    /// `None` if the question is for another controller.
    pub fn explain(&self, Question { kind, namespace, name }: &Question) -> Option<Explanation> {
        if *self.name != *kind && !self.subject.as_ref().is_some_and(|it| it.is_called(kind)) {
            return None;
        }
        let (names, queued) =
            ([Key::new(namespace, name), Key::named(name)], self.queue.snapshot());
        let mut explanation =
            Explanation { controller: self.name.to_string(), ..Default::default() };
        let stands_for = |key: &Q| {
            self.subject
                .as_ref()
                .is_some_and(|it| names.contains(&(it.object_of)(key)) && it.marks(key).is_some())
        };
        // A key of another type is found only if it has been queued.
        let mut own = names.iter().filter_map(|name| (name as &dyn Any).downcast_ref::<Q>());
        let mut known =
            self.history.keys().into_iter().chain(queued.iter().map(|it| it.key.clone()));
        let printed = names.each_ref().map(Key::to_string);
        let key = known.find(|key| stands_for(key) || printed.contains(&key.to_string()));
        let key = key.or_else(|| own.find(|key| stands_for(key)).cloned());

        let Some(key) = key else {
            explanation.state = "it has no such object in its cache, and remembers no sync".into();
            return Some(explanation);
        };
        explanation.serves = match self.feed.split() {
            Some(split) => split.serves(&key),
            None => *self.role.borrow() == Role::Leader,
        };
        if !explanation.serves {
            explanation.state = match self.feed.split() {
                Some(split) => format!("it does not hold partition {}", split.partition(&key)),
                None => "it is not the leader".into(),
            };
            return Some(explanation);
        }
        let waits = &mut explanation.waits_for;
        if self.series.paused.get() > 0
            && let Some((kind, _)) = self.feed.declared().behind(&self.needs)
        {
            waits.push(format!("the cache of {kind} to catch up with the server"));
        }

        let (syncs, place) = (self.history.of(&key), queued.iter().find(|place| place.key == key));
        waits.extend(syncs.first().and_then(|last| last.journal.lock().waits_for.clone()));
        if place.is_some_and(|place| place.running.is_some()) {
            let failing = self.feed.declared().failing(&self.needs);
            waits.extend(failing.iter().map(|watch| format!("perhaps a cache: {watch}")));
        }
        let last = syncs.first().and_then(|last| last.end.as_ref()).map(|(_, end)| end);
        explanation.state = self.state(&key, place, last, &queued);
        explanation.next_sync_in = place.and_then(|place| place.due_in);
        explanation.triggers = self
            .keys
            .update(&key, |state| state.triggers.waiting().map(ToString::to_string).collect());
        explanation.syncs = syncs.iter().map(summary).collect();
        Some(explanation)
    }

    fn state(
        &self,
        key: &Q,
        place: Option<&KeyState<Q>>,
        last: Option<&End>,
        all: &[KeyState<Q>],
    ) -> String {
        match (place, last) {
            (Some(KeyState { running: Some(time), .. }), _) => {
                format!(
                    "syncing for {}; it is cancelled after {}",
                    rounded(*time),
                    rounded(self.timeout)
                )
            }
            _ if self.marks(key).is_paused => "paused by the annotation watchkeep/paused".into(),
            (Some(KeyState { held: true, .. }), _) => {
                "held, until the caches show its last writes or a pause that it asked for is over"
                    .into()
            }
            (Some(KeyState { waiting: Some(time), lane, .. }), _) => {
                let lane = if *lane == Lane::Slow { "slow" } else { "fast" };
                let keys = all.iter().filter(|other| other.waiting.is_some()).count();
                let busy = self.series.active.get();
                format!(
                    "queued for {} in the {lane} lane; keys waiting: {keys}, busy workers: {busy}",
                    rounded(*time)
                )
            }
            (_, Some(End::Failed(Verdict::RetryIn(_), _))) => "failing, and will be retried".into(),
            (_, Some(End::Failed(Verdict::Dropped(_), _))) => "dropped after its last retry".into(),
            (_, Some(End::Failed(Verdict::Terminal, _))) => {
                "ended by a terminal error, until its next trigger".into()
            }
            (_, Some(_)) => "at rest".into(),
            (_, None) => "not queued; no sync of it is remembered".into(),
        }
    }
}

fn summary(PastSync { began, attempt, triggers, journal, end }: &PastSync) -> SyncSummary {
    let result = match end.as_ref().map(|(_, end)| end) {
        None => "running".into(),
        Some(End::Succeeded(Next::After(time))) if *time > Duration::ZERO => {
            format!("done, again after {}", rounded(*time))
        }
        Some(End::Succeeded(_)) => "done".into(),
        Some(End::Paused) => "paused".into(),
        Some(End::Failed(_, error)) => format!("attempt {attempt} failed: {error}"),
    };
    let journal = journal.lock();
    let earlier = Some(journal.earlier_writes).filter(|count| *count > 0);
    let writes = earlier.map(|count| format!("{count} earlier writes")).into_iter();
    SyncSummary {
        ago: began.elapsed(),
        took: end.as_ref().map(|(time, _)| *time),
        triggers: triggers.to_string(),
        result,
        writes: writes.chain(journal.writes.iter().map(|write| write.describe())).collect(),
    }
}
