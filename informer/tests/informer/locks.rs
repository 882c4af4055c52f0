//! What an informer's locks must not hold up.

use std::sync::{
    Arc, Barrier,
    atomic::{AtomicUsize, Ordering},
};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use watchkeep_testkit::{ensure, ensure_eq, eventually};

use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn index_functions_may_read_each_others_caches() -> Outcome {
    let rig = Rig::shared().await?;
    let widgets = synced(rig.widgets().start()).await;
    let maps = synced(rig.informers.of::<ConfigMap>().matching(rig.query()).start()).await;
    // Each function reads only once the other is running too.
    let both = Arc::new(Barrier::new(2));
    let wait = move || tokio::task::block_in_place(|| both.wait());
    let (other, own, meet) = (maps.clone(), widgets.clone(), wait.clone());
    let of_widgets = widgets.index(move |_| {
        meet();
        [other.list().gaps().len() + own.list().gaps().len()]
    });
    let other = widgets.clone();
    let of_maps = maps.index(move |_| {
        wait();
        [other.list().gaps().len()]
    });
    rig.put("a", 1).await?;
    let metadata = json!({"namespace": rig.namespace, "name": "a"});
    rig.plane
        .create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
        .await?;
    eventually("both are indexed", async || {
        ensure_eq!((of_widgets.keys(&0).len(), of_maps.keys(&0).len()), (1, 1));
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn other_tasks_run_while_a_large_list_is_delivered() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(300).await?;
    let (widgets, heard) = (rig.widgets().start(), Arc::new(AtomicUsize::new(0)));
    let counter = heard.clone();
    let _handler = widgets.on_event(move |_| _ = counter.fetch_add(1, Ordering::Relaxed));
    let first_seen = tokio::spawn(async move {
        while heard.load(Ordering::Relaxed) == 0 {
            tokio::task::yield_now().await;
        }
        heard.load(Ordering::Relaxed)
    });
    ensure!(first_seen.await? < 300);
    Ok(())
}

#[tokio::test]
async fn a_listing_keeps_the_gaps_of_its_own_moment() -> Outcome {
    let rig = Rig::shared().await?;
    rig.put("bad", "large").await?;
    let widgets = synced(rig.widgets().start()).await;
    let by_size = widgets.index(|widget| [widget.spec.size]);
    let before = by_size.get(&1);
    rig.put("bad", 1).await?;
    rig.cache_equals_the_server(&widgets).await;
    assert_eq!((before.gaps().len(), by_size.get(&1).gaps().len()), (1, 0));
    Ok(())
}
