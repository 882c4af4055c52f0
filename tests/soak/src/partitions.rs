//! The faults of the partitions. During each, every Klusterlet's status is damaged again and again.

use std::{
    any::Any, cell::Cell, collections::HashSet, convert::Infallible, ops::Range, sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::core::{ApiResource, GroupVersionKind};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{sleep, timeout};
use watchkeep::informer::Informers;
use watchkeep_testkit::{Request, Signal, wait_for};

use crate::{
    Options,
    api::{Api, Kind, NAMESPACE as NAMESPACES},
    checks::{
        audit::sender,
        overlap::History,
        reverts::{self, Sizes},
    },
    program::{NAMESPACE, Pace, Program},
    record::Record,
    replicas::Replicas,
    schedule::{Deck, PartitionFault},
};

const KLUSTERLET: Kind =
    Kind::new("operator.open-cluster-management.io/v1", "Klusterlet", "klusterlets");
const KEYS: usize = 100;
/// One Klusterlet in so many has a Deployment that grows.
const GROWING: usize = 4;
const DAMAGE_PAUSE: Duration = Duration::from_millis(20);
const POLL: Duration = Duration::from_millis(200);
/// Over the replicas' lease duration.
const OUTAGE: Duration = Duration::from_secs(7);
/// How long after a thaw a write that was on its way may arrive.
const IN_FLIGHT: Duration = Duration::from_secs(1);

pub struct Partitions<'a, R> {
    replicas: &'a R,
    api: &'a Api,
    record: &'a Record,
    options: &'a Options,
    deck: Deck<PartitionFault>,
    rng: Rng,
    /// `None` for one leader.
    count: Cell<Option<u16>>,
    size: Cell<u32>,
    /// The replica that no fault may end.
    spared: Option<String>,
}

/// What is seen during one fault. Its watches never meet a server's restart, which would hide versions from them.
struct Observed {
    /// The history says nothing of earlier writes, such as the objects' first statuses.
    since: Timestamp,
    history: Arc<Mutex<History>>,
    sizes: Arc<Mutex<Sizes>>,
    /// A replica has one worker, whose write a freeze can hold up. Each is the time of a thaw.
    excuses: Mutex<Vec<Range<Timestamp>>>,
    _watches: Box<dyn Any>,
}

fn name(number: usize) -> String {
    format!("k{number}")
}

impl<'a, R: Replicas> Partitions<'a, R> {
    /// Makes the objects, and starts the replicas.
    pub async fn start(
        replicas: &'a R,
        api: &'a Api,
        record: &'a Record,
        options: &'a Options,
        faults: &[PartitionFault],
    ) -> Result<Self> {
        api.create(&NAMESPACES.at("", reverts::AGENTS), json!({})).await?;
        for target in (0..KEYS).map(|number| KLUSTERLET.at("", &name(number))) {
            api.create(&target, json!({"spec": {}})).await?.required(target)?;
        }
        let (deck, rng) = (Deck::new(faults), Rng::with_seed(!u64::from(options.seed)));
        let (count, size, spared) = Default::default();
        let partitions = Self { replicas, api, record, options, deck, rng, count, size, spared };
        partitions.roll_out(Some(options.partitions), Pace::Quick).await?;
        replicas.scale(Program::Partitions.replicas()).await?;
        Ok(partitions)
    }

    /// Replaces the replicas with ones that keep their Leases, the oldest of which then runs to the end.
    pub async fn steady(&mut self) -> Result<()> {
        self.roll_out(Some(self.options.partitions), Pace::Steady).await?;
        self.deck.retain(|fault| !fault.needs_a_short_lease());
        self.spared = self.until_shared().await?.into_iter().next();
        Ok(())
    }

    /// Deals the next fault, and judges each write during it.
    pub async fn suffer(&mut self) -> Result<PartitionFault> {
        let (fault, mut rng) = (self.deck.deal(&mut self.rng), self.rng.fork());
        let outcome = async {
            let names = self.until_shared().await?;
            self.record.audit.lock().await.of_partitions = Some(Vec::new());
            let observed = self.observe().await?;
            tokio::select! {
                outcome = self.strike(fault, names, &observed, &mut rng) => outcome?,
                Err(error) = self.damage() => return Err(error),
            }
            self.judge(&observed).await
        };
        outcome.await.with_context(|| format!("partitions: {fault}"))?;
        self.record.facts().partition_faults.push(fault);
        Ok(fault)
    }

