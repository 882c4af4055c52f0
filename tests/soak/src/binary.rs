//! The programs that the soak runs, as files.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{Options, repository};

pub struct Binaries {
    pub watchkeep: Binary,
    pub examples: Binary,
    /// What the partitions are rolled back to, if not `watchkeep`.
    pub released: Option<Binary>,
}

impl Binaries {
    /// Builds those that are not given.
    pub fn gather(options: &Options) -> Result<Self> {
        let given_or_built = |given: &Option<PathBuf>, arguments, output| {
            Binary::copy(&given.clone().map_or_else(|| build(arguments, output), Ok)?)
        };
        // With the features of `cargo test --workspace`, which has usually built it already.
        let examples = "--workspace --example soak-operators";
        Ok(Self {
            released: options.released.as_deref().map(Binary::copy).transpose()?,
            watchkeep: given_or_built(&options.binary, "--release", "release/watchkeep")?,
            examples: given_or_built(&options.examples, examples, "debug/examples/soak-operators")?,
        })
    }
}

/// A copy, so that a build during the run changes nothing.
pub struct Binary {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Binary {
    fn copy(source: &Path) -> Result<Self> {
        let binary = Self { folder: tempfile::tempdir()?, variables: Vec::new() };
        std::fs::copy(source, binary.path())
            .with_context(|| format!("cannot read {}", source.display()))?;
        Ok(binary)
    }

    /// Another copy, which runs with `deploy/soak/settings.env`.
    pub fn with_settings(&self) -> Result<Self> {
        // Read at run time: a package cannot be built with a file from outside its folder.
        let text = std::fs::read_to_string(repository("deploy/soak/settings.env"))?;
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let pairs = lines.filter_map(|line| line.split_once('='));
        let variables = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Self { variables, ..Self::copy(&self.path())? })
    }

    pub fn variable(&self, name: &str) -> Result<&str> {
        let pair = self.variables.iter().find(|pair| pair.0 == name);
        Ok(&pair.with_context(|| format!("the soak's settings lack {name}"))?.1)
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("program")
    }

    /// With nothing from the tester's environment.
    pub fn command(&self) -> Command {
        let mut command = Command::new(self.path());
        command.env_clear().envs(self.variables.iter().cloned());
        command
    }

    /// `line` is split at spaces.
    pub fn printed(&self, line: &str) -> Result<String> {
        let output = self.command().args(line.split_whitespace()).output();
        let output = output.context("cannot start the binary")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{line}: {}", complaint.trim());
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// `output` is the program's place in the target folder.
fn build(arguments: &str, output: &str) -> Result<PathBuf> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // What `cargo run` says of this package would make build scripts run again.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|n| n.starts_with("CARGO_PKG_") || n.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    let status =
        cargo.current_dir(repository("")).arg("build").args(arguments.split(' ')).status()?;
    ensure!(status.success(), "cargo build {arguments} failed");
    let own = std::env::current_exe()?;
    Ok(own.ancestors().nth(2).context("the soak is not in a target folder")?.join(output))
}
