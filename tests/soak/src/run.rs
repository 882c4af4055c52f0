//! The run: bouts of churn under faults, each followed by healing, settling and judgement.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fastrand::Rng;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use watchkeep_testkit::Metrics;

use crate::{
    Options,
    checks::{
        leaks::{self, Usage},
        log::Endpoint,
        queues,
        stall::Stall,
    },
    record::{Record, Span},
    report::clock,
    rig::{Rig, leads},
    schedule::{Fault, Round, Schedule},
    world::{Moment, World},
};

const CHANGES_BEFORE: u32 = 40;
const CHANGES_DURING: u32 = 80;
const CHANGE_PAUSE: Duration = Duration::from_millis(10);
const POLL: Duration = Duration::from_millis(200);
/// Longer than a forced resync takes, so that a sync which always writes is seen.
const QUIET: Duration = Duration::from_millis(2500);
const LEAK_RUN: Duration = Duration::from_secs(30 * 60);
const BOUTS_PER_READING: u32 = 3;

pub struct Run<'a, R> {
    rig: &'a R,
    world: &'a mut World,
    record: &'a Record,
    options: &'a Options,
    version: String,
    /// How many drops there had been when the version last changed.
    drops_revived: u64,
    /// Apart from the schedule's, so that a change to the bursts leaves a seed's faults as they are.
    bursts: Rng,
    stall: Stall,
}

/// The replica that leads, and what it last showed.
struct Leader {
    name: String,
    metrics: Metrics,
}

impl<'a, R: Rig> Run<'a, R> {
    pub fn new(rig: &'a R, world: &'a mut World, record: &'a Record, options: &'a Options) -> Self {
        let (bursts, stall) = (Rng::with_seed(options.seed.into()).fork(), Stall::default());
        Self {
            rig,
            world,
            record,
            options,
            version: String::new(),
            drops_revived: 0,
            bursts,
            stall,
        }
    }

    pub async fn go(mut self) -> Result<()> {
        let Options { duration, seed, judge_leaks, .. } = *self.options;
        let judge_leaks = judge_leaks || duration >= LEAK_RUN;
        let mut schedule = Schedule::new(seed, R::FAULTS);
        println!("soaking for {} with seed {seed}", clock(duration));
        self.change_version().await?;
        self.rig.start_replicas().await?;
        self.take_reading().await?;

        let (mut steady_leader, mut readings, mut bouts) = (None, Vec::new(), 0);
        let mut last = false;
        while !last {
            // A little before the second half, so that the process has warmed up by then.
            if judge_leaks && steady_leader.is_none() && self.record.now() > duration.mul_f64(0.35)
            {
                schedule.spare_replicas();
                let old = self.rig.replicas();
                self.rig.steady().await?;
                let gone = async |run: &mut Self| {
                    ensure!(
                        !run.rig.replicas().iter().any(|one| old.contains(one)),
                        "one still runs"
                    );
                    Ok(())
                };
                self.until("the replicas were not replaced", gone).await?;
                steady_leader = Some(self.settle().await?.name);
                println!("[{}] from here on nothing ends a replica", clock(self.record.now()));
            }
            bouts += 1;
            self.bout(bouts, schedule.bout()).await.with_context(|| format!("bout {bouts}"))?;
            last = self.record.now() >= duration;
            if last && R::ISOLATED {
                self.find_short_timers().await?;
            }
            let due = steady_leader.is_some() && bouts % BOUTS_PER_READING == 0;
            if due || last {
                let (leader, usage) = self.take_reading().await?;
                let same = steady_leader.as_ref().is_none_or(|steady| *steady == leader);
                ensure!(same, "the leader changed while nothing was ending a replica");
                readings.extend((self.record.now() > duration / 2).then_some(usage));
            }
        }
        self.rig.supervise().await?;
        ensure!(self.record.facts().drops > 0, "no key was ever dropped");
        if judge_leaks {
            self.record.facts().leaks = Some(leaks::judge(&readings)?);
        }
        Ok(())
    }