    async fn observe(&self) -> Result<Observed> {
        let informers = Informers::new(self.api.0.clone());
        let kind = KLUSTERLET.api_version.split_once('/').unwrap_or_default();
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(kind.0, kind.1, KLUSTERLET.name));
        let ours = watchkeep::Query::all().namespace(NAMESPACE);
        let (leases, klusterlets) =
            (informers.of::<Lease>().matching(ours).start(), informers.dynamic(&kind).start());
        let (history, sizes) = (Arc::<Mutex<History>>::default(), Arc::<Mutex<Sizes>>::default());
        let noted = history.clone();
        let on_lease = leases.on_event(move |event| {
            let is_deleted = matches!(event, watchkeep::Event::Deleted { .. });
            let latest = event.objects().last().filter(|_| !is_deleted);
            latest.inspect(|lease| noted.lock().lease(lease, event.key().name() == NAMESPACE));
        });
        let noted = sizes.clone();
        let on_status = klusterlets.on_event(move |event| {
            let latest = event.objects().last();
            latest.inspect(|object| noted.lock().saw(event.key().name(), &object.data["status"]));
        });
        let synced = async { tokio::join!(leases.synced(), klusterlets.synced()) };
        let _ = timeout(self.options.settle_timeout, synced).await.context("cannot list")?;
        let _watches = Box::new((leases, klusterlets, on_lease, on_status));
        Ok(Observed {
            since: Timestamp::now(),
            history,
            sizes,
            excuses: Mutex::default(),
            _watches,
        })
    }

    async fn damage(&self) -> Result<Infallible> {
        let no_conditions = json!({"status": {"conditions": null}});
        loop {
            self.size.update(|size| size + 1);
            for number in 0..KEYS {
                if number % GROWING == 0 {
                    self.api.apply(&reverts::deployment(&name(number), self.size.get())).await?;
                }
                let status = format!("{}/status", KLUSTERLET.at("", &name(number)).path());
                self.api.merge(&status, &no_conditions).await?;
                sleep(DAMAGE_PAUSE).await;
            }
        }
    }

    async fn strike(
        &self,
        fault: PartitionFault,
        mut names: Vec<String>,
        observed: &Observed,
        rng: &mut Rng,
    ) -> Result<()> {
        // So that each key has a writer whom the next must not overlap.
        self.settle().await?;
        rng.shuffle(&mut names);
        names.sort_by_key(|name| Some(name) == self.spared.as_ref());
        let (chosen, outage) = (&names[0], OUTAGE.mul_f64(0.3 + rng.f64()));
        let (usual, count) = (Program::Partitions.replicas(), self.options.partitions);
        match fault {
            PartitionFault::Join => {
                self.replicas.scale(usual + 2).await?;
                self.settle().await?;
                self.replicas.scale(usual).await?;
            }
            PartitionFault::Terminate => self.replicas.signal(chosen, Signal::Term).await?,
            PartitionFault::Kill => self.replicas.signal(chosen, Signal::Kill).await?,
            PartitionFault::Freeze => {
                self.replicas.signal(chosen, Signal::Stop).await?;
                sleep(outage).await;
                let thaw = Timestamp::now();
                self.replicas.signal(chosen, Signal::Cont).await?;
                observed.excuses.lock().push(thaw..Timestamp::now() + IN_FLIGHT);
            }
            PartitionFault::CutOff => self.replicas.cut_off(chosen, outage).await?,
            PartitionFault::HandOverToAHeldBackWatch => {
                let hold = self.replicas.hold_back(&names[usual - 1], "deployments");
                let rises = || observed.sizes.lock().rises;
                let enough = rises() + 2 * (KEYS / GROWING) as u64;
                let ahead = async || {
                    ensure!(rises() > enough);
                    Ok(())
                };
                self.until("the others get ahead", ahead).await?;
                self.replicas.signal(chosen, Signal::Term).await?;
                self.settle().await?;
                hold.inspect(|hold| hold.remove());
            }
            PartitionFault::RolloutToAnotherCount => {
                let other = if self.count.get() == Some(count) { count - 1 } else { count };
                self.roll_out(Some(other), Pace::Quick).await?;
            }
            PartitionFault::RolloutToOneLeaderAndBack => {
                self.roll_out(None, Pace::Quick).await?;
                self.settle().await?;
                self.roll_out(Some(count), Pace::Quick).await?;
            }
        }
        self.settle().await
    }

    async fn roll_out(&self, count: Option<u16>, pace: Pace) -> Result<()> {
        self.count.set(count);
        self.replicas.use_released(count.is_none());
        let flag = count.map(|count| format!("--partitions={count}")).unwrap_or_default();
        self.replicas.roll_out(&format!("{} {flag}", Program::Partitions.arguments(pace))).await
    }

    /// Waits until the replicas share the partitions evenly, and returns their names.
    async fn until_shared(&self) -> Result<Vec<String>> {
        let shared = async || {
            let (names, mut held) = (self.replicas.ready().await?, Vec::new());
            for name in &names {
                let metrics = self.replicas.metrics(name).await?;
                held.push(metrics.sum("watchkeep_partitions_held", &[]) as u16);
            }
            let spread = held.iter().max().zip(held.iter().min()).map(|(most, least)| most - least);
            let is_whole = held.iter().sum::<u16>() == self.count.get().unwrap_or(0);
            ensure!(is_whole && spread <= Some(1), "they hold {held:?}");
            Ok(names)
        };
        self.until("the partitions are shared", shared).await
    }

    /// Waits until the partitions are shared, and every key has been repaired.
    async fn settle(&self) -> Result<()> {
        let since = Timestamp::now();
        self.until_shared().await?;
        let served = async || {
            let audit = self.record.audit.lock().await;
            let writes = audit.of_partitions.iter().flatten().filter(|write| is_repair(write));
            let recent = writes.filter(|write| write.code == Some(200) && write.received > since);
            let waiting = KEYS - HashSet::<_>::from_iter(recent.map(|write| &write.name)).len();
            ensure!(waiting == 0, "{waiting} keys are not served");
            Ok(())
        };
        self.until("each key is repaired", served).await
    }

    async fn judge(&self, observed: &Observed) -> Result<()> {
        let repaired = async || {
            let all = self.api.list(&KLUSTERLET.path("")).await?;
            ensure!(all.iter().all(|one| one["status"]["conditions"].is_array()));
            Ok(())
        };
        self.until("the last damage is repaired", repaired).await?;
        let requests = self.record.audit.lock().await.of_partitions.take().unwrap_or_default();
        let end = Timestamp::now();
        let caught_up = async || {
            ensure!(observed.history.lock().latest > end);
            Ok(())
        };
        self.until("a Lease is renewed", caught_up).await?;

        if let Some(refused) = requests.iter().find(|request| request.lacks_right) {
            return Err(anyhow!("the roles do not allow {refused:?}"));
        }
        let mut writes = Vec::from_iter(requests.into_iter().filter(is_repair));
        writes.retain(|write| write.received > observed.since);
        writes.sort_by_key(|write| write.received);
        let (mut history, mut excuses) = (observed.history.lock(), observed.excuses.lock());
        for write in &writes {
            if let Err(overlap) = history.write(sender(write), &write.name, write.received) {
                let excuse = excuses.iter().position(|thaw| thaw.contains(&write.received));
                let unexcused = || overlap.context(format!("with these thaws unused: {excuses:?}"));
                let excuse = excuse.ok_or_else(unexcused)?;
                excuses.remove(excuse);
            }
        }
        let (sizes, mut facts) = (observed.sizes.lock(), self.record.facts());
        sizes.check()?;
        ensure!(sizes.rises > 0, "no status quoted a Deployment's size");
        facts.partition_writes += writes.len() as u64;
        facts.handovers += history.handovers;
        Ok(())
    }

    async fn until<T>(&self, what: &str, check: impl AsyncFn() -> Result<T>) -> Result<T> {
        let slowly = async || {
            sleep(POLL).await;
            Ok(check().await?)
        };
        Ok(wait_for(self.options.settle_timeout, what, slowly).await?)
    }
}

fn is_repair(request: &Request) -> bool {
    request.is_write() && request.resource == "klusterlets"
}
