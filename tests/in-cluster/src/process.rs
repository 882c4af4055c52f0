//! Running a program to its end.

use std::{
    env,
    io::{Seek, Write},
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::repository;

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

/// Builds a package, and returns its binary.
pub fn build_release(package: &str) -> Result<PathBuf> {
    build(&["--release", "--package", package])
}

/// Returns the last program that `cargo build` names.
pub fn build(arguments: &[&str]) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Message {
        executable: Option<PathBuf>,
    }
    let mut cargo = cargo();
    cargo.args(["build", "--message-format=json-render-diagnostics"]).args(arguments);
    let output = cargo.current_dir(repository("")).stderr(Stdio::inherit()).output();
    let output = output.context("cannot start cargo")?;
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Message>();
    match messages.flatten().filter_map(|message| message.executable).last() {
        Some(binary) if output.status.success() => Ok(binary),
        _ => bail!("`cargo build {}` failed", arguments.join(" ")),
    }
}
