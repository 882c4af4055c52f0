//! Running other programs.

use std::{
    env,
    io::{Seek, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::repository;

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From here on Ctrl-C ends only the programs that we wait for, so that we can clean up after them.
pub fn outlive_ctrl_c() -> Result<()> {
    Ok(signal_hook::flag::register(signal_hook::consts::SIGINT, INTERRUPTED.clone()).map(drop)?)
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// A program that cleans up once its input closes. The kernel closes that however we end, and a drop waits for it too.
pub struct CleanUp(pub Child);

impl CleanUp {
    pub fn start(command: &mut Command) -> Result<Self> {
        // In a group of its own, which Ctrl-C does not reach.
        let child = command.stdin(Stdio::piped()).process_group(0).spawn();
        Ok(Self(child.with_context(|| format!("cannot start {:?}", command.get_program()))?))
    }
}

impl Drop for CleanUp {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.0.wait();
    }
}

pub trait Run {
    /// Returns what it prints. A failure carries the command and its output.
    fn run(&mut self) -> Result<String>;
    fn run_with_input(&mut self, input: &str) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<String> {
        finish(self.stdin(Stdio::null()))
    }

    fn run_with_input(&mut self, input: &str) -> Result<String> {
        // Unlike a pipe, a file cannot fill up while the program's output waits to be read.
        let mut file = tempfile::tempfile()?;
        file.write_all(input.as_bytes())?;
        file.rewind()?;
        finish(self.stdin(file))
    }
}

fn finish(command: &mut Command) -> Result<String> {
    ensure!(!is_interrupted(), "interrupted");
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ");
    let output = command.output().with_context(|| format!("cannot start `{line}`"))?;
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "`{line}` failed ({}): {err}{out}", output.status);
    Ok(out.into_owned())
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // `cargo run` set these for us. Build scripts that watch them would make cargo build everything again.
    for (name, _) in env::vars_os() {
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_"];
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

pub fn target_folder() -> Result<PathBuf> {
    Ok(env::var_os("CARGO_TARGET_DIR").map_or(Ok(repository("target")), std::path::absolute)?)
}

pub fn given_or_built(given: &Option<PathBuf>, arguments: &str) -> Result<PathBuf> {
    match given {
        Some(path) => path.canonicalize().with_context(|| format!("cannot find {path:?}")),
        None => build(arguments),
    }
}

/// Returns the last program that `cargo build` names. `arguments` are split at spaces.
pub fn build(arguments: &str) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Message {
        executable: Option<PathBuf>,
    }
    let mut cargo = cargo();
    cargo.args(["build", "--message-format=json-render-diagnostics"]).args(arguments.split(' '));
    let output = cargo.current_dir(repository("")).stderr(Stdio::inherit()).output();
    let output = output.context("cannot start cargo")?;
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Message>();
    match messages.flatten().filter_map(|message| message.executable).last() {
        Some(binary) if output.status.success() => Ok(binary),
        _ => bail!("`cargo build {arguments}` failed"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clean_up_waits_for_our_end_in_a_group_that_ctrl_c_does_not_reach() -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"kill -0 -$$ && ! read -r _ && rm "$0""#]).arg(file.path());
        let clean_up = CleanUp::start(&mut shell)?;
        assert!(file.path().exists());
        drop(clean_up);
        assert!(!file.path().exists());
        Ok(())
    }
}
