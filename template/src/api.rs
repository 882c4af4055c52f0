//! The custom resource, and the rules that its schema cannot express.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use watchkeep::{Result, status::Status, webhook::Review};

/// A web site.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "my-operator.example.com", version = "v1", kind = "Site")]
#[kube(namespaced, status = "Status")]
pub struct SiteSpec {
    /// The web server's image, with a tag or a digest.
    pub image: String,
    /// How many copies of it to run.
    pub replicas: u16,
    /// The port of its Service. Without one, it has no Service.
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
}

/// The API server calls this before it stores a new or changed Site.
pub async fn validate(site: Site, review: Review<Site>) -> Result<()> {
    // Removing a finalizer is a change too, and a stricter rule must not make a delete hang.
    if site.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    // The name is the value of a label.
    if site
        .metadata
        .name
        .as_ref()
        .is_some_and(|name| name.len() > 63)
    {
        review.refuse("metadata.name", "may have at most 63 characters");
    }
    // A registry's port is no tag.
    let repository = site.spec.image.rsplit('/').next().unwrap_or_default();
    match repository.split_once(':') {
        None | Some((_, "")) => review.refuse("spec.image", "needs a tag or a digest"),
        Some((_, "latest")) => review.warn("with the tag latest, replicas may differ"),
        Some(_) => {}
    }
    Ok(())
}
