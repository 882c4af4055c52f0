//! kube-runtime on kube's own client: with its defaults, or tuned as its guide says.

use std::{convert::Infallible, future::ready, pin::pin, sync::Arc};

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use kube_runtime::{
    Controller, WatchStreamExt,
    controller::Action,
    reflector::{self, ObjectRef, reflector, store::Writer},
    watcher::{self, Event, watcher},
};

use super::{Contender, Job, Sample, tally::Tally};
use crate::checksum::Summed;

pub async fn run(job: &Job, config: kube::Config) -> Result<Sample> {
    let api = Api::<Pod>::namespaced(Client::try_from(config)?, &job.namespace);
    let tuned = job.contender == Contender::KubeTuned;
    let events = || {
        watcher(api.clone(), watcher::Config::default()).modify(move |pod| {
            if tuned {
                pod.metadata.managed_fields = None;
            }
        })
    };
    let (store, mut writer) = reflector::store();

    if let Some(updates) = job.updates {
        let tally = Tally::new(job.objects, updates);
        let sync = |pod: Arc<Pod>, tally: Arc<Tally>| {
            tally.sync(&*pod);
            ready(Ok::<_, Infallible>(Action::await_change()))
        };
        let controller =
            Controller::for_stream(reflector(writer, events()).applied_objects(), store);
        let syncs = controller.run(sync, |_, _, _| Action::await_change(), tally.clone());
        tokio::spawn(syncs.for_each(|_| ready(())));
        return tally.measure().await;
    }

    let (names, meter) = (job.names()?, job.meter()?);
    list(events(), &mut writer).await?;
    let read = |name| {
        let pod = store.get(&ObjectRef::new(name).within(&job.namespace));
        Ok(pod.context("a listed object is gone")?.checksum())
    };
    let checksum = names.lines().map(read).sum::<Result<_>>()?;
    let mut sample = Sample { cost: meter.stop()?, checksum, ..Sample::default() };
    if job.relist {
        // After a 410, a watcher starts over just as a new one does.
        let meter = job.meter()?;
        list(events(), &mut writer).await?;
        sample.relist = Some(meter.stop()?);
    }
    // Freeing it would only make the benchmark longer.
    std::mem::forget(store);
    Ok(sample)
}

/// Does a reflector's work up to the end of the list.
async fn list(
    events: impl Stream<Item = watcher::Result<Event<Pod>>>,
    writer: &mut Writer<Pod>,
) -> Result<()> {
    let mut events = pin!(events);
    while let Some(event) = events.try_next().await? {
        writer.apply_watcher_event(&event);
        if let Event::InitDone = event {
            break;
        }
    }
    Ok(())
}
