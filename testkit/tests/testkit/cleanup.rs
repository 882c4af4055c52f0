//! Each test runs itself again as a child, which starts servers and then meets its end.

use std::{env, fs, path::Path, process::Command};

use tempfile::TempDir;
use watchkeep_testkit::{
    Check, DEADLINE, Process, Signal, ensure, ensure_eq, eventually, eventually_within,
};

use crate::{Outcome, POOL};

const IS_CHILD: &str = "WATCHKEEP_TEST_CHILD";

/// Runs the current test in a child that has this temporary folder.
fn child(folder: &TempDir) -> Check<Process> {
    let test = std::thread::current().name().ok_or("the test's thread has no name")?.to_owned();
    let mut command = Command::new(env::current_exe()?);
    Ok(Process::spawn(
        command
            .args([&test, "--exact", "--nocapture"])
            .env(IS_CHILD, "1")
            .env("TMPDIR", folder.path()),
    )?)
}

/// The command lines of all live processes that name this folder.
fn descendants(folder: &Path) -> Check<Vec<String>> {
    let read = |path: &Path| {
        String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).replace('\0', " ")
    };
    let lines = fs::read_dir("/proc")?.flatten().map(|entry| read(&entry.path().join("cmdline")));
    Ok(lines.filter(|line| line.contains(&*folder.to_string_lossy())).collect())
}

/// A program that prints a line and leaves a child of its own running.
async fn spawn_talker() -> Check<Process> {
    let script = r#"(echo last words; sleep 600; :) & wait"#;
    let talker = Process::spawn(Command::new("sh").args(["-c", script]).arg(env::temp_dir()))?;
    eventually("it has spoken", async || {
        ensure!(talker.output().contains("last words"));
        Ok(())
    })
    .await;
    Ok(talker)
}

async fn assert_nothing_is_left(folder: &TempDir) {
    eventually("nothing is left", async || {
        ensure_eq!(descendants(folder.path())?, [""; 0]);
        ensure_eq!(fs::read_dir(folder.path())?.count(), 0);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn nothing_survives_sigkill() -> Outcome {
    if env::var_os(IS_CHILD).is_some() {
        POOL.shared().await?;
        let frozen = spawn_talker().await?;
        frozen.signal(Signal::Stop)?;
        println!("all started");
        std::future::pending::<()>().await;
    }
    let folder = TempDir::new()?;
    let child = child(&folder)?;
    eventually_within(4 * DEADLINE, "the child has started its servers", async || {
        ensure!(child.output().contains("all started"));
        Ok(())
    })
    .await;
    let running = descendants(folder.path())?.join("\n");
    assert!(
        ["/etcd ", "kube-apiserver ", "last words"].iter().all(|name| running.contains(name)),
        "{running}"
    );

    child.signal(Signal::Kill)?;
    assert_nothing_is_left(&folder).await;
    Ok(())
}

#[tokio::test]
async fn a_panic_prints_a_programs_output_and_ends_it() -> Outcome {
    if env::var_os(IS_CHILD).is_some() {
        let _talker = spawn_talker().await?;
        panic!("the test fails");
    }
    let folder = TempDir::new()?;
    let child = child(&folder)?;
    assert!(!child.wait(DEADLINE).await?.success());
    assert!(child.output().contains("last output of sh ----\nlast words"));
    assert_nothing_is_left(&folder).await;
    Ok(())
}
