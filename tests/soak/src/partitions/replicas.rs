//! The processes of a soak of partitions.

use std::{net::SocketAddr, process::Command};

use anyhow::{Result, ensure};
use watchkeep_testkit::{
    Access, ControlPlane, HttpProxy, Metrics, Process, Signal, TcpProxy, free_addr, http_get,
};

pub struct Replica {
    pub process: Process,
    /// Its own way to the API server.
    pub proxy: TcpProxy,
    /// Behind that, to hold its watches back.
    pub http: HttpProxy,
    metrics: SocketAddr,
    probes: SocketAddr,
}

impl Replica {
    pub async fn spawn(
        mut command: Command,
        access: Access,
        plane: &ControlPlane,
        count: Option<u16>,
    ) -> Result<Self> {
        let http = HttpProxy::start(plane).await?.transparent();
        let (proxy, metrics, probes) = (TcpProxy::start(&http).await?, free_addr()?, free_addr()?);
        command
            .args([
                "run",
                "--controllers=klusterlet",
                "--leader-elect",
                "--log-level=info",
                "--kube-api-qps=500",
            ])
            .args(
                ["lease-duration=5s", "renew-deadline=3500ms", "retry-period=500ms"]
                    .map(|flag| format!("--leader-elect-{flag}")),
            )
            .args([
                format!("--metrics-bind-address={metrics}"),
                format!("--health-probe-bind-address={probes}"),
            ])
            .args(count.map(|count| format!("--partitions={count}")))
            .arg("--kubeconfig")
            .arg(access.via(&proxy).kubeconfig_file()?);
        Ok(Self { process: Process::spawn(&mut command)?, proxy, http, metrics, probes })
    }

    pub fn signal(&self, signal: Signal) {
        // It may just have lost the leader's Lease, and ended.
        let _ = self.process.signal(signal);
    }

    /// Fails if it has ended in any other way than on a signal or a lost Lease.
    pub fn is_running(&self) -> Result<bool> {
        let Some(status) = self.process.exit_status() else { return Ok(true) };
        let output = self.process.output();
        let is_expected = matches!(status.code(), None | Some(0))
            || output.trim_end().ends_with("leader election lost");
        ensure!(
            is_expected && !output.contains("panicked"),
            "a replica ended with {status}: {:?}",
            output.lines().last()
        );
        Ok(false)
    }

    /// How many partitions it serves. Fails unless it is ready.
    pub async fn held(&self) -> Result<u16> {
        let page = http_get(self.probes, "/readyz").await?;
        ensure!(page.code == 200, "a replica is not ready: {}", page.body.trim());
        Ok(Metrics::scrape(self.metrics).await?.sum("watchkeep_partitions_held", &[]) as u16)
    }
}
