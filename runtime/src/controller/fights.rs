//! Reports a fight over a field in the log, an Event and a metric.

use super::{QueueKey, worker::Workers};
use crate::{Cx, Severity, cx::Fight};

impl<Q: QueueKey> Workers<Q> {
    pub fn report_fight(&self, key: &Q, cx: &Cx, Fight { object, field, rival, round }: Fight) {
        let [kind, name] = [&object.kind, &object.name].map(|it| it.as_deref().unwrap_or_default());
        self.series.count_fight(kind, &field, &rival);
        if !round.is_power_of_two() {
            return;
        }
        tracing::warn!(
            kind,
            name,
            field,
            manager = rival,
            round,
            "another writer keeps undoing this field; its repairs are slowed"
        );
        let message = format!("The field manager {rival} keeps changing {field} of {kind} {name}");
        // The roles allow Events where the owners are.
        let owner = self.subject.as_ref().and_then(|subject| subject.reference(key));
        cx.record_about(owner.unwrap_or(object), Severity::Warning, "FieldFight", message);
    }
}
