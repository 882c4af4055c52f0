//! `cargo soak --partitions`: replicas come and go while every Klusterlet's status is damaged again and again.

mod overlap;
mod replicas;
mod reverts;

use std::{
    collections::HashMap, convert::Infallible, process::ExitCode, sync::Arc, time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::core::{ApiResource, GroupVersionKind};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};
use watchkeep::informer::Informers;
use watchkeep_testkit::{ControlPlane, Installation, Kind, Match, Request, Signal};

use self::{overlap::History, replicas::Replica, reverts::Sizes};
use crate::{Options, report::clock, rig::Binary};

const KLUSTERLET: Kind = ("operator.open-cluster-management.io/v1", "Klusterlet");
/// Also the namespace.
const LEASE: &str = "watchkeep-soak";
const KEYS: usize = 100;
/// One Klusterlet in so many has a Deployment that grows.
const GROWING: usize = 4;
const POLL: Duration = Duration::from_millis(200);
/// Over the replicas' lease duration.
const OUTAGE: Duration = Duration::from_secs(7);
/// How long the history of the Leases is given to catch up with the audit log.
const HISTORY_LAG: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Join,
    Terminate,
    Kill,
    Freeze,
    CutOff,
    HandOverToAHeldBackWatch,
    RolloutToAnotherCount,
    RolloutToOneLeaderAndBack,
}

const FAULTS: [Fault; 8] = {
    use Fault::*;
    [
        Join,
        Terminate,
        Kill,
        Freeze,
        CutOff,
        HandOverToAHeldBackWatch,
        RolloutToAnotherCount,
        RolloutToOneLeaderAndBack,
    ]
};

struct Soak<'a> {
    options: &'a Options,
    replicas: Vec<Replica>,
    count: Option<u16>,
    binaries: [Binary; 2],
    installation: Installation,
    plane: &'a ControlPlane,
    history: Arc<Mutex<History>>,
    sizes: Arc<Mutex<Sizes>>,
    unjudged: Vec<Request>,
    /// When each key was last repaired.
    repaired: HashMap<String, Timestamp>,
    /// A replica has one worker, whose write a freeze can hold up. Each is the time of a thaw.
    excuses: Vec<Timestamp>,
    writes: u64,
}

pub async fn soak(options: &Options, count: u16) -> Result<ExitCode> {
    let folders = [tempfile::tempdir()?, tempfile::tempdir()?];
    let binary = Binary::copied(options.binary.as_deref(), folders[0].path())?;
    let released = Binary::copied(
        options.released.as_deref().or(options.binary.as_deref()),
        folders[1].path(),
    )?;
    let plane = ControlPlane::start().await?;
    plane.install_crds(binary.printed(&["crds", "klusterlet"])?).await?;
    let line = format!(
        "manifests --namespace {LEASE} --image none -- run --controllers=klusterlet --partitions={count}"
    );
    let installation =
        plane.install_operator(&binary.printed(&Vec::from_iter(line.split(' ')))?).await?;
    let klusterlet = |n| json!({"apiVersion": KLUSTERLET.0, "kind": KLUSTERLET.1, "metadata": {"name": format!("k{n}")}, "spec": {}});
    plane.create_all((0..KEYS).map(klusterlet)).await?;

    let (history, leases) =
        (Arc::<Mutex<History>>::default(), Informers::new(plane.client()?).of::<Lease>().start());
    let noted = history.clone();
    let _watch = leases.on_event(move |event| {
        let latest =
            event.objects().last().filter(|_| !matches!(event, watchkeep::Event::Deleted { .. }));
        latest.inspect(|lease| noted.lock().lease(lease, event.key().name() == LEASE));
    });
    plane.ensure_namespace(reverts::AGENTS).await?;
    let (group, version) = KLUSTERLET.0.split_once('/').unwrap_or_default();
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, KLUSTERLET.1));
    let (sizes, klusterlets) =
        (Arc::<Mutex<Sizes>>::default(), Informers::new(plane.client()?).dynamic(&kind).start());
    let noted = sizes.clone();
    let _statuses = klusterlets.on_event(move |event| {
        let latest = event.objects().last();
        latest.inspect(|object| noted.lock().saw(event.key().name(), &object.data["status"]));
    });
    let (replicas, unjudged, repaired, excuses) = Default::default();
    let binaries = [binary, released];
    let mut soak = Soak {
        options,
        replicas,
        count: Some(count),
        binaries,
        installation,
        plane: &plane,
        history,
        sizes,
        unjudged,
        repaired,
        excuses,
        writes: 0,
    };
    let outcome = tokio::select! {
        outcome = soak.run(count) => outcome,
        Err(error) = damage(&plane) => Err(error),
    };
    let seed = options.seed;
    match &outcome {
        Ok(summary) => println!("soak: passed {summary}; replay with --seed {seed}"),
        Err(error) => println!("soak: FAILED: {error:#}; replay with --seed {seed}"),
    }
    Ok(ExitCode::from(u8::from(outcome.is_err())))
}

