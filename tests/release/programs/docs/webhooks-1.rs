use k8s_openapi::api::{apps::v1::Deployment, core::v1::ServiceAccount};
use watchkeep::webhook::Webhook;
use watchkeep::{Key, Manager};

fn webhooks(manager: &mut Manager) {
    manager.add_webhook(Webhook::mutating("history", async |mut deployment: Deployment, _| {
        deployment.spec.get_or_insert_default().revision_history_limit = Some(3);
        Ok(deployment)
    }));

    let accounts = manager.informer::<ServiceAccount>();
    let cache = accounts.clone();
    let check = Webhook::validating("account", async move |deployment: Deployment, review| {
        let pod = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
        match pod.and_then(|pod| pod.service_account_name.as_ref()) {
            None => review.warn("it runs as the default account"),
            Some(name) if cache.get(&Key::of(&deployment).sibling(name))?.is_none() => {
                review.refuse("spec.template.spec.serviceAccountName", "does not exist");
            }
            Some(_) => {}
        }
        Ok(())
    });
    manager.add_webhook(check.reads(&accounts));
}
