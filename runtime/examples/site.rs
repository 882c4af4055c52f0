//! An operator that keeps a Deployment for each `Site`, and says in the Site's status whether it is up.
//!
//! ```sh
//! cargo run -p watchkeep --example site -- manifests --only crds | kubectl apply --server-side -f -
//! cargo run -p watchkeep --example site
//! kubectl apply -f - <<END
//! {apiVersion: example.com/v1, kind: Site, metadata: {name: shop}, spec: {image: nginx, replicas: 2}}
//! END
//! ```

use clap::Parser;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use watchkeep::{Controller, Logging, Manager, Next, Settings, SetupError, flags, status::Status};

/// A web site.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Site", namespaced, status = "Status")]
pub struct SiteSpec {
    /// The web server's image.
    pub image: String,
    /// How many copies of it to run.
    pub replicas: i32,
}

/// Runs a Deployment for each Site.
#[derive(Debug, Parser)]
pub struct Flags {
    /// How many Sites are synced at once
    #[arg(long, default_value = "4")]
    workers: usize,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    logging: Logging,
}

fn deployment_for(site: &Site) -> serde_json::Result<Deployment> {
    // A name may be too long for a label. The UID would not do: a selector is immutable, and a restore changes the UID.
    let labels = json!({"example.com/site": hex::encode(&Sha256::digest(site.name_any())[..16])});
    serde_json::from_value(json!({
        "metadata": {"name": site.name_any()},
        "spec": {
            "replicas": site.spec.replicas,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": "web", "image": site.spec.image}]},
            },
        },
    }))
}

/// The operator, ready to run.
pub async fn operator(flags: Flags) -> Result<Manager, SetupError> {
    let mut manager = Manager::builder(flags.settings).name("site").build().await?;
    manager.add_crd(Site::crd());
    let controller = Controller::named("site")
        .reconciles(&manager.informer::<Site>())
        .owns(&manager.children::<Deployment>())
        .workers(flags.workers);
    manager.add(controller.sync_object(async |site, cx| {
        cx.children_of(&site).apply(&deployment_for(&site)?).await?;
        Ok(Next::Done)
    }));
    Ok(manager)
}

#[tokio::main]
async fn main() -> watchkeep::Result<()> {
    let flags: Flags = flags::parse("site");
    flags.logging.init()?;
    Ok(operator(flags).await?.run().await?)
}
