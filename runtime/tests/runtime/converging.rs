//! A child converges in place whatever another writer did, and a change of its manifest arrives whole.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};
use watchkeep::{Action, Children, Cx, NotOwned, Result};
use watchkeep_testkit::{Check, Kind, Match};

use crate::support::{CONFIG_MAP, DEPLOYMENT, GADGET, Running, SERVICE, World, deployment};

pub const STATEFUL_SET: Kind = ("apps/v1", "StatefulSet");
pub const POD: &str = "/spec/template/spec";

/// An owner, and a context for its children.
pub struct Family {
    pub world: World,
    pub cx: Cx,
    pub children: Children,
    _running: Running,
}

impl Family {
    pub async fn new() -> Check<Self> {
        let world = World::new().await?;
        let (owner, (cx, _running)) = (world.map("owner").await?, world.context().await?);
        Ok(Self { children: cx.children_of(&owner), world, cx, _running })
    }

    /// Applies the child `web`.
    pub async fn apply(&self, kind: Kind<'_>, fields: &Value) -> Result<Value> {
        let (group, version) = kind.0.rsplit_once('/').unwrap_or(("", kind.0));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind.1));
        let child: DynamicObject =
            serde_json::from_value(self.world.manifest(kind, "web", fields.clone()))?;
        Ok(json!(self.children.apply_dynamic(&resource, &child).await?))
    }

    /// Another writer edits the child with an update.
    pub async fn edit(&self, kind: Kind<'_>, edit: impl FnOnce(&mut Value)) -> Check<Value> {
        let mut stored = self.world.get(kind, "web").await?;
        edit(&mut stored);
        Ok(self.world.plane.replace(&stored).await?)
    }
}

pub fn at<'a>(object: &'a mut Value, pointer: &str) -> &'a mut Value {
    object.pointer_mut(pointer).unwrap()
}

pub fn container(object: &mut Value) -> &mut Value {
    &mut at(object, POD)["containers"][0]
}

pub fn stateful_set() -> Value {
    let mut fields = deployment(&["A"]);
    fields["spec"]["serviceName"] = json!("web");
    fields
}

#[tokio::test]
async fn a_port_that_was_renumbered_is_put_back_and_an_added_one_stays() -> Check {
    let family = Family::new().await?;
    let wanted =
        json!({"spec": {"ports": [{"name": "web", "port": 80}, {"name": "tls", "port": 443}]}});
    let first = family.apply(SERVICE, &wanted).await.unwrap();
    let edited = json!([{"name": "theirs", "port": 9}, {"name": "web", "port": 81}, {"name": "tls", "port": 443, "protocol": "UDP"}]);
    family.edit(SERVICE, |service| service["spec"]["ports"] = edited).await?;
    let stored = family.apply(SERVICE, &wanted).await.unwrap();
    let ports = stored["spec"]["ports"].as_array().ok_or("no ports")?;
    assert_eq!(
        (&ports[0]["name"], json!(ports[1..])),
        (&json!("theirs"), first["spec"]["ports"].clone())
    );
    assert_eq!(stored["metadata"]["uid"], first["metadata"]["uid"]);

    let writes = family.world.writes();
    family.apply(SERVICE, &wanted).await.unwrap();
    assert_eq!(family.world.writes(), writes);
    let actions = Vec::from_iter(family.cx.outcomes().iter().map(|outcome| outcome.action));
    assert_eq!(actions, [Action::Created, Action::Changed, Action::Skipped]);
    Ok(())
}

