//! An operator that keeps a Deployment for each `Site`, and says in the Site's status whether it is up.
//!
//! ```sh
//! cargo run -p watchkeep --example site -- --print-crd | kubectl apply -f -
//! cargo run -p watchkeep --example site
//! kubectl apply -f - <<END
//! {apiVersion: example.com/v1, kind: Site, metadata: {name: shop}, spec: {image: nginx, replicas: 2}}
//! END
//! ```

use std::{error::Error, io::Write, process::ExitCode};

use clap::Parser;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use watchkeep::{
    Controller, Logging, Manager, Next, Retry, Settings, SetupError,
    conditions::{Condition, Conditions, Timestamp},
    flags,
};

/// A web site.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Site", namespaced, status = "SiteStatus")]
pub struct SiteSpec {
    /// The web server's image.
    pub image: String,
    /// How many copies of it to run.
    pub replicas: i32,
}

/// How a site is doing.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct SiteStatus {
    /// `Ready` is ours; other writers may add theirs.
    #[serde(default)]
    pub conditions: Conditions,
}

/// Runs a Deployment for each Site.
#[derive(Debug, Parser)]
pub struct Flags {
    /// Print the Site CRD and exit
    #[arg(long)]
    print_crd: bool,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    logging: Logging,
}

fn deployment_for(site: &Site) -> serde_json::Result<Deployment> {
    // A name may be too long for a label.
    let labels = json!({"example.com/site": site.metadata.uid});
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

fn readiness(site: &Site, deployment: &Deployment) -> Condition {
    let ready = deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0);
    Condition::new("Ready", ready >= site.spec.replicas)
        .reason("Replicas")
        .message(format!("{ready} of {} are ready", site.spec.replicas))
        .observed_generation(site.metadata.generation)
}

/// The operator, ready to run.
pub async fn operator(flags: Flags) -> Result<Manager, SetupError> {
    let mut manager = Manager::builder(flags.settings).name("site").build().await?;
    let sites = manager.informer::<Site>();
    let deployments = manager.informer::<Deployment>();

    manager.add(
        Controller::named("site")
            .reconciles(&sites)
            .owns(&deployments)
            .workers(4)
            .retry(Retry::DropAfter(30))
            .sync(async move |key, cx| {
                // The garbage collector removes the Deployment of a Site that is gone.
                let Some(site) = sites.get(&key)? else { return Ok(Next::Done) };
                if site.metadata.deletion_timestamp.is_some() {
                    return Ok(Next::Done);
                }
                let deployment = cx.children_of(&site).apply(&deployment_for(&site)?).await?;
                let ready = readiness(&site, &deployment);
                cx.update_status(&site, |site| {
                    site.status.get_or_insert_default().conditions.set(ready, Timestamp::now());
                })
                .await?;
                Ok(Next::Done)
            }),
    );
    Ok(manager)
}

async fn run(flags: Flags) -> Result<(), Box<dyn Error>> {
    if flags.print_crd {
        return Ok(writeln!(std::io::stdout(), "{:#}", json!(Site::crd()))?);
    }
    flags.logging.init()?;
    Ok(operator(flags).await?.run().await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(flags::parse("site")).await else { return ExitCode::SUCCESS };
    eprintln!("site: {error}");
    ExitCode::FAILURE
}
