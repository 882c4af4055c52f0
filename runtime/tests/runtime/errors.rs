//! What a refusal means, and what a write must not be refused for.

use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Secret},
    rbac::v1::ClusterRole,
};
use kube::core::{ApiResource, DynamicObject};
use serde_json::{Value, json};
use watchkeep::{
    Key,
    conditions::{Condition, Conditions},
};
use watchkeep_testkit::{Answer, Check, Fault, Kind, Match, ensure, eventually};

use crate::support::{CONFIG_MAP, Gadget, World, context_of, kind_of};

const CLUSTER_ROLE: Kind = ("rbac.authorization.k8s.io/v1", "ClusterRole");

async fn install(world: &World, version: Value) -> Check<ApiResource> {
    let resource = world.own_kind();
    let ApiResource { group, kind, plural, .. } = &resource;
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                 "versions": [version]},
    });
    world.plane.install_crds(crd.to_string().as_str()).await?;
    Ok(resource)
}

#[tokio::test]
async fn a_cluster_scoped_kind_ignores_a_namespace_in_the_key() -> Check {
    let world = World::new().await?;
    let (manager, name) = (world.manager().await?, &world.namespace);
    let roles = manager.informer::<ClusterRole>();
    let (cx, _running) = context_of(manager).await;
    let (key, role) = (world.key(name), world.draft::<ClusterRole>(name, json!({})));
    cx.apply_if_changed(&role).await?;
    assert!(cx.get::<ClusterRole>(&key).await?.is_some());
    eventually("the cache has it", async || {
        ensure!(roles.get(&key)?.is_some());
        Ok(())
    })
    .await;
    cx.apply_if_changed(&role).await?;
    assert_eq!(world.writes(), 1);

    // A dynamic kind's scope is not known, so the mistake is an error.
    let resource = ApiResource::erase::<ClusterRole>(&());
    let (dynamic, object) = (cx.dynamic(resource.clone()), DynamicObject::new(name, &resource));
    let error = dynamic.get::<DynamicObject>(&key).await.unwrap_err().to_string();
    assert!(error.contains("served, and namespaced?"), "{error}");
    assert!(dynamic.delete(&object.within(name)).await.is_err());

    cx.delete(&role).await?;
    assert!(world.plane.get(CLUSTER_ROLE, name).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn only_a_404_about_the_object_is_not_found() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    assert!(cx.get::<ConfigMap>(&Key::named("no-namespace")).await.is_err());
    let mut homeless: ConfigMap = world.draft("nowhere", json!({}));
    homeless.metadata.namespace = Some("nowhere".into());
    let error = cx.create(&homeless).await.unwrap_err();
    assert_eq!((error.code(), error.is_not_found()), (Some(404), false));

    let status = json!({"status": {}});
    let absent: Gadget = world.draft("absent", json!({"spec": {}}));
    assert!(cx.patch_status(&absent, &status).await.unwrap_err().is_not_found());
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    let plain = install(&world, version).await?;
    let object: DynamicObject =
        serde_json::from_value(world.create(kind_of(&plain), "a", json!({})).await?)?;
    let error = cx.dynamic(plain).patch_status(&object, &status).await.unwrap_err();
    assert!(
        !error.is_not_found() && error.to_string().contains("has no status subresource"),
        "{error}"
    );

    world.proxy.add(Match::any(), Fault::Answer(Answer::status(404)));
    assert!(cx.get::<ConfigMap>(&world.key("a")).await.is_err());
    assert!(cx.delete(&homeless).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_condition_without_a_reason_or_message_fits_the_standard_schema() -> Check {
    let world = World::new().await?;
    let text = json!({"type": "string"});
    let reason = json!({"type": "string", "minLength": 1, "pattern": "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"});
    let condition = json!({
        "type": "object", "required": ["type", "status", "reason", "message", "lastTransitionTime"],
        "properties": {"type": text, "status": text, "reason": reason, "message": text, "lastTransitionTime": text},
    });
    let status = json!({"type": "object", "properties": {"conditions": {"type": "array", "items": condition}}});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"status": status}}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let resource = install(&world, version).await?;
    let mut object: DynamicObject =
        serde_json::from_value(world.create(kind_of(&resource), "a", json!({})).await?)?;
    let (cx, _running) = world.context().await?;

    let ready = || Condition::new("Ready", true);
    for (writes, wanted) in (1..).zip([ready().reason("Fine"), ready().message("m"), ready()]) {
        for _ in 0..2 {
            let stored = object.data["status"]["conditions"].clone();
            let mut conditions: Conditions = serde_json::from_value(stored)?;
            conditions.set(wanted.clone(), Timestamp::now());
            let edit = |object: &mut DynamicObject| {
                object.data["status"] = json!({"conditions": conditions})
            };
            object = cx.dynamic(resource.clone()).update_status(&object, edit).await?;
        }
        assert_eq!(world.writes(), writes);
    }
    Ok(())
}

#[tokio::test]
async fn a_delete_obeys_the_finalizers_that_decide_for_the_dependents() -> Check {
    const JOB: Kind = ("batch/v1", "Job");
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]});
    let spec = json!({"spec": {"template": {"spec": pod}}});
    for (name, finalizers) in
        [("a", json!(["orphan"])), ("b", json!(["foregroundDeletion"])), ("c", json!(null))]
    {
        // Both copies are from before the finalizer was set.
        let (map, job) =
            (world.map(name).await?, world.create_as::<Job>(name, spec.clone()).await?);
        for kind in [CONFIG_MAP, JOB] {
            world.patch(kind, name, json!({"metadata": {"finalizers": finalizers}})).await?;
        }
        cx.delete(&map).await?;
        cx.delete(&job).await?;
        for kind in [CONFIG_MAP, JOB] {
            let left = world.plane.get(kind, &world.key(name).to_string()).await?;
            assert_eq!(left.unwrap_or_default()["metadata"]["finalizers"], finalizers, "{kind:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_causes_of_a_refusal_are_exposed_and_shown_for_a_secret_too() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let bad: Secret = world.draft("a", json!({"stringData": {"no good": "hunter2"}}));
    let error = cx.create(&bad).await.unwrap_err();
    let [cause] = error.causes() else { panic!("{error}") };
    assert_eq!((&*cause.type_, &*cause.field), ("FieldValueInvalid", "data[no good]"));
    assert!(error.to_string().contains("FieldValueInvalid at data[no good]"), "{error}");

    world.plane.delete(("v1", "Namespace"), &world.namespace).await?;
    let draft: Secret = world.draft("", json!({"metadata": {"generateName": "s"}}));
    let error =
        eventually("it is refused", async || Ok(cx.create(&draft).await.err().ok_or("created")?))
            .await;
    assert!(error.is_namespace_terminating(), "{error}");
    assert!(error.to_string().contains("being terminated"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_write_whose_reply_cannot_be_read_says_that_it_took_effect() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let gadget: Gadget = world.create_as("a", json!({"spec": {}})).await?;
    let mut errors =
        vec![cx.patch(&gadget, &json!({"spec": {"size": "large"}})).await.unwrap_err()];
    world.proxy.add(Match::any().writes(), Fault::Truncate(20));
    let draft = |name| world.draft::<ConfigMap>(name, json!({}));
    errors.push(cx.create(&draft("b")).await.unwrap_err());
    errors.push(cx.apply_if_changed(&draft("c")).await.unwrap_err());
    errors.push(cx.delete(&draft("c")).await.unwrap_err());
    for error in errors {
        assert!(error.is_ambiguous() && error.to_string().contains("took effect"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_list_of_items_without_names_or_list_metadata_is_read() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let body = json!({"items": [{"data": {"k": "1"}}, {"metadata": {}, "data": {"k": "2"}}]});
    let answer = Answer::raw(200, "application/json", body.to_string());
    world.proxy.add(Match::any(), Fault::Answer(answer));
    assert_eq!(cx.list::<ConfigMap>(&world.here()).await?.complete()?.len(), 2);
    Ok(())
}
