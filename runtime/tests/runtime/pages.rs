//! A first list asks for each page while the one before is arriving.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use watchkeep_testkit::{Check, ControlPlane, Fault, Match, ensure_eq, eventually};

use crate::support::{CONFIG_MAP, World, context_of, manager_on, settings};

/// Three pages.
const MAPS: usize = 1001;

#[tokio::test]
async fn a_first_list_reads_ahead_and_loses_nothing_when_a_page_stalls() -> Check {
    // Its own server, as other tests' operators cache every ConfigMap.
    let world = World::on(ControlPlane::start().await?).await?.plain();
    let maps = (0..MAPS).map(|n| world.manifest(CONFIG_MAP, &format!("m{n}"), json!({})));
    world.plane.create_all(maps).await?;
    let mut settings = settings();
    settings.silence_timeout = Duration::from_secs(5);
    let manager = manager_on(world.access(), settings).await?;
    let later_pages = || Match::any().param("continue");
    let seen_in_turn = async |count: usize| {
        eventually("the list is over", async || {
            ensure_eq!(world.proxy.seen(Match::any().watches()).len(), count);
            Ok(())
        })
        .await;
        let pages = world.proxy.seen(later_pages());
        let second = pages[0].param("continue");
        Vec::from_iter(
            pages.iter().map(|page| if page.param("continue") == second { 2 } else { 3 }),
        )
    };

    world.proxy.add(later_pages().times(1), Fault::Stall(10_000));
    let maps = world.informer::<ConfigMap>(&manager);
    assert_eq!(seen_in_turn(1).await, [2, 3, 2, 3]);
    assert_eq!(maps.list().complete()?.len(), MAPS);

    // A relist asks for the third page only once the second has arrived whole.
    world.proxy.add(later_pages().times(1), Fault::Stall(10_000));
    maps.relist();
    assert_eq!(seen_in_turn(2).await.len(), 4 + 3);
    assert_eq!(maps.list().complete()?.len(), MAPS);
    Ok(())
}

#[tokio::test]
async fn replies_that_are_left_unread_hold_up_no_other_call() -> Check {
    let world = World::on(ControlPlane::start().await?).await?;
    let large = json!({"data": {"text": "x".repeat(500_000)}});
    let maps = (0..6).map(|n| world.manifest(CONFIG_MAP, &format!("m{n}"), large.clone()));
    world.plane.create_all(maps).await?;
    let (cx, _running) = context_of(manager_on(world.plane.access(), settings()).await?).await;

    let (client, mut unread) = (cx.cluster().client(), Vec::new());
    for _ in 0..10 {
        let list = http::Request::get(format!("/api/v1/namespaces/{}/configmaps", world.namespace));
        unread.push(client.send(list.body(kube::client::Body::empty())?).await?);
    }
    assert_eq!(cx.list::<ConfigMap>(&world.here()).await?.complete()?.len(), 6);
    Ok(())
}
