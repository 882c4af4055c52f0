use serde_json::{Value, json};
use watchkeep_testkit::{Fault, HttpProxy, Match, Scope, ensure, ensure_eq, eventually, rule};

use super::rig::*;
use crate::harness::Outcome;

const BOTH: [(watchkeep_testkit::Kind, &str); 2] = [(SECRET, "s"), (COMPONENT, "c")];

/// Waits until both copies name these users, and returns their UIDs.
async fn used_by(rig: &Rig, first: &str, all: &str) -> Vec<Value> {
    let mut uids = Vec::new();
    for (kind, name) in BOTH {
        let mut copy = rig.copy_has(kind, name, "/metadata/annotations", json!({USERS: all})).await;
        let labels = json!({MANAGED: "true", "verrazzano.io/managed-cluster": HERE, USERS: first});
        assert_eq!(copy["metadata"]["labels"], labels);
        uids.push(copy["metadata"]["uid"].take());
    }
    uids
}

#[tokio::test]
async fn secrets_and_components_live_as_long_as_an_app_config_names_them() -> Outcome {
    let rig = Rig::new().await?;
    rig.admin.create(&secret(&rig.key(SECRET, "unnamed"), "one")).await?;
    let _agent = rig.start().await?;
    rig.place_application().await?;
    let uids = used_by(&rig, "a", "a").await;

    rig.admin.create(&app(&rig.key(APP, "b"), &["s"], &["c"])).await?;
    assert_eq!(used_by(&rig, "a", "a,b").await, uids);
    rig.remove(APP, "a").await?;
    assert_eq!(used_by(&rig, "b", "b").await, uids);

    let change =
        json!({"metadata": {"labels": {"new": "1"}}, "data": {"key": null, "other": bytes("two")}});
    rig.edit(SECRET, "s", change).await?;
    let copy = rig.copy_has(SECRET, "s", "/data", json!({"other": bytes("two")})).await;
    assert_eq!(copy["metadata"]["labels"]["new"], "1");
    let spec = component("any/any", "two")["spec"].take();
    rig.edit(COMPONENT, "c", json!({"spec": spec})).await?;
    rig.copy_has(COMPONENT, "c", "/spec", spec).await;

    rig.remove(APP, "b").await?;
    rig.gone(&BOTH).await;
    rig.has_no_copy(SECRET, "unnamed").await.unwrap();
    Ok(())
}

#[tokio::test]
async fn a_copy_outlives_its_source_but_not_its_last_mention() -> Outcome {
    let rig = Rig::new().await?;
    let agent = rig.resyncing().await?;
    rig.all_copied(&rig.place_application().await?).await;
    for (kind, name) in BOTH {
        rig.remove(kind, name).await?;
        agent.logged(&[kind.1, "missing on the admin cluster"]).await;
    }
    rig.stay(&BOTH).await;
    rig.edit(APP, "a", json!({"spec": {"secrets": []}})).await?;
    rig.gone(&[(SECRET, "s")]).await;
    Ok(())
}

#[tokio::test]
async fn what_is_missing_holds_up_nothing_and_is_copied_when_it_appears() -> Outcome {
    let rig = Rig::new().await?;
    let _agent = rig.start().await?;
    let (late, there) = (rig.key(SECRET, "late"), rig.key(SECRET, "there"));
    rig.admin.create_all([secret(&there, "one"), component(&there, "one")]).await?;
    let names = ["late", "", "not/a name", "there"];
    let mut app = app(&rig.key(APP, "a"), &names, &names);
    app["spec"]["template"]["spec"]["components"][1] = json!({"revisionName": "v1"});
    rig.admin.create(&app).await?;
    rig.all_copied(&[(SECRET, "there"), (COMPONENT, "there"), (APP, "a")]).await;

    rig.admin.create_all([secret(&late, "one"), component(&late, "one")]).await?;
    rig.all_copied(&[(SECRET, "late"), (COMPONENT, "late")]).await;
    Ok(())
}

#[tokio::test]
async fn an_app_config_is_written_after_what_it_names_even_if_that_fails() -> Outcome {
    let rig = Rig::new().await?;
    rig.place_application().await?;
    let creating = [rule(&[""], &["secrets"], &["create"])];
    rig.local.identity.withdraw(Scope::Cluster, creating.clone()).await?;
    let proxy = HttpProxy::start(&rig.local.plane).await?;
    let slow = Fault::Delay(std::time::Duration::from_millis(500));
    proxy.add(Match::path("/components").writes(), slow);
    let _agent = rig.launch().access(rig.local.identity.via(&proxy)).start().await?;
    rig.copied(APP, "a").await;
    let writes = rig.writes().await?;
    let first = |resource| writes.iter().position(|write| write.resource == resource).unwrap();
    let app = first("multiclusterapplicationconfigurations");
    assert!(first("secrets") < app && first("components") < app, "{writes:?}");

    rig.local.identity.grant(Scope::Cluster, creating).await?;
    rig.copied(SECRET, "s").await;
    Ok(())
}

