//! Finalizers.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use watchkeep::{Controller, Next};
use watchkeep_testkit::{Check, ensure_eq, eventually};

use crate::support::{CONFIG_MAP, Running, Tally, World};

const OURS: &str = "example.com/ours";
const THEIRS: &str = "example.com/theirs";

#[tokio::test]
async fn an_object_is_released_only_after_its_clean_up_has_succeeded() -> Check {
    let world = World::new().await?;
    world.create(CONFIG_MAP, "a", json!({"metadata": {"finalizers": [THEIRS]}})).await?;
    let (manager, clean_ups) = (world.manager().await?, Tally::new());
    let (maps, noted) = (world.informer::<ConfigMap>(&manager), clean_ups.clone());
    let controller = Controller::named("c").reconciles(&maps).sync(async move |key, cx| {
        let Some(map) = maps.get(&key)? else { return Ok(Next::Done) };
        let clean_up = async { if noted.push(()) < 3 { Err("not yet".into()) } else { Ok(()) } };
        cx.with_finalizer(&map, OURS, clean_up).await?;
        Ok(Next::Done)
    });
    let _running = Running::with(manager, controller);
    let finalizers_become = async |wanted: &[&str]| {
        eventually("the finalizers change", async || {
            ensure_eq!(world.get(CONFIG_MAP, "a").await?["metadata"]["finalizers"], json!(wanted));
            Ok(())
        })
        .await;
    };
    finalizers_become(&[THEIRS, OURS]).await;
    assert_eq!(clean_ups.len(), 0);
    world.delete(CONFIG_MAP, "a").await?;
    finalizers_become(&[THEIRS]).await;
    clean_ups.stays_at(3).await;
    assert_eq!(world.writes(), 2);
    Ok(())
}

#[tokio::test]
async fn a_stale_view_cannot_erase_anothers_finalizer() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let bare = Arc::new(world.map("a").await?);
    let guarded = cx.add_finalizer(&bare, OURS).await?.ok_or("gone")?;
    let both = json!([OURS, THEIRS]);
    world.patch(CONFIG_MAP, "a", json!({"metadata": {"finalizers": both}})).await?;

    assert!(cx.add_finalizer(&bare, OURS).await.unwrap_err().is_conflict());
    assert!(cx.remove_finalizer(&guarded, OURS).await.unwrap_err().is_conflict());
    let unread = Arc::new(world.draft::<ConfigMap>("a", json!({})));
    assert!(cx.add_finalizer(&unread, OURS).await.is_err());
    assert_eq!(world.get(CONFIG_MAP, "a").await?["metadata"]["finalizers"], both);

    world.patch(CONFIG_MAP, "a", json!({"metadata": {"finalizers": null}})).await?;
    world.delete(CONFIG_MAP, "a").await?;
    assert!(cx.add_finalizer(&bare, OURS).await?.is_none());
    Ok(cx.remove_finalizer(&guarded, OURS).await?)
}
