use k8s_openapi::api::apps::v1::Deployment;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use watchkeep::conditions::{Condition, Conditions, Timestamp};
use watchkeep::{Controller, Manager, Next};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "shop.example.com", version = "v1", kind = "Site", namespaced, status = "SiteStatus")]
struct SiteSpec {
    image: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
struct SiteStatus {
    #[serde(default)]
    conditions: Conditions,
}

fn operator(mut manager: Manager) -> Manager {
    manager.add_crd(Site::crd());
    let sites = manager.informer::<Site>();
    let controller = Controller::named("site").reconciles(&sites).owns(&manager.informer::<Deployment>());
    manager.add(controller.sync(async move |key, cx| {
        let live = sites.get(&key)?.filter(|site| site.metadata.deletion_timestamp.is_none());
        let Some(site) = live else { return Ok(Next::Done) };
        let deployment = cx.children_of(&site).apply(&deployment_for(&site)).await?;

        let is_up = deployment.status.and_then(|status| status.ready_replicas) > Some(0);
        let ready = Condition::new("Ready", is_up).observed_generation(site.metadata.generation);
        cx.update_status(&site, |site| {
            site.status.get_or_insert_default().conditions.set(ready, Timestamp::now());
        })
        .await?;
        Ok(Next::Done)
    }));
    manager
}

#[tokio::main]
async fn main() -> watchkeep::Result<()> {
    Ok(operator(Manager::from_args("shop").await?).run().await?)
}
