//! A set of children that grows and shrinks, whose names other owners may want too.
//!
//! Each member of a `Fleet` gets a ConfigMap and a Service of its name. `Ready` is false while a name is another's.
//!
//! ```sh
//! cargo run -p watchkeep --example fleet -- manifests --only crds | kubectl apply --server-side -f -
//! cargo run -p watchkeep --example fleet
//! kubectl apply -f - <<END
//! {apiVersion: example.com/v1, kind: Fleet, metadata: {name: north}, spec: {members: [a, b], port: 80}}
//! END
//! ```

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};
use watchkeep::{Children, Controller, Key, Manager, Next, NotOwned, Result, status::Status};

/// Members that listen on one port.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Fleet", namespaced, status = "Status")]
pub struct FleetSpec {
    /// The names of its children.
    pub members: Vec<String>,
    /// The port of each member.
    pub port: u16,
}

/// Runs the operator, or prints its manifests.
#[tokio::main]
pub async fn main() -> Result<()> {
    Ok(operator(Manager::from_args("fleet").await?).run().await?)
}

/// Adds the operator to a manager, which is `main`'s or a test's.
pub fn operator(mut manager: Manager) -> Manager {
    manager.add_crd(Fleet::crd());
    let fleets = manager.informer::<Fleet>();
    let (maps, services) = (manager.informer::<ConfigMap>(), manager.informer::<Service>());
    let controller = Controller::named("fleet").reconciles(&fleets).owns(&maps).owns(&services);
    manager.add(controller.sync_object(async move |fleet, cx| {
        // Pruned first, or two fleets that swap members would wait for each other.
        let (children, key) = (cx.children_of(&fleet), Key::of(&fleet));
        for member in &fleet.spec.members {
            children.keep(&maps, &key.sibling(member));
            children.keep(&services, &key.sibling(member));
        }
        children.prune(&maps).await?;
        children.prune(&services).await?;

        for member in &fleet.spec.members {
            match apply_member(&children, member, fleet.spec.port).await {
                // No retry is needed: this key comes back when the other's object changes or goes.
                Err(error) if error.find::<NotOwned>().is_some() => {
                    cx.not_ready("Taken", error.to_string());
                }
                outcome => outcome?,
            }
        }
        Ok(Next::Done)
    }));
    manager
}

async fn apply_member(children: &Children, name: &str, port: u16) -> Result<()> {
    let map = json!({"metadata": {"name": name}, "data": {"port": port.to_string()}});
    children.apply(&from_value::<ConfigMap>(map)?).await?;
    let spec = json!({"selector": {"member": name}, "ports": [{"name": "main", "port": port}]});
    children
        .apply(&from_value::<Service>(json!({"metadata": {"name": name}, "spec": spec}))?)
        .await?;
    Ok(())
}
