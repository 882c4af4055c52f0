//! The run: bouts of churn under faults, each followed by healing, settling and judgement.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fastrand::Rng;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use watchkeep_testkit::{Metrics, Signal};

use crate::{
    Options,
    api::Side,
    checks::{
        leaks::{self, Usage},
        log::Endpoint,
        queues,
        stall::Stall,
    },
    monitor::supervise,
    partitions::Partitions,
    program::{Pace, Program},
    record::{Record, Span},
    replicas::{Replicas, leads},
    report::clock,
    rig::Rig,
    schedule::{Fault, PartitionFault, Round, Schedule},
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
        let mut schedule = Schedule::new(seed, self.rig.faults());
        println!("soaking for {} with seed {seed}", clock(duration));
        let mut partitions = self.start().await?;
        self.take_readings().await?;

        let (mut steady, mut bouts, mut last) = (None, 0, false);
        while !last {
            // A little before the second half, so that the processes have warmed up by then.
            if judge_leaks && steady.is_none() && self.record.now() > duration.mul_f64(0.35) {
                schedule.spare_replicas();
                self.roll_out(Program::Controllers, Pace::Steady).await?;
                if let Some(partitions) = &mut partitions {
                    partitions.steady().await?;
                }
                steady = Some(self.take_readings().await?);
                println!("[{}] from here on nothing ends a replica", clock(self.record.now()));
            }
            bouts += 1;
            let bout = self.bout(bouts, schedule.bout(), partitions.as_mut());
            bout.await.with_context(|| format!("bout {bouts}"))?;
            last = self.record.now() >= duration;
            if last && R::ISOLATED {
                self.find_short_timers().await?;
            }
            if last || steady.is_some() && bouts % BOUTS_PER_READING == 0 {
                let read = self.take_readings().await?;
                let same = steady.as_ref().is_none_or(|steady| *steady == read);
                ensure!(same, "{steady:?} became {read:?} while nothing was ending a replica");
            }
        }
        let judged = async |run: &mut Self| {
            ensure!(run.record.audit.lock().await.unjudged.is_empty(), "the Lease is not seen");
            Ok(())
        };
        self.until("the last writes were not judged", judged).await?;
        supervise(self.rig, self.record).await?;
        self.conclude(judge_leaks)
    }

    async fn start(&mut self) -> Result<Option<Partitions<'a, R::Replicas>>> {
        let (rig, record, options) = (self.rig, self.record, self.options);
        // First, as a fixture passes through their webhooks.
        self.roll_out(Program::Examples, Pace::Quick).await?;
        self.world.restore_fixtures().await?;
        self.change_version().await?;
        rig.grant_rights().await?;
        self.roll_out(Program::Controllers, Pace::Quick).await?;
        let Some(replicas) = rig.replicas(Program::Partitions) else { return Ok(None) };
        let (api, faults) = (rig.clusters().on(Side::Admin), PartitionFault::all(R::ISOLATED));
        Partitions::start(replicas, api, record, options, &faults).await.map(Some)
    }

    async fn roll_out(&self, program: Program, pace: Pace) -> Result<()> {
        let Some(replicas) = self.rig.replicas(program) else { return Ok(()) };
        replicas.roll_out(&program.arguments(pace)).await?;
        replicas.scale(program.replicas()).await
    }

    /// Fails if a check had nothing to judge, or if there is a leak.
    fn conclude(&self, judge_leaks: bool) -> Result<()> {
        let mut facts = self.record.facts();
        ensure!(facts.drops > 0, "no key was ever dropped");
        ensure!(facts.samples.iter().any(|it| it.retries > 0.0), "no retry was ever scraped");
        ensure!(facts.audited_writes > 0 || !self.rig.owns_servers(), "no write was audited");
        if judge_leaks {
            let judge = |(&program, readings): (_, &Vec<(Duration, Usage)>)| {
                let late = readings.iter().filter(|(at, _)| *at > self.options.duration / 2);
                let found = leaks::judge(&Vec::from_iter(late.map(|(_, usage)| *usage)));
                Ok((program, found.with_context(|| format!("the {program}"))?))
            };
            facts.leaks = facts.usage.iter().map(judge).collect::<Result<_>>()?;
        }
        Ok(())
    }

    async fn bout(
        &mut self,
        number: u32,
        mut rounds: [Round; 2],
        partitions: Option<&mut Partitions<'a, R::Replicas>>,
    ) -> Result<()> {
        rounds.iter_mut().for_each(|it| it.side = self.rig.side_of(it.fault, it.side));
        let mut names = rounds.each_ref().map(Round::name).to_vec();
        let partitions = partitions.filter(|_| !rounds.iter().any(Round::restarts_admin));
        let of_partitions = async {
            match partitions {
                Some(partitions) => partitions.suffer().await.map(Some),
                None => Ok(None),
            }
        };
        let of_the_rest = async {
            let outcome = self.suffer(rounds).await;
            outcome.with_context(|| format!("after {}", names.join(" and ")))
        };
        let (fault, took) = tokio::try_join!(of_partitions, of_the_rest)?;
        names.extend(fault.map(|fault| format!("partitions: {fault}")));
        let facts = self.record.facts();
        println!(
            "[{}] bout {number}: {}; converged in {:.1} s; so far {} changes, {} syncs, {} dropped",
            clock(self.record.now()),
            names.join(", "),
            took.as_secs_f64(),
            facts.changes,
            facts.syncs,
            facts.drops,
        );
        Ok(())
    }

    /// Returns the time to converge after the rounds.
    async fn suffer(&mut self, rounds: [Round; 2]) -> Result<Duration> {
        for round in rounds {
            let name = round.name();
            self.round(round).await.context(name)?;
        }
        self.world.heal().await?;
        let (began, healed) = (self.record.now(), Timestamp::now());
        self.until("did not converge", async |run| run.converged(healed).await).await?;
        let took = self.record.now() - began;
        self.record.facts().convergences.push((began, took));

        // Faults and healing cause relists, which repair what a lost trigger left. None follows this.
        let taken = self.world.burst(&mut self.bursts).await?;
        self.record.facts().changes += taken;
        self.settle().await.context("after a burst of changes")?;
        Ok(took)
    }

    async fn round(&mut self, round: Round) -> Result<()> {
        let (name, Round { fault, side, mut rng }) = (round.name(), round);
        let (controllers, examples) =
            (self.rig.controllers(), self.rig.replicas(Program::Examples));
        let leader = self.until("found no leader", async |run| run.leader().await).await?.name;
        // So that the fault finds syncs under way.
        self.churn(CHANGES_BEFORE, &mut rng, |_| {}).await?;
        let (from, drops) = (self.record.now(), self.record.facts().drops);
        self.record.facts().faults.push(Span { fault, name, from, to: from });
        let mut choices = rng.fork();
        match fault {
            Fault::Terminate => self.signal(&leader, Signal::Term).await?,
            Fault::Kill => self.signal(&leader, Signal::Kill).await?,
            // Not the examples, as the churn needs their webhooks.
            Fault::Freeze => controllers.signal(&leader, Signal::Stop).await?,
            Fault::Rollout => self.roll_out(Program::Controllers, Pace::Quick).await?,
            _ => self.rig.begin(fault, side, &mut choices).await?,
        }
        if fault == Fault::Drop || rng.u8(..4) == 0 {
            self.change_version().await?;
        }
        self.churn(CHANGES_DURING, &mut rng, |rig| rig.go_on(fault, side, &mut choices)).await?;
        let has_worked = async |run: &mut Self| match fault {
            Fault::Drop if run.record.facts().drops == drops => bail!("no key was dropped"),
            Fault::Freeze => controllers.ensure_replaced(&leader).await,
            _ if fault.ends_a_replica() => {
                // Under the next fault, one that is starting might never get its certificate.
                for replicas in examples.into_iter().chain([controllers]) {
                    replicas.ready().await?;
                }
                controllers.ensure_replaced(&leader).await
            }
            _ => Ok(()),
        };
        self.until("it had no effect", has_worked).await?;
        match fault {
            Fault::Freeze => controllers.signal(&leader, Signal::Cont).await?,
            _ if fault.ends_a_replica() => {}
            _ => self.rig.end(fault, side, self.world, &mut choices).await?,
        }
        if let Some(span) = self.record.facts().faults.last_mut() {
            span.to = self.record.now();
        }
        Ok(())
    }

    /// Signals the leader and the examples.
    async fn signal(&self, leader: &str, signal: Signal) -> Result<()> {
        if let Some(examples) = self.rig.replicas(Program::Examples) {
            for name in examples.names() {
                examples.signal(&name, signal).await?;
            }
        }
        self.rig.controllers().signal(leader, signal).await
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
            run.take_write().await?;
            run.record.facts().last_sync = None;
            run.rig.force_resync(run.world).await?;
            sleep(QUIET).await;
            if let Some(write) = run.take_write().await? {
                bail!(last_write.insert(format!("once converged, a replica sent {write}")).clone());
            }
            let resynced = run.record.facts().last_sync.is_some();
            ensure!(resynced || !run.rig.owns_servers(), "the forced resync caused no sync");
            run.leader().await
        };
        self.until("did not settle", settled).await
    }

    /// The last write since the last call, other than a heartbeat or the Lease.
    async fn take_write(&self) -> Result<Option<String>> {
        supervise(self.rig, self.record).await.context(Final)?;
        Ok(self.record.audit.lock().await.last_write.take())
    }

    async fn converged(&mut self, healed: Timestamp) -> Result<()> {
        // It is put back only if this look finds the leader idle and an object wrong.
        let mut stall = std::mem::take(&mut self.stall);
        if self.record.facts().drops > self.drops_revived {
            self.change_version().await?;
        }
        self.world.collect_garbage().await?;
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

    /// Fails unless the controllers and the examples are ready, and have no work and no trouble.
    async fn idle(&self) -> Result<()> {
        let controllers = self.rig.controllers();
        controllers.ready().await?;
        let leader = self.leader().await?;
        for gauge in ["failing_watches", "undecodable_objects"] {
            let count = leader.metrics.sum(&format!("watchkeep_informer_{gauge}"), &[]);
            ensure!(count == 0.0, "the leader has {count} {gauge}");
        }
        if let Some(examples) = self.rig.replicas(Program::Examples) {
            for name in examples.ready().await? {
                queues::idle(&examples.page(&name, Endpoint::Debug, "/debug/queues").await?)?;
            }
        }
        queues::idle(&controllers.page(&leader.name, Endpoint::Debug, "/debug/queues").await?)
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

    /// Settles on the fixtures alone, and reads what one replica of each program uses then. Returns their names.
    async fn take_readings(&mut self) -> Result<BTreeMap<Program, String>> {
        self.world.clear().await?;
        let leader = self.settle().await.context("with only the fixtures")?.name;
        let (rig, mut names) = (self.rig, BTreeMap::new());
        for program in Program::ALL {
            let Some(replicas) = rig.replicas(program) else { continue };
            let read = async |_: &mut Self| {
                let name = match program {
                    Program::Controllers => leader.clone(),
                    _ => replicas.ready().await?.swap_remove(0),
                };
                Ok((Usage::read(&replicas.metrics(&name).await?)?, name))
            };
            let (usage, name) = self.until("could not read the metrics", read).await?;
            self.record.facts().usage.entry(program).or_default().push((self.record.now(), usage));
            names.insert(program, name);
        }
        Ok(names)
    }

    /// This also revives the ClusterOperator's key, if that was dropped.
    async fn change_version(&mut self) -> Result<()> {
        self.drops_revived = self.record.facts().drops;
        self.version = format!("4.{}.0", Timestamp::now().as_millisecond());
        self.rig.set_version(&self.version).await
    }

    async fn leader(&self) -> Result<Leader> {
        let mut leaders = Vec::new();
        for name in self.rig.controllers().names() {
            let metrics = self.rig.controllers().metrics(&name).await?;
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
