//! Finds the programs that the tests run.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

/// Where `.ci/install` puts Kubernetes, kind and Prometheus.
const INSTALLED: &str = "/opt/watchkeep-tools/bin";

#[derive(Clone)]
pub struct Programs {
    folders: Vec<PathBuf>,
}

impl Programs {
    /// Fails with the names of all that are missing. `needed` is split at spaces.
    pub fn find(needed: &str) -> Result<Self> {
        let listed =
            |name| Vec::from_iter(env::split_paths(&env::var_os(name).unwrap_or_default()));
        let system = vec!["/usr/sbin".into(), "/sbin".into()];
        let mut folders =
            [listed("KUBEBUILDER_ASSETS"), vec![INSTALLED.into()], listed("PATH"), system].concat();
        folders.retain(|folder| folder.is_absolute());
        let programs = Self { folders };
        let missing = needed.split_whitespace().filter(|name| programs.path(name).is_err());
        let missing = Vec::from_iter(missing).join(", ");
        ensure!(missing.is_empty(), "cannot find {missing}: run .ci/install");
        Ok(programs)
    }

    pub fn preferring(&self, folder: &Path) -> Self {
        Self { folders: [&[folder.into()], &*self.folders].concat() }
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
