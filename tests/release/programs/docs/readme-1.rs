use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use watchkeep::{Controller, Manager, Next};

/// Keeps a ServiceAccount named `builder` in every namespace.
#[tokio::main]
async fn main() -> watchkeep::Result<()> {
    let mut manager = Manager::from_args("builders").await?;
    let namespaces = manager.informer::<Namespace>();
    let accounts = manager.informer::<ServiceAccount>();

    let controller = Controller::named("builders").reconciles(&namespaces).owns(&accounts);
    manager.add(controller.sync(async move |key, cx| {
        let live = namespaces.get(&key)?.filter(|ns| ns.metadata.deletion_timestamp.is_none());
        let Some(namespace) = live else { return Ok(Next::Done) };
        let mut account = ServiceAccount::default();
        (account.metadata.namespace, account.metadata.name) = (Some(key.name().into()), Some("builder".into()));
        cx.children_of(&namespace).apply(&account).await?;
        Ok(Next::Done)
    }));
    Ok(manager.run().await?)
}
