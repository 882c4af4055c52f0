//! The control plane: its life here, and one group of helpers per submodule.

mod builder;
mod cleanup;
mod crds;
mod etcd;
mod expire;
mod garbage;
mod identity;
mod installation;
mod objects;
mod rest;
mod rollout;
mod webhooks;

use std::{
    collections::{HashMap, HashSet},
    fmt,
    net::SocketAddr,
    process::Command,
    sync::Arc,
    time::Duration,
};

use http::Method;
use kube::Client;
use parking_lot::Mutex;
use tokio::runtime;

pub use self::{
    builder::Builder,
    crds::Crds,
    etcd::Snapshot,
    identity::{Identity, Scope, rule},
    installation::Installation,
    objects::parse_yaml,
    rest::Kind,
};
pub(crate) use self::{
    crds::CRD,
    installation::missing_rights,
    rest::{JSON, MERGE_PATCH, optional},
    rollout::Rollout,
};
use crate::{Access, Binaries, Process, Result, audit, error::describe, wait::Poll};

/// Several servers starting at once on a small machine take far longer than one.
const START_DEADLINE: Duration = Duration::from_secs(180);

/// etcd and kube-apiserver on loopback.
///
/// Clones share the servers, which stop with the last clone or [`Identity`]. It
/// belongs to no tokio runtime, so tests may share one in a static.
///
/// The helpers act as a superuser whose requests are not recorded. They address an object by a
/// [`Kind`] and a key: `"namespace/name"`, or `"name"` for a cluster-scoped kind.
#[derive(Clone)]
pub struct ControlPlane(Arc<Inner>);

// Dropped in this order: the servers go before their folder, which `access` holds.
struct Inner {
    server: Mutex<Option<Process>>,
    etcd: etcd::Etcd,
    server_command: Mutex<Command>,
    binaries: Binaries,
    audit: audit::Log,
    /// The helpers' client. Its connections die with the runtime that made it.
    client: Mutex<Option<(runtime::Id, Client)>>,
    resources: Mutex<HashMap<(String, String), rest::Resource>>,
    parsed_crds: Mutex<HashMap<String, Arc<[crds::Definition]>>>,
    /// The resourceVersions of the CRDs that this run of the server has been seen to serve.
    served_crds: Mutex<HashSet<String>>,
    access: Access,
}

impl ControlPlane {
    /// Starts a control plane with the default settings, which takes a few seconds.
    ///
    /// Short for `builder().start()`. Cancelling stops whatever has started.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Settings for a control plane.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Where the API server listens. A restart does not change it.
    pub fn addr(&self) -> SocketAddr {
        self.0.access.addr
    }

    /// The superuser's credentials. To count requests, use [`admin`](Self::admin).
    pub fn access(&self) -> Access {
        self.0.access.clone()
    }

    /// The superuser's client, tied to the current tokio runtime.
    pub fn client(&self) -> Result<Client> {
        let here = runtime::Handle::try_current()
            .map_err(|error| crate::Error::invalid("caller", error))?
            .id();
        let mut cached = self.0.client.lock();
        match &*cached {
            Some((owner, client)) if *owner == here => Ok(client.clone()),
            _ => Ok(cached.insert((here, self.0.access.client()?)).1.clone()),
        }
    }

    /// The binaries in use, to find `kubectl` or `kube-scheduler` among them.
    pub fn binaries(&self) -> &Binaries {
        &self.0.binaries
    }

    /// Kills the API server. etcd keeps the data.
    pub fn stop_server(&self) {
        *self.0.server.lock() = None;
        *self.0.client.lock() = None;
        self.0.served_crds.lock().clear();
    }

    /// Starts the API server unless it runs, and waits until it is ready. Cancelling leaves it starting.
    pub async fn start_server(&self) -> Result<()> {
        {
            let mut server = self.0.server.lock();
            if server.as_ref().is_none_or(|server| server.exit_status().is_some()) {
                *server = Some(Process::spawn(&mut self.0.server_command.lock())?.quiet());
            }
        }
        let mut poll = Poll::within(START_DEADLINE, "kube-apiserver is ready");
        loop {
            self.0.etcd.ensure_running()?;
            self.0.server.lock().as_ref().map(Process::ensure_running).transpose()?;
            match self.call(Method::GET, "/readyz", None).await {
                Ok(_) => return Ok(()),
                Err(error) => poll.again(describe(&error)).await?,
            }
        }
    }

    /// Stops the API server and starts it again. Cancelling leaves it starting.
    pub async fn restart_server(&self) -> Result<()> {
        self.stop_server();
        self.start_server().await
    }

    fn audit(&self) -> &audit::Log {
        &self.0.audit
    }
}

impl fmt::Debug for ControlPlane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControlPlane").field("addr", &self.addr()).finish_non_exhaustive()
    }
}