#[tokio::test]
async fn an_app_config_that_arrives_while_its_secret_is_being_copied_needs_no_resync() -> Outcome {
    let rig = Rig::new().await?;
    let proxy = HttpProxy::start(&rig.local.plane).await?;
    // Before the start, or the app config could reach its cache first and find the Secret missing.
    rig.admin.create(&secret(&rig.key(SECRET, "s"), "one")).await?;
    let held = proxy.add(Match::path("/secrets").writes(), Fault::Hang);
    let launch = rig.launch().access(rig.local.identity.via(&proxy));
    let agent = launch.env("RUST_LOG", "info,watchkeep::controller::worker=debug").start().await?;
    rig.admin.create(&app(&rig.key(APP, "early"), &["s"], &[])).await?;
    eventually("the Secret is on its way", async || {
        ensure!(held.hits() > 0);
        Ok(())
    })
    .await;

    let late = rig.key(APP, "late");
    rig.admin.create(&app(&late, &["s"], &[])).await?;
    agent.logged(&["synced", &format!("\"{AGENT}\""), &late]).await;
    rig.has_no_copy(APP, "late").await.unwrap();
    held.remove();
    rig.all_copied(&[(APP, "early"), (APP, "late")]).await;
    Ok(())
}

#[tokio::test]
async fn a_burst_of_app_configs_that_share_secrets_needs_no_resync() -> Outcome {
    const SECRETS: usize = 40;
    let rig = Rig::new().await?;
    let _agent = rig.start().await?;
    let names = Vec::from_iter((0..SECRETS).map(|n| format!("s{n}")));
    rig.admin.create_all(names.iter().map(|name| secret(&rig.key(SECRET, name), "one"))).await?;
    for n in 0..3 * SECRETS {
        rig.admin.create(&app(&rig.key(APP, &format!("a{n}")), &[&names[n / 3]], &[])).await?;
    }
    eventually("all are copied", async || {
        ensure_eq!(rig.local.plane.list(APP, Some(&rig.namespace)).await?.len(), 3 * SECRETS);
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_secret_in_the_way_stays_until_it_is_handed_over_and_one_that_cannot_be_updated_is_replaced()
-> Outcome {
    let rig = Rig::new().await?;
    let key = rig.key(SECRET, "s");
    let handmade =
        json!({"metadata": {"annotations": {"old": "1"}}, "data": {"old": bytes("old")}});
    let handmade = rig.local.plane.create(&object(SECRET, &key, handmade)).await?;
    rig.place_application().await?;
    rig.edit(SECRET, "s", json!({"immutable": true})).await?;
    let agent = rig.start().await?;
    agent.logged(&["sync failed", "is in the copy's place", "verrazzano.io/mc-app-configs"]).await;
    assert_eq!(rig.copied(SECRET, "s").await, handmade);

    let hand_over = json!({"metadata": {"labels": {"verrazzano.io/mc-app-configs": ""}}});
    rig.edit_copy(SECRET, "s", hand_over).await?;
    assert_eq!(used_by(&rig, "a", "a").await[0], handmade["metadata"]["uid"]);
    let adopted = rig.copy_has(SECRET, "s", "/immutable", json!(true)).await;
    assert_eq!(adopted["data"], json!({"key": bytes("one")}));

    for (content, type_) in [("two", "Opaque"), ("three", "example.com/other")] {
        rig.remove(SECRET, "s").await?;
        let mut new = secret(&key, content);
        (new["type"], new["immutable"]) = (type_.into(), true.into());
        rig.admin.create(&new).await?;
        assert_eq!(rig.copy_has(SECRET, "s", "/data/key", bytes(content)).await["type"], type_);
    }
    Ok(())
}

#[tokio::test]
async fn a_component_stays_while_a_local_wrapper_needs_it() -> Outcome {
    let rig = Rig::new().await?;
    let agent = rig.resyncing().await?;
    rig.all_copied(&rig.place_application().await?).await;
    rig.edit_copy(APP, "a", json!({"metadata": {"finalizers": ["example.com/local"]}})).await?;
    rig.remove(APP, "a").await?;
    rig.gone(&[(SECRET, "s")]).await;
    rig.stay(&[(COMPONENT, "c")]).await;

    rig.place(MC_COMPONENT, "c").await?;
    rig.copied(MC_COMPONENT, "c").await;
    rig.edit_copy(APP, "a", json!({"metadata": {"finalizers": null}})).await?;
    rig.gone(&[(APP, "a")]).await;
    rig.stay(&[(COMPONENT, "c")]).await;

    drop(agent);
    let _agent = rig.start().await?;
    rig.remove(MC_COMPONENT, "c").await?;
    rig.gone(&[(COMPONENT, "c")]).await;
    Ok(())
}
