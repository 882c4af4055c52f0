//! Tells a restart from a new release, by a note on the CA's Secret of the last Pod template that has been ready.
//!
//! Without it, replicas that all restart during a controller's fault would stay unready, as a bad release must.

use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use tokio::sync::watch;
use watchkeep_client::{ApiError, Call, CallVerb, Client, Key, Kind};

/// This is a stored format.
pub(super) const ANNOTATION: &str = "watchkeep/ready-revision";

pub(super) struct Revision {
    /// From `--webhook-revision`.
    pub name: Option<String>,
    pub has_been_ready: watch::Sender<bool>,
    /// After that, another revision's note is left alone, since during a rollout both are ready.
    pub was_noted: bool,
}

impl Revision {
    /// Takes this revision's note as proof that it works, or writes one. Returns whether it wrote.
    pub async fn compare(
        &mut self,
        client: &Client,
        secret: &Key,
        noted: Option<&str>,
    ) -> Result<bool, ApiError> {
        let Some(name) = self.name.as_deref() else { return Ok(false) };
        if noted == Some(name) {
            self.was_noted = true;
            self.has_been_ready.send_if_modified(|was| !std::mem::replace(was, true));
        }
        if !*self.has_been_ready.borrow() || (self.was_noted && noted.is_some()) {
            return Ok(false);
        }
        let patch = json!({"metadata": {"annotations": {ANNOTATION: name}}});
        client
            .call(Call::new(&Kind::of::<Secret>(&()), secret, CallVerb::MergePatch(&patch)))
            .await?;
        self.was_noted = true;
        Ok(true)
    }
}
