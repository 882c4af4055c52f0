//! The wiring of the `blog` example, written for kube-runtime, to compare their lengths.
//!
//! `main` does what that example's `main` and `operator` do, less the flags, metrics, probes, leader election and
//! backoff. It takes the sync as given, and so only prints each Blog's name.

#[path = "../../../runtime/examples/blog.rs"]
#[expect(dead_code, reason = "only its resource is needed")]
mod blog;

use std::{io::Write, sync::Arc, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use kube::{Api, Client, CustomResourceExt, ResourceExt};
use kube_runtime::{Controller, controller::Action, reflector::ObjectRef, watcher::Config};
use serde_json::json;

use self::blog::{Blog, DIRECTORY};

#[tokio::main]
async fn main() -> Result<()> {
    if std::env::args_os().nth(1).is_some_and(|word| word == "crd") {
        return Ok(writeln!(std::io::stdout(), "{:#}", json!(Blog::crd()))?);
    }
    tracing_subscriber::fmt::init();
    let client = Client::try_default().await?;
    let controller = Controller::new(Api::<Blog>::all(client.clone()), Config::default());
    let blogs = controller.store();
    controller
        .owns(Api::<Deployment>::all(client.clone()), Config::default())
        .owns(Api::<Service>::all(client.clone()), Config::default())
        .watches(Api::<ConfigMap>::all(client.clone()), Config::default(), move |map| {
            let name = map.name_any();
            let near = blogs.state().into_iter().filter(|blog| blog.namespace() == map.namespace());
            let users = near.filter(|blog| blog.spec.pages == name || name == DIRECTORY);
            Vec::from_iter(users.map(|blog| ObjectRef::from_obj(&*blog)))
        })
        .shutdown_on_signal()
        .run(sync, |_, _, _| Action::requeue(Duration::from_secs(5)), Arc::new(client))
        .for_each(async |outcome| {
            if let Err(error) = outcome {
                tracing::warn!(%error, "sync failed");
            }
        })
        .await;
    Ok(())
}

async fn sync(blog: Arc<Blog>, _: Arc<Client>) -> std::io::Result<Action> {
    writeln!(std::io::stdout(), "{}", blog.name_any())?;
    Ok(Action::await_change())
}
