//! Cleanup that needs no destructor: a shell blocks on a pipe that only this process can write to,
//! and the kernel closes the pipe however this process ends.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tempfile::TempDir;

use crate::{Result, error::IoContext, random::unique};

/// Leads a process group of its own, out of reach of the terminal's Ctrl-C. Dropping it kills that group.
#[derive(Debug)]
pub(crate) struct Watchdog(Child);

impl Watchdog {
    /// Kills every member of its [`group`](Self::group) once this process is gone.
    pub(crate) fn for_group() -> Result<Self> {
        Self::spawn("kill -s KILL 0", OsStr::new(""))
    }

    fn spawn(cleanup: &str, argument: &OsStr) -> Result<Self> {
        // An orphaned group with a stopped member is sent SIGHUP.
        let script = format!("trap '' HUP INT TERM; read -r line; {cleanup}");
        Command::new("/bin/sh")
            .args(["-c", &script, "watchkeep-watchdog"])
            .arg(argument)
            .env("PATH", std::env::join_paths(tool_folders()).unwrap_or_default())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
            .doing("start /bin/sh")
    }

    pub(crate) fn group(&self) -> i32 {
        self.0.id().cast_signed()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // The leader is not reaped yet, so the id cannot have been reused.
        let _ = killpg(Pid::from_raw(self.group()), Signal::SIGKILL);
        let _ = self.0.wait();
    }
}

/// Where to look for `rm` and `sleep`, also under a test that has narrowed `PATH`.
fn tool_folders() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    ["/bin".into(), "/usr/bin".into()].into_iter().chain(std::env::split_paths(&path)).collect()
}

/// A private temporary folder that does not outlive this process.
#[derive(Debug)]
pub(crate) struct Scratch {
    folder: TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    pub(crate) fn new() -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("watchkeep-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()
            .doing("create a temporary folder")?;
        // Twice, because the servers are being killed at the same moment and may still write.
        let watchdog =
            Watchdog::spawn(r#"rm -rf "$1"; sleep 1; rm -rf "$1""#, folder.path().as_os_str())?;
        Ok(Self { folder, _watchdog: watchdog })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Creates or replaces a file in one step, so that no reader sees half of it.
    pub(crate) fn write(&self, name: &str, content: &str) -> Result<PathBuf> {
        let (path, partial) = (self.path().join(name), self.path().join(unique("partial")));
        fs::write(&partial, content)
            .and_then(|()| fs::rename(&partial, &path))
            .doing(format_args!("write {}", path.display()))?;
        Ok(path)
    }
}
