#[expect(dead_code, reason = "its `main` would take over this process's logging and signals")]
mod wiring {
    include!("../docs/guide-1.rs");

    pub fn shop(manager: Manager) -> Manager {
        operator(manager)
    }

    fn deployment_for(site: &Site) -> Deployment {
        let labels = serde_json::json!({"app": "web"});
        let pod = serde_json::json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": site.spec.image}]}});
        let spec = serde_json::json!({"selector": {"matchLabels": labels}, "template": pod});
        serde_json::from_value(
            serde_json::json!({"metadata": {"name": site.metadata.name}, "spec": spec}),
        )
        .unwrap()
    }
}

mod fewer_objects {
    include!("../docs/guide-2.rs");

    #[tokio::test]
    async fn it_caches_only_the_labelled_secrets() -> watchkeep_testkit::Check {
        let plane = crate::POOL.lease().await?;
        plane.ensure_namespace("web").await?;
        for (key, label) in [("web/ours", "example.com/site"), ("web/theirs", "other")] {
            plane
                .create(&crate::object(
                    ("v1", "Secret"),
                    key,
                    serde_json::json!({"metadata": {"labels": {label: "a"}}}),
                ))
                .await?;
        }
        let secrets = our_secrets(&crate::manager_on(&plane).await?).unwrap();
        secrets.synced().await;
        assert_eq!(
            Vec::from_iter(
                secrets
                    .list()
                    .complete()?
                    .iter()
                    .map(|secret| watchkeep::Key::of(secret).to_string())
            ),
            ["web/ours"]
        );
        Ok(())
    }
}

mod tracking {
    include!("../docs/guide-3.rs");

    #[tokio::test]
    async fn the_key_is_synced_again_when_its_secret_appears() -> watchkeep_testkit::Check {
        let plane = crate::POOL.lease().await?;
        let (mut manager, name) =
            (crate::manager_on(&plane).await?, Key::new(&plane.fresh_namespace().await?, "a"));
        let secrets = manager.informer();
        let controller = watchkeep::Controller::named("c").at_start(name.clone()).reads(&secrets);
        manager.add(controller.sync(async move |key, cx| {
            credentials(&cx, &secrets, &key).await?.ok_or(watchkeep::Error::terminal("absent"))?;
            Ok(watchkeep::Next::Done)
        }));
        let mut stepper = manager.stepped().await?;
        assert!(stepper.settle().await?[0].result.is_err());
        plane
            .create(&crate::object(("v1", "Secret"), &name.to_string(), serde_json::json!({})))
            .await?;
        assert!(stepper.settle().await?[0].result.is_ok());
        Ok(())
    }
}

mod stepping {
    use super::wiring::shop as operator;
    include!("../docs/guide-4.rs");

    #[tokio::test]
    async fn its_test_passes() -> Check {
        a_site_gets_its_deployment().await
    }
}

mod sweeping {
    use super::wiring::shop as operator;
    include!("../docs/guide-5.rs");

    async fn create_a_site_and_wait(plane: &ControlPlane, namespace: &str) -> Check {
        let (site, key) = (("shop.example.com/v1", "Site"), format!("{namespace}/news"));
        plane
            .create(&crate::object(site, &key, serde_json::json!({"spec": {"image": "a"}})))
            .await?;
        watchkeep_testkit::eventually("it has a status", async || {
            watchkeep_testkit::ensure!(
                plane.get(site, &key).await?.ok_or("it is gone")?["status"].is_object()
            );
            Ok(())
        })
        .await;
        Ok(())
    }

    #[tokio::test]
    async fn its_sweep_passes() -> Check {
        let plane = ControlPlane::start().await?;
        let offline = operator(Manager::builder(Default::default()).build_offline()?);
        plane
            .install_operator(&offline.manifests(&plane.fresh_namespace().await?, "image")?)
            .await?;
        no_crash_loses_or_doubles_a_deployment(plane).await
    }
}
