//! A tenant gets no further than its own rights, whatever the shared caches hold.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::core::DynamicObject;
use serde_json::json;
use watchkeep::{
    ApiError, CacheError, Controller, Cx, Key, Next, Query, Result, Step,
    manifests::{Rule, Verb},
};
use watchkeep_testkit::{Check, ControlPlane, Match, ensure_eq, eventually, rule};

use crate::{
    any_kind::rig::{FINALIZER, Rig, SECRET, empty, manifest, writes},
    support::{GADGET, Gadget, World, context_of, manager_on, offline, settings},
};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Gives the ServiceAccount `tenant` of a namespace these verbs on these resources there, and waits until that is in force.
pub async fn allow(
    plane: &ControlPlane,
    namespace: &str,
    resources: &[&str],
    verbs: &[&str],
) -> Check {
    let (version, proof) = (format!("{RBAC}/v1"), format!("proof{}", fastrand::u64(..)));
    let metadata = json!({"name": "tenant", "namespace": namespace});
    let rules = [rule(&["*"], resources, verbs), rule(&[""], &[&proof], &["get"])];
    plane
        .apply(
            &json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": rules}),
        )
        .await?;
    plane
        .apply(&json!({
            "apiVersion": version, "kind": "RoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "tenant"},
            "subjects": [{"kind": "ServiceAccount", "name": "tenant", "namespace": namespace}],
        }))
        .await?;
    let review = json!({"spec": {
        "user": format!("system:serviceaccount:{namespace}:tenant"),
        "resourceAttributes": {"namespace": namespace, "verb": "get", "resource": proof},
    }});
    eventually("the role is in force", async || {
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let answer = plane.raw("POST", path, &review.to_string()).await?;
        ensure_eq!(
            serde_json::from_str::<serde_json::Value>(&answer.body)?["status"]["allowed"],
            true
        );
        Ok(())
    })
    .await;
    Ok(())
}

fn tenant(cx: &Cx, owner: &Arc<Gadget>) -> Result<Cx> {
    cx.as_service_account(&Key::of(owner).sibling("tenant"))
}

async fn want(rig: &mut Rig, manifests: &[DynamicObject]) -> Check<Step> {
    let manifests = manifests.to_vec();
    rig.sync("g", async move |cx, owner| {
        let children = tenant(&cx, &owner)?.children_of(&owner);
        if cx.with_clean_up(&owner, FINALIZER, children.clean_up()).await?.is_some() {
            children.apply_all(&manifests).await?;
            children.prune_all().await?;
        }
        Ok(())
    })
    .await
}

#[track_caller]
fn assert_refused(step: Step) {
    let error = step.result.unwrap_err();
    assert_eq!(error.find::<ApiError>().and_then(ApiError::code), Some(403), "{error}");
}

#[tokio::test]
async fn a_tenant_without_the_right_is_refused_in_read_apply_prune_and_clean_up() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let (plane, namespace) = (rig.world.plane.clone(), rig.world.namespace.clone());
    // The program can write no child itself, and the tenant cannot see the owner.
    let program = plane
        .identity([
            rule(&["*"], &["*"], &["list", "watch"]),
            rule(&["tests.example.com"], &["gadgets"], &["get", "patch"]),
            rule(&[""], &["serviceaccounts"], &["impersonate"]),
        ])
        .await?;
    let manager = manager_on(program.via(&rig.world.proxy), settings()).await?;
    let secrets = rig.world.informer::<Secret>(&manager);
    rig.restart(manager).await?;
    let allow = async |verbs| allow(&plane, &namespace, &["secrets"], verbs).await;
    let set = [manifest(SECRET, "a", json!({"stringData": {"key": "value"}})), empty(SECRET, "b")];

    rig.world.proxy.clear_seen();
    assert_refused(want(&mut rig, &set).await?);
    assert!(rig.world.proxy.seen(Match::path("/api/v1/secrets")).is_empty(), "it started a watch");
    allow(&["get", "create", "patch", "delete"]).await?;
    writes(want(&mut rig, &set).await?);
    assert_eq!(rig.world.get(SECRET, "a").await?["metadata"]["ownerReferences"][0]["name"], "g");
    assert!(writes(want(&mut rig, &set).await?).is_empty());

    // Both Secrets are cached and up to date, so an apply would need no request.
    allow(&["watch"]).await?;
    assert_refused(want(&mut rig, &set).await?);
    let step = rig.sync("g", async move |cx, owner| {
        let (tenant, key) = (tenant(&cx, &owner)?, Key::of(&owner).sibling("a"));
        let cached = secrets.get(&key)?.ok_or("it is not cached")?;
        assert!(matches!(tenant.track(&secrets, &key), Err(CacheError::Impersonated)));
        let refusals = [
            tenant.get::<Secret>(&key).await.unwrap_err(),
            tenant
                .list::<Secret>(&Query::all().namespace(key.namespace().unwrap()))
                .await
                .unwrap_err(),
            tenant.apply_if_changed(&cached).await.unwrap_err(),
            tenant.in_cluster(cx.cluster()).dry_run().delete(&cached).await.unwrap_err(),
        ];
        assert!(refusals.iter().all(|error| error.code() == Some(403)), "{refusals:?}");
        tenant.children_of(&owner).prune(&secrets).await
    });
    assert_refused(step.await?);

    allow(&["get", "create", "patch"]).await?;
    assert_refused(want(&mut rig, &set[..1]).await?);
    assert_refused(want(&mut rig, &[]).await?);
    rig.world.delete(GADGET, "g").await?;
    assert_refused(want(&mut rig, &[]).await?);
    assert_eq!((rig.world.list(SECRET).await?.len(), rig.world.list(GADGET).await?.len()), (2, 1));

    allow(&["delete"]).await?;
    assert_eq!(
        writes(want(&mut rig, &[]).await?),
        ["delete secrets a", "delete secrets b", "patch gadgets g"]
    );
    let seen = rig.world.proxy.seen(Match::any()).into_iter();
    let (tenants, own): (Vec<_>, _) =
        seen.partition(|seen| seen.headers.contains_key("impersonate-user"));
    assert!(tenants.iter().all(|seen| own.iter().any(|own| own.connection == seen.connection)));
    Ok(())
}