    async fn bout(&mut self, number: u32, rounds: [Round; 2]) -> Result<()> {
        let names = rounds.each_ref().map(|round| R::describe(round.fault, round.side));
        for round in rounds {
            self.round(round).await?;
        }
        self.world.heal().await?;
        let (began, healed) = (self.record.now(), Timestamp::now());
        let converged =
            self.until("did not converge", async |run| run.converged(healed).await).await;
        converged.with_context(|| format!("after {}", names.join(" and ")))?;
        let took = self.record.now() - began;
        self.record.facts().convergences.push((began, took));

        // Faults and healing cause relists, which repair what a lost trigger left. None follows this.
        let taken = self.world.burst(&mut self.bursts).await?;
        self.record.facts().changes += taken;
        self.settle().await.context("after a burst of changes")?;
        let (facts, took) = (self.record.facts(), took.as_secs_f64());
        println!(
            "[{}] bout {number}: {}; converged in {took:.1} s; so far {} changes, {} syncs, {} dropped",
            clock(self.record.now()),
            names.join(", "),
            facts.changes,
            facts.syncs,
            facts.drops,
        );
        Ok(())
    }

    async fn round(&mut self, Round { fault, side, mut rng }: Round) -> Result<()> {
        let name = R::describe(fault, side);
        let leader = self.until("found no leader", async |run| run.leader().await).await?.name;
        // So that the fault finds syncs under way.
        self.churn(CHANGES_BEFORE, &mut rng, |_| {}).await?;
        let (from, drops) = (self.record.now(), self.record.facts().drops);
        self.record.facts().faults.push(Span { fault, name: name.clone(), from, to: from });
        let mut choices = rng.fork();
        self.rig.begin(fault, side, &leader, &mut choices).await.with_context(|| name.clone())?;
        if fault == Fault::Drop || rng.u8(..4) == 0 {
            self.change_version().await?;
        }
        self.churn(CHANGES_DURING, &mut rng, |rig| rig.go_on(fault, side, &mut choices)).await?;
        let has_worked = async |run: &mut Self| match fault {
            Fault::Drop if run.record.facts().drops == drops => bail!("no key was dropped"),
            _ if fault.ends_a_replica() => run.rig.ensure_replaced(&leader).await,
            _ => Ok(()),
        };
        self.until(&name, has_worked).await?;
        self.rig.end(fault, side, self.world).await.with_context(|| name.clone())?;
        if let Some(span) = self.record.facts().faults.last_mut() {
            span.to = self.record.now();
        }
        Ok(())
    }

    async fn churn(&mut self, count: u32, rng: &mut Rng, mut then: impl FnMut(&R)) -> Result<()> {
        for _ in 0..count {
            sleep(CHANGE_PAUSE).await;
            let taken = self.world.churn(rng).await?;
            self.record.facts().changes += u64::from(taken);
            then(self.rig);
        }
        Ok(())
    }

    /// Waits until the objects are right, the queues idle, and a resync has passed with no write.
    ///
    /// A late write, such as an Event that waited out a fault, only starts the wait again.
    async fn settle(&mut self) -> Result<Leader> {
        let (healed, mut last_write) = (Timestamp::now(), None);
        let settled = async |run: &mut Self| {
            let outcome = run.converged(healed).await;
            outcome.with_context(|| last_write.clone().unwrap_or("not converged".to_owned()))?;
            run.rig.supervise().await.context(Final)?;
            run.rig.take_writes();
            run.record.facts().last_sync = None;
            run.rig.force_resync().await;
            sleep(QUIET).await;
            run.rig.supervise().await.context(Final)?;
            if let Some(write) = run.rig.take_writes() {
                bail!(last_write.insert(format!("once converged, a replica sent {write}")).clone());
            }
            let resynced = run.record.facts().last_sync.is_some();
            ensure!(resynced || !R::ISOLATED, "the forced resync caused no sync");
            run.leader().await
        };
        self.until("did not settle", settled).await
    }

