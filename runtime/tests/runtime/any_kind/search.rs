//! The search for children in every kind, when some kinds cannot be listed.

use kube::core::ApiResource;
use serde_json::json;
use tracing::Level;
use watchkeep_testkit::{Answer, Check, Fault, Match, ensure, eventually};

use super::rig::{NAMESPACE, Rig, SECRET, empty, writes};
use crate::{
    logs::Logs,
    support::{CRD, GADGET, Gadget, POOL, World, install, kind_of},
};

/// What the server answers to a list with a selector while it fills its cache of the kind.
fn filling() -> Fault {
    Fault::Answer(Answer::status_saying(429, "storage is (re)initializing").retry_after(1))
}

#[tokio::test]
async fn a_search_for_children_waits_for_a_kind_whose_cache_the_server_is_filling() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let (widgets, inner) = (rig.world.own_kind(), format!("{}-inner", rig.world.namespace));
    install(&rig.world.plane, &widgets, "Namespaced").await?;
    rig.eventually_has("g", &[empty(NAMESPACE, &inner), empty(kind_of(&widgets), "w")]).await;

    rig.world.patch(GADGET, "g", json!({"metadata": {"annotations": null}})).await?;
    rig.restart(rig.world.manager().await?).await?;
    let busy = [format!("{}/widgets", widgets.api_version), format!("{inner}/secrets")];
    let busy = busy.map(|path| rig.world.proxy.add(Match::path(path).times(2), filling()));
    let mut written = writes(rig.want("g", &[]).await?);
    written.retain(|write| write != "patch gadgets g");
    assert_eq!(written, ["delete widgets w".into(), format!("delete namespaces {inner}")]);
    assert_eq!(busy.map(|rule| rule.hits()), [2, 2]);
    Ok(())
}

#[tokio::test]
async fn a_search_for_children_that_meets_an_outage_is_made_again() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let widgets = rig.world.own_kind();
    install(&rig.world.plane, &widgets, "Namespaced").await?;
    for (kind, paths) in
        [(SECRET, &["/secrets"][..]), (kind_of(&widgets), &["/widgets", "/version"])]
    {
        rig.eventually_has("g", &[empty(kind, "old")]).await;
        rig.world.patch(GADGET, "g", json!({"metadata": {"annotations": null}})).await?;
        rig.restart(rig.world.manager().await?).await?;
        for path in paths {
            rig.world.proxy.add(Match::path(*path), Fault::Answer(Answer::status(503)));
        }
        assert!(rig.want("g", &[]).await?.result.is_err(), "{kind:?}");
        rig.world.proxy.heal();
        writes(rig.want("g", &[]).await?);
        assert!(rig.world.list(kind).await?.is_empty(), "{kind:?}");
    }
    Ok(())
}

#[tokio::test]
async fn anothers_crd_with_a_dead_conversion_webhook_stops_no_new_owner() -> Check {
    // A kind that cannot be listed would hold up the deletes of other tests' namespaces.
    let (plane, logs) = (POOL.lease().await?, Logs::capture(Level::WARN));
    install(&plane, &ApiResource::erase::<Gadget>(&()), "Namespaced").await?;
    let mut rig = Rig::in_world(World::on((*plane).clone()).await?, &["g"]).await?;
    let (widgets, home) = (rig.world.own_kind(), rig.world.namespace.clone());
    install(&plane, &widgets, "Namespaced").await?;
    rig.world.create(kind_of(&widgets), "theirs", json!({})).await?;
    let version = |name| {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        json!({"name": name, "served": true, "storage": name == "v2", "schema": schema})
    };
    let service = json!({"namespace": home, "name": "missing"});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}});
    let spec = json!({
        "versions": [version("v1"), version("v2")],
        "conversion": {"strategy": "Webhook", "webhook": webhook},
    });
    let name = format!("widgets.{}", widgets.group);
    plane.patch(CRD, &name, &json!({"spec": spec})).await?;
    eventually("it cannot be read", async || {
        let read = rig.world.get((&format!("{}/v2", widgets.group), "Widget"), "theirs").await;
        ensure!(read.is_err_and(|error| error.to_string().contains("conversion webhook")));
        Ok(())
    })
    .await;

    let step = rig.want("g", &[empty(SECRET, "wanted")]).await;
    let mended = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
    plane.patch(CRD, &name, &mended).await?;
    assert_eq!(writes(step?), ["patch gadgets g", "apply secrets wanted"]);
    assert_eq!(logs.lines(&name).len(), 1, "{:?}", logs.lines(""));
    Ok(())
}
