//! The `blog` example as a process: `Manager::from_args` takes over its flags, logging and signals.
//!
//! There is no test harness, which would claim the flags. This program runs itself as the operator.

#[path = "../examples/blog.rs"]
mod blog;

use std::{env, process::Command};

use kube::CustomResourceExt;
use serde_json::Value;
use watchkeep_testkit::{
    Check, ControlPlane, DEADLINE, Process, Signal, ensure, ensure_eq, eventually, free_addr,
    http_get,
};

const AS_OPERATOR: &str = "RUN_AS_BLOG";
const AS_FAILURE: &str = "RUN_AS_FAILURE";
const LAST_LINES: usize = 3000;

fn operator() -> Check<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.env(AS_OPERATOR, "1").env("BLOG_METRICS_BIND_ADDRESS", "0").env_remove("RUST_LOG");
    Ok(command)
}

async fn a_bad_flag_exits_2_with_one_line_that_names_it() -> Check {
    let process = Process::spawn(operator()?.arg("--sync-timeout=soon"))?;
    ensure_eq!(process.wait(DEADLINE).await?.code(), Some(2));
    let output = process.output();
    ensure!(output.lines().count() == 1 && output.contains("--sync-timeout"), "{output}");
    Ok(())
}

async fn flags_and_variables_bring_probes_election_logs_and_a_graceful_stop() -> Check {
    let (plane, probes) = (ControlPlane::start().await?, free_addr()?);
    plane.install_crds(blog::Blog::crd()).await?;
    let process = Process::spawn(
        operator()?
            .env("BLOG_KUBECONFIG", plane.access().kubeconfig_file()?)
            .args(["--leader-elect", "--log-format=json"])
            .arg(format!("--health-probe-bind-address={probes}")),
    )?;
    let holder = async || -> Check<_> {
        let lease = plane.get(("coordination.k8s.io/v1", "Lease"), "default/blog").await?;
        let holder = lease.ok_or("there is no Lease")?["spec"]["holderIdentity"].take();
        Ok(holder.as_str().unwrap_or_default().to_owned())
    };
    eventually("it is ready and leads", async || {
        ensure_eq!(http_get(probes, "/readyz").await?.code, 200);
        ensure!(process.output().contains("starting workers") && !holder().await?.is_empty());
        Ok(())
    })
    .await;

    process.signal(Signal::Term)?;
    ensure_eq!(process.wait(DEADLINE).await?.code(), Some(0));
    ensure_eq!(holder().await?, "");
    for line in process.output().lines() {
        ensure!(serde_json::from_str::<Value>(line)?["level"].is_string(), "{line}");
    }
    Ok(())
}

fn log_and_fail() -> watchkeep::Result<()> {
    watchkeep::Logging::default().init()?;
    (0..LAST_LINES).for_each(|_| tracing::error!("a last line"));
    Err("it failed".into())
}

async fn the_last_lines_are_written_before_an_error_exit() -> Check {
    let process = Process::spawn(operator()?.env(AS_FAILURE, "1"))?;
    ensure_eq!(process.wait(DEADLINE).await?.code(), Some(1));
    ensure_eq!(process.output().matches("a last line").count(), LAST_LINES);
    Ok(())
}

#[tokio::main]
async fn test() -> Check {
    the_last_lines_are_written_before_an_error_exit().await?;
    a_bad_flag_exits_2_with_one_line_that_names_it().await?;
    flags_and_variables_bring_probes_election_logs_and_a_graceful_stop().await
}

fn main() -> watchkeep::Result<()> {
    if env::var_os(AS_FAILURE).is_some() {
        return log_and_fail();
    }
    if env::var_os(AS_OPERATOR).is_some() {
        return blog::main();
    }
    // A runner that asks for the list of tests gets this one.
    match ["--list", "--ignored"].map(|flag| env::args().any(|word| word == flag)) {
        [_, true] => {}
        [true, _] => println!("the_standard_flags_work_in_a_real_process: test"),
        _ => test()?,
    }
    Ok(())
}
