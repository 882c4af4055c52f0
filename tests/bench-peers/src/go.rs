//! Builds the Go programs that a run needs, beside this one. Go's cache makes all builds but the first quick.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use anyhow::{Context, Result, ensure};

/// Where `.ci/install` puts Go if the machine has none.
const INSTALLED_GO: &str = "/opt/watchkeep-go/bin";

/// The contenders in `go/`.
pub fn peers() -> Result<&'static Path> {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    if let Some(built) = BUILT.get() {
        return Ok(built);
    }
    let built = build("go", "go-peers").context("cannot build the Go contenders")?;
    Ok(BUILT.get_or_init(|| built))
}

/// An etcd on which the API server serves streaming lists.
pub fn etcd() -> Result<PathBuf> {
    build("../etcd", "etcd")
        .context("cannot build etcd; TEST_ASSET_ETCD can name one of 3.5.13 or later")
}

fn build(module: &str, name: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates =
        env::split_paths(&path).chain([INSTALLED_GO.into()]).map(|folder| folder.join("go"));
    let go = candidates.find(|go| go.is_file()).context("Go 1.26 or later must be on PATH")?;
    let binary = env::current_exe()?.with_file_name(name);
    eprintln!("building {name}");
    let status = Command::new(go)
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(module))
        .env("CGO_ENABLED", "0")
        .args(["build", "-buildvcs=false", "-o"])
        .arg(&binary)
        .status()?;
    ensure!(status.success(), "go build ended with {status}");
    Ok(binary)
}
