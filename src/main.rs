//! The `watchkeep` binary: flags in, manager out.

mod cli;
#[cfg(feature = "demo")]
mod demo;
mod failure;
mod manifests;
mod new;
mod run;

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

use self::{cli::Command, failure::Failure};

fn main() -> ExitCode {
    let (code, message) = match execute(watchkeep::flags::parse("watchkeep")) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Usage(message)) => (2, message),
        Err(Failure::Other(message)) => (1, message),
    };
    let _ = writeln!(std::io::stderr(), "error: {message}");
    ExitCode::from(code)
}

fn execute(command: Command) -> Result<(), Failure> {
    match command {
        Command::New(new) => print(&new::create(&new)?),
        Command::Run(run) => block_on(run::run(*run)),
        #[cfg(feature = "demo")]
        Command::Demo { once } => block_on(demo::run(once)),
        Command::Crds { controllers } => block_on(async { print(&manifests::crds(&controllers)?) }),
        Command::Completions { shell } => print(&cli::completions(shell)),
        Command::Rbac(rbac) => block_on(async { print(&manifests::rbac(&rbac)?) }),
    }
}

fn block_on(task: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Runtime::new().map_err(Failure::other)?;
    let outcome = runtime.block_on(task);
    // A stuck name lookup must not keep a former leader alive.
    runtime.shutdown_background();
    outcome
}

/// A reader that stops early, as `head` does, is no failure.
fn print(text: &str) -> Result<(), Failure> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::other(error)),
        _ => Ok(()),
    }
}