#[tokio::test]
async fn a_swapped_union_member_is_put_back_and_its_harmless_neighbours_stay() -> Check {
    let family = Family::new().await?;
    let mut wanted = deployment(&[]);
    container(&mut wanted)["env"] =
        json!([{"name": "X", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    container(&mut wanted)["livenessProbe"] = json!({"httpGet": {"port": 80}});
    let mut expected = family.apply(DEPLOYMENT, &wanted).await.unwrap();
    let theirs = json!({"name": "THEIRS", "value": "1"});
    family
        .edit(DEPLOYMENT, |stored| {
            container(stored)["env"] = json!([{"name": "X", "value": "debug"}, theirs]);
            container(stored)["livenessProbe"] =
                json!({"tcpSocket": {"port": 80}, "timeoutSeconds": 7});
        })
        .await?;
    container(&mut expected)["env"].as_array_mut().ok_or("no variables")?.push(theirs);
    container(&mut expected)["livenessProbe"]["timeoutSeconds"] = json!(7);

    let (dry, stored) = (family.cx.dry_run(), family.world.get(DEPLOYMENT, "web").await?);
    let tried =
        dry.apply_if_changed(&family.world.draft::<Deployment>("web", wanted.clone())).await?;
    assert_eq!(tried.spec, serde_json::from_value(expected["spec"].clone())?);
    assert_eq!(family.world.get(DEPLOYMENT, "web").await?, stored);
    assert_eq!(family.apply(DEPLOYMENT, &wanted).await.unwrap()["spec"], expected["spec"]);
    Ok(())
}

#[tokio::test]
async fn only_the_limit_that_conflicts_goes_and_an_invalid_manifest_removes_nothing() -> Check {
    let family = Family::new().await?;
    let mut wanted = deployment(&[]);
    family.apply(DEPLOYMENT, &wanted).await.unwrap();
    let limits = json!({"limits": {"cpu": "1", "memory": "1Gi"}});
    let edited = family.edit(DEPLOYMENT, |stored| container(stored)["resources"] = limits).await?;
    container(&mut wanted)["resources"] = json!({"requests": {"cpu": "2"}});

    let mut invalid = wanted.clone();
    container(&mut invalid)["image"] = json!("");
    assert!(family.apply(DEPLOYMENT, &invalid).await.unwrap_err().to_string().contains("image"));
    assert_eq!(family.world.get(DEPLOYMENT, "web").await?, edited);

    let mut stored = family.apply(DEPLOYMENT, &wanted).await.unwrap();
    assert_eq!(
        container(&mut stored)["resources"],
        json!({"limits": {"memory": "1Gi"}, "requests": {"cpu": "2"}})
    );
    Ok(())
}

#[tokio::test]
async fn a_child_that_was_replaced_by_hand_is_taken_back_but_a_shared_object_is_not() -> Check {
    let family = Family::new().await?;
    let (world, wanted) = (&family.world, json!({"data": {"a": "1", "b": "2"}}));
    let first = family.apply(CONFIG_MAP, &wanted).await.unwrap();
    let owner = serde_json::from_value::<ConfigMap>(world.get(CONFIG_MAP, "owner").await?)?;
    let (cx, _running) = world.context().await?;
    let restarted = cx.children_of(&owner);
    let child = world.draft::<ConfigMap>("web", wanted);
    for (children, data) in [(&family.children, json!({"c": "3"})), (&restarted, json!({"a": "1"}))]
    {
        world.plane.replace(&world.manifest(CONFIG_MAP, "web", json!({"data": data}))).await?;
        let stored = json!(children.apply(&child).await.unwrap());
        assert_eq!(stored["metadata"]["ownerReferences"], first["metadata"]["ownerReferences"]);
        assert_eq!(
            (&stored["metadata"]["uid"], &stored["data"]["b"]),
            (&first["metadata"]["uid"], &json!("2"))
        );
    }

    let shared = world.draft::<ConfigMap>("shared", json!({"data": {"a": "1"}}));
    family.cx.apply_if_changed(&shared).await?;
    for children in [&family.children, &restarted] {
        assert!(children.apply(&shared).await.unwrap_err().find::<NotOwned>().is_some());
    }
    Ok(())
}

#[tokio::test]
async fn a_stateful_set_changes_to_on_delete() -> Check {
    let family = Family::new().await?;
    let mut wanted = stateful_set();
    family.apply(STATEFUL_SET, &wanted).await.unwrap();
    wanted["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    let stored = family.apply(STATEFUL_SET, &wanted).await.unwrap();
    assert_eq!(stored["spec"]["updateStrategy"], wanted["spec"]["updateStrategy"]);
    Ok(())
}

#[tokio::test]
async fn a_service_account_that_leaves_the_manifest_leaves_the_pods() -> Check {
    let family = Family::new().await?;
    for (field, account) in [
        ("serviceAccountName", Some("admin")),
        ("", None),
        ("serviceAccount", Some("a")),
        ("serviceAccount", Some("b")),
        ("", None),
    ] {
        let mut wanted = deployment(&[]);
        account.inspect(|account| at(&mut wanted, POD)[field] = json!(account));
        let mut stored = family.apply(DEPLOYMENT, &wanted).await.unwrap();
        let pod = at(&mut stored, POD);
        assert_eq!([&pod["serviceAccountName"], &pod["serviceAccount"]], [&json!(account); 2]);
    }
    Ok(())
}

#[tokio::test]
async fn replicas_that_leave_the_manifest_stay_for_an_autoscaler() -> Check {
    let family = Family::new().await?;
    let apply = async |kind, replicas: Option<u32>, variable: &str| {
        let mut wanted = stateful_set();
        container(&mut wanted)["env"][0]["value"] = json!(variable);
        replicas.inspect(|replicas| wanted["spec"]["replicas"] = json!(replicas));
        family.apply(kind, &wanted).await.unwrap()["spec"]["replicas"].take()
    };
    assert_eq!(apply(STATEFUL_SET, Some(3), "a").await, 3);
    assert_eq!(apply(STATEFUL_SET, None, "a").await, 3);
    assert_eq!(apply(STATEFUL_SET, None, "b").await, 3);
    assert_eq!(family.world.get(STATEFUL_SET, "web").await?["metadata"]["generation"], 2);
    family.world.patch(STATEFUL_SET, "web", json!({"spec": {"replicas": 5}})).await?;
    assert_eq!(apply(STATEFUL_SET, None, "c").await, 5);

    // Nothing can scale this kind, so its field is like any other.
    apply(GADGET, Some(3), "a").await;
    assert!(apply(GADGET, None, "a").await.is_null());
    Ok(())
}

#[tokio::test]
async fn what_a_create_allows_twice_an_apply_does_too() -> Check {
    let family = Family::new().await?;
    let mut wanted = deployment(&[]);
    let level = |value| json!({"name": "LEVEL", "value": value});
    container(&mut wanted)["env"] = json!([level("info"), level("debug")]);
    at(&mut wanted, POD)["imagePullSecrets"] = json!([{"name": "a"}, {"name": "a"}]);
    at(&mut wanted, POD)["hostAliases"] =
        json!([{"ip": "127.0.0.2", "hostnames": ["a"]}, {"ip": "127.0.0.2", "hostnames": ["b"]}]);
    let mut stored = family.apply(DEPLOYMENT, &wanted).await.unwrap();
    assert_eq!(container(&mut stored)["env"], json!([level("debug")]));
    assert_eq!(
        at(&mut stored, POD)["hostAliases"],
        json!([{"ip": "127.0.0.2", "hostnames": ["a", "b"]}])
    );
    Ok(())
}

#[tokio::test]
async fn a_field_that_leaves_the_manifest_goes_although_someone_once_wrote_it_too() -> Check {
    let family = Family::new().await?;
    family.apply(DEPLOYMENT, &deployment(&["KEPT", "DEBUG"])).await.unwrap();
    let stored = family.edit(DEPLOYMENT, |stored| container(stored)["env"] = json!([])).await?;
    let mut restored = deployment(&["KEPT", "DEBUG", "THEIRS"]);
    restored["metadata"] = stored["metadata"].clone();
    family.world.plane.replace(&family.world.manifest(DEPLOYMENT, "web", restored)).await?;
    family.apply(DEPLOYMENT, &deployment(&["KEPT", "DEBUG"])).await.unwrap();

    let mut stored = family.apply(DEPLOYMENT, &deployment(&["KEPT"])).await.unwrap();
    assert_eq!(
        container(&mut stored)["env"],
        container(&mut deployment(&["KEPT", "THEIRS"]))["env"]
    );
    family.world.proxy.clear_seen();
    family.apply(DEPLOYMENT, &deployment(&["KEPT"])).await.unwrap();
    assert!(family.world.proxy.seen(Match::any().writes()).is_empty());
    Ok(())
}

/// Older servers accept an invalid Pod template here.
#[tokio::test]
async fn swapped_union_members_leave_a_stateful_set_too() -> Check {
    let family = Family::new().await?;
    let with = |variable: Value, handler: Value, source: &str| {
        let mut fields = stateful_set();
        container(&mut fields)["env"] = json!([variable]);
        container(&mut fields)["livenessProbe"] = handler;
        at(&mut fields, POD)["volumes"] = json!([{"name": "a", source: {}}]);
        fields
    };
    let from_field =
        json!({"name": "X", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    let wanted = with(from_field, json!({"httpGet": {"port": 80}}), "emptyDir");
    let edited = with(
        json!({"name": "X", "value": "debug"}),
        json!({"tcpSocket": {"port": 80}}),
        "downwardAPI",
    );
    let expected = family.apply(STATEFUL_SET, &wanted).await.unwrap();
    family
        .edit(STATEFUL_SET, |stored| {
            stored["spec"]["template"] = edited["spec"]["template"].clone()
        })
        .await?;
    assert_eq!(family.apply(STATEFUL_SET, &wanted).await.unwrap()["spec"], expected["spec"]);
    Ok(())
}
