use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use watchkeep_testkit::{Check, ControlPlane};

use crate::{CONFIG_MAP, POOL, SERVICE, manager_on, object};

async fn site(plane: &ControlPlane, fields: Value) -> Check<(String, String)> {
    let namespace = plane.fresh_namespace().await?;
    let (key, mut fields) = (format!("{namespace}/site"), fields);
    fields["spec"] = json!({"ports": [{"port": 80}]});
    plane.create(&object(SERVICE, &key, fields)).await?;
    Ok((namespace, key))
}

fn page(key: &str) -> ConfigMap {
    serde_json::from_value(object(CONFIG_MAP, key, json!({}))).unwrap()
}

mod publishing {
    use super::{CONFIG_MAP, Check, POOL, manager_on, page, site};
    include!("../docs/children-1.rs");

    #[tokio::test]
    async fn a_page_that_is_no_longer_published_is_pruned() -> Check {
        let plane = POOL.lease().await?;
        let (mut manager, (namespace, key)) =
            (manager_on(&plane).await?, site(&plane, serde_json::json!({})).await?);
        let (sites, maps) = (manager.informer::<Service>(), manager.informer());
        let controller = watchkeep::Controller::keyed("c").reads(&sites).reads(&maps);
        manager.add(controller.sync(async move |name: String, cx| {
            let site = sites.get(&key.as_str().into())?.ok_or("no site")?;
            publish(&cx, &site, &[page(&name)], &maps).await?;
            Ok(watchkeep::Next::Done)
        }));
        let mut stepper = manager.stepped().await?;
        for (name, writes) in [
            ("a", &["apply configmaps a"][..]),
            ("a", &[]),
            ("b", &["apply configmaps b", "delete configmaps a"]),
        ] {
            assert_eq!(stepper.sync("c", format!("{namespace}/{name}")).await?.writes, writes);
        }
        assert_eq!(plane.list(CONFIG_MAP, Some(&namespace)).await?.len(), 1);
        Ok(())
    }
}

mod copying {
    use super::{CONFIG_MAP, Check, POOL, SERVICE, manager_on, page, site};
    include!("../docs/children-2.rs");

    #[tokio::test]
    async fn a_copy_in_another_cluster_goes_with_its_owner() -> Check {
        let (plane, away) = (POOL.lease().await?, watchkeep_testkit::ControlPlane::start().await?);
        let (mut manager, (namespace, key)) =
            (manager_on(&plane).await?, site(&plane, serde_json::json!({})).await?);
        let edge = manager.connector().connect("edge", away.access().config())?;
        let sites = manager
            .informers()
            .of::<Service>()
            .matching(watchkeep::Query::all().namespace(namespace))
            .start();
        let copies = edge.informers().of().start();
        manager.add(watchkeep::Controller::named("c").reconciles(&sites).owns(&copies).sync(
            async move |key, cx| {
                let Some(site) = sites.get(&key)? else { return Ok(Next::Done) };
                copy(cx, site, page("default/copy"), &edge, &copies).await
            },
        ));
        let mut stepper = manager.stepped().await?;
        stepper.settle().await?;
        assert!(away.get(CONFIG_MAP, "default/copy").await?.is_some());
        plane.delete(SERVICE, &key).await?;
        stepper.settle().await?;
        assert!(
            away.get(CONFIG_MAP, "default/copy").await?.is_none()
                && plane.get(SERVICE, &key).await?.is_none()
        );
        Ok(())
    }
}

#[expect(unused_variables, reason = "the page leaves the work to the reader")]
mod leaving_the_selector {
    use super::{Check, POOL, SERVICE, manager_on, site};
    include!("../docs/children-3.rs");

    #[tokio::test]
    async fn its_finalizer_is_still_removed() -> Check {
        let plane = POOL.lease().await?;
        let (_, key) =
            site(&plane, serde_json::json!({"metadata": {"labels": {"dns": "yes"}}})).await?;
        let mut manager = manager_on(&plane).await?;
        let selected = manager
            .informers()
            .of()
            .matching(watchkeep::Query::all().labels("dns".parse()?))
            .start();
        manager.add(controller(selected, manager.informer()));
        let mut stepper = manager.stepped().await?;
        stepper.settle().await?;
        let left =
            plane.patch(SERVICE, &key, &serde_json::json!({"metadata": {"labels": null}})).await?;
        assert_eq!(left["metadata"]["finalizers"][0], FINALIZER);
        plane.delete(SERVICE, &key).await?;
        stepper.settle().await?;
        assert!(plane.get(SERVICE, &key).await?.is_none());
        Ok(())
    }
}
