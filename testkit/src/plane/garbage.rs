//! Kubernetes' own controllers.

use std::process::Command;

use serde_json::json;

use super::{ControlPlane, START_DEADLINE};
use crate::{Process, Result, random::unique, wait::Poll};

impl ControlPlane {
    /// Runs the garbage collector of `kube-controller-manager`, and none of its other controllers, until the result is dropped.
    ///
    /// It returns once garbage is being collected. Install your CRDs first, or it takes 30 s to notice them.
    /// It fails with [`Error::NoBinary`](crate::Error::NoBinary) if the binaries have no controller manager: those
    /// from conda-forge do, and the envtest bundle does not.
    pub async fn start_garbage_collector(&self) -> Result<Process> {
        self.start_controllers("garbagecollector").await
    }

    /// As [`start_garbage_collector`](Self::start_garbage_collector), with all the default controllers. So a Deployment
    /// gets Pods, though nothing runs them.
    pub async fn start_controller_manager(&self) -> Result<Process> {
        self.start_controllers("*").await
    }

    async fn start_controllers(&self, controllers: &str) -> Result<Process> {
        let mut command = Command::new(self.binaries().path("kube-controller-manager")?);
        command.args(["--controllers", controllers, "--leader-elect=false", "--secure-port=0"]);
        command.arg("--kubeconfig").arg(self.access().kubeconfig_file()?);
        let collector = Process::spawn(&mut command)?.quiet();

        let name = unique("garbage");
        let nobody =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "nobody", "uid": name});
        let metadata =
            json!({"namespace": "kube-system", "name": name, "ownerReferences": [nobody]});
        self.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
            .await?;
        let mut poll = Poll::within(START_DEADLINE, "the garbage collector works");
        while self.get(("v1", "ConfigMap"), &format!("kube-system/{name}")).await?.is_some() {
            collector.ensure_running()?;
            poll.again("an object with no owner is still there").await?;
        }
        Ok(collector)
    }
}
