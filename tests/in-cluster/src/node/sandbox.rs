//! Private network, mount, process, IPC and host-name namespaces.
//!
//! This program runs itself again as their process 1. When that ends, the kernel ends every other
//! process in them, and their mounts and files go too. So nothing inside needs cleaning up.

use std::{
    env,
    ffi::OsStr,
    fs, io,
    os::unix::fs::MetadataExt,
    process::{self, Command, ExitCode, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

use super::Programs;
use crate::{process::Run, repository};

/// In memory, and private.
pub const HOME: &str = "/run/node";
/// Far more than a run takes. It bounds the waits that have no deadline of their own.
const LIFETIME: Duration = Duration::from_secs(20 * 60);

pub fn require_root() -> Result<()> {
    let user = fs::metadata("/proc/self").context("it needs Linux")?.uid();
    ensure!(user == 0, "it needs root, to make namespaces and run containers");
    Ok(())
}

/// Runs this program with `args` in new namespaces, where it must call [`serve`].
pub fn enter(args: &[&OsStr]) -> Result<()> {
    let programs = Programs::find()?;
    let mut child = Command::new(programs.path("unshare")?)
        .args(["--net", "--mount", "--pid", "--ipc", "--uts", "--propagation=private"])
        .args(["--fork", "--kill-child", "--mount-proc"])
        .arg(env::current_exe()?)
        .args(args)
        // No kubeconfig or proxy of the user's may apply inside.
        .env_clear()
        .env("PATH", programs.search_path()?)
        .envs(env::var_os("KUBEBUILDER_ASSETS").map(|folder| ("KUBEBUILDER_ASSETS", folder)))
        .envs([("HOME", HOME), ("TMPDIR", HOME)])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start unshare")?;
    // The kernel closes this pipe however we end, and process 1 then ends too.
    let _lifeline = child.stdin.take();
    let output = child.wait_with_output()?;
    match String::from_utf8_lossy(&output.stderr).trim() {
        _ if output.status.success() => Ok(()),
        "" => bail!("the node ended with {}", output.status),
        cause => bail!("{cause}"),
    }
}

/// Sets the namespaces up and does `work`. Its error becomes that of [`enter`].
pub fn serve(extra_time: Duration, work: impl FnOnce() -> Result<()>) -> ExitCode {
    match set_up(LIFETIME + extra_time).and_then(|()| work()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn set_up(lifetime: Duration) -> Result<()> {
    ensure!(process::id() == 1, "this step runs only in the namespaces of `cargo in-cluster`");
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1);
    });
    thread::spawn(move || {
        thread::sleep(lifetime);
        eprintln!("still running after {lifetime:?}");
        process::exit(1);
    });
    let script = repository("tests/in-cluster/src/node/sandbox.sh");
    Command::new("sh").arg("-eu").arg(script).arg(HOME).run()?;
    Ok(env::set_current_dir(HOME)?)
}
