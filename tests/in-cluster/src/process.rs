//! Running a program to its end.

use std::{
    io::{Seek, Write},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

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
