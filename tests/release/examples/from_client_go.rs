//! A client-go worker loop, line by line, on an informer and a queue alone. The comments show the Go.
//!
//! It notes on each ConfigMap of one namespace how many entries it has.
//!
//! ```sh
//! cargo run -p watchkeep --example from_client_go -- NAMESPACE
//! ```

use std::{pin::pin, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::task::JoinSet;
use watchkeep::{Informer, Key, Logging, Query, Result, informer::Informers, workqueue::Queue};

const ENTRIES: &str = "example.com/entries";
const MAX_RETRIES: u32 = 5;

struct Controller {
    api: Api<ConfigMap>,
    informer: Informer<ConfigMap>,
    queue: Queue<Key>,
}

impl Controller {
    async fn process_next_item(&self) -> bool {
        // key, quit := c.queue.Get(); if quit { return false }; defer c.queue.Done(key)
        let Some(key) = self.queue.get().await else { return false };
        // c.handleErr(c.sync(key), key)
        self.handle_err(self.sync(&key).await, &key);
        true
    }

    fn handle_err(&self, result: Result<()>, key: &Key) {
        // if err == nil { c.queue.Forget(key); return }
        let Err(error) = result else { return self.queue.forget(key) };
        // if c.queue.NumRequeues(key) < maxRetries { c.queue.AddRateLimited(key); return }
        if self.queue.num_requeues(key) < MAX_RETRIES {
            self.queue.add_rate_limited(key.clone());
            return;
        }
        // c.queue.Forget(key); utilruntime.HandleError(err)
        self.queue.forget(key);
        tracing::error!(%key, %error, "dropping the key");
    }

    async fn sync(&self, key: &Key) -> Result<()> {
        // obj, exists, err := c.indexer.GetByKey(key)
        let Some(map) = self.informer.get(key)? else { return Ok(()) };
        let entries = map.data.iter().flatten().count().to_string();
        if map.annotations().get(ENTRIES) != Some(&entries) {
            // c.client.CoreV1().ConfigMaps(namespace).Patch(ctx, name, types.MergePatchType, ...)
            let patch = Patch::Merge(json!({"metadata": {"annotations": {ENTRIES: entries}}}));
            self.api.patch(key.name(), &PatchParams::default(), &patch).await?;
        }
        Ok(())
    }
}

/// Runs two workers until `stop` completes, and lets them finish what is queued.
pub async fn run(client: Client, namespace: &str, stop: impl Future<Output = ()>) {
    // factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace))
    let factory = Informers::new(client.clone());
    // informer := factory.Core().V1().ConfigMaps().Informer(); factory.Start(ctx.Done())
    let informer = factory.of::<ConfigMap>().matching(Query::all().namespace(namespace)).start();
    // queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
    let queue = Queue::new();
    // informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: ..., UpdateFunc: ..., DeleteFunc: ...})
    let adder = queue.clone();
    let _registration = informer.on_event(move |event| adder.add(event.key()));
    let c = Arc::new(Controller { api: Api::namespaced(client, namespace), informer, queue });

    // if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) { return }
    let mut stop = pin!(stop);
    tokio::select! {
        () = c.informer.synced() => {}
        () = &mut stop => return,
    }
    // for range 2 { wg.Go(func() { for c.processNextItem() {} }) }
    let mut workers = JoinSet::new();
    for c in [c.clone(), c.clone()] {
        workers.spawn(async move { while c.process_next_item().await {} });
    }
    // <-ctx.Done(); c.queue.ShutDown(); wg.Wait()
    stop.await;
    c.queue.shut_down();
    workers.join_all().await;
}

#[tokio::main]
async fn main() -> Result<()> {
    let namespace = std::env::args().nth(1).ok_or("usage: from_client_go NAMESPACE")?;
    Logging::default().init()?;
    let interrupted = async { tokio::signal::ctrl_c().await.unwrap_or(()) };
    run(Client::try_default().await?, &namespace, interrupted).await;
    Ok(())
}
