//! Nothing is deleted unless the author asked for just that.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, PersistentVolumeClaim},
};
use kube::{
    Api, CustomResource, CustomResourceExt, ResourceExt,
    api::{PostParams, PropagationPolicy},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use watchkeep::{Action, CleanUp, Controller, Cx, Informer, Next, informer::Object};
use watchkeep_testkit::{Check, ControlPlane, Fault, Kind, Match, ensure, ensure_eq, eventually};

use crate::{
    converging::{Family, STATEFUL_SET, container, stateful_set},
    support::{
        CONFIG_MAP, GADGET, Gadget, Running, World, context_of, install, running_context_of,
    },
};

const CLAIM: Kind = ("v1", "PersistentVolumeClaim");
const JOB: Kind = ("batch/v1", "Job");
pub const FINALIZER: &str = "example.com/children";

async fn replacing() -> Check<Family> {
    let mut family = Family::new().await?;
    family.children = family.children.replace_if_immutable();
    Ok(family)
}

fn deletes(world: &World) -> usize {
    world.proxy.seen(Match::any().method("DELETE")).len()
}

/// A sync of the controller `name` that goes on, in a new process with a cache of `K`.
pub async fn sync_of<K: Object<DynamicType = ()>>(
    world: &World,
    name: &str,
) -> Check<(Cx, Informer<K>, Running)> {
    let manager = world.manager().await?;
    let cache = world.informer::<K>(&manager);
    cache.synced().await;
    let (cx, running) = running_context_of(manager, name).await;
    Ok((cx, cache, running))
}

pub async fn names(world: &World, kind: Kind<'_>) -> Check<Vec<Value>> {
    Ok(world.list(kind).await?.iter().map(|object| object["metadata"]["name"].clone()).collect())
}

#[tokio::test]
async fn anothers_edit_replaces_nothing() -> Check {
    let family = replacing().await?;
    let mut wanted = stateful_set();
    container(&mut wanted)["env"] =
        json!([{"name": "X", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    family.apply(STATEFUL_SET, &wanted).await.unwrap();
    for image in ["a", "b"] {
        let edit = |stored: &mut Value| {
            container(stored)["env"] = json!([{"name": "X", "value": "debug"}])
        };
        family.edit(STATEFUL_SET, edit).await?;
        container(&mut wanted)["image"] = json!(image);
        let mut stored = family.apply(STATEFUL_SET, &wanted).await.unwrap();
        assert!(container(&mut stored)["env"][0]["value"].is_null());
    }
    assert_eq!(deletes(&family.world), 0);
    Ok(())
}

#[tokio::test]
async fn a_claim_is_replaced_only_if_named_and_never_because_someone_grew_it() -> Check {
    let mut family = replacing().await?;
    let class = family.world.namespace.clone();
    let expandable = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": class},
                            "provisioner": "example.com/none", "allowVolumeExpansion": true});
    family.world.plane.create(&expandable).await?;
    let claim = |mode: &str, label: &str| {
        let spec = json!({"storageClassName": class, "accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}});
        json!({"metadata": {"labels": {"a": label}}, "spec": spec})
    };
    family.apply(CLAIM, &claim("ReadWriteOnce", "1")).await.unwrap();
    let refusal = family.apply(CLAIM, &claim("ReadWriteMany", "1")).await.unwrap_err();
    assert!(refusal.to_string().contains("at spec"), "{refusal}");

    family.children =
        family.children.replace_kind::<PersistentVolumeClaim>(PropagationPolicy::Background);
    let (world, key) = (&family.world, family.world.key("web").to_string());
    world
        .plane
        .patch_status(
            CLAIM,
            &key,
            &json!({"status": {"phase": "Bound", "capacity": {"storage": "5Gi"}}}),
        )
        .await?;
    let grown = json!({"metadata": {"finalizers": null}, "spec": {"resources": {"requests": {"storage": "5Gi"}}}});
    eventually("the claim is grown", async || world.patch(CLAIM, "web", grown.clone()).await).await;
    for label in ["1", "2"] {
        let refusal = family.apply(CLAIM, &claim("ReadWriteOnce", label)).await.unwrap_err();
        assert!(refusal.to_string().contains("spec.resources.requests.storage"), "{refusal}");
    }
    assert_eq!(deletes(world), 0);

    let new = family.apply(CLAIM, &claim("ReadWriteMany", "1")).await.unwrap();
    assert_eq!((&new["spec"]["accessModes"][0], deletes(world)), (&json!("ReadWriteMany"), 1));
    Ok(())
}

#[tokio::test]
async fn a_denial_by_admission_replaces_nothing() -> Check {
    let family = replacing().await?;
    let (world, name) = (&family.world, &family.world.namespace);
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]}]);
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let policy = json!({"matchConstraints": {"resourceRules": rules, "namespaceSelector": here},
                        "validations": [{"expression": "object.data == oldObject.data", "message": "frozen"}]});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    let served = world.plane.raw("GET", "/apis/admissionregistration.k8s.io/v1", "").await?.body;
    if served.contains("ValidatingAdmissionPolicy") {
        for (kind, spec) in
            [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
        {
            let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
            world.plane.create(&object).await?;
        }
    } else {
        // Before Kubernetes 1.30, the proxy gives a policy's answer.
        let denial = json!({"kind": "Status", "code": 422, "reason": "Invalid", "message": "frozen", "details": {"causes": [{"message": "frozen"}]}});
        let answer = watchkeep_testkit::Answer::raw(422, "application/json", denial.to_string());
        world.proxy.add(Match::any().method("PATCH").skip(1), Fault::Answer(answer));
    }
    family.apply(CONFIG_MAP, &json!({"data": {"a": "first"}})).await.unwrap();
    eventually("the policy is in force", async || {
        let outcome =
            family.apply(CONFIG_MAP, &json!({"data": {"a": fastrand::u64(..).to_string()}})).await;
        assert_eq!(deletes(world), 0);
        ensure!(outcome.is_err_and(|denial| denial.to_string().contains("frozen")));
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_replaced_stateful_set_leaves_its_pods_and_its_replicas_to_the_new_one() -> Check {
    let family = replacing().await?;
    let (world, mut wanted) = (&family.world, stateful_set());
    let old = family.apply(STATEFUL_SET, &wanted).await.unwrap();
    world.patch(STATEFUL_SET, "web", json!({"spec": {"replicas": 4}})).await?;
    wanted["spec"]["serviceName"] = json!("other");
    let collect_garbage = async {
        eventually("its dependents are to be orphaned", async || {
            ensure_eq!(
                world.get(STATEFUL_SET, "web").await?["metadata"]["finalizers"],
                json!(["orphan"])
            );
            Ok(())
        })
        .await;
        world.patch(STATEFUL_SET, "web", json!({"metadata": {"finalizers": null}})).await
    };
    let (new, _) = tokio::join!(family.apply(STATEFUL_SET, &wanted), collect_garbage);
    let new: StatefulSet = serde_json::from_value(new.unwrap())?;
    assert_ne!(json!(new.uid()), old["metadata"]["uid"]);
    assert_eq!(new.spec.and_then(|spec| spec.replicas), Some(4));
    assert_eq!(family.cx.outcomes()[1].action, Action::Replaced);
    eventually("an Event says so", async || {
        let event = world.list(("v1", "Event")).await?.pop().ok_or("there is none")?;
        ensure_eq!(
            [&event["reason"], &event["involvedObject"]["name"]],
            ["ReplacingChild", "owner"]
        );
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn the_author_chooses_the_propagation_of_a_replace() -> Check {
    let mut family = Family::new().await?;
    family.children = family.children.replace_kind::<Job>(PropagationPolicy::Foreground);
    let job = |image| json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": image}]}}}});
    family.apply(JOB, &job("a")).await.unwrap();
    let is_held = eventually("it waits for its Pods", async || {
        ensure_eq!(
            family.world.get(JOB, "web").await?["metadata"]["finalizers"],
            json!(["foregroundDeletion"])
        );
        Ok(())
    });
    let changed = job("b");
    let (outcome, ()) = tokio::join!(family.apply(JOB, &changed), is_held);
    assert!(outcome.unwrap_err().to_string().contains("a finalizer still holds the old one"));
    Ok(())
}

#[tokio::test]
async fn a_controller_prunes_only_what_it_made_and_says_what() -> Check {
    let world = World::new().await?;
    let owner: Gadget = world
        .create_as("owner", json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {}}))
        .await?;
    let map = |name: &str| world.draft::<ConfigMap>(name, json!({}));
    let references = [kube::Resource::controller_owner_ref(&owner, &())];
    let with_reference = |name: String| {
        world.draft::<ConfigMap>(&name, json!({"metadata": {"ownerReferences": references}}))
    };
    for name in ["ours", "theirs"] {
        let (cx, ..) = &sync_of::<ConfigMap>(&world, name).await?;
        cx.children_of(&owner).apply(&map(&format!("{name}-applied"))).await.unwrap();
        cx.create(&with_reference(format!("{name}-created"))).await?;
        let labelled = cx
            .children_of(&owner)
            .held_by_label(FINALIZER)
            .apply(&map(&format!("{name}-labelled")))
            .await
            .unwrap();
        let metadata = json!({"labels": labelled.labels(), "annotations": labelled.annotations()});
        world.create(CONFIG_MAP, &format!("{name}-copy"), json!({"metadata": metadata})).await?;
    }
    let by_go = PostParams { field_manager: Some("manager".into()), ..Default::default() };
    Api::<ConfigMap>::namespaced(world.plane.client()?, &world.namespace)
        .create(&by_go, &with_reference("go".into()))
        .await?;

    let (cx, maps, _running) = sync_of::<ConfigMap>(&world, "ours").await?;
    cx.children_of(&owner).prune(&maps).await.unwrap();
    let deleted = Vec::from_iter(
        cx.outcomes().iter().map(|outcome| (outcome.action, outcome.key.name().to_owned())),
    );
    assert_eq!(
        deleted,
        ["ours-applied", "ours-created", "ours-labelled"]
            .map(|name| (Action::Deleted, name.into()))
    );
    world.proxy.clear_seen();
    cx.children_of(&owner).prune(&maps).await.unwrap();
    assert!(world.proxy.seen(Match::path("/configmaps/")).is_empty());
    assert_eq!(
        cx.children_of(&owner).held_by_label(FINALIZER).remove_all(&maps).await.unwrap(),
        CleanUp::Done
    );

    cx.children_of(&owner).takes_over_from("manager").prune(&maps).await.unwrap();
    assert_eq!(
        names(&world, CONFIG_MAP).await?,
        ["ours-copy", "theirs-applied", "theirs-copy", "theirs-created", "theirs-labelled"]
    );
    eventually("each has an Event", async || {
        let events = world.list(("v1", "Event")).await?;
        ensure_eq!(events.iter().filter(|event| event["reason"] == "DeletedChild").count(), 4);
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_child_that_was_orphaned_on_purpose_is_neither_adopted_nor_pruned_from_a_lagging_cache()
-> Check {
    let world = World::new().await?;
    let owner: Gadget = world.create_as("owner", json!({"spec": {}})).await?;
    let map = |name: &str| world.draft::<ConfigMap>(name, json!({}));
    let (cx, _running) = world.context().await?;
    for name in ["wanted", "unwanted"] {
        cx.children_of(&owner).apply(&map(name)).await.unwrap();
        world.patch(CONFIG_MAP, name, json!({"metadata": {"ownerReferences": null}})).await?;
    }
    let path = format!("/apis/{}/namespaces/{}/gadgets/owner", GADGET.0, world.namespace);
    world.plane.raw("DELETE", &path, r#"{"propagationPolicy": "Orphan"}"#).await?;
    for is_gone in [false, true] {
        if is_gone {
            world.patch(GADGET, "owner", json!({"metadata": {"finalizers": null}})).await?;
        }
        let (cx, maps, _running) = sync_of::<ConfigMap>(&world, "test").await?;
        world.proxy.clear_seen();
        let children = cx.children_of(&owner).adopt_orphans();
        children.prune(&maps).await.unwrap();
        assert!(children.apply(&map("wanted")).await.unwrap_err().is_terminal());
        assert_eq!(world.writes(), 0);
    }
    Ok(())
}

macro_rules! rack {
    ($module:ident, $version:literal) => {
        mod $module {
            use super::*;
            #[derive(
                CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema,
            )]
            #[kube(group = "deleting.example.com", version = $version, kind = "Rack", namespaced)]
            pub struct Spec {}
        }
    };
}
rack!(v1, "v1");
rack!(v2, "v2");

#[tokio::test]
async fn remove_all_spares_a_child_under_its_new_version_and_ends_once_the_kind_is_gone() -> Check {
    let world = World::new().await?;
    let crd = kube::core::crd::merge_crds(vec![v1::Rack::crd(), v2::Rack::crd()], "v2")?;
    world.plane.install_crds(json!(crd).to_string()).await?;
    let owner: Gadget = world
        .create_as("owner", json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {}}))
        .await?;
    let children = |cx: &Cx| cx.children_of(&owner).held_by_label(FINALIZER);
    for name in ["moved", "left"] {
        children(&world.context().await?.0).apply(&v1::Rack::new(name, v1::Spec {})).await.unwrap();
    }
    let (cx, old, _running) = sync_of::<v1::Rack>(&world, "test").await?;
    children(&cx).apply(&v2::Rack::new("moved", v2::Spec {})).await.unwrap();
    assert_eq!(children(&cx).remove_all(&old).await.unwrap(), CleanUp::Done);
    assert_eq!(names(&world, ("deleting.example.com/v2", "Rack")).await?, ["moved"]);

    world
        .plane
        .delete(("apiextensions.k8s.io/v1", "CustomResourceDefinition"), &crd.name_any())
        .await?;
    eventually("the kind is gone", async || {
        ensure_eq!(world.plane.raw("GET", "/apis/deleting.example.com/v1", "").await?.code, 404);
        ensure!(cx.list::<v1::Rack>(&world.here()).await.is_err());
        Ok(())
    })
    .await;
    assert_eq!(children(&cx).remove_all(&old).await.unwrap(), CleanUp::Done);
    Ok(())
}

#[tokio::test]
async fn an_owner_reference_is_written_only_in_the_owners_own_cluster() -> Check {
    let (world, away) = (World::new().await?, World::on(ControlPlane::start().await?).await?);
    away.plane.ensure_namespace(&world.namespace).await?;
    let create = async |plane: &ControlPlane| -> Check<ConfigMap> {
        Ok(serde_json::from_value(
            plane.create(&world.manifest(CONFIG_MAP, "owner", json!({}))).await?,
        )?)
    };
    let (local, remote) = (create(&world.plane).await?, create(&away.plane).await?);
    let manager = world.manager().await?;
    let other = manager.connector().connect("other", away.access().config())?;
    // No cache there ever fills.
    away.proxy.add(Match::any().param("limit"), Fault::Hang);
    let _failing = other.informers().of::<ConfigMap>().start();
    let (here, _running) = context_of(manager).await;
    let (there, child) = (here.in_cluster(&other), world.draft::<ConfigMap>("child", json!({})));
    for (cx, owner) in [(&here, &remote), (&there, &local)] {
        let error = cx.children_of(owner).apply(&child).await.unwrap_err();
        assert!(error.is_terminal() && error.to_string().contains("another cluster"), "{error}");
    }
    assert_eq!(world.writes() + away.writes(), 0);
    for (cx, owner) in [(&here, &local), (&there, &remote)] {
        assert_eq!(
            Some(
                cx.children_of(owner).apply(&child).await.unwrap().owner_references()[0]
                    .uid
                    .clone()
            ),
            owner.uid()
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_scale_or_a_status_never_lands_on_a_new_object_of_the_same_name() -> Check {
    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
    #[kube(
        group = "deleting.example.com",
        version = "v9",
        kind = "Herd",
        namespaced,
        status = "Count"
    )]
    #[kube(scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas"
    ))]
    struct HerdSpec {
        replicas: i32,
    }
    #[derive(Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
    struct Count {
        replicas: i32,
    }
    const HERD: Kind = ("deleting.example.com/v9", "Herd");

    let world = World::new().await?;
    world.plane.install_crds(json!(Herd::crd()).to_string()).await?;
    let (cx, _running) = world.context().await?;
    let old: Herd = world.create_as("a", json!({"spec": {"replicas": 1}})).await?;
    world.touch(HERD, "a").await?;
    cx.scale(&old, 2).await?;
    let written = cx.apply_status(&old, &Count { replicas: 2 }).await?;
    assert_eq!((written.spec.replicas, written.status.map(|status| status.replicas)), (2, Some(2)));

    world.delete(HERD, "a").await?;
    let new = world.create(HERD, "a", json!({"spec": {"replicas": 1}})).await?;
    assert!(cx.scale(&old, 0).await.unwrap_err().is_conflict());
    assert!(cx.apply_status(&old, &Count { replicas: 0 }).await.unwrap_err().is_conflict());
    assert_eq!(world.get(HERD, "a").await?, new);
    Ok(())
}

#[tokio::test]
async fn an_owner_is_released_although_its_childrens_crd_has_been_deleted() -> Check {
    let world = World::new().await?;
    let resource = world.own_kind();
    install(&world.plane, &resource, "Namespaced").await?;
    let manager = world.manager().await?;
    let (gadgets, widgets) =
        (world.informer::<Gadget>(&manager), manager.informers().dynamic(&resource).start());
    let controller =
        Controller::named("c").reconciles(&gadgets).owns(&widgets).sync(async move |key, cx| {
            let Some(owner) = gadgets.get(&key)? else { return Ok(Next::Done) };
            let children = cx.children_of(&owner).held_by_label(FINALIZER);
            cx.with_clean_up(&owner, FINALIZER, children.remove_all(&widgets)).await?;
            Ok(Next::Done)
        });
    world
        .create(GADGET, "owner", json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {}}))
        .await?;
    let running = Running::with(manager, controller);
    running.ready().await;
    world.plane.remove_crd(&format!("widgets.{}", resource.group)).await?;
    running.unready(&["404"]).await;
    world.delete(GADGET, "owner").await?;
    eventually("the owner is gone", async || {
        ensure!(world.list(GADGET).await?.is_empty());
        Ok(())
    })
    .await;
    Ok(())
}
