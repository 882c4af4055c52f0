//! Children of any kind, by their manifests.

pub mod rig;
mod search;

use std::sync::Arc;

use kube::core::{ApiResource, DynamicObject};
use serde_json::json;
use watchkeep::{CleanUp, Cx};
use watchkeep_testkit::{Check, Fault, Match, ensure, ensure_eq, eventually};

use self::rig::{FINALIZER, NAMESPACE, Rig, SECRET, by_label, converge, empty, manifest, writes};
use crate::support::{
    CONFIG_MAP, CRD, DEPLOYMENT, GADGET, Gadget, deployment, install, kind_of, manager_on, settings,
};

fn crd(resource: &ApiResource) -> DynamicObject {
    let ApiResource { group, kind, plural, .. } = resource;
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let spec = json!({
        "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [version],
    });
    manifest(CRD, &format!("{plural}.{group}"), json!({"spec": spec}))
}

#[tokio::test]
async fn a_set_is_applied_in_an_order_that_works_and_cleaned_up_in_reverse() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let (widgets, inner) = (rig.world.own_kind(), format!("{}-inner", rig.world.namespace));
    let held = json!({"metadata": {"finalizers": ["example.com/theirs"]}});
    let set = [
        manifest(kind_of(&widgets), "w", held),
        manifest(DEPLOYMENT, "web", deployment(&[])),
        empty(CONFIG_MAP, "settings").within(&inner),
        crd(&widgets),
        empty(NAMESPACE, &inner),
    ];
    let mut applied = writes(rig.want("g", &set).await?);
    applied.retain(|write| write != "patch gadgets g");
    let (crd, namespace) = (
        format!("customresourcedefinitions widgets.{}", widgets.group),
        format!("namespaces {inner}"),
    );
    let order = [&*crd, &namespace, "configmaps settings", "deployments web", "widgets w"];
    assert_eq!(applied, order.map(|object| format!("apply {object}")));
    assert!(writes(rig.want("g", &set).await?).is_empty());

    rig.world.delete(GADGET, "g").await?;
    assert_eq!(writes(rig.want("g", &set).await?), ["delete widgets w"]);
    assert!(writes(rig.want("g", &set).await?).is_empty(), "the Widget's controller must stay");
    rig.world.patch(kind_of(&widgets), "w", json!({"metadata": {"finalizers": null}})).await?;
    let order = ["deployments web", "configmaps settings", &namespace, &crd];
    assert_eq!(writes(rig.want("g", &set).await?), order.map(|object| format!("delete {object}")));
    rig.world.plane.remove_namespace(&inner).await?;
    eventually("the owner goes after its last child", async || {
        rig.want("g", &set).await?;
        ensure!(rig.world.list(GADGET).await?.is_empty());
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_prune_covers_the_kinds_from_before_a_restart_and_only_this_owners_children() -> Check {
    let mut rig = Rig::new(&["g", "other"]).await?;
    writes(rig.want("g", &[empty(SECRET, "old"), empty(CONFIG_MAP, "a")]).await?);
    writes(rig.want("other", &[empty(SECRET, "others")]).await?);
    let old = rig.world.get(SECRET, "old").await?;
    let copied =
        json!({"labels": old["metadata"]["labels"], "annotations": old["metadata"]["annotations"]});
    rig.world.create(SECRET, "copy", json!({"metadata": copied})).await?;
    assert_eq!(rig.recorded("g").await?, "ConfigMap,Secret");

    rig.restart(rig.world.manager().await?).await?;
    let pruned = writes(rig.want("g", &[empty(CONFIG_MAP, "a")]).await?);
    assert_eq!(pruned, ["delete secrets old", "patch gadgets g"]);
    assert_eq!(rig.recorded("g").await?, "ConfigMap");
    assert_eq!(rig.world.list(SECRET).await?.len(), 2);

    // As `kubectl replace` does.
    rig.world.patch(GADGET, "g", json!({"metadata": {"annotations": null}})).await?;
    let mut written = writes(rig.want("g", &[]).await?);
    written.retain(|write| write != "patch gadgets g");
    assert_eq!(written, ["delete configmaps a"]);

    // The same while the program is down, so that no watch remembers the kind.
    rig.world.patch(GADGET, "other", json!({"metadata": {"annotations": null}})).await?;
    rig.restart(rig.world.manager().await?).await?;
    let written = writes(rig.want("other", &[empty(CONFIG_MAP, "b")]).await?);
    assert!(written.iter().any(|write| write == "delete secrets others"), "{written:?}");
    Ok(())
}

#[tokio::test]
async fn a_set_that_cannot_be_applied_names_the_cause_and_prunes_nothing() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    writes(rig.want("g", &[empty(SECRET, "precious")]).await?);
    let untyped = DynamicObject { types: None, ..empty(CONFIG_MAP, "a") };
    let mut confined = settings();
    confined.namespaces = vec![rig.world.namespace.clone()];
    rig.restart(manager_on(rig.world.access(), confined).await?).await?;
    for (set, cause) in [
        (vec![untyped], "an apiVersion, a kind and a name"),
        (vec![empty(CONFIG_MAP, "")], "an apiVersion, a kind and a name"),
        (vec![empty(("v1", "Sercet"), "precious")], "no Sercet in v1"),
        (vec![empty(("../v1", "Secret"), "precious")], "is its CRD installed?"),
        (vec![empty(CONFIG_MAP, "a"), empty(CONFIG_MAP, "a")], "/a twice"),
        (vec![manifest(CONFIG_MAP, "b", json!({"data": 1}))], "/b: "),
        (vec![empty(CONFIG_MAP, "c").within("default")], "--namespace"),
    ] {
        let step = rig.sync("g", async move |cx, owner| {
            let children = by_label(&cx, &owner);
            let error = children.apply_all(&set).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
            children.prune_all().await
        });
        let refusal = step.await?.result.unwrap_err().to_string();
        assert!(refusal.contains("an apply has failed"), "{refusal}");
    }
    rig.world.get(SECRET, "precious").await.map(drop)
}

#[tokio::test]
async fn an_object_in_a_new_api_version_is_the_same_object() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let scaler = |version| {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let spec = json!({"spec": {"scaleTargetRef": target, "maxReplicas": 2}});
        [manifest((version, "HorizontalPodAutoscaler"), "web", spec)]
    };
    writes(rig.want("g", &scaler("autoscaling/v1")).await?);
    for version in ["autoscaling/v2", "autoscaling/v1"] {
        let sent = writes(rig.want("g", &scaler(version)).await?);
        assert!(
            !sent.is_empty() && !sent.iter().any(|write| write.starts_with("delete")),
            "{sent:?}"
        );
    }
    assert_eq!(writes(rig.want("g", &[]).await?)[0], "delete horizontalpodautoscalers web");
    Ok(())
}

