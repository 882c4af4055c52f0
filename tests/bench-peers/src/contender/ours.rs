//! watchkeep, on its own client, with its default settings but for the request limit.

use std::{
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use prometheus::Registry;
use watchkeep::{Controller, Informer, Key, Manager, Next, Query, Settings, informer::Object};

use super::{Contender, Job, Relist, Sample, tally::Tally};
use crate::{
    checksum::{Checksum, Summed},
    usage::cpu,
};

const POLL: Duration = Duration::from_millis(100);

static DECODED: AtomicUsize = AtomicUsize::new(0);

/// No contender limits its own requests. This limit is too high to be reached.
pub async fn manager(config: kube::Config) -> Result<Manager> {
    let mut settings = Settings::without_endpoints();
    (settings.kube_api_qps, settings.kube_api_burst) = (1e6, 1_000_000.try_into()?);
    Ok(Manager::builder(settings).config(config).build().await?)
}

pub async fn run<K>(job: &Job, config: kube::Config) -> Result<Sample>
where
    K: Object<DynamicType = ()> + Summed,
{
    let mut manager = manager(config).await?;
    let mut builder =
        manager.informers().of::<K>().matching(Query::all().namespace(&job.namespace));
    if job.contender == Contender::Compact {
        builder = builder.compact();
    }
    let meter = job.meter()?;
    // A transform runs once for each decoding.
    let pods = builder.transform(|_| _ = DECODED.fetch_add(1, Relaxed)).start();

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
    let cost = meter.stop()?;
    let relist =
        if job.relist { Some(relist(job, &pods, manager.registry()).await?) } else { None };
    let (checksum, read) = read_all(&pods)?;
    // Freeing it would only make the benchmark longer.
    std::mem::forget(pods);
    Ok(Sample { cost, checksum, relist, read: Some(read), ..Sample::default() })
}

async fn relist<K: Object>(job: &Job, pods: &Informer<K>, registry: &Registry) -> Result<Relist> {
    idle().await?;
    let (meter, before) = (job.meter()?, DECODED.load(Relaxed));
    pods.relist();
    // A subscriber could tell when it is over, but would have a compact cache decode for it.
    while total(registry, "watchkeep_informer_relists_total") == 0.0 {
        tokio::time::sleep(POLL).await;
    }
    // A list is counted before it enters the cache.
    idle().await?;
    Ok(Relist { cost: meter.stop()?, decoded: DECODED.load(Relaxed) - before })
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

/// The checksum, and the CPU seconds that one `get` takes.
pub fn read_all<K: Object + Summed>(pods: &Informer<K>) -> Result<(Checksum, f64)> {
    let mut keys = pods.index(|_| [()]).keys(&());
    keys.sort();
    fastrand::Rng::with_seed(0).shuffle(&mut keys);
    let get = |key: &Key| pods.get(key)?.context("a listed object is gone");
    let checksum = keys.iter().map(|key| Ok(get(key)?.checksum())).sum::<Result<_>>()?;
    let began = cpu()?;
    keys.iter().try_for_each(|key| get(key).map(|pod| drop(black_box(pod))))?;
    Ok((checksum, (cpu()? - began) / keys.len() as f64))
}
