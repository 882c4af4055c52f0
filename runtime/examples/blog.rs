//! A whole operator: children, a tracked ConfigMap, a finalizer, a condition, Events and the standard flags.
//!
//! Each `Blog` gets a Deployment that serves a ConfigMap's pages, and a Service. If its namespace has a
//! ConfigMap named `directory`, the Blog is listed there for as long as it exists.
//!
//! ```sh
//! cargo run -p watchkeep --example blog -- manifests --only crds | kubectl apply -f -
//! cargo run -p watchkeep --example blog -- --leader-elect
//! kubectl create configmap pages --from-literal=index.html=Hello
//! kubectl apply -f - <<END
//! {apiVersion: example.com/v1, kind: Blog, metadata: {name: news}, spec: {pages: pages}}
//! END
//! ```

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json};
use watchkeep::{
    Controller, Cx, Informer, Key, Manager, Next, Result, Severity,
    conditions::{Condition, Conditions, Timestamp},
    manifests::{Rule, Verb::*},
};

const FINALIZER: &str = "example.com/directory";
/// The name of the ConfigMap that lists the blogs of its namespace.
pub const DIRECTORY: &str = "directory";

/// A set of pages to serve.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Blog", namespaced, status = "BlogStatus")]
pub struct BlogSpec {
    /// The name of the ConfigMap that holds the pages.
    pub pages: String,
}

/// How a blog is doing.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct BlogStatus {
    /// `Ready` is ours; other writers may add theirs.
    #[serde(default)]
    pub conditions: Conditions,
}

/// Runs the operator, or prints its manifests.
#[tokio::main]
pub async fn main() -> Result<()> {
    Ok(operator(Manager::from_args("blog").await?).run().await?)
}

/// Adds the operator to a manager, which is `main`'s or a test's.
pub fn operator(mut manager: Manager) -> Manager {
    manager.add_crd(Blog::crd());
    let (blogs, maps) = (manager.informer::<Blog>(), manager.informer::<ConfigMap>());
    let controller = Controller::named("blog")
        .reconciles(&blogs)
        .owns(&manager.informer::<Deployment>())
        .owns(&manager.informer::<Service>())
        .reads(&maps)
        .needs([Rule::on::<Blog>(&[Patch]), Rule::on::<ConfigMap>(&[Get, Update])]);
    manager.add(controller.sync(async move |key, cx| sync(key, cx, &blogs, &maps).await));
    manager
}

async fn sync(
    key: Key,
    cx: Cx,
    blogs: &Informer<Blog>,
    maps: &Informer<ConfigMap>,
) -> Result<Next> {
    let Some(blog) = blogs.get(&key)? else { return Ok(Next::Done) };
    // The garbage collector removes the children, but not an entry in a shared object.
    let Some(blog) = cx.with_finalizer(&blog, FINALIZER, unlist(&cx, &key)).await? else {
        return Ok(Next::Done);
    };
    // No retry is needed: tracking brings this key back when the ConfigMap appears.
    let Some(pages) = cx.track(maps, &key.sibling(&blog.spec.pages))? else {
        return report(&cx, &blog, false, "NoPages", "The ConfigMap does not exist").await;
    };

    let deployment = cx.children_of(&blog).apply(&deployment_for(&blog, &pages)?).await?;
    cx.children_of(&blog).apply(&service_for(&blog)?).await?;
    if let Some(directory) = cx.track(maps, &key.sibling(DIRECTORY))? {
        cx.update(&directory, |directory| {
            let address = format!("http://{}", key.name());
            directory.data.get_or_insert_default().insert(key.name().into(), address);
        })
        .await?;
    }
    match deployment.status.and_then(|status| status.ready_replicas) {
        Some(1..) => report(&cx, &blog, true, "Serving", "A Pod is ready").await,
        _ => report(&cx, &blog, false, "Starting", "No Pod is ready").await,
    }
}

/// Reads past the cache, as there is no second chance once the finalizer is off.
async fn unlist(cx: &Cx, blog: &Key) -> Result<()> {
    if let Some(directory) = cx.get::<ConfigMap>(&blog.sibling(DIRECTORY)).await? {
        cx.update(&directory, |directory| {
            if let Some(entries) = &mut directory.data {
                entries.remove(blog.name());
            }
        })
        .await?;
    }
    Ok(())
}

/// Sets `Ready`, and records an Event if that is news.
async fn report(cx: &Cx, blog: &Blog, ready: bool, reason: &str, message: &str) -> Result<Next> {
    let condition = Condition::new("Ready", ready)
        .reason(reason)
        .message(message)
        .observed_generation(blog.metadata.generation);
    let before = blog.status.as_ref().and_then(|status| status.conditions.get("Ready"));
    let is_news = before.is_none_or(|before| before.reason != condition.reason);
    cx.update_status(blog, |blog| {
        blog.status.get_or_insert_default().conditions.set(condition, Timestamp::now());
    })
    .await?;
    if is_news {
        cx.record(blog, if ready { Severity::Normal } else { Severity::Warning }, reason, message);
    }
    Ok(Next::Done)
}

/// A name may be too long for a label.
fn labels(blog: &Blog) -> Value {
    json!({"example.com/blog": blog.uid()})
}

fn deployment_for(blog: &Blog, pages: &ConfigMap) -> serde_json::Result<Deployment> {
    // New pages make a new template, which replaces the Pods.
    let annotations = json!({"example.com/pages-version": pages.resource_version()});
    let mount = json!({"name": "pages", "mountPath": "/usr/share/nginx/html"});
    from_value(json!({
        "metadata": {"name": blog.name_any()},
        "spec": {
            "selector": {"matchLabels": labels(blog)},
            "template": {
                "metadata": {"labels": labels(blog), "annotations": annotations},
                "spec": {
                    "containers": [{"name": "web", "image": "nginx", "volumeMounts": [mount]}],
                    "volumes": [{"name": "pages", "configMap": {"name": blog.spec.pages}}],
                },
            },
        },
    }))
}

fn service_for(blog: &Blog) -> serde_json::Result<Service> {
    let spec = json!({"selector": labels(blog), "ports": [{"port": 80}]});
    from_value(json!({"metadata": {"name": blog.name_any()}, "spec": spec}))
}
