//! Finds the server binaries, or fetches them into the cache.

mod bundle;
mod progress;
#[cfg(test)]
mod tests;

use std::{
    env,
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

pub use self::progress::Progress;
use self::{bundle::Bundle, progress::Report};
use crate::{
    Error, Process, Result,
    error::{IoContext, describe},
    wait::Poll,
};

const DEFAULT_VERSION: &str = "1.34.3";
const ETCD_VARIABLE: &str = "TEST_ASSET_ETCD";
const FETCH_DEADLINE: Duration = Duration::from_secs(20 * 60);

/// A folder that holds `etcd` and `kube-apiserver`.
///
/// The first of these is used:
///
/// 1. The folder named by `KUBEBUILDER_ASSETS`.
/// 2. The cache: `watchkeep` in `XDG_CACHE_HOME`, else in `~/.cache`.
/// 3. conda-forge, if `micromamba`, `mamba` or `conda` is on `PATH`. `WATCHKEEP_TEST_KUBERNETES`
///    picks a version other than 1.34.3.
/// 4. The envtest bundle of Kubernetes 1.34.1 from GitHub, checked against its SHA-512, unless
///    another version was asked for. Of the other binaries it has only `kubectl`. The download obeys
///    `HTTPS_PROXY` and `NO_PROXY` as curl does, but cannot give a SOCKS proxy a password. It is
///    tested against a local server only.
///
/// If `TEST_ASSET_ETCD` names a file, that is run as `etcd`, and the folder needs none. Streaming
/// lists need etcd 3.4.31, 3.5.13 or later, and conda-forge has 3.4.16.
#[derive(Clone, Debug)]
pub struct Binaries {
    folder: PathBuf,
    etcd: Option<PathBuf>,
}

impl Binaries {
    /// Finds the binaries, and fetches them if need be, telling `progress` how that goes.
    ///
    /// Several processes may do so at once. A cancelled or killed fetch leaves the cache usable.
    pub async fn find(progress: impl Fn(Progress) + Sync) -> Result<Self> {
        Sources::from_env().find(&progress).await
    }

    /// Runs this file as `etcd`, whatever the folder holds or `TEST_ASSET_ETCD` names.
    pub fn with_etcd(self, etcd: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { etcd: Some(existing_file("etcd", etcd.as_ref())?), ..self })
    }

    /// The path of a binary, such as `kubectl` or `kube-scheduler`.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        if let ("etcd", Some(etcd)) = (name, &self.etcd) {
            return Ok(etcd.clone());
        }
        Some(self.folder.join(name))
            .filter(|path| path.is_file())
            .ok_or_else(|| Error::NoBinary { name: name.to_owned(), folder: self.folder.clone() })
    }

    fn in_folder(folder: &Path, etcd: Option<PathBuf>) -> Result<Self> {
        let mut needed = etcd.is_none().then_some("etcd").into_iter().chain(["kube-apiserver"]);
        match needed.find(|name| !folder.join(name).is_file()) {
            Some(name) => {
                Err(Error::NoBinaries { cause: format!("{} holds no {name}", folder.display()) })
            }
            None => Ok(Self { folder: absolute(folder)?, etcd }),
        }
    }
}

struct Sources {
    assets: Option<PathBuf>,
    etcd: Option<PathBuf>,
    cache: Option<PathBuf>,
    version: String,
    conda: Option<PathBuf>,
    bundle: Option<Bundle>,
}

impl Sources {
    fn from_env() -> Self {
        let version = path_variable("WATCHKEEP_TEST_KUBERNETES")
            .map_or(DEFAULT_VERSION.to_owned(), |version| {
                version.to_string_lossy().trim_start_matches('v').to_owned()
            });
        let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        let cache =
            path_variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        Self {
            assets: path_variable("KUBEBUILDER_ASSETS"),
            etcd: path_variable(ETCD_VARIABLE),
            cache: cache.map(|cache| cache.join("watchkeep")),
            conda: ["micromamba", "mamba", "conda"]
                .into_iter()
                .flat_map(|tool| folders.iter().map(move |folder| folder.join(tool)))
                .find(|path| path.is_file()),
            bundle: Bundle::official().filter(|_| version == DEFAULT_VERSION),
            version,
        }
    }

