//! A mutation and a conversion change what their closures changed, and nothing else.

use kube::{CustomResourceExt, core::crd::merge_crds};
use serde_json::json;
use watchkeep::webhook::{Conversion, Webhook};
use watchkeep_testkit::{Check, eventually};

use super::Rig;
use crate::{edits::Club, support::GADGET};

#[tokio::test]
async fn a_mutation_removes_from_a_set_just_the_entry_that_it_meant() -> Check {
    let rig = Rig::new(|manager| {
        manager.add_webhook(Webhook::mutating("roles", async |mut club: Club, _| {
            club.spec.roles.remove("guest");
            Ok(club)
        }));
    })
    .await?;
    let _replica = rig.replica().await?;
    let sent = json!({"spec": {"roles": ["owner", "guest"]}});
    let stored = rig.installation.run(rig.world.create(GADGET, "a", sent)).await?;
    assert_eq!(stored["spec"], json!({"roles": ["owner"]}));
    Ok(())
}

macro_rules! version {
    ($module:ident, $version:literal, $field:ident) => {
        mod $module {
            use serde::{Deserialize, Serialize};

            #[derive(
                kube::CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema,
            )]
            #[kube(group = "edits.example.com", version = $version, kind = "Team", namespaced)]
            #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
            pub struct Spec {
                pub $field: u32,
                pub roles: std::collections::BTreeSet<String>,
            }
        }
    };
}
version!(v1, "v1", size);
version!(v2, "v2", members);

#[tokio::test]
async fn a_conversion_keeps_what_its_types_do_not_model_and_the_order_of_a_set() -> Check {
    let rig = Rig::new(|manager| {
        manager.add_crd(merge_crds(vec![v1::Team::crd(), v2::Team::crd()], "v2").unwrap());
        manager.add_conversion(Conversion::<v2::Team>::new().version(
            |v1::Team { metadata, spec }| {
                Ok(v2::Team { metadata, spec: v2::Spec { members: spec.size, roles: spec.roles } })
            },
            |v2::Team { metadata, spec }| {
                Ok(v1::Team { metadata, spec: v1::Spec { size: spec.members, roles: spec.roles } })
            },
        ));
    })
    .await?;
    let (_replica, world) = (rig.replica().await?, &rig.world);
    let (roles, unknown) = (json!(["owner", "guest"]), json!({"deep": [1]}));
    let sent = json!({"spec": {"size": 2, "roles": roles, "unknown": unknown}});
    let test = async {
        let stored = eventually("it is stored", async || {
            world.create(("edits.example.com/v1", "Team"), "a", sent.clone()).await
        })
        .await;
        assert_eq!(stored["spec"], sent["spec"]);
        let new = world.get(("edits.example.com/v2", "Team"), "a").await?;
        assert_eq!(new["spec"], json!({"members": 2, "roles": roles, "unknown": unknown}));
        Ok(())
    };
    rig.installation.run(test).await
}