#[tokio::test]
async fn a_kind_has_one_watch_from_its_first_apply_until_no_owner_uses_it() -> Check {
    let mut rig = Rig::new(&["a", "b"]).await?;
    rig.set(|cx, owner| {
        let name = owner.metadata.name.clone().unwrap();
        let map = manifest(CONFIG_MAP, &name, json!({"data": {"key": "wanted"}}));
        converge(cx, owner.clone(), Vec::from_iter((owner.spec.size == 0).then_some(map)))
    });
    let (_running, world) = (rig.run().await?, &rig.world);
    let has = async |names: &[&str], watches: usize| {
        eventually("the children and the watches are as wanted", async || {
            for name in names {
                ensure_eq!(world.get(CONFIG_MAP, name).await?["data"]["key"], "wanted");
            }
            ensure_eq!(world.list(CONFIG_MAP).await?.len(), names.len());
            ensure_eq!(world.proxy.open_watches(Match::path("/configmaps")), watches);
            Ok(())
        })
        .await
    };
    has(&["a", "b"], 1).await;
    world.patch(CONFIG_MAP, "a", json!({"data": {"key": "drifted"}})).await?;
    has(&["a", "b"], 1).await;
    world.patch(CONFIG_MAP, "a", json!({"metadata": {"labels": null}, "data": null})).await?;
    world.delete(CONFIG_MAP, "b").await?;
    has(&["a", "b"], 1).await;
    let watches = world.proxy.seen(Match::path("/configmaps").watches());
    assert!(watches.iter().all(|watch| watch.param("labelSelector").is_some()), "{watches:?}");
    world.delete(GADGET, "a").await?;
    has(&["b"], 1).await;
    world.patch(GADGET, "b", json!({"spec": {"size": 1}})).await?;
    has(&[], 0).await;
    Ok(())
}

