//! Objects that the release's `apply_if_changed` wrote. Where today's keeps its mark is its own affair.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Service},
    rbac::v1::ClusterRole,
};
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::{Mutex, mpsc},
    task::JoinSet,
};
use watchkeep::{Controller, Cx, Informer, Key, Manager, Next, Settings, Writable, flags::Address};
use watchkeep_testkit::{Check, DEADLINE, Identity, ensure_eq, eventually};

use crate::support::{
    current, ensure_keeps, key_of, kind_of, recorded, restore, shared_cluster, without,
};

/// The controller's name, and so the field manager in the recordings.
const CONTROLLER: &str = "shop";
const DIGEST: &str = "/metadata/annotations/watchkeep~1applied-digest";

#[derive(Deserialize)]
struct Case {
    manifest: Value,
    /// After the release's apply, and another writer's label.
    stored: Value,
    /// A JSON pointer to a field that a later manifest leaves out.
    dropped: String,
}

/// A running program, whose context the test has borrowed.
struct Program<K: Writable> {
    cx: Cx,
    informer: Option<Informer<K>>,
    _running: JoinSet<()>,
}

impl<K: Writable> Program<K> {
    /// Waits until the cache has this version of an object, as the next sync would.
    async fn catch_up(&self, object: &Value) {
        let Some(informer) = &self.informer else { return };
        eventually("the cache has the object", async || {
            let key = Key::of(&serde_json::from_value::<K>(object.clone())?);
            let cached = informer.get(&key)?.ok_or("it is absent")?;
            let version = object["metadata"]["resourceVersion"].as_str();
            ensure_eq!(cached.meta().resource_version.as_deref(), version);
            Ok(())
        })
        .await;
    }
}

/// It has an informer of `K` if `cached`.
async fn start<K>(identity: &Identity, cached: bool) -> Check<Program<K>>
where
    K: Writable<DynamicType = ()>,
{
    let mut settings = Settings::default();
    settings.metrics_bind_address = Address::Off;
    settings.health_probe_bind_address = Address::Off;
    let mut manager = Manager::builder(settings).config(identity.config()).build().await?;
    let informer = cached.then(|| manager.informer::<K>());
    let (lend, mut lent) = mpsc::channel(1);
    manager.add(Controller::keyed(CONTROLLER).at_start(0).sync(async move |_, cx| {
        lend.send(cx).await.ok();
        Ok(Next::Done)
    }));
    let mut running = JoinSet::new();
    running.spawn(async move {
        manager.run_until(std::future::pending()).await.expect("the manager runs");
    });
    let cx = tokio::time::timeout(DEADLINE, lent.recv()).await?;
    Ok(Program { cx: cx.ok_or("the manager stopped")?, informer, _running: running })
}

/// All but what a write of a mark alone would change. For a Deployment, that includes the generation.
fn content(object: &Value) -> Value {
    let bookkeeping = ["annotations", "managedFields", "resourceVersion", "generation"];
    let pointers = bookkeeping.map(|field| format!("/metadata/{field}"));
    without(object, &pointers.each_ref().map(String::as_str))
}

/// With `takes_over` false, the first manifest that today's code sees already lacks the field.
async fn upgrade<K>(case: &Case, cached: bool, takes_over: bool) -> Check
where
    K: Writable<DynamicType = ()>,
{
    let plane = shared_cluster().await?;
    plane.delete(kind_of(&case.stored), &key_of(&case.stored)).await?;
    let before = restore(&plane, std::slice::from_ref(&case.stored)).await?.remove(0);
    assert!(before.pointer(DIGEST).is_some() && before.pointer(&case.dropped).is_some());
    let identity = plane.admin().await?;
    let what = format!("{}, cached: {cached}", case.manifest["kind"]);
    let program = start::<K>(&identity, cached).await?;
    program.catch_up(&before).await;

    if takes_over {
        let wanted: K = serde_json::from_value(case.manifest.clone())?;
        program.cx.apply_if_changed(&wanted).await?;
        let writes = stored_writes(&identity).await?;
        assert!(writes <= 1, "{what}: {writes} writes");
        let after = current(&plane, &before).await?;
        assert_eq!(content(&after), content(&before), "{what}");
        // The manifest's own annotations are content too.
        ensure_keeps(&after["metadata"], &case.manifest["metadata"])?;

        for _ in 0..2 {
            program.catch_up(&current(&plane, &before).await?).await;
            program.cx.apply_if_changed(&wanted).await?;
        }
        assert_eq!(stored_writes(&identity).await?, writes, "{what}: it wrote again");
    }

    let smaller: K = serde_json::from_value(without(&case.manifest, &[&case.dropped]))?;
    program.cx.apply_if_changed(&smaller).await?;
    let after = current(&plane, &before).await?;
    assert_eq!(content(&after), without(&content(&before), &[&case.dropped]), "{what}");
    Ok(())
}

/// A dry run stores nothing, so it is not counted.
async fn stored_writes(identity: &Identity) -> Check<usize> {
    Ok(identity.writes().await?.iter().filter(|write| !write.uri.contains("dryRun=")).count())
}

async fn upgrade_each(takes_over: bool) -> Check {
    // The digests cover the objects' names, so the tests cannot have names of their own.
    static TURN: Mutex<()> = Mutex::const_new(());
    let _turn = TURN.lock().await;
    for case in recorded::<Vec<Case>>("applied.json")? {
        for cached in [false, true] {
            match kind_of(&case.manifest).1 {
                "ClusterRole" => upgrade::<ClusterRole>(&case, cached, takes_over).await?,
                "ConfigMap" => upgrade::<ConfigMap>(&case, cached, takes_over).await?,
                "Deployment" => upgrade::<Deployment>(&case, cached, takes_over).await?,
                "Secret" => upgrade::<Secret>(&case, cached, takes_over).await?,
                "Service" => upgrade::<Service>(&case, cached, takes_over).await?,
                other => panic!("no type for {other}"),
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_same_manifest_costs_at_most_one_write_and_a_field_dropped_later_goes() -> Check {
    upgrade_each(true).await
}

#[tokio::test]
async fn a_field_that_is_dropped_in_the_upgrade_itself_goes() -> Check {
    upgrade_each(false).await
}
