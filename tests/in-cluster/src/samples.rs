//! Work for the controllers, which shows that each has the rights that it needs.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    kind::{Cluster, eventually},
    process::Run,
};

pub const OPENSTACK_RELEASE: [&str; 2] = [
    "OPENSTACK_RELEASE_VERSION=18.0.6",
    "RELATED_IMAGE_NOVA_API_IMAGE_URL_DEFAULT=registry.example/nova-api:18.0.6",
];

pub struct Samples<'a> {
    cluster: &'a Cluster<'a>,
    /// The kubeconfig of the agent's admin cluster.
    admin: PathBuf,
}

impl<'a> Samples<'a> {
    pub fn create(cluster: &'a Cluster, admin: &Cluster, binary: &Path) -> Result<Self> {
        let samples = Self { cluster, admin: admin.kubeconfig() };
        let local = cluster.kubeconfig();
        samples.apply(&local, include_str!("samples.yaml"))?;

        let crds = Command::new(binary).args(["crds", "multicluster-agent"]).run()?;
        let home =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "verrazzano-mc"}});
        let record = json!({
            "apiVersion": "clusters.verrazzano.io/v1alpha1", "kind": "VerrazzanoManagedCluster",
            "metadata": {"namespace": "verrazzano-mc", "name": "east"}, "spec": {},
        });
        for manifest in [crds, home.to_string(), record.to_string()] {
            samples.apply(&samples.admin, &manifest)?;
        }
        let secret = "-n verrazzano-system create secret generic verrazzano-cluster-agent
            --from-literal=managed-cluster-name=east";
        let kubeconfig = format!("--from-file=admin-kubeconfig={}", samples.admin.display());
        cluster.kubectl(secret).arg(kubeconfig).run()?;
        Ok(samples)
    }

    fn apply(&self, kubeconfig: &Path, manifest: &str) -> Result<()> {
        // New CRDs take a moment to be served.
        eventually("the samples apply", || {
            let mut apply = self.cluster.kubectl("apply --server-side --filename=-");
            apply.env("KUBECONFIG", kubeconfig).run_with_input(manifest).map(drop)
        })
    }

    /// Waits until a JSONPath of an object reads `wanted`.
    fn reads(&self, kubeconfig: &Path, object: &str, path: &str, wanted: &str) -> Result<()> {
        eventually(&format!("{path} of {object} is {wanted:?}"), || {
            let mut get =
                self.cluster.kubectl(&format!("get {object} --output=jsonpath={{{path}}}"));
            let found = get.env("KUBECONFIG", kubeconfig).run()?;
            ensure!(found == wanted, "it is {found:?}");
            Ok(())
        })
    }

    pub fn shows(&self, object: &str, path: &str, wanted: &str) -> Result<()> {
        self.reads(&self.cluster.kubeconfig(), object, path, wanted)
    }

    pub fn klusterlet_is_judged(&self, name: &str) -> Result<()> {
        let reason = ".status.conditions[?(@.type=='Available')].reason";
        self.shows(&format!("klusterlet {name}"), reason, "GetDeploymentFailed")
    }

    pub fn are_served(&self) -> Result<()> {
        self.klusterlet_is_judged("sample")?;
        self.shows("watcher sample", ".status.state", "Ready")?;
        let image = ".status.containerImages.novaAPIImage";
        self.shows("openstackversion sample", image, "registry.example/nova-api:18.0.6")?;
        let record = "-n verrazzano-mc verrazzanomanagedcluster east";
        self.reads(&self.admin, record, ".status.apiUrl", "https://verrazzano.example")
    }
}
