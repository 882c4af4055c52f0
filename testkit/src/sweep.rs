//! Crashes a controller after each of its writes in turn.

use std::{any::Any, fmt::Debug, net::SocketAddr, panic::AssertUnwindSafe, pin::pin, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{
    Check, ControlPlane, DEADLINE, Error, HttpProxy, Result, error::describe, http_proxy::Tripwire,
};

/// Finds the write after which a crash makes a controller lose or duplicate something.
///
/// `scenario` runs once undisturbed, and its controller's writes are counted. Then it runs again for each
/// write: the server takes that write, and the controller is stopped dead before it hears so, and started
/// afresh. Every run must return the same end state, so leave out UIDs, times and generated names.
///
/// Returns the writes after which it crashed. A write that does not recur in its run gets no crash.
/// Fails with [`Error::Crash`], which names the write, if a run differs, fails or panics.
/// Cancelling drops the run under way, with its controller and proxies.
///
/// ```no_run
/// # use {std::process::Command, watchkeep_testkit::*};
/// # async fn create_change_and_delete(_: &ControlPlane) -> Check { Ok(()) }
/// # async fn example(plane: ControlPlane) -> Result<()> {
/// crash_sweep(async |run| {
///     plane.purge(("example.com/v1", "Site")).await?;
///     let kubeconfig = plane.access().via(run.proxy(&plane).await?).kubeconfig_file()?;
///     let start = || Ok(Process::spawn(Command::new("my-operator").env("KUBECONFIG", &kubeconfig))?);
///     let _operator = run.drive(start, create_change_and_delete(&plane)).await?;
///     Ok(plane.list(("apps/v1", "Deployment"), None).await?.len())
/// })
/// .await?;
/// # Ok(())
/// # }
/// ```
pub async fn crash_sweep<S: PartialEq + Debug>(
    mut scenario: impl AsyncFnMut(&SweepRun) -> Check<S>,
) -> Result<Vec<String>> {
    let mut play = async |fatal| {
        let run = SweepRun { wire: Arc::new(Tripwire::at(fatal)), proxies: Mutex::default() };
        let outcome = match AssertUnwindSafe(scenario(&run)).catch_unwind().await {
            Ok(outcome) => outcome.map_err(|error| describe(&*error)),
            Err(panic) => Err(panic_message(&*panic)),
        };
        (outcome, run.wire)
    };
    let (expected, wire) = play(None).await;
    let expected = expected.map_err(|cause| Error::invalid("undisturbed run", cause))?;
    let writes = wire.writes();
    if writes.is_empty() {
        return Err(Error::invalid("undisturbed run", "no write went through the run's proxies"));
    }
    let mut crashes = Vec::new();
    for (number, fatal) in (1..).zip(writes) {
        let (outcome, wire) = play(Some(fatal)).await;
        let write = wire.disarm();
        let cause = match outcome {
            Ok(state) if state == expected => {
                crashes.extend(write);
                continue;
            }
            Ok(state) => format!("the end state is {state:?}, not {expected:?}"),
            Err(cause) => cause,
        };
        let write = write.unwrap_or_else(|| "never sent".into());
        return Err(Error::Crash { number, write, cause });
    }
    Ok(crashes)
}

/// The payload is a `String` only if the message was formatted.
fn panic_message(payload: &(dyn Any + Send)) -> String {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted
        .or_else(|| payload.downcast_ref::<&str>().copied())
        .unwrap_or("it panicked")
        .to_owned()
}

/// One run of a [`crash_sweep`]'s scenario.
#[derive(Debug)]
pub struct SweepRun {
    wire: Arc<Tripwire>,
    proxies: Mutex<Vec<HttpProxy>>,
}

impl SweepRun {
    /// The address at which the controller, and nothing else, must reach this cluster.
    pub async fn proxy(&self, plane: &ControlPlane) -> Result<SocketAddr> {
        let proxy = HttpProxy::start(plane).await?.with_tripwire(self.wire.clone());
        let address = proxy.addr();
        self.proxies.lock().push(proxy);
        Ok(address)
    }

    /// Starts the controller and plays `script`, which acts on the cluster and waits for each result.
    ///
    /// `start` returns something whose drop stops the controller dead, such as a [`Process`](crate::Process).
    /// It is called again after the crash. Returns the controller that is running at the end.
    pub async fn drive<C>(
        &self,
        mut start: impl FnMut() -> Check<C>,
        script: impl Future<Output = Check>,
    ) -> Check<C> {
        let (controller, mut script) = (start()?, pin!(script));
        let ended = self.wire.tripped.run_until_cancelled(&mut script).await.transpose()?.is_some();
        if ended && self.wire.disarm().is_none() {
            return Ok(controller);
        }
        // The script can see the last write's effect before the proxy has its answer.
        timeout(DEADLINE, self.wire.tripped.cancelled()).await?;
        drop(controller);
        self.wire.disarm();
        let controller = start()?;
        if !ended {
            script.await?;
        }
        Ok(controller)
    }
}