    async fn converged(&mut self, healed: Timestamp) -> Result<()> {
        // It is put back only if this look finds the leader idle and an object wrong.
        let mut stall = std::mem::take(&mut self.stall);
        if self.record.facts().drops > self.drops_revived {
            self.change_version().await?;
        }
        self.idle().await?;
        let seen = self.world.look().await?;
        self.world.check_lasting(&seen).context(Final)?;
        let now = Moment { version: self.version.clone(), healed };
        let Err(wrong) = self.world.judge(&seen, &now).await else { return Ok(()) };
        if stall.extend() < R::LONGEST_LAG {
            self.stall = stall;
            return Err(wrong);
        }
        let lost =
            format!("a trigger was lost, as the leader has been idle for {:?}", R::LONGEST_LAG);
        Err(wrong.context(lost).context(Final))
    }

    /// Fails unless both replicas are ready, and the leader has no work and no trouble.
    async fn idle(&self) -> Result<()> {
        let leader = self.leader().await?;
        let replicas = self.rig.replicas();
        ensure!(replicas.len() == 2, "there are {} replicas", replicas.len());
        for replica in &replicas {
            self.rig.page(replica, Endpoint::Probes, "/readyz").await?;
        }
        for gauge in ["failing_watches", "undecodable_objects"] {
            let count = leader.metrics.sum(&format!("watchkeep_informer_{gauge}"), &[]);
            ensure!(count == 0.0, "the leader has {count} {gauge}");
        }
        self.rig.example_is_idle().await?;
        queues::idle(&self.rig.page(&leader.name, Endpoint::Debug, "/debug/queues").await?)
    }

    /// Fails if a timer fires so often that it would end every stall before that counts as one.
    async fn find_short_timers(&mut self) -> Result<()> {
        let still = async |run: &mut Self| {
            run.record.facts().last_sync = None;
            let began = Instant::now();
            while began.elapsed() < R::LONGEST_LAG {
                sleep(POLL).await;
                if let Some(sync) = run.record.facts().last_sync.take() {
                    bail!("nothing changed, but {sync}");
                }
            }
            Ok(())
        };
        self.until("a timer could hide a lost trigger: the syncs did not stop", still).await
    }

    /// Settles on the fixtures alone, and reads what the leader uses then.
    async fn take_reading(&mut self) -> Result<(String, Usage)> {
        self.world.clear().await?;
        let leader = self.settle().await.context("with only the fixtures")?;
        let usage = Usage::read(&leader.metrics)?;
        self.record.facts().usage.push((self.record.now(), usage));
        Ok((leader.name, usage))
    }

    /// This also revives the ClusterOperator's key, if that was dropped.
    async fn change_version(&mut self) -> Result<()> {
        self.drops_revived = self.record.facts().drops;
        self.version = format!("4.{}.0", Timestamp::now().as_millisecond());
        self.rig.set_version(&self.version).await
    }

    async fn leader(&self) -> Result<Leader> {
        let mut leaders = Vec::new();
        for name in self.rig.replicas() {
            let metrics = self.rig.metrics(&name).await?;
            leaders.extend(leads(&metrics).then_some(Leader { name, metrics }));
        }
        let only = <[_; 1]>::try_from(leaders).map(|[leader]| leader);
        only.map_err(|all| anyhow!("{} replicas lead", all.len()))
    }

    async fn until<T>(
        &mut self,
        what: &str,
        mut check: impl AsyncFnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (began, patience) = (Instant::now(), self.options.settle_timeout);
        loop {
            match check(self).await {
                Ok(value) => return Ok(value),
                Err(error) if error.is::<Final>() => return Err(error),
                Err(_) if began.elapsed() < patience => sleep(POLL).await,
                Err(error) => return Err(error.context(format!("{what} in {}", clock(patience)))),
            }
        }
    }
}

/// Marks a failure that waiting cannot mend.
#[derive(Debug)]
struct Final;

impl std::fmt::Display for Final {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("beyond repair")
    }
}
