//! What the admission webhooks would say of the objects that are stored already, for a plan.

use std::sync::Arc;

use serde_json::json;
use watchkeep_client::Query;

use super::{
    builder::Webhook,
    failure::{Failure, within},
    review::Operation,
    set::Webhooks,
};
use crate::{
    Cluster, Result,
    plan::{Effect, Findings, StoredObject, filled, stored_objects},
};

impl Webhooks {
    /// `home` is the namespace of the program's Pods.
    pub async fn review_stored(&self, cluster: &Cluster, home: &str, findings: &mut Findings) {
        for webhook in &self.admissions {
            let subject = format!("webhook {}", webhook.name);
            if let Err(error) = webhook.review_stored(cluster, home, &subject, findings).await {
                findings.add(Effect::Unjudged, &subject, error);
            }
        }
    }
}

impl Webhook {
    async fn review_stored(
        &self,
        cluster: &Cluster,
        home: &str,
        subject: &str,
        findings: &mut Findings,
    ) -> Result<()> {
        let operations = [(Operation::Update, "an update"), (Operation::Create, "a restore")];
        let mut operations = operations.into_iter();
        let Some((operation, what)) = operations.find(|(it, _)| self.operations.contains(it))
        else {
            return Ok(());
        };
        filled(&self.needs).await?;
        let spared = self.spared_namespaces(home);
        for namespace in cluster.factory().namespaces(&self.kind, &Query::all()) {
            let query = namespace.into_iter().fold(Query::all(), Query::namespace);
            for stored in stored_objects(&cluster.0.client, &self.kind, &query).await? {
                if stored.key.namespace().is_some_and(|namespace| spared.contains(&namespace)) {
                    continue;
                }
                let (effect, causes) = match self.refusals(&stored, operation).await? {
                    Ok(causes) => (Effect::WebhookRefusal, causes),
                    Err(failure @ Failure::Undecodable(..)) => {
                        (Effect::Undecodable, vec![failure.to_string()])
                    }
                    Err(failure) if self.fails_open => {
                        (Effect::Unjudged, vec![failure.to_string()])
                    }
                    Err(failure) => (Effect::WebhookRefusal, vec![failure.to_string()]),
                };
                for cause in causes {
                    findings.hit(effect, subject, format!("in {what}: {cause}"), &stored.key);
                }
            }
        }
        Ok(())
    }

    async fn refusals(
        &self,
        stored: &StoredObject,
        operation: Operation,
    ) -> Result<Result<Vec<String>, Failure>> {
        let (resource, object) = (&self.kind.resource, stored.json()?);
        let request = json!({
            "uid": "plan",
            "kind": {"group": resource.group, "version": resource.version, "kind": resource.kind},
            "name": stored.key.name(),
            "namespace": stored.key.namespace().unwrap_or_default(),
            "operation": operation,
            "dryRun": true,
            "object": object,
            "oldObject": (operation == Operation::Update).then_some(&object),
        });
        let request = Arc::new(serde_json::from_str(&request.to_string())?);
        let verdict = within(self.timeout, tokio::spawn((self.handler)(request))).await;
        Ok(verdict.map(|verdict| {
            verdict
                .refusals
                .iter()
                .map(|cause| format!("{}: {}", cause.field, cause.message))
                .collect()
        }))
    }
}
