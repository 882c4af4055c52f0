use watchkeep::{Manager, Settings};
use watchkeep_testkit::{Check, ControlPlane};

/// Runs `test` with a namespace, while a program runs under its own manifests.
async fn with_program(
    wire: fn(&mut Manager),
    test: impl AsyncFnOnce(&ControlPlane, &str) -> Check,
) -> Check {
    let plane = crate::POOL.lease().await?;
    let mut offline = Manager::builder(Settings::default()).name("shop").build_offline()?;
    wire(&mut offline);
    let installation = plane
        .install_operator(&offline.manifests(&plane.fresh_namespace().await?, "image")?)
        .await?;
    let mut settings = Settings::without_endpoints();
    settings.webhook_bind_address = installation.webhook_addr().into();
    let mut manager =
        Manager::builder(settings).name("shop").config(installation.config()).build().await?;
    wire(&mut manager);
    let (_running, namespace) = (manager.spawn(), plane.fresh_namespace().await?);
    installation.run(test(&plane, &namespace)).await
}

mod admission {
    use serde_json::json;
    include!("../docs/webhooks-1.rs");

    #[tokio::test]
    async fn a_deployment_is_mutated_and_validated() -> super::Check {
        super::with_program(webhooks, async |plane, namespace| {
            let deployment = |account: Option<&str>| {
                let labels = json!({"app": "web"});
                let pod = json!({"serviceAccountName": account, "containers": [{"name": "web", "image": "a"}]});
                let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
                crate::object(("apps/v1", "Deployment"), &format!("{namespace}/web"), json!({"spec": spec}))
            };
            let refusal = plane.create(&deployment(Some("nobody"))).await.unwrap_err();
            assert!(refusal.to_string().contains("does not exist"), "{refusal}");
            assert_eq!(plane.create(&deployment(None)).await?["spec"]["revisionHistoryLimit"], 3);
            Ok(())
        })
        .await
    }
}

mod conversion {
    macro_rules! version {
        ($module:ident, $version:literal, $field:ident) => {
            mod $module {
                #[derive(
                    kube::CustomResource,
                    Clone,
                    Debug,
                    serde::Deserialize,
                    serde::Serialize,
                    schemars::JsonSchema,
                )]
                #[kube(group = "example.com", version = $version, kind = "Site", namespaced)]
                pub struct Spec {
                    pub $field: u32,
                }
            }
        };
    }
    version!(v1, "v1", size);
    version!(v2, "v2", replicas);
    include!("../docs/webhooks-2.rs");

    #[tokio::test]
    async fn a_site_is_read_in_both_versions() -> super::Check {
        super::with_program(
            |manager| versions(manager).unwrap(),
            async |plane, namespace| {
                let key = format!("{namespace}/a");
                let old = crate::object(
                    ("example.com/v1", "Site"),
                    &key,
                    serde_json::json!({"spec": {"size": 2}}),
                );
                let stored = watchkeep_testkit::eventually("it is stored", async || {
                    Ok(plane.create(&old).await?)
                })
                .await;
                let new =
                    plane.get(("example.com/v2", "Site"), &key).await?.ok_or("it is absent")?;
                assert_eq!(
                    [&stored["spec"], &new["spec"]],
                    [&old["spec"], &serde_json::json!({"replicas": 2})]
                );
                plane.delete(("example.com/v2", "Site"), &key).await?;
                Ok(())
            },
        )
        .await
    }
}
