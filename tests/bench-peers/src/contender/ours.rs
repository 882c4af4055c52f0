//! watchkeep, on its own client, with its default settings but for the request limit and the namespace.

use std::{hint::black_box, time::Duration};

use anyhow::{Context, Result};
use prometheus::Registry;
use watchkeep::{Controller, Informer, Key, Manager, Next, Settings, informer::Object};

use super::{Contender, Job, Reads, Sample, tally::Tally};
use crate::{
    checksum::{Checksum, Summed},
    usage::{Cost, cpu},
};

const POLL: Duration = Duration::from_millis(100);
const LISTS: usize = 5000;
/// How often each object is got.
const GETS: usize = 1000;

/// No contender limits its own requests. This limit is too high to be reached.
pub async fn manager(job: &Job, config: kube::Config) -> Result<Manager> {
    let mut settings = Settings::without_endpoints();
    (settings.kube_api_qps, settings.kube_api_burst) = (1e6, 1_000_000.try_into()?);
    settings.namespaces = vec![job.namespace.clone()];
    Ok(Manager::builder(settings).config(config).build().await?)
}

pub async fn run<K>(job: &Job, config: kube::Config) -> Result<Sample>
where
    K: Object<DynamicType = ()> + Summed,
{
    let mut manager = manager(job, config).await?;
    let mut builder = manager.informers().of::<K>();
    if job.contender == Contender::Decoded {
        builder = builder.transform(|_| {});
    }
    let (names, meter) = (job.names()?, job.meter()?);
    let pods = builder.start();

    if let Some(updates) = job.updates {
        let tally = Tally::new(job.objects, updates);
        let counted = tally.clone();
        manager.add(Controller::named("bench").reconciles(&pods).sync(async move |key, _| {
            pods.get(&key)?.inspect(|pod| counted.sync(&**pod));
            Ok(Next::Done)
        }));
        tokio::spawn(manager.run());
        return tally.measure().await;
    }

    pods.synced().await;
    let synced = cpu()?;
    let checksum = read_each(job, &names, &pods)?;
    let first_get = Some((cpu()? - synced) / job.objects as f64);
    let cost = meter.stop()?;
    let relist =
        if job.relist { Some(relist(job, &pods, manager.registry()).await?) } else { None };
    let reads = job.reads.then(|| repeat_reads(job, &names, &pods)).transpose()?;
    // Freeing it would only make the benchmark longer.
    std::mem::forget(pods);
    Ok(Sample { cost, checksum, relist, first_get, reads, ..Sample::default() })
}

async fn relist<K: Object>(job: &Job, pods: &Informer<K>, registry: &Registry) -> Result<Cost> {
    idle().await?;
    let meter = job.meter()?;
    pods.relist();
    // A subscriber could tell when it is over, but would have the cache decode for it.
    while total(registry, "watchkeep_informer_relists_total") == 0.0 {
        tokio::time::sleep(POLL).await;
    }
    // A list is counted before it enters the cache.
    idle().await?;
    meter.stop()
}

/// Waits until this process has all but stopped using the processor.
async fn idle() -> Result<()> {
    loop {
        let before = cpu()?;
        tokio::time::sleep(POLL).await;
        if cpu()? - before < POLL.as_secs_f64() / 100.0 {
            return Ok(());
        }
    }
}

/// The sum of a counter's series.
pub fn total(registry: &Registry, name: &str) -> f64 {
    let families = registry.gather();
    let series =
        families.iter().filter(|family| family.name() == name).flat_map(|f| f.get_metric());
    series.map(|one| one.get_counter().get_value()).sum()
}

/// Gets the object of each name, and sums them.
pub fn read_each<K: Object + Summed>(
    job: &Job,
    names: &str,
    all: &Informer<K>,
) -> Result<Checksum> {
    let read = |name| {
        let object = all.get(&Key::new(&job.namespace, name))?;
        Ok(object.context("a listed object is gone")?.checksum())
    };
    names.lines().map(read).sum()
}

fn repeat_reads<K: Object>(job: &Job, names: &str, pods: &Informer<K>) -> Result<Reads> {
    let keys = Vec::from_iter(names.lines().map(|name| Key::new(&job.namespace, name)));
    let list = || Ok(pods.list().complete().map(black_box).map(drop)?);
    let get_each = || keys.iter().try_for_each(|key| Ok(pods.get(key).map(black_box).map(drop)?));
    Ok(Reads { list: time(LISTS, list)?, get: time(GETS, get_each)? / keys.len() as f64 })
}

/// The CPU seconds for one call, after a few that are not timed.
fn time(calls: usize, call: impl Fn() -> Result<()>) -> Result<f64> {
    (0..10).try_for_each(|_| call())?;
    let began = cpu()?;
    (0..calls).try_for_each(|_| call())?;
    Ok((cpu()? - began) / calls as f64)
}
