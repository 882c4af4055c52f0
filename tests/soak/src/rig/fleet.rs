//! The `fleet` example, run in this process and through the same faults. No built-in controller applies children.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::CustomResourceExt;
use parking_lot::Mutex;
use watchkeep::{Addresses, Manager, ManagerHandle, Settings};
use watchkeep_testkit::{Access, ControlPlane, Identity, Request, TcpProxy, http_get, rule};

use super::fleet_example::{Fleet, operator};
use crate::checks::queues;

pub struct FleetOperator {
    running: Mutex<Option<(ManagerHandle, Addresses)>>,
    identity: Identity,
    access: Access,
}

impl FleetOperator {
    pub async fn install(servers: &ControlPlane, proxy: &TcpProxy) -> Result<Self> {
        servers.install_crds(Fleet::crd()).await?;
        let rights = [
            rule(&["example.com"], &["fleets"], &["get", "list", "watch"]),
            rule(&["example.com"], &["fleets/status"], &["update"]),
            rule(
                &[""],
                &["configmaps", "services"],
                &["get", "list", "watch", "create", "patch", "delete"],
            ),
        ];
        let identity = servers.identity(rights).await?;
        Ok(Self { running: Mutex::default(), access: identity.via(proxy), identity })
    }

    /// Stops it dead if it runs, and starts it.
    pub async fn restart(&self) -> Result<()> {
        *self.running.lock() = None;
        let mut settings = Settings::without_endpoints();
        settings.health_probe_bind_address = "127.0.0.1:0".parse()?;
        settings.debug_bind_address = settings.health_probe_bind_address;
        // As the replicas' settings.
        settings.failure_max_delay = Some(Duration::from_millis(200));
        settings.watch_max_delay = Duration::from_millis(500);
        settings.silence_timeout = Duration::from_secs(5);
        let manager = Manager::builder(settings).config(self.access.config()).build().await?;
        let addresses = manager.addresses();
        *self.running.lock() = Some((operator(manager).spawn(), addresses));
        Ok(())
    }

    /// Fails unless it is ready and has no work.
    pub async fn idle(&self) -> Result<()> {
        let addresses = self.running.lock().as_ref().map(|(_, addresses)| *addresses);
        let (probes, debug) =
            addresses.and_then(|at| at.probes.zip(at.debug)).context("not started")?;
        let ready = http_get(probes, "/readyz").await?;
        ensure!(ready.code == 200, "the fleet operator: {}", ready.body.trim());
        queues::idle(&http_get(debug, "/debug/queues").await?.body)
    }

    /// The last write since the last call.
    pub async fn take_write(&self) -> Result<Option<Request>> {
        Ok(self.identity.take_requests().await?.into_iter().rfind(Request::is_write))
    }
}