#[tokio::test]
async fn a_manifest_whose_crd_comes_later_is_applied_without_waiting_for_a_retry() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let (widgets, failed) = (rig.world.own_kind(), Arc::new(tokio::sync::Notify::new()));
    let (widget, notify) = (empty(kind_of(&widgets), "w"), failed.clone());
    rig.set(move |cx, owner| {
        let (widget, notify) = (widget.clone(), notify.clone());
        async move {
            if cx.children_of(&owner).apply(&widget).await.is_err() {
                notify.notify_one();
            }
            Ok(())
        }
    });
    let _running = rig.run().await?;
    failed.notified().await;
    install(&rig.world.plane, &widgets, "Namespaced").await?;
    let widget =
        eventually("it is applied", async || rig.world.get(kind_of(&widgets), "w").await).await;
    assert_eq!(widget["metadata"]["ownerReferences"][0]["name"], "g");
    Ok(())
}

#[tokio::test]
async fn a_clean_up_finds_a_child_that_no_cache_has_shown() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    rig.set(|cx, owner| {
        let names = ["first", "new"].into_iter().take(owner.spec.size as usize + 1);
        converge(cx, owner, names.map(|name| empty(SECRET, name)).collect())
    });
    let _running = rig.run().await?;
    eventually("it is applied", async || rig.world.get(SECRET, "first").await).await;
    rig.world.proxy.add(Match::path("/secrets"), Fault::HoldEvents);
    rig.world.patch(GADGET, "g", json!({"spec": {"size": 1}})).await?;
    eventually("it is applied", async || rig.world.get(SECRET, "new").await).await;
    rig.world.delete(GADGET, "g").await?;
    eventually("the owner goes", async || {
        ensure!(rig.world.list(GADGET).await?.is_empty());
        Ok(())
    })
    .await;
    assert!(rig.world.list(SECRET).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_namespace_or_crd_that_holds_others_objects_is_released_and_not_deleted() -> Check {
    let mut rig = Rig::new(&["g", "other"]).await?;
    let (widgets, inner) = (rig.world.own_kind(), format!("{}-inner", rig.world.namespace));
    writes(rig.want("g", &[empty(NAMESPACE, &inner), crd(&widgets)]).await?);
    writes(rig.want("other", &[empty(SECRET, "data").within(&inner)]).await?);
    let create = async || rig.world.create(kind_of(&widgets), "theirs", json!({})).await;
    eventually("the CRD is served", create).await;

    rig.restart(rig.world.manager().await?).await?;
    let step = rig.want("g", &[]).await?;
    assert_eq!(
        Vec::from_iter(step.events.iter().map(|event| &*event.reason)),
        ["ReleasedChild"; 2]
    );
    assert!(writes(step).iter().all(|write| write.starts_with("patch")));
    let namespace = rig.world.plane.get(NAMESPACE, &inner).await?.ok_or("it is gone")?;
    assert!(!namespace["metadata"]["labels"].to_string().contains("watchkeep"), "{namespace}");
    assert_eq!(rig.recorded("g").await?, "");
    Ok(())
}

#[tokio::test]
async fn a_namespace_that_holds_the_owner_or_a_released_child_is_not_deleted() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let (home, inner) = (rig.world.namespace.clone(), format!("{}-inner", rig.world.namespace));
    let data = empty(SECRET, "data").within(&inner);
    let set = [empty(NAMESPACE, &home), empty(NAMESPACE, &inner), data.clone()];
    let step = rig.sync("g", async move |cx, owner| {
        by_label(&cx, &owner).adopt_orphans().apply_all(&set).await.map(drop)
    });
    writes(step.await?);
    let step = rig.sync("g", async move |cx, owner| {
        by_label(&cx, &owner).release(&data).await?;
        by_label(&cx, &owner).prune_all().await
    });
    let released = [format!("patch namespaces {home}"), format!("patch namespaces {inner}")];
    assert_eq!(writes(step.await?)[1..3], released);
    Ok(())
}

