//! `--namespace`, under the Roles of the manifests.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::core::ApiResource;
use watchkeep::{Controller, Key, Manager, Query, Settings};
use watchkeep_testkit::{Check, ensure, ensure_eq, parse_yaml};

use crate::support::{Tally, World, context_of, manager_on, settings};

#[tokio::test]
async fn a_confined_operator_sees_only_its_namespaces_and_needs_only_roles_for_them() -> Check {
    let (a, b, outside) = (World::new().await?, World::new().await?, World::new().await?);
    tokio::try_join!(a.map("in-a"), b.map("in-b"), outside.map("outside"))?;
    let confine = |mut settings: Settings| {
        settings.namespaces = vec![a.namespace.clone(), b.namespace.clone()];
        settings
    };
    let synced = Tally::new();
    let wire = |manager: &mut Manager| {
        let maps = manager.informer::<ConfigMap>();
        manager.add(synced.sync(Controller::named("maps").reconciles(&maps)));
    };
    let mut offline = Manager::builder(confine(Settings::default())).build_offline()?;
    wire(&mut offline);
    let manifests = offline.manifests(&outside.namespace, "image")?;
    ensure!(!manifests.contains("ClusterRole"), "{manifests}");
    ensure_eq!(parse_yaml(&manifests)?.iter().filter(|object| object["kind"] == "Role").count(), 2);

    let installation = a.plane.install_operator(&manifests).await?;
    let mut manager = manager_on(installation.access(), confine(settings())).await?;
    wire(&mut manager);
    let (cx, _running) = context_of(manager).await;
    installation
        .run(async {
            synced.expect(&["in-a", "in-b"]).await;
            ensure_eq!(cx.list::<ConfigMap>(&Query::all()).await?.complete()?.len(), 2);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn cluster_scoped_kinds_and_queries_that_name_a_namespace_are_not_confined() -> Check {
    let (inside, outside) = (World::new().await?, World::new().await?);
    outside.map("a").await?;
    let mut settings = settings();
    settings.namespaces = vec![inside.namespace.clone()];
    let manager = manager_on(inside.access(), settings).await?;
    let (typed, maps) = (manager.informer::<Namespace>(), outside.informer::<ConfigMap>(&manager));
    let dynamic = manager
        .informers()
        .dynamic(&ApiResource::erase::<Namespace>(&()))
        .matching(Query::all().cluster_wide())
        .start();
    tokio::time::timeout(watchkeep_testkit::DEADLINE, async {
        tokio::join!(typed.synced(), dynamic.synced(), maps.synced())
    })
    .await?;
    let key = Key::named(&outside.namespace);
    ensure!(
        typed.get(&key)?.is_some()
            && dynamic.get(&key)?.is_some()
            && maps.get(&outside.key("a"))?.is_some()
    );
    Ok(())
}
