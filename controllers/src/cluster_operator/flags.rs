use std::{path::PathBuf, time::Duration};

use watchkeep::flags;

use super::related::RelatedObject;

pub const MACHINE_APPROVER: &str = "machine-approver";

/// Its flags.
#[derive(clap::Args, Clone, Debug)]
#[group(id = "cluster-operator")]
#[command(about = None, long_about = None, next_help_heading = "cluster-operator")]
#[non_exhaustive]
pub struct Flags {
    /// A file that holds the version to report, and is followed. Default: the variable RELEASE_VERSION
    #[arg(long, value_name = "FILE")]
    pub release_version_file: Option<PathBuf>,
    /// Also sync this often, which revives a dropped key; 0 for never
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = flags::duration)]
    pub cluster_operator_resync: Duration,
    /// The ClusterOperator's name
    #[arg(long, value_name = "NAME", default_value = MACHINE_APPROVER, value_parser = flags::name)]
    pub cluster_operator_name: String,
    /// The namespace that it lists as related
    #[arg(long, value_name = "NAMESPACE", default_value = "openshift-cluster-machine-approver", value_parser = flags::namespace)]
    pub cluster_operator_namespace: String,
    /// What the Available message calls the operator
    #[arg(long, value_name = "TEXT", default_value = "Cluster Machine Approver")]
    pub cluster_operator_title: String,
    /// The whole list of related objects, each as `RESOURCE[.GROUP][[/NAMESPACE]/NAME]`. Default: the namespace and, for machine-approver, certificate requests
    #[arg(long, value_name = "OBJECT", value_delimiter = ',')]
    pub cluster_operator_related_objects: Vec<RelatedObject>,
}

impl Default for Flags {
    fn default() -> Self {
        flags::defaults()
    }
}

impl Flags {
    /// The list that was given, or else the original's.
    pub(super) fn related_objects(&self) -> Vec<RelatedObject> {
        if !self.cluster_operator_related_objects.is_empty() {
            return self.cluster_operator_related_objects.clone();
        }
        let related = RelatedObject::cluster_scoped;
        let mut objects = vec![related("", "namespaces", &self.cluster_operator_namespace)];
        if self.cluster_operator_name == MACHINE_APPROVER {
            objects.push(related("certificates.k8s.io", "certificatesigningrequests", ""));
        }
        objects
    }
}