#[tokio::test]
async fn a_child_that_is_released_or_moved_outlives_its_owners_prune_and_clean_up() -> Check {
    let mut rig = Rig::new(&["old", "new"]).await?;
    let (free, moved) = (empty(SECRET, "free"), empty(SECRET, "moved"));
    let set = [free.clone(), moved.clone()];
    let step = rig
        .sync("old", async move |cx, owner| cx.children_of(&owner).apply_all(&set).await.map(drop));
    writes(step.await?);
    let uid = rig.world.get(SECRET, "moved").await?["metadata"]["uid"].clone();
    assert!(rig.want("new", std::slice::from_ref(&moved)).await?.result.is_err());

    let heir: Arc<Gadget> = serde_json::from_value(rig.world.get(GADGET, "new").await?)?;
    let (child, released) = (moved.clone(), free.clone());
    let let_go = async move |cx: Cx, owner: Arc<Gadget>| {
        let children = cx.children_of(&owner);
        children.release(&released).await?;
        children.move_to(&child, &by_label(&cx, &heir)).await?;
        children.prune_all().await
    };
    assert_eq!(
        writes(rig.sync("old", let_go.clone()).await?)[..2],
        ["patch secrets free", "patch secrets moved"]
    );
    assert!(writes(rig.sync("old", let_go).await?).is_empty());
    rig.world.delete(GADGET, "old").await?;
    assert_eq!(writes(rig.want("old", &[]).await?), ["patch gadgets old"]);
    assert!(rig.world.get(SECRET, "free").await?["metadata"]["ownerReferences"].is_null());

    writes(rig.want("new", &[moved]).await?);
    let stored = rig.world.get(SECRET, "moved").await?;
    assert!(stored["metadata"]["uid"] == uid && stored["metadata"]["ownerReferences"].is_null());
    assert!(rig.want("new", &[free]).await?.result.is_err(), "nobody asked to adopt it");
    assert_eq!(writes(rig.want("new", &[]).await?)[0], "delete secrets moved");
    Ok(())
}

#[tokio::test]
async fn a_clean_up_leaves_the_children_of_an_owner_that_is_deleted_with_orphaning() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let apply = async |cx: Cx, owner: Arc<Gadget>| {
        cx.children_of(&owner).apply(&empty(SECRET, "kept")).await.map(drop)
    };
    writes(rig.sync("g", apply).await?);
    let path = format!("/apis/{}/namespaces/{}/gadgets/g", GADGET.0, rig.world.namespace);
    rig.world.plane.raw("DELETE", &path, r#"{"propagationPolicy": "Orphan"}"#).await?;
    let clean_up = async |cx: Cx, owner: Arc<Gadget>| {
        assert_eq!(cx.children_of(&owner).clean_up().await?, CleanUp::Done);
        Ok(())
    };
    assert!(writes(rig.sync("g", clean_up).await?).is_empty());
    // What the garbage collector does next.
    rig.world.patch(SECRET, "kept", json!({"metadata": {"ownerReferences": null}})).await?;
    rig.world.patch(GADGET, "g", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    assert!(writes(rig.sync("g", clean_up).await?).is_empty());
    Ok(())
}
