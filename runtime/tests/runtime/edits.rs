//! An edit changes what its closure changed, and nothing else. `src/edit/tests.rs` has the properties.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{Resource, core::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use watchkeep::{Controller, Next};
use watchkeep_testkit::{Check, Match};

use crate::support::{CONFIG_MAP, DEPLOYMENT, GADGET, Gadget, World, context_of, deployment};

#[derive(Clone, Debug, Deserialize, Resource, Serialize)]
#[resource(inherit = Gadget)]
pub struct Club {
    pub metadata: ObjectMeta,
    pub spec: ClubSpec,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ClubSpec {
    pub roles: BTreeSet<String>,
    #[serde(default)]
    pub size: u32,
}

#[tokio::test]
async fn a_set_loses_just_the_entry_that_was_removed() -> Check {
    let world = World::new().await?;
    world.create(GADGET, "a", json!({"spec": {"roles": ["owner", "guest"]}})).await?;
    let mut manager = world.manager().await?;
    let clubs = world.informer::<Club>(&manager);
    manager.add(Controller::named("c").reconciles(&clubs).sync(async move |key, cx| {
        let Some(club) = clubs.get(&key)? else { return Ok(Next::Done) };
        cx.update(&club, |club| _ = club.spec.roles.remove("guest")).await?;
        Ok(Next::Done)
    }));
    manager.stepped().await?.settle().await?;
    assert_eq!(world.get(GADGET, "a").await?["spec"], json!({"roles": ["owner"]}));
    assert_eq!(world.writes(), 1);
    Ok(())
}

#[tokio::test]
async fn a_list_entry_with_no_name_keeps_the_fields_that_a_slim_type_lacks() -> Check {
    #[derive(Clone, Debug, Deserialize, Resource, Serialize)]
    #[resource(inherit = Deployment)]
    struct Slim {
        metadata: ObjectMeta,
        spec: Spec,
    }
    #[derive(Clone, Debug, Deserialize, Serialize)]
    struct Spec {
        template: Template,
    }
    #[derive(Clone, Debug, Deserialize, Serialize)]
    struct Template {
        spec: Pod,
    }
    #[derive(Clone, Debug, Deserialize, Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Pod {
        topology_spread_constraints: Vec<Spread>,
    }
    #[derive(Clone, Debug, Deserialize, Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Spread {
        max_skew: u32,
    }

    let world = World::new().await?;
    let spread = |key: &str, skew: u32| -> Value {
        json!({"maxSkew": skew, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule",
               "minDomains": 2, "labelSelector": {"matchLabels": {"app": key}}})
    };
    let mut fields = deployment(&["A"]);
    fields["spec"]["template"]["spec"]["topologySpreadConstraints"] =
        json!([spread("zone", 1), spread("host", 1)]);
    let mut expected = world.create(DEPLOYMENT, "web", fields).await?;
    let (cx, _running) = world.context().await?;
    let slim: Slim = serde_json::from_value(expected.clone())?;
    let refusal = cx
        .update(&slim, |slim| slim.spec.template.spec.topology_spread_constraints.truncate(1))
        .await
        .unwrap_err();
    assert!(
        refusal.to_string().contains(".spec.template.spec.topologySpreadConstraints"),
        "{refusal}"
    );

    cx.update(&slim, |slim| slim.spec.template.spec.topology_spread_constraints[1].max_skew = 3)
        .await?;
    expected["spec"]["template"]["spec"]["topologySpreadConstraints"][1] = spread("host", 3);
    assert_eq!(world.get(DEPLOYMENT, "web").await?["spec"], expected["spec"]);
    Ok(())
}

#[tokio::test]
async fn an_object_that_was_edited_before_the_call_is_refused() -> Check {
    let world = World::new().await?;
    world.create(CONFIG_MAP, "a", json!({"data": {"k": "v"}})).await?;
    for is_cached in [true, false] {
        let manager = world.manager().await?;
        let maps = is_cached.then(|| world.informer::<ConfigMap>(&manager));
        let (cx, _running) = context_of(manager).await;
        let read = match &maps {
            Some(maps) => {
                maps.synced().await;
                maps.get(&world.key("a"))?
            }
            None => cx.get(&world.key("a")).await?.map(Arc::new),
        };
        let mut map = ConfigMap::clone(&*read.ok_or("absent")?);
        world.proxy.clear_seen();
        cx.update(&map, |_| ()).await?;
        assert!(world.proxy.seen(Match::any()).is_empty());

        map.data = None;
        for refusal in [
            cx.update(&map, |_| ()).await.unwrap_err(),
            cx.update_status(&map, |_| ()).await.unwrap_err(),
            cx.update(&map, |map| map.immutable = Some(true)).await.unwrap_err(),
        ] {
            assert!(refusal.to_string().contains("edit it in the closure"), "{refusal}");
        }
        assert_eq!(world.writes(), 0);
    }
    Ok(())
}
