//! What the tours share: the cluster, the running controllers and the narration.

use std::{any::Any, net::SocketAddr, process::Command};

use anyhow::Result;
use watchkeep_controllers::{Definition, Flags};
use watchkeep_testkit::{
    Binaries, Check, ControlPlane, DEADLINE, Identity, Process, Scope, free_addr, wait_for,
};

use crate::manifests;

pub struct Stage {
    running: Vec<(&'static str, SocketAddr, Process)>,
    /// Whatever the running controllers depend on.
    kept: Vec<Box<dyn Any>>,
    pub plane: ControlPlane,
}

impl Stage {
    pub async fn start() -> Result<Self> {
        let binaries = Binaries::find(|progress| println!("{progress}")).await?;
        println!("Starting etcd and kube-apiserver...");
        let plane = ControlPlane::builder().binaries(binaries).start().await?;
        println!("The API server is ready at https://{}.", plane.addr());
        Ok(Self { running: Vec::new(), kept: Vec::new(), plane })
    }

    /// Prints a heading, installs the controller's CRDs, and returns an account with exactly its rights.
    pub async fn introduce(&self, controller: &Definition, what_it_does: &str) -> Result<Identity> {
        println!("\n{}: {what_it_does}", controller.name);
        self.plane.install_crds(manifests::crds(&[controller])?).await?;
        let identity = self.plane.identity([]).await?;
        for role in manifests::roles(controller, &Flags::default())? {
            match role.namespace.as_deref() {
                None => identity.grant(Scope::Cluster, role.rules).await?,
                Some(namespace) => {
                    self.plane.ensure_namespace(namespace).await?;
                    identity.grant(namespace, role.rules).await?;
                }
            }
        }
        Ok(identity)
    }

    /// Runs `watchkeep run` for the controller, in place of any earlier run. Returns its metrics address.
    pub fn launch(
        &mut self,
        controller: &Definition,
        identity: &Identity,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<SocketAddr> {
        self.running.retain(|(name, ..)| *name != controller.name);
        let metrics = free_addr()?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .env_clear()
            .args(["run", "--controllers", controller.name, "--health-probe-bind-address=0"])
            .arg(format!("--metrics-bind-address={metrics}"))
            .arg("--kubeconfig")
            .arg(identity.access().kubeconfig_file()?);
        self.running.push((controller.name, metrics, Process::spawn(configure(&mut command))?));
        Ok(metrics)
    }

    /// Waits until `observe` passes, and prints what it read back.
    pub async fn show(
        &self,
        step: &str,
        observe: impl AsyncFnMut() -> Check<String>,
    ) -> Result<()> {
        let seen = wait_for(DEADLINE, step, observe).await;
        // A controller that died explains more than the timeout does.
        self.running.iter().try_for_each(|(.., process)| process.ensure_running())?;
        println!("  {step}\n      {}", seen?);
        Ok(())
    }

    /// Keeps something alive for as long as the demo stays up.
    pub fn keep(&mut self, thing: impl Any) {
        self.kept.push(Box::new(thing));
    }

    pub fn invite(&self) -> Result<()> {
        let kubectl = self.plane.binaries().path("kubectl").unwrap_or_else(|_| "kubectl".into());
        let kubeconfig = self.plane.access().kubeconfig_file()?;
        println!("\nThe cluster stays up until Ctrl-C. Try:");
        println!(
            "  {kubectl:?} --kubeconfig {kubeconfig:?} get clusteroperators,klusterlets,watchers,osv"
        );
        for (name, metrics, _) in &self.running {
            println!("  curl http://{metrics}/metrics    # {name}");
        }
        Ok(())
    }
}
