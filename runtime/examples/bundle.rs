//! Applies a tenant's manifests of any kind, in this cluster or another, as Flux does. `docs/authors/manifests.md` explains it.
//!
//! ```sh
//! cargo run -p watchkeep --example bundle -- manifests --only crds | kubectl apply --server-side -f -
//! cargo run -p watchkeep --example bundle
//! kubectl create rolebinding deployer --clusterrole cluster-admin --serviceaccount default:deployer
//! kubectl apply -f - <<END
//! {apiVersion: example.com/v1, kind: Bundle, metadata: {name: shop}, spec: {serviceAccount: deployer,
//!   manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {name: prices}, data: {tea: "3"}}]}}
//! END
//! ```

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::{CustomResource, CustomResourceExt, core::DynamicObject};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use watchkeep::{
    Children, Cluster, Controller, Cx, Informer, Items, Key, Manager, Next, Query, Result, Retry,
    Runnable, Scope,
    manifests::{Rule, Verb},
    status::Status,
};

/// Manifests to keep applied.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Bundle", namespaced, status = "Status")]
#[serde(rename_all = "camelCase")]
pub struct BundleSpec {
    /// The ServiceAccount whose rights apply. It is in the target cluster, in a namespace named as the Bundle's.
    #[schemars(length(min = 1))]
    pub service_account: String,
    /// A Secret beside the Bundle, with the label example.com/kubeconfig and the key "value". Default: this cluster.
    pub kubeconfig_secret: Option<String>,
    /// Objects of any kind. One with no namespace gets the Bundle's.
    #[schemars(schema_with = "any_objects")]
    pub manifests: Vec<DynamicObject>,
}

fn any_objects(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}})
}

/// Runs the operator, or prints its manifests.
#[tokio::main]
pub async fn main() -> Result<()> {
    Ok(operator(Manager::from_args("bundle").await?).run().await?)
}

/// Adds the operator to a manager, which is `main`'s or a test's.
pub fn operator(mut manager: Manager) -> Manager {
    manager.add_crd(Bundle::crd());
    manager.needs([
        Rule::on_any_kind(&[Verb::List, Verb::Watch]),
        Rule::on::<ServiceAccount>(&[Verb::Impersonate]),
    ]);
    let bundles = manager.informer::<Bundle>();
    manager.add(controller(&bundles, manager.cluster().clone(), None));

    // Each other cluster gets workers of its own, so one that is silent holds up no other.
    let labelled = Query::all().labels("example.com/kubeconfig".parse().expect("it is a selector"));
    let secrets = manager.informers().of::<Secret>().matching(labelled).start();
    let clusters = Items::kubeconfigs(&secrets, "value");
    manager.for_each("clusters", clusters, async move |cluster: Cluster, scope: Scope| {
        scope.add(controller(&bundles, cluster, Some(scope.name().into())));
        Ok(())
    });
    manager
}

/// The controller of the Bundles that name this Secret, or none.
fn controller(bundles: &Informer<Bundle>, cluster: Cluster, secret: Option<Key>) -> Runnable {
    // Each cluster has its own finalizer, so that a Bundle goes only once every cluster that it was in is clean.
    let prefix = secret.as_ref().map(|key| key.to_string().replace('/', ".") + ".");
    let finalizer = format!("{}bundles.example.com/children", prefix.unwrap_or_default());
    let ours = bundles.only(move |bundle| {
        bundle.spec.kubeconfig_secret.as_ref().map(|name| Key::of(bundle).sibling(name)) == secret
    });
    let target = Arc::new(Target { cluster, finalizer: finalizer.clone() });
    let cleaned = target.clone();
    Controller::named("bundle")
        .reconciles(ours)
        // A cluster may be down, or a right be missing, for any length of time.
        .retry(Retry::Forever)
        .backoff(Duration::from_millis(50), Duration::from_secs(60))
        .finalizer(&finalizer, async move |bundle, cx| {
            cleaned.children(&bundle, &cx)?.clean_up().await
        })
        .sync_object(async move |bundle, cx| {
            let children = target.children(&bundle, &cx)?;
            children.apply_all(&bundle.spec.manifests).await?;
            children.prune_all().await?;
            Ok(Next::Done)
        })
}

struct Target {
    cluster: Cluster,
    finalizer: String,
}

impl Target {
    /// They are held by label, as an owner reference cannot leave its namespace or cluster.
    fn children(&self, bundle: &Bundle, cx: &Cx) -> Result<Children> {
        let account = Key::of(bundle).sibling(&bundle.spec.service_account);
        let tenant = cx.in_cluster(&self.cluster).as_service_account(&account)?;
        Ok(tenant.children_of(bundle).held_by_label(&self.finalizer))
    }
}
