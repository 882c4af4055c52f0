//! Starting etcd and the API server.

use std::{net::SocketAddr, process::Command, sync::Arc};

use parking_lot::Mutex;

use super::{
    ControlPlane, Inner,
    etcd::{DATA_FOLDER, Etcd},
};
use crate::{Access, Binaries, Error, Result, audit, free_addr, pki::Pki, watchdog::Scratch};

const PORT_ATTEMPTS: usize = 5;

/// Settings for a [`ControlPlane`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    binaries: Option<Binaries>,
    flags: Vec<String>,
    progress_notify: bool,
}

impl Builder {
    /// Uses these binaries. The default is [`Binaries::find`], with progress not shown.
    pub fn binaries(mut self, binaries: Binaries) -> Self {
        self.binaries = Some(binaries);
        self
    }

    /// Adds a flag to the API server's, such as `--watch-cache=false`.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Has etcd report progress every 5 s, without which a quiet kind gets no bookmarks. Off by default.
    pub fn progress_notify(mut self, on: bool) -> Self {
        self.progress_notify = on;
        self
    }

    /// Starts the control plane and waits until it is ready. Cancelling stops whatever has started.
    pub async fn start(self) -> Result<ControlPlane> {
        let binaries = match &self.binaries {
            Some(binaries) => binaries.clone(),
            None => Binaries::find(|_| {}).await?,
        };
        for _ in 1..PORT_ATTEMPTS {
            match self.attempt(&binaries).await {
                Err(Error::Exited { output, .. }) if output.contains("address already in use") => {}
                outcome => return outcome,
            }
        }
        self.attempt(&binaries).await
    }

    async fn attempt(&self, binaries: &Binaries) -> Result<ControlPlane> {
        let scratch = Arc::new(Scratch::new()?);
        let pki = Arc::new(Pki::generate().map_err(|error| Error::invalid("certificate", error))?);
        let token = pki.token();
        let (etcd_addr, addr) = (free_addr()?, free_addr()?);
        let etcd = Etcd::new(self.etcd_command(binaries, &scratch, etcd_addr)?);
        etcd.start().await?;

        let files = [
            ("tls-cert-file", pki.server.pem()),
            ("tls-private-key-file", pki.server_key.serialize_pem()),
            ("service-account-key-file", pki.token_key.public_key_pem()),
            ("service-account-signing-key-file", pki.token_key.serialize_pem()),
            ("token-auth-file", format!("{token},superuser,superuser,system:masters\n")),
            ("audit-policy-file", audit::POLICY.to_owned()),
        ];
        let mut server = Command::new(binaries.path("kube-apiserver")?);
        for (flag, content) in files {
            server.arg(format!("--{flag}")).arg(scratch.write(flag, &content)?);
        }
        let audit_log = scratch.path().join("audit.log");
        server
            .current_dir(scratch.path())
            .arg(format!("--etcd-servers=http://{etcd_addr}"))
            .arg(format!("--secure-port={}", addr.port()))
            .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--cert-dir=."])
            .args(["--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16"])
            .args(["--authorization-mode=RBAC", "--disable-admission-plugins=ServiceAccount"])
            .arg("--service-account-issuer=https://kubernetes.default.svc")
            // The reader follows one file, so it must never be rotated.
            .args(["--audit-log-mode=blocking", "--audit-log-maxsize=1000000", "--audit-log-path"])
            .arg(&audit_log)
            .args(&self.flags);

        let plane = ControlPlane(Arc::new(Inner {
            server: Mutex::new(None),
            etcd,
            server_command: Mutex::new(server),
            binaries: binaries.clone(),
            audit: audit::Log::new(audit_log),
            client: Mutex::default(),
            resources: Mutex::default(),
            parsed_crds: Mutex::default(),
            served_crds: Mutex::default(),
            access: Access {
                addr,
                token: Some(token),
                token_file: None,
                namespace: None,
                pki,
                scratch,
            },
        }));
        plane.start_server().await?;
        // The server makes these itself, but may be ready first.
        plane.ensure_namespace("default").await?;
        plane.ensure_namespace("kube-system").await?;
        Ok(plane)
    }

    fn etcd_command(
        &self,
        binaries: &Binaries,
        scratch: &Scratch,
        addr: SocketAddr,
    ) -> Result<Command> {
        let mut command = Command::new(binaries.path("etcd")?);
        command
            .current_dir(scratch.path())
            // An etcd that lacks this setting ignores the variable, but would refuse the flag.
            .env("ETCD_UNSAFE_NO_FSYNC", "true")
            .arg("--data-dir")
            .arg(scratch.path().join(DATA_FOLDER))
            .args(["--heartbeat-interval=20", "--election-timeout=100"])
            .arg(format!("--listen-client-urls=http://{addr}"))
            .arg(format!("--advertise-client-urls=http://{addr}"))
            .arg("--listen-peer-urls=http://127.0.0.1:0")
            .args(
                self.progress_notify.then_some("--experimental-watch-progress-notify-interval=5s"),
            );
        Ok(command)
    }
}
