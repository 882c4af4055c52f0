//! Namespaces and purging: what a controller manager would otherwise tidy.

use std::collections::BTreeSet;

use http::Method;
use serde_json::json;

use super::{
    ControlPlane, Kind,
    rest::{JSON, MERGE_PATCH, optional},
};
use crate::{Result, random::unique, wait::Poll};

/// Marks the objects behind identities.
pub(super) const KEEP_LABEL: &str = "watchkeep-testkit-identity";
const NAMESPACE: Kind = ("v1", "Namespace");

impl ControlPlane {
    /// Creates a namespace with a name of its own, and returns the name.
    pub async fn fresh_namespace(&self) -> Result<String> {
        let name = unique("test");
        self.ensure_namespace(&name).await?;
        Ok(name)
    }

    /// Creates a namespace unless it exists.
    pub async fn ensure_namespace(&self, name: &str) -> Result<()> {
        match self
            .create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .await
        {
            Err(error) if error.code() != Some(409) => Err(error),
            _ => Ok(()),
        }
    }

    /// Removes a Namespace, which a plain delete leaves Terminating for good.
    ///
    /// The objects in it stay: [`purge`](Self::purge) them.
    pub async fn remove_namespace(&self, name: &str) -> Result<()> {
        if self.delete(NAMESPACE, name).await? {
            let path = format!("{}/finalize", self.object_path(NAMESPACE, name).await?);
            let finalized = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}, "spec": {}});
            optional(self.call(Method::PUT, &path, Some((JSON, &finalized))).await)?;
        }
        Ok(())
    }

    /// Deletes every object of a kind in all namespaces, finalizers or not, and waits until none is left.
    ///
    /// Spares the server's own roles and bindings, and what identities are made of. For Namespaces
    /// use [`remove_namespace`](Self::remove_namespace).
    pub async fn purge(&self, kind: Kind<'_>) -> Result<()> {
        let resource = self.resource(kind).await?;
        let query = format!("limit=500&labelSelector=!{KEEP_LABEL},!kubernetes.io/bootstrapping");
        let no_finalizers = json!({"metadata": {"finalizers": null}});
        let mut poll = Poll::within(5 * crate::DEADLINE, format_args!("no {} is left", kind.1));
        loop {
            let page =
                self.list_metadata(&format!("{}?{query}", resource.collection(None))).await?;
            if page.items.is_empty() {
                return Ok(());
            }
            let mut namespaces = BTreeSet::new();
            for metadata in page.items.iter().map(|item| &item.metadata) {
                let namespace = metadata.namespace.as_deref();
                namespaces.insert(namespace);
                if metadata.finalizers.is_some() {
                    let path =
                        resource.object(namespace, metadata.name.as_deref().unwrap_or_default());
                    optional(
                        self.call(Method::PATCH, &path, Some((MERGE_PATCH, &no_finalizers))).await,
                    )?;
                }
            }
            let at_once = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
            for namespace in namespaces {
                let path = format!("{}?{query}", resource.collection(namespace));
                self.call(Method::DELETE, &path, Some((JSON, &at_once))).await?;
            }
            poll.again("more keep coming").await?;
        }
    }
}
