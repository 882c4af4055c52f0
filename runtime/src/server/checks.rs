//! A program's own checks behind a probe.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::Result;

/// Below the probes' timeout in the manifests, so that the kubelet gets the cause.
const DEADLINE: Duration = Duration::from_secs(3);

type Check = Box<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Checks(Vec<(String, Check)>);

impl Checks {
    pub fn add<F>(&mut self, name: &str, check: impl FnOnce() -> F + Clone + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        // With the lock, the closure does not have to be `Sync`.
        let check = Mutex::new(check);
        let call = move || {
            let check = check.lock().clone();
            async move { check().await }.boxed()
        };
        self.0.push((name.into(), Box::new(call)));
    }

    /// Runs all at once, and returns a line for each that fails.
    pub async fn problems(&self) -> Vec<String> {
        let problems = self.0.iter().map(|(name, check)| async move {
            let problem = match timeout(DEADLINE, AssertUnwindSafe(check()).catch_unwind()).await {
                Ok(Ok(outcome)) => outcome.err()?.to_string(),
                Ok(Err(_)) => "the check panicked".into(),
                Err(_) => format!("the check took longer than {DEADLINE:?}"),
            };
            Some(format!("{name}: {problem}"))
        });
        join_all(problems).await.into_iter().flatten().collect()
    }
}
