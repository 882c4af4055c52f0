use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use kube::core::{FinalizerExt, PartialObjectMeta};
use watchkeep::{Controller, Informer, Next, Runnable};

const FINALIZER: &str = "example.com/dns";

fn awaits_us(service: &PartialObjectMeta<Service>) -> bool {
    service.metadata.deletion_timestamp.is_some() && service.has_finalizer(FINALIZER)
}

fn controller(selected: Informer<Service>, all: Informer<PartialObjectMeta<Service>>) -> Runnable {
    let controller = Controller::named("dns").reconciles(&selected).watches(all.only(awaits_us), |event| [event.key()]);
    controller.sync(async move |key, cx| {
        let service = match selected.get(&key)? {
            None if all.get(&key)?.is_some_and(|service| awaits_us(&service)) => cx.get(&key).await?.map(Arc::new),
            cached => cached,
        };
        let Some(service) = service else { return Ok(Next::Done) };
        let remove_record = async { Ok(()) };
        if let Some(service) = cx.with_finalizer(&service, FINALIZER, remove_record).await? {
            // Publish `service` here.
        }
        Ok(Next::Done)
    })
}
