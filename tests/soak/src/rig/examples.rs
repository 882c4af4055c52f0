//! The `fleet` and `bundle` examples, run in this process and through the same faults. No built-in controller applies children.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::json;
use watchkeep::{Addresses, Manager, ManagerHandle, Settings};
use watchkeep_testkit::{Access, Identity, Request, http_get};

use super::{bundle_example, fleet_example, plane::Plane};
use crate::{checks::queues, world::bundle};

pub struct Examples {
    running: Mutex<Option<(ManagerHandle, Addresses)>>,
    /// One for each cluster.
    identities: [Identity; 2],
    access: Access,
}

fn operators(manager: Manager) -> Manager {
    bundle_example::operator(fleet_example::operator(manager))
}

impl Examples {
    /// In both clusters they have the roles that they print, and the Bundles' tenant may do anything in its namespace.
    pub async fn install(local: &Plane, admin: &Plane) -> Result<Self> {
        let offline = operators(Manager::builder(Settings::without_endpoints()).build_offline()?);
        local.servers.install_crds(offline.crd_manifests()?).await?;
        let rules =
            Vec::from_iter(offline.roles("default")?.into_iter().flat_map(|role| role.rules));
        let (namespace, rbac) = (bundle::NAMESPACE, "rbac.authorization.k8s.io");
        let binding = json!({
            "apiVersion": format!("{rbac}/v1"),
            "kind": "RoleBinding",
            "metadata": {"name": bundle::TENANT, "namespace": namespace},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": bundle::TENANT, "namespace": namespace}],
        });
        let admit = async |Plane { servers, .. }: &Plane| {
            servers.ensure_namespace(namespace).await?;
            servers.create(&binding).await?;
            servers.identity(rules.clone()).await
        };
        let identities = [admit(local).await?, admit(admin).await?];
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": bundle::KUBECONFIG, "namespace": namespace, "labels": {"example.com/kubeconfig": ""}},
            "stringData": {"value": identities[1].via(&admin.tcp).kubeconfig()},
        });
        local.servers.create(&kubeconfig).await?;
        Ok(Self { running: Mutex::default(), access: identities[0].via(&local.tcp), identities })
    }

    /// Stops them dead if they run, and starts them.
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
        *self.running.lock() = Some((operators(manager).spawn(), addresses));
        Ok(())
    }

    /// Fails unless they are ready and have no work.
    pub async fn idle(&self) -> Result<()> {
        let addresses = self.running.lock().as_ref().map(|(_, addresses)| *addresses);
        let (probes, debug) =
            addresses.and_then(|at| at.probes.zip(at.debug)).context("not started")?;
        let ready = http_get(probes, "/readyz").await?;
        ensure!(ready.code == 200, "the examples: {}", ready.body.trim());
        queues::idle(&http_get(debug, "/debug/queues").await?.body)
    }

    /// The last write since the last call.
    pub async fn take_write(&self) -> Result<Option<Request>> {
        let [local, admin] = &self.identities;
        let requests = [local.take_requests().await?, admin.take_requests().await?].concat();
        Ok(requests.into_iter().rfind(Request::is_write))
    }
}
