//! The program whose objects are in `recorded/shop.json`. It uses only what `8434960` has.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, ServiceAccount},
};
use serde_json::{from_value, json};
use watchkeep::{
    Controller, Manager, Next, Settings,
    manifests::{Rule, Verb::*},
    webhook::Webhook,
};

pub const NAME: &str = "shop";
const FINALIZER: &str = "example.com/copies";

pub fn settings() -> Settings {
    let mut settings = Settings::without_endpoints();
    settings.namespaces = vec![NAME.into()];
    (settings.leader_elect, settings.partitions) = (true, Some(8));
    settings.leader_election_namespace = Some(format!("{NAME}-system"));
    settings.leader_elect_lease_duration = Duration::from_secs(8);
    settings.leader_elect_renew_deadline = Duration::from_secs(6);
    settings.leader_elect_retry_period = Duration::from_millis(500);
    // So that the recorded authority is never due to be replaced.
    settings.webhook_ca_rotation = Duration::from_secs(50 * 365 * 24 * 3600);
    settings
}

/// A ServiceAccount with the annotation `pages` gets a Deployment, a Secret, and two ConfigMaps for each word of it.
pub fn operator(mut manager: Manager) -> Manager {
    manager.add_webhook(Webhook::validating(
        "accounts",
        async |account: ServiceAccount, review| {
            if account.metadata.name.as_deref() == Some("refused") {
                review.refuse("metadata.name", "is refused");
            }
            Ok(())
        },
    ));
    let (accounts, maps) = (manager.informer::<ServiceAccount>(), manager.informer::<ConfigMap>());
    let controller = Controller::named(NAME)
        .reconciles(&accounts)
        .owns(&maps)
        .owns(&manager.informer::<Deployment>())
        .owns(&manager.informer::<Secret>())
        .needs([Rule::on::<ServiceAccount>(&[Patch]), Rule::on::<ConfigMap>(&[List])]);
    manager.add(controller.sync(async move |key, cx| {
        let Some(site) = accounts.get(&key)? else { return Ok(Next::Done) };
        let by_label = |site: &ServiceAccount| cx.children_of(site).held_by_label(FINALIZER);
        let Some(site) = cx.with_clean_up(&site, FINALIZER, by_label(&site).remove_all(&maps)).await? else {
            return Ok(Next::Done);
        };
        let map = |name: &str| from_value::<ConfigMap>(json!({"metadata": {"namespace": NAME, "name": name}, "data": {"a": "1"}}));
        let (children, labels) = (cx.children_of(&site), json!({"app": "web"}));
        for page in site.metadata.annotations.iter().flat_map(|all| all.get("pages")).flat_map(|pages| pages.split(' ')) {
            children.apply(&map(page)?).await?;
            by_label(&site).apply(&map(&format!("{page}-copy"))?).await?;
        }
        let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web"}]}});
        let spec = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": pod});
        children.apply(&from_value::<Deployment>(json!({"metadata": {"name": "web"}, "spec": spec}))?).await?;
        children.apply(&from_value::<Secret>(json!({"metadata": {"name": "web"}, "stringData": {"a": "1"}}))?).await?;
        cx.apply_if_changed(&map("shared")?).await?;
        children.prune(&maps).await?;
        Ok(Next::Done)
    }));
    manager
}
