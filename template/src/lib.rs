//! An operator that runs a web server for each `Site`.

pub mod api;
mod sync;

use k8s_openapi::api::apps::v1::Deployment;
use kube::CustomResourceExt;
use watchkeep::{Controller, Manager, webhook::Webhook};

use self::{api::Site, sync::sync};

/// Names the Deployment, the roles and the Lease, so keep it from one version to the next.
pub const NAME: &str = "my-operator";

/// Adds the operator to a manager, which is `main`'s or a test's.
pub fn operator(mut manager: Manager) -> Manager {
    manager.add_crd(Site::crd());
    manager.add_webhook(Webhook::validating("sites", api::validate));

    let services = manager.children();
    let controller = Controller::named("site")
        .reconciles(&manager.informer::<Site>())
        .owns(&manager.children::<Deployment>())
        .owns(&services)
        .sync_object(async move |site, cx| sync(&site, &cx, &services).await);
    manager.add(controller);
    manager
}
