//! What a program stored under `8434960`: marks of applies, owner labels, partitions' Leases and the CA Secret.

use std::time::Instant;

use serde_json::{Value, json};
use watchkeep::{Manager, Settings};
use watchkeep_testkit::{Check, ControlPlane, Kind, ensure, ensure_eq, eventually};

use crate::{
    shop::{self, NAME},
    support::{current, ensure_keeps, key_of, kind_of, recorded, restore, without},
};

const ACCOUNT: Kind = ("v1", "ServiceAccount");
const CONFIG_MAP: Kind = ("v1", "ConfigMap");
const HOME: &str = "shop-system";

async fn maps(plane: &ControlPlane) -> Check<Vec<Value>> {
    Ok(plane
        .list(CONFIG_MAP, Some(NAME))
        .await?
        .iter()
        .map(|map| map["metadata"]["name"].clone())
        .collect())
}

#[tokio::test]
async fn a_program_goes_on_with_its_children_its_partitions_and_its_authority() -> Check {
    let plane = ControlPlane::start().await?;
    let objects = recorded::<Vec<Value>>("shop.json")?;
    // The owner gets a new UID, which its children have in labels and in `managedFields` too.
    let owner = restore(&plane, &objects[..1]).await?.remove(0);
    let uid = |object: &Value| object["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
    let rest = json!(objects[1..]).to_string().replace(&uid(&objects[0]), &uid(&owner));
    let before = restore(&plane, &serde_json::from_str::<Vec<Value>>(&rest)?).await?;
    // The recorded replicas were at work, and this change is the first that they missed.
    plane
        .patch(ACCOUNT, "shop/site", &json!({"metadata": {"annotations": {"pages": "home new"}}}))
        .await?;

    let mut settings = shop::settings();
    settings.webhook_bind_address = Settings::default().webhook_bind_address;
    let offline = shop::operator(Manager::builder(settings.clone()).name(NAME).build_offline()?);
    let installation = plane.install_operator(&offline.manifests(HOME, "image")?).await?;
    settings.webhook_bind_address = installation.webhook_addr().into();
    let (began, lease_duration) = (Instant::now(), settings.leader_elect_lease_duration);
    let _running = shop::operator(
        Manager::builder(settings).name(NAME).config(installation.config()).build().await?,
    )
    .spawn();

    let test = async {
        eventually("it prunes what the release made", async || {
            ensure_eq!(maps(&plane).await?, ["home", "home-copy", "new", "new-copy", "shared"]);
            Ok(())
        })
        .await;
        assert!(began.elapsed() >= lease_duration, "it took a partition that was held");
        let refused = json!({"apiVersion": ACCOUNT.0, "kind": ACCOUNT.1, "metadata": {"namespace": NAME, "name": "refused"}});
        assert!(plane.create(&refused).await.unwrap_err().to_string().contains("is refused"));

        for object in before
            .iter()
            .filter(|object| kind_of(object).1 != "Lease" && !key_of(object).contains("/old"))
        {
            let now = current(&plane, object).await?;
            if object["metadata"]["namespace"] == HOME || key_of(object) == "shop/shared" {
                assert_eq!(now, *object, "it was written");
            }
            // A child's mark covers the UID of its owner.
            let mut kept = without(
                object,
                &["/metadata/managedFields", "/metadata/resourceVersion", "/metadata/generation"],
            );
            if let Some(Value::Object(annotations)) = kept.pointer_mut("/metadata/annotations") {
                annotations.retain(|name, _| !name.starts_with("watchkeep/applied-"));
            }
            ensure_keeps(&now, &kept).map_err(|loss| format!("{}{loss}", key_of(object)))?;
        }

        plane.delete(ACCOUNT, "shop/site").await?;
        eventually("the children that are held by label go with their owner", async || {
            ensure!(plane.get(ACCOUNT, "shop/site").await?.is_none());
            ensure!(!maps(&plane).await?.iter().any(|name| name.to_string().contains("-copy")));
            Ok(())
        })
        .await;
        Ok(())
    };
    installation.run(test).await
}
