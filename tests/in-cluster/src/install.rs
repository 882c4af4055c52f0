//! An administrator's copy of `deploy/`, edited as the manual says.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{
    image,
    kind::{Cluster, eventually},
    process::Run,
    prometheus, repository,
    workload::NAMESPACE,
};

pub struct Install<'a> {
    cluster: &'a Cluster<'a>,
    folder: PathBuf,
    /// The names of the folders in `deploy/controllers/`.
    pub controllers: Vec<String>,
    pub image_size: usize,
}

impl<'a> Install<'a> {
    /// Loads the image and the CRDs, and lists every controller, in [`NAMESPACE`]. Nothing is applied yet.
    pub fn prepare(cluster: &'a Cluster, binary: &Path) -> Result<Self> {
        let image_size = cluster.load_binary(binary, image::TAG)?;
        cluster
            .kubectl("create --filename=-")
            .run_with_input(&Command::new(binary).arg("crds").run()?)?;

        let folder = cluster.path("deploy");
        Command::new("cp").arg("-R").arg(repository("deploy")).arg(&folder).run()?;
        let mut controllers = Vec::new();
        for entry in fs::read_dir(folder.join("controllers"))? {
            controllers.push(entry?.file_name().to_string_lossy().into_owned());
        }
        controllers.sort();
        let list = String::from_iter(controllers.iter().map(|c| format!("  - controllers/{c}\n")));
        let install = Self { cluster, folder, controllers, image_size };
        install.edit("kustomization.yaml", "  - controllers/cluster-operator\n", &list)?;
        let namespace = format!("namespace: {NAMESPACE}");
        install.edit("kustomization.yaml", "namespace: watchkeep", &namespace)?;
        Ok(install)
    }

    /// Installs the Prometheus Operator's kinds, and lists what needs them.
    pub fn add_monitoring(&self) -> Result<()> {
        self.cluster
            .kubectl("create --filename=-")
            .run_with_input(&prometheus::crds().to_string())?;
        self.edit("kustomization.yaml", "# - monitoring", "- monitoring")
    }

    pub fn edit(&self, file: &str, from: &str, to: &str) -> Result<()> {
        let path = self.folder.join(file);
        let text = fs::read_to_string(&path)?;
        ensure!(text.contains(from), "{file} has no {from:?}");
        Ok(fs::write(path, text.replace(from, to))?)
    }

    pub fn set_release(&self, controller: &str, variables: &[&str]) -> Result<()> {
        let path = self.folder.join("controllers").join(controller).join("release.env");
        Ok(fs::write(path, variables.join("\n"))?)
    }

    pub fn apply(&self) -> Result<()> {
        // New CRDs take a moment to be served.
        let line = "apply --warnings-as-errors --kustomize";
        let apply = || self.cluster.kubectl(line).arg(&self.folder).run();
        eventually("the manifests apply", apply).map(drop)
    }

    pub fn delete(&self) -> Result<()> {
        self.cluster.kubectl("delete --timeout=4m --kustomize").arg(&self.folder).run().map(drop)
    }

    pub fn remove_finalizers(&self, controller: &str) -> Result<()> {
        self.cluster.command(self.folder.join("remove-finalizers")).arg(controller).run().map(drop)
    }
}
