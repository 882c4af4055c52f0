//! Finds the programs that a node is made of.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

/// Where `.ci/install` puts Kubernetes and Prometheus.
const INSTALLED: &str = "/opt/watchkeep-tools/bin";
const CNI_FOLDERS: [&str; 3] = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"];
const CNI_PLUGINS: [&str; 3] = ["bridge", "host-local", "loopback"];
#[rustfmt::skip]
const NEEDED: [&str; 18] = [
    "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl", "helm",
    "containerd", "containerd-shim-runc-v2", "ctr", "runc", "busybox",
    "prometheus", "promtool", "openssl", "ip", "mount", "unshare",
];

pub struct Programs {
    folders: Vec<PathBuf>,
    pub cni: &'static Path,
}

impl Programs {
    /// Fails with the names of all that are missing.
    pub fn find() -> Result<Self> {
        let listed =
            |name| Vec::from_iter(env::split_paths(&env::var_os(name).unwrap_or_default()));
        let system = vec!["/usr/sbin".into(), "/sbin".into()];
        let mut folders =
            [listed("KUBEBUILDER_ASSETS"), vec![INSTALLED.into()], listed("PATH"), system].concat();
        folders.retain(|folder| folder.is_absolute());
        let complete = |folder: &&Path| CNI_PLUGINS.iter().all(|name| folder.join(name).is_file());
        let cni = CNI_FOLDERS.into_iter().map(Path::new).find(complete);
        let programs = Self { folders, cni: cni.unwrap_or(Path::new("")) };
        let mut missing = Vec::from_iter(NEEDED.into_iter().filter(|n| programs.path(n).is_err()));
        missing.extend(cni.is_none().then_some("the CNI plugins"));
        ensure!(missing.is_empty(), "cannot find {}: run .ci/install", missing.join(", "));
        Ok(programs)
    }

    pub fn path(&self, name: &str) -> Result<PathBuf> {
        let mut paths = self.folders.iter().map(|folder| folder.join(name));
        paths.find(|path| path.is_file()).with_context(|| format!("cannot find {name}"))
    }

    /// A `PATH` that has them all.
    pub fn search_path(&self) -> Result<OsString> {
        Ok(env::join_paths(&self.folders)?)
    }
}