    async fn find(&self, report: Report<'_>) -> Result<Binaries> {
        let etcd = self.etcd.as_ref().map(|etcd| existing_file(ETCD_VARIABLE, etcd)).transpose()?;
        if let Some(assets) = &self.assets {
            return Binaries::in_folder(assets, etcd);
        }
        if self.version.is_empty() || !self.version.chars().all(|c| c.is_ascii_digit() || c == '.')
        {
            let cause = format!("{:?} is not a version such as {DEFAULT_VERSION}", self.version);
            return Err(Error::invalid("WATCHKEEP_TEST_KUBERNETES", cause));
        }
        let Some(cache) = &self.cache else {
            return Err(Error::NoBinaries {
                cause: "neither XDG_CACHE_HOME nor HOME is set".to_owned(),
            });
        };
        let home = cache.join(format!("kubernetes-{}", self.version));
        let cached = || Binaries::in_folder(&home.join("bin"), etcd.clone());
        if let Ok(binaries) = cached() {
            return Ok(binaries);
        }
        let _lock = lock(cache, report).await?;
        if cached().is_err() {
            // Only a complete folder ever gets the final name.
            let partial = cache.join("partial");
            self.fetch(&partial, report).await?;
            Binaries::in_folder(&partial.join("bin"), None)?;
            remove(&home)?;
            fs::rename(&partial, &home).doing(format_args!("create {}", home.display()))?;
        }
        cached()
    }

    async fn fetch(&self, into: &Path, report: Report<'_>) -> Result<()> {
        remove(into)?;
        let mut cause = match &self.conda {
            Some(tool) => match self.install(tool, into, report).await {
                Ok(()) => return Ok(()),
                Err(error) => describe(&error),
            },
            None => "no micromamba, mamba or conda is on PATH".to_owned(),
        };
        if let Some(bundle) = &self.bundle {
            remove(into)?;
            match bundle.fetch(&into.join("bin"), report).await {
                Ok(()) => return Ok(()),
                Err(error) => cause = format!("{cause}, and {}", describe(&error)),
            }
        }
        Err(Error::NoBinaries { cause })
    }

    async fn install(&self, tool: &Path, prefix: &Path, report: Report<'_>) -> Result<()> {
        report(Progress::Installing { tool: tool.to_owned(), version: self.version.clone() });
        let process = Process::spawn(
            Command::new(tool)
                .args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--override-channels",
                    "--channel",
                    "conda-forge",
                    "--prefix",
                ])
                .arg(prefix)
                .args(
                    ["kubernetes-server", "kubernetes-client"]
                        .map(|package| format!("{package}={}", self.version)),
                )
                .arg("etcd"),
        )?;
        let status = process.wait(FETCH_DEADLINE).await?;
        if status.success() { Ok(()) } else { Err(process.exited(status)) }
    }
}

/// An environment variable, where empty means unset.
pub(crate) fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The servers run in a folder of their own, where a relative path would mean something else.
fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).doing("find the current folder")
}

fn existing_file(what: &str, path: &Path) -> Result<PathBuf> {
    if !path.is_file() {
        let what = format!("{what} {}", path.display());
        return Err(Error::invalid(what, "it is not a file"));
    }
    absolute(path)
}

/// Takes the cache's lock, which the kernel frees if its holder is killed.
async fn lock(cache: &Path, report: Report<'_>) -> Result<File> {
    let action = format!("lock the cache folder {}", cache.display());
    let file =
        fs::create_dir_all(cache).and_then(|()| File::create(cache.join("lock"))).doing(&action)?;
    let mut poll = Poll::within(2 * FETCH_DEADLINE, &action);
    let mut waiting = Some(Progress::Waiting);
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error).doing(action),
            Err(TryLockError::WouldBlock) => waiting.take().into_iter().for_each(report),
        }
        poll.again("another process holds it").await?;
    }
}

fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        result => result.doing(format_args!("remove {}", folder.display())),
    }
}
