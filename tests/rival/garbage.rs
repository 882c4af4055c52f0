use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{from_value, json};
use watchkeep::{Controller, Key, Manager, Next};
use watchkeep_testkit::{Check, ControlPlane, Kind, consistently, ensure, eventually, rule};

const CONFIG_MAP: Kind = ("v1", "ConfigMap");

#[tokio::test]
async fn a_foreground_delete_waits_for_children_made_with_the_documented_rights() -> Check {
    let plugin = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    let plane = ControlPlane::builder().flag(plugin).start().await?;
    let _collector = plane.start_garbage_collector().await?;
    let map = |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    let owner: ConfigMap = from_value(plane.create(&map("owner")).await?)?;
    let mut child: ConfigMap = from_value(map("child"))?;
    child.metadata.finalizers = Some(vec!["example.com/slow".into()]);

    let identity = plane
        .identity([rule(&[""], &["configmaps"], &["get", "create", "patch", "delete"])])
        .await?;
    let mut manager = Manager::new(identity.client()?);
    manager.add(Controller::named("c").sync(async move |_, cx| {
        cx.children_of(&owner).apply(&child).await?;
        Ok(Next::Done)
    }));
    let mut stepper = manager.stepped().await?;
    let refusal = stepper.sync("c", Key::named("any")).await?.result.unwrap_err();
    assert!(refusal.to_string().contains("blockOwnerDeletion"), "{refusal}");
    let finalizers = rule(&[""], &["configmaps/finalizers"], &["update"]);
    identity.grant(watchkeep_testkit::Scope::Cluster, [finalizers]).await?;
    stepper.sync("c", Key::named("any")).await?.result.unwrap();

    // The collector must have seen the child before its owner goes.
    let get = async |name: &str| plane.get(CONFIG_MAP, &format!("default/{name}")).await;
    let mut later = map("later");
    later["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "nobody", "uid": "0"}]);
    plane.create(&later).await?;
    let goes = |name| {
        eventually("it is collected", async move || {
            ensure!(get(name).await?.is_none(), "{name} exists");
            Ok(())
        })
    };
    goes("later").await;

    let path = "/api/v1/namespaces/default/configmaps/owner";
    plane.raw("DELETE", path, r#"{"propagationPolicy": "Foreground"}"#).await?;
    eventually("the child is being deleted", async || {
        ensure!(
            get("child").await?.ok_or("it is gone")?["metadata"]["deletionTimestamp"].is_string()
        );
        Ok(())
    })
    .await;
    consistently(std::time::Duration::from_secs(1), "the owner waits", async || {
        ensure!(get("owner").await?.is_some());
        Ok(())
    })
    .await;
    plane.patch(CONFIG_MAP, "default/child", &json!({"metadata": {"finalizers": null}})).await?;
    goes("owner").await;
    Ok(())
}
