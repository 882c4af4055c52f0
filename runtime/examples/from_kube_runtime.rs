//! A kube-runtime controller, moved over with its `reconcile` all but unchanged. The comments show what was.
//!
//! It keeps the text of each `Banner` in a ConfigMap.
//!
//! ```sh
//! cargo run -p watchkeep --example from_kube_runtime -- crd | kubectl apply -f -
//! cargo run -p watchkeep --example from_kube_runtime
//! ```

use std::{io::Write, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, CustomResource, CustomResourceExt, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use watchkeep::{Controller, Manager, Next, Retry};

/// A text to show.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Banner", namespaced)]
pub struct BannerSpec {
    /// The text.
    pub text: String,
}

struct Context {
    client: Client,
}

// Was: -> kube::Result<Action>
async fn reconcile(banner: Arc<Banner>, context: Arc<Context>) -> kube::Result<Next> {
    let (namespace, name) = (banner.namespace().unwrap_or_default(), banner.name_any());
    let map = ConfigMap {
        metadata: ObjectMeta {
            name: Some(name.clone()),
            owner_references: banner.controller_owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        },
        data: Some([("text".into(), banner.spec.text.clone())].into()),
        ..ConfigMap::default()
    };
    // This writes at every sync. `cx.children_of(&banner).apply(&map)` would not, and is the next step of a port.
    let maps = Api::<ConfigMap>::namespaced(context.client.clone(), &namespace);
    maps.patch(&name, &PatchParams::apply("banner").force(), &Patch::Apply(&map)).await?;
    // Was: Action::requeue(..)
    Ok(Next::After(Duration::from_secs(300)))
}

/// Adds the controller to a manager, which is `main`'s or a test's.
pub fn operator(mut manager: Manager) -> Manager {
    let context = Arc::new(Context { client: manager.cluster().client() });
    let banners = manager.informer::<Banner>();
    let second = Duration::from_secs(1);

    // Was: Controller::new(Api::<Banner>::all(client.clone()), watcher::Config::default())
    let controller = Controller::named("banner")
        .reconciles(&banners)
        // Was: .owns(Api::<ConfigMap>::all(client), watcher::Config::default())
        .owns(&manager.informer::<ConfigMap>())
        // Was: no limit
        .workers(8)
        // Was: an error policy that returned Action::requeue(second)
        .retry(Retry::Forever)
        .backoff(second, second);

    // Was: .run(reconcile, error_policy, context).for_each(log_the_result)
    manager.add(
        controller
            .sync_object(async move |banner, _| Ok(reconcile(banner, context.clone()).await?)),
    );
    manager
}

#[tokio::main]
async fn main() -> watchkeep::Result<()> {
    if std::env::args_os().nth(1).is_some_and(|word| word == "crd") {
        return Ok(writeln!(std::io::stdout(), "{:#}", serde_json::json!(Banner::crd()))?);
    }
    // Was: a tracing subscriber, Client::try_default() and .shutdown_on_signal()
    Ok(operator(Manager::from_args("banner").await?).run().await?)
}
