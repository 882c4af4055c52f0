//! An operator that runs a web server for each `Site`.

pub mod api;
mod sync;

use kube::CustomResourceExt;
use watchkeep::{Controller, Manager, webhook::Webhook};

use crate::{api::Site, sync::Caches};

/// Names the Deployment, the roles and the Lease, so keep it from one version to the next.
pub const NAME: &str = "my-operator";

/// Adds the operator to a manager, which is `main`'s or a test's.
pub fn operator(mut manager: Manager) -> Manager {
    manager.add_crd(Site::crd());
    manager.add_webhook(Webhook::validating("sites", api::validate));

    let caches = Caches {
        sites: manager.informer(),
        deployments: manager.informer(),
        services: manager.informer(),
    };
    let controller = Controller::named("site")
        .reconciles(&caches.sites)
        .owns(&caches.deployments)
        .owns(&caches.services);
    manager.add(controller.sync(async move |key, cx| caches.sync(key, cx).await));
    manager
}