#[tokio::test]
async fn an_object_that_only_claims_an_owners_name_does_not_block_that_tenant() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    allow(&rig.world.plane, &rig.world.namespace, &["secrets"], &["*"]).await?;
    writes(want(&mut rig, &[empty(SECRET, "a")]).await?);
    let (away, child) =
        (World::on(rig.world.plane.clone()).await?, rig.world.get(SECRET, "a").await?);
    let mut marks = json!({"labels": child["metadata"]["labels"], "annotations": child["metadata"]["annotations"]});
    let name =
        marks["labels"].as_object().and_then(|all| all.keys().next()).ok_or("no label")?.clone();
    (marks["labels"][&name], marks["annotations"][&name]) =
        (json!("guess"), json!(format!("Secret./{}/a", away.namespace)));
    away.create(SECRET, "a", json!({"metadata": marks})).await?;
    writes(want(&mut rig, &[]).await?);
    assert_eq!((rig.world.list(SECRET).await?.len(), away.list(SECRET).await?.len()), (0, 1));
    Ok(())
}

#[tokio::test]
async fn a_user_has_the_given_groups_and_no_name_falls_back_to_the_programs_rights() -> Check {
    let world = World::new().await?;
    let ((cx, _running), key) = (world.context().await?, world.key("a"));
    assert!(cx.as_user("zoë", &["system:masters"]).unwrap().get::<Secret>(&key).await?.is_none());
    assert_eq!(
        cx.as_user("zoë", &[]).unwrap().get::<Secret>(&key).await.unwrap_err().code(),
        Some(403)
    );
    for name in ["", " ", "a\nb", "admin "] {
        assert!(cx.as_user(name, &[]).unwrap_err().is_terminal());
        assert!(cx.as_user("a", &[name]).is_err());
    }
    for account in [Key::named("a"), world.key(""), world.key("a:b")] {
        assert!(cx.as_service_account(&account).unwrap_err().is_terminal());
    }

    let mut config = world.access().config();
    config.auth_info.impersonate = Some("operator".into());
    config.auth_info.impersonate_groups = Some(vec!["system:masters".into()]);
    let manager = watchkeep::Manager::builder(settings()).config(config).build().await?;
    let (cx, _running) = context_of(manager).await;
    let refusal = cx.as_user("zoë", &[]).unwrap().get::<Secret>(&key).await.unwrap_err();
    assert!(refusal.to_string().contains("the kubeconfig does so"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn the_roles_have_impersonate_only_where_it_is_declared() -> Check {
    let impersonated = async |rules: Vec<Rule>| -> Check<Vec<String>> {
        let mut manager = offline(settings()).await;
        manager.add(Controller::named("c").needs(rules).sync(async |_, _| Ok(Next::Done)));
        let rules = manager.roles("home")?.into_iter().flat_map(|role| role.rules);
        let rules = rules.filter(|rule| rule.verbs.iter().any(|verb| verb == "impersonate"));
        Ok(rules
            .flat_map(|rule| [rule.resources, rule.resource_names])
            .flatten()
            .flatten()
            .collect())
    };
    assert!(impersonated(vec![Rule::on_any_kind(&[Verb::List, Verb::Watch])]).await?.is_empty());
    let declared = vec![
        Rule::on::<ServiceAccount>(&[Verb::Impersonate]),
        Rule::impersonate_users(),
        Rule::impersonate_groups().named("tenants"),
    ];
    assert_eq!(impersonated(declared).await?, ["groups", "tenants", "serviceaccounts", "users"]);
    Ok(())
}