async fn damage(plane: &ControlPlane) -> Result<Infallible> {
    let mut size = 0;
    loop {
        size += 1;
        for n in 0..KEYS {
            if n % GROWING == 0 {
                plane.apply(&reverts::deployment(&format!("k{n}"), size)).await?;
            }
            plane
                .patch_status(
                    KLUSTERLET,
                    &format!("k{n}"),
                    &json!({"status": {"conditions": null}}),
                )
                .await?;
            sleep(Duration::from_millis(5)).await;
        }
    }
}

impl Soak<'_> {
    async fn run(&mut self, count: u16) -> Result<String> {
        let (began, mut rng, mut faults) =
            (Instant::now(), Rng::with_seed(self.options.seed.into()), 0);
        self.settle(3).await?;
        while faults == 0 || began.elapsed() < self.options.duration {
            let mut deck = FAULTS;
            rng.shuffle(&mut deck);
            for fault in deck {
                self.strike(fault, count, &mut rng).await.with_context(|| format!("{fault:?}"))?;
                faults += 1;
                println!(
                    "[{}] {fault:?}: {} replicas; so far {} writes",
                    clock(began.elapsed()),
                    self.replicas.len(),
                    self.writes
                );
            }
        }
        sleep(HISTORY_LAG).await;
        self.audit().await?;
        let (time, handovers) = (clock(began.elapsed()), self.history.lock().handovers);
        ensure!(handovers > 0, "no key ever changed hands");
        let rises = self.sizes.lock().rises;
        ensure!(rises > 0, "no status ever quoted a Deployment's size");
        Ok(format!(
            "in {time}: {faults} faults, {} writes and {handovers} changes of a key's writer, with no overlap, and none of {rises} steps reverted",
            self.writes
        ))
    }

    async fn strike(&mut self, fault: Fault, count: u16, rng: &mut Rng) -> Result<()> {
        let (wanted, chosen) = (self.replicas.len(), rng.usize(..self.replicas.len()));
        match fault {
            Fault::Join => return self.settle((wanted + 2).min(5)).await,
            Fault::Terminate => self.stop(chosen, Signal::Term).await?,
            Fault::Kill => self.stop(chosen, Signal::Kill).await?,
            Fault::Freeze => {
                self.replicas[chosen].signal(Signal::Stop);
                sleep(OUTAGE.mul_f64(0.3 + rng.f64())).await;
                self.excuses.push(Timestamp::now());
                self.replicas[chosen].signal(Signal::Cont);
                return self.settle(wanted).await;
            }
            Fault::CutOff => {
                self.replicas[chosen].proxy.disconnect();
                sleep(OUTAGE.mul_f64(0.3 + rng.f64())).await;
                self.replicas[chosen].proxy.heal();
                return self.settle(wanted).await;
            }
            Fault::HandOverToAHeldBackWatch => {
                let hold = watchkeep_testkit::Fault::HoldEvents;
                let hold = self.replicas[chosen].http.add(Match::path("/deployments"), hold);
                let (before, deadline) = (self.sizes.lock().rises, self.options.settle_timeout);
                watchkeep_testkit::wait_for(deadline, "the others get ahead", async || {
                    let rises = self.sizes.lock().rises - before;
                    watchkeep_testkit::ensure!(rises > 2 * (KEYS / GROWING) as u64);
                    Ok(())
                })
                .await?;
                self.stop((chosen + 1) % wanted, Signal::Term).await?;
                self.settle(wanted - 1).await?;
                hold.remove();
                return self.settle(wanted).await;
            }
            Fault::RolloutToAnotherCount => {
                return self
                    .roll_out(Some(if self.count == Some(count) { count - 1 } else { count }))
                    .await;
            }
            Fault::RolloutToOneLeaderAndBack => {
                self.roll_out(None).await?;
                return self.roll_out(Some(count)).await;
            }
        }
        self.settle((wanted - 1).max(2)).await
    }

    async fn spawn(&mut self) -> Result<()> {
        let command = self.binaries[usize::from(self.count.is_none())].command();
        self.replicas.push(
            Replica::spawn(command, self.installation.access(), self.plane, self.count).await?,
        );
        Ok(())
    }

    async fn stop(&mut self, at: usize, signal: Signal) -> Result<()> {
        let replica = self.replicas.remove(at);
        replica.signal(signal);
        replica.process.wait(self.options.settle_timeout).await?;
        replica.is_running().map(drop)
    }

    /// As a Deployment does: an old replica stops once a new one is ready.
    async fn roll_out(&mut self, count: Option<u16>) -> Result<()> {
        self.count = count;
        let wanted = self.replicas.len();
        for _ in 0..wanted {
            self.spawn().await?;
            let (new, deadline) = (&self.replicas[wanted], self.options.settle_timeout);
            watchkeep_testkit::wait_for(deadline, "a new replica is ready", async || {
                Ok(new.held().await?)
            })
            .await?;
            self.stop(0, Signal::Term).await?;
        }
        self.settle(wanted).await
    }

    /// Waits until this many replicas share the partitions evenly, and every key has been repaired.
    async fn settle(&mut self, wanted: usize) -> Result<()> {
        let (since, deadline) = (Timestamp::now(), Instant::now() + self.options.settle_timeout);
        loop {
            for replica in std::mem::take(&mut self.replicas) {
                self.replicas.extend(replica.is_running()?.then_some(replica));
            }
            while self.replicas.len() < wanted {
                self.spawn().await?;
            }
            self.audit().await?;
            match self.check_settled(since).await {
                Err(_) if Instant::now() < deadline => sleep(POLL).await,
                outcome => return outcome.context("did not settle"),
            }
        }
    }

    async fn check_settled(&self, since: Timestamp) -> Result<()> {
        let held = futures::future::try_join_all(self.replicas.iter().map(Replica::held)).await?;
        let spread = held.iter().max().zip(held.iter().min()).map(|(most, least)| most - least);
        ensure!(
            held.iter().sum::<u16>() == self.count.unwrap_or(0) && spread <= Some(1),
            "they hold {held:?}"
        );
        let waiting = KEYS - self.repaired.values().filter(|at| **at > since).count();
        if waiting == 0 { Ok(()) } else { Err(anyhow!("{waiting} keys are not served")) }
    }

    async fn audit(&mut self) -> Result<()> {
        self.sizes.lock().check()?;
        for request in self.installation.identity().take_requests().await? {
            ensure!(!request.lacks_right, "the roles do not allow {request:?}");
            if request.is_write() && request.resource == "klusterlets" {
                self.repaired.extend(
                    (request.code == Some(200)).then(|| (request.name.clone(), request.received)),
                );
                self.unjudged.push(request);
            }
        }
        self.unjudged.sort_by_key(|write| write.received);
        let due =
            self.unjudged.partition_point(|write| write.received < Timestamp::now() - HISTORY_LAG);
        for write in self.unjudged.drain(..due) {
            let replica = write
                .user_agent
                .rsplit_once('(')
                .map_or("", |(_, identity)| identity.trim_end_matches(')'));
            self.writes += 1;
            if let Err(overlap) = self.history.lock().write(replica, &write.name, write.received) {
                let excuse = self
                    .excuses
                    .iter()
                    .position(|thaw| (*thaw..*thaw + POLL * 5).contains(&write.received));
                self.excuses.remove(excuse.ok_or(overlap)?);
            }
        }
        Ok(())
    }
}
