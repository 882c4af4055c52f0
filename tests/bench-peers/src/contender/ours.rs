//! watchkeep, on its own client, with its default settings.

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
    usage::{Meter, cpu},
};

static DECODED: AtomicUsize = AtomicUsize::new(0);

pub async fn run<K>(job: &Job, config: kube::Config) -> Result<Sample>
where
    K: Object<DynamicType = ()> + Summed,
{
    let mut manager =
        Manager::builder(Settings::without_endpoints()).config(config).build().await?;
    let mut builder =
        manager.informers().of::<K>().matching(Query::all().namespace(&job.namespace));
    if job.contender == Contender::Compact {
        builder = builder.compact();
    }
    let meter = Meter::start()?;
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
    let relist = if job.relist { Some(relist(&pods, manager.registry()).await?) } else { None };
    let (checksum, read) = read_all(&pods)?;
    // Freeing it would only make the benchmark longer.
    std::mem::forget(pods);
    Ok(Sample { cost, checksum, relist, read: Some(read), delays: None })
}

async fn relist<K: Object>(pods: &Informer<K>, registry: &Registry) -> Result<Relist> {
    // A subscriber could tell when it is over, but would have a compact cache decode for it.
    let watch_opened = async |count| {
        while watches(registry) < count {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    watch_opened(1).await;
    let (meter, before) = (Meter::start()?, DECODED.load(Relaxed));
    pods.relist();
    watch_opened(2).await;
    Ok(Relist { cost: meter.stop()?, decoded: DECODED.load(Relaxed) - before })
}

/// Every request is counted, and every one but a watch is timed.
fn watches(registry: &Registry) -> i64 {
    let families = registry.gather();
    let series = |name: &'static str| {
        families.iter().filter(move |family| family.name() == name).flat_map(|f| f.get_metric())
    };
    let all = series("rest_client_requests_total").map(|one| one.get_counter().get_value() as i64);
    let timed = series("rest_client_request_duration_seconds")
        .map(|one| one.get_histogram().get_sample_count() as i64);
    all.sum::<i64>() - timed.sum::<i64>()
}

/// The checksum, and the CPU seconds that one `get` takes.
fn read_all<K: Object + Summed>(pods: &Informer<K>) -> Result<(Checksum, f64)> {
    let mut keys = pods.index(|_| [()]).keys(&());
    keys.sort();
    fastrand::Rng::with_seed(0).shuffle(&mut keys);
    let get = |key: &Key| pods.get(key)?.context("a listed Pod is gone");
    let checksum = keys.iter().map(|key| Ok(get(key)?.checksum())).sum::<Result<_>>()?;
    let began = cpu()?;
    keys.iter().try_for_each(|key| get(key).map(|pod| drop(black_box(pod))))?;
    Ok((checksum, (cpu()? - began) / keys.len() as f64))
}
