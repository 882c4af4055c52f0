//! Replays a scenario many times, with a crash after another write or with another cache behind.

use std::{
    any::Any, collections::BTreeSet, fmt::Debug, net::SocketAddr, panic::AssertUnwindSafe,
    pin::pin, sync::Arc, time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{
    Check, ControlPlane, DEADLINE, Error, Fault, HttpProxy, Match, Result, error::describe,
    http_proxy::Tripwire,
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
        let run = SweepRun { wire: Arc::new(Tripwire::at(fatal)), ..SweepRun::undisturbed() };
        (run.play(&mut scenario).await, run.wire)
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

/// Finds the cache whose lag makes a controller lose or duplicate something.
///
/// `scenario` is as for [`crash_sweep`]. It runs once undisturbed, and then once for each resource that the controller
/// watched, with the lists and events of that resource `lag` late. Every run must return the same end state.
/// A key waits 2 s for the caches to show its own writes, so a longer lag also tests what happens after that.
///
/// Returns the resources that it held behind. Fails with [`Error::Lag`], which names one, if a run differs, fails or panics.
pub async fn lag_sweep<S: PartialEq + Debug>(
    lag: Duration,
    mut scenario: impl AsyncFnMut(&SweepRun) -> Check<S>,
) -> Result<Vec<String>> {
    let run = SweepRun::undisturbed();
    let expected = run.play(&mut scenario).await;
    let expected = expected.map_err(|cause| Error::invalid("undisturbed run", cause))?;
    let mut watched = BTreeSet::new();
    for (proxy, seen) in
        run.proxies.into_inner().iter().map(|p| p.seen(Match::any().watches())).enumerate()
    {
        watched.extend(seen.iter().map(|watch| (proxy, watch.last_segment().to_owned())));
    }
    if watched.is_empty() {
        return Err(Error::invalid("undisturbed run", "no watch went through the run's proxies"));
    }
    for (proxy, resource) in watched.iter().cloned() {
        let lag = Some(Lag { proxy, resource: resource.clone(), by: lag });
        let cause = match (SweepRun { lag, ..SweepRun::undisturbed() }).play(&mut scenario).await {
            Ok(state) if state == expected => continue,
            Ok(state) => format!("the end state is {state:?}, not {expected:?}"),
            Err(cause) => cause,
        };
        return Err(Error::Lag { resource, cause });
    }
    Ok(watched.into_iter().map(|(_, resource)| resource).collect())
}

/// The payload is a `String` only if the message was formatted.
fn panic_message(payload: &(dyn Any + Send)) -> String {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted
        .or_else(|| payload.downcast_ref::<&str>().copied())
        .unwrap_or("it panicked")
        .to_owned()
}

/// One run of the scenario of a [`crash_sweep`] or a [`lag_sweep`].
#[derive(Debug)]
pub struct SweepRun {
    wire: Arc<Tripwire>,
    lag: Option<Lag>,
    proxies: Mutex<Vec<HttpProxy>>,
}

#[derive(Debug)]
struct Lag {
    /// Which of the run's proxies, in the order of their making.
    proxy: usize,
    resource: String,
    by: Duration,
}

impl SweepRun {
    fn undisturbed() -> Self {
        Self { wire: Arc::new(Tripwire::at(None)), lag: None, proxies: Mutex::default() }
    }

    async fn play<S>(
        &self,
        scenario: &mut impl AsyncFnMut(&Self) -> Check<S>,
    ) -> Result<S, String> {
        match AssertUnwindSafe(scenario(self)).catch_unwind().await {
            Ok(outcome) => outcome.map_err(|error| describe(&*error)),
            Err(panic) => Err(panic_message(&*panic)),
        }
    }

    /// The address at which the controller, and nothing else, must reach this cluster.
    pub async fn proxy(&self, plane: &ControlPlane) -> Result<SocketAddr> {
        let proxy = HttpProxy::start(plane).await?.with_tripwire(self.wire.clone());
        let (address, mut proxies) = (proxy.addr(), self.proxies.lock());
        if let Some(Lag { resource, by, .. }) =
            self.lag.as_ref().filter(|lag| lag.proxy == proxies.len())
        {
            proxy.add(Match::collection(resource).reads(), Fault::Delay(*by));
            proxy.add(Match::collection(resource), Fault::DelayEvents(*by));
        }
        proxies.push(proxy);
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
