//! The process itself: its version, its variables, its signals and its standard error.

use std::{
    io::{PipeReader, pipe},
    net::SocketAddr,
    process::{Child, Command},
};

use watchkeep_testkit::{Metrics, Signal, ensure, eventually, free_addr};

use crate::{
    cluster_operator::fixtures::{self as cluster_operator, converged, damage},
    harness::{Outcome, Stage, watchkeep},
};

#[tokio::test]
async fn it_tells_its_version_names_unknown_variables_and_survives_sighup() -> Outcome {
    let stage = cluster_operator::stage().await?;
    let mut launch = cluster_operator::at(&stage, "1").env("WATCHKEEP_LEADER_ELCT", "true");
    for (name, value) in [
        ("WATCHKEEP_SYNC_TIMEOUT", "1m"),
        ("WATCHKEEP_PORT", "tcp://10.0.0.1:8080"),
        ("WATCHKEEP_METRICS_PORT_8080_TCP_ADDR", "10.0.0.1"),
        ("WATCHKEEP_METRICS_SERVICE_HOST", "10.0.0.1"),
        ("WATCHKEEP_METRICS_SERVICE_PORT_METRICS", "8080"),
    ] {
        launch = launch.env(name, value);
    }
    let (operator, version) = (launch.start().await?, env!("CARGO_PKG_VERSION"));
    let output = operator.process.output();
    assert!(output.lines().next().is_some_and(|line| line.contains(version)), "{output}");
    assert_eq!(operator.metric("watchkeep_build_info", &[("version", version)]).await?, 1.0);
    assert_eq!(operator.log_lines(&["matches no flag"]), 1);
    assert_eq!(operator.log_lines(&["WATCHKEEP_LEADER_ELCT", "WATCHKEEP_LEADER_ELECT"]), 1);

    operator.process.signal(Signal::Hup)?;
    operator.logged(&["ignoring SIGHUP"]).await;
    assert_eq!(operator.stop().await?.code(), Some(0));
    Ok(())
}

/// The binary, logging all that it can into a pipe.
struct Piped {
    child: Child,
    metrics: SocketAddr,
}

impl Piped {
    fn start(stage: &Stage) -> Outcome<(Self, PipeReader)> {
        let ((reader, writer), metrics) = (pipe()?, free_addr()?);
        let child = watchkeep()
            .args(["run", "--controllers=cluster-operator", "--cluster-operator-resync=10ms"])
            .args(["--health-probe-bind-address=0", &format!("--metrics-bind-address={metrics}")])
            .envs([("RELEASE_VERSION", "1"), ("RUST_LOG", "trace")])
            .env("KUBECONFIG", stage.identity.access().kubeconfig_file()?)
            .stderr(writer)
            .spawn()?;
        Ok((Self { child, metrics }, reader))
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[tokio::test]
async fn a_closed_or_unread_standard_error_costs_only_log_lines() -> Outcome {
    for closed in [true, false] {
        let stage = cluster_operator::stage().await?;
        let (mut operator, reader) = Piped::start(&stage)?;
        let _unread = (!closed).then_some(reader);
        eventually("lines are dropped", async || {
            let metrics = Metrics::scrape(operator.metrics).await?;
            ensure!(metrics.sum("watchkeep_log_lines_dropped_total", &[]) > 0.0);
            Ok(())
        })
        .await;
        converged(&stage, "1").await;
        damage(&stage).await?;
        converged(&stage, "1").await;

        let pid = operator.child.id();
        assert!(Command::new("sh").args(["-c", &format!("kill {pid}")]).status()?.success());
        let status =
            eventually("it exits", async || Ok(operator.child.try_wait()?.ok_or("running")?));
        assert_eq!(status.await.code(), Some(0));
    }
    Ok(())
}
