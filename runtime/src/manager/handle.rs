use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::Manager;
use crate::RunError;

/// A manager that runs in the background. Made by [`Manager::spawn`].
///
/// Dropping it stops the manager dead, as a crash would: syncs are cancelled and the Lease is left to expire.
#[derive(Debug)]
#[must_use = "the manager stops when this is dropped"]
pub struct ManagerHandle {
    stop: oneshot::Sender<()>,
    task: AbortOnDropHandle<Result<(), RunError>>,
}

impl Manager {
    /// Runs in a task of its own, and ignores signals. It is meant for tests.
    ///
    /// A program should await [`run`](Self::run), so that it ends when leadership is lost.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn spawn(self) -> ManagerHandle {
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(self.run_until(async { stopped.await.unwrap_or(()) }));
        ManagerHandle { stop, task: AbortOnDropHandle::new(task) }
    }
}

impl ManagerHandle {
    /// Stops gracefully, as [`Manager::run_until`] describes, or tells why the manager had stopped already.
    ///
    /// Cancelling is the same as dropping the handle.
    pub async fn stop(self) -> Result<(), RunError> {
        drop(self.stop);
        self.task.await.map_err(RunError::Task)?
    }
}
