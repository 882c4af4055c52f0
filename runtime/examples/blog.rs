//! A whole operator: children, a tracked ConfigMap, a finalizer, a status and the standard flags.
//!
//! Each `Blog` gets a Deployment that serves a ConfigMap's pages, and a Service. If its namespace has a
//! ConfigMap named `directory`, the Blog is listed there for as long as it exists.
//!
//! ```sh
//! cargo run -p watchkeep --example blog -- manifests --only crds | kubectl apply --server-side -f -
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
use sha2::{Digest, Sha256};
use watchkeep::{
    Controller, Cx, Informer, Key, Manager, Next, ObjectCx, Result,
    manifests::{Rule, Verb::*},
    status::Status,
};

const FINALIZER: &str = "example.com/directory";
/// The name of the ConfigMap that lists the blogs of its namespace.
pub const DIRECTORY: &str = "directory";

/// A set of pages to serve.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Blog", namespaced, status = "Status")]
pub struct BlogSpec {
    /// The name of the ConfigMap that holds the pages.
    pub pages: String,
}

/// Runs the operator, or prints its manifests.
#[tokio::main]
pub async fn main() -> Result<()> {
    Ok(operator(Manager::from_args("blog").await?).run().await?)
}

/// Adds the operator to a manager, which is `main`'s or a test's.
pub fn operator(mut manager: Manager) -> Manager {
    manager.add_crd(Blog::crd());
    let maps = manager.informer::<ConfigMap>();
    let controller = Controller::named("blog")
        .reconciles(&manager.informer::<Blog>())
        .owns(&manager.children::<Deployment>())
        .owns(&manager.children::<Service>())
        .reads(&maps)
        .needs([Rule::on::<ConfigMap>(&[Get, Update])])
        // The garbage collector removes the children, but not an entry in a shared object.
        .finalizer(FINALIZER, async |blog, cx| unlist(&cx, &Key::of(&blog)).await);
    manager.add(controller.sync_object(async move |blog, cx| sync(&blog, &cx, &maps).await));
    manager
}

async fn sync(blog: &Blog, cx: &ObjectCx<Blog>, maps: &Informer<ConfigMap>) -> Result<Next> {
    let key = Key::of(blog);
    // No retry is needed: tracking brings this Blog back when the ConfigMap appears.
    let Some(pages) = cx.track(maps, &key.sibling(&blog.spec.pages))? else {
        cx.not_ready("NoPages", "The ConfigMap does not exist");
        return Ok(Next::Done);
    };

    cx.children_of(blog).apply(&deployment_for(blog, &pages)?).await?;
    cx.children_of(blog).apply(&service_for(blog)?).await?;
    if let Some(directory) = cx.track(maps, &key.sibling(DIRECTORY))? {
        cx.update(&directory, |directory| {
            let address = format!("http://{}", key.name());
            directory.data.get_or_insert_default().insert(key.name().into(), address);
        })
        .await?;
    }
    Ok(Next::Done)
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

/// A name may be too long for a label. The UID would not do: a selector is immutable, and a restore changes the UID.
fn labels(blog: &Blog) -> Value {
    json!({"example.com/blog": hex::encode(&Sha256::digest(blog.name_any())[..16])})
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
