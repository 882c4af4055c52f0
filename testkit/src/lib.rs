//! A real local Kubernetes control plane and fault proxies, for tests. Needs no Docker and no root.
//!
//! ```no_run
//! use serde_json::json;
//! use watchkeep_testkit::{Kind, Pool, TcpProxy, ensure_eq, eventually, rule};
//!
//! static POOL: Pool = Pool::new();
//! const CONFIG_MAP: Kind = ("v1", "ConfigMap");
//!
//! # async fn example() -> watchkeep_testkit::Result<()> {
//! let plane = POOL.lease().await?;
//! let namespace = plane.fresh_namespace().await?;
//!
//! // The code under test gets rights of its own, and a connection that the test can break.
//! let operator = plane.identity([rule(&[""], &["configmaps"], &["list", "watch", "patch"])]).await?;
//! let proxy = TcpProxy::start(plane.addr()).await?;
//! # fn run_operator(_: kube::Client) {}
//! run_operator(operator.via(&proxy).client()?);
//!
//! proxy.disconnect();
//! let metadata = json!({"namespace": namespace, "name": "a"});
//! plane.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).await?;
//! proxy.heal();
//!
//! eventually("the operator marks the ConfigMap", async || {
//!     let object = plane.get(CONFIG_MAP, &format!("{namespace}/a")).await?.ok_or("absent")?;
//!     ensure_eq!(object["data"]["seen"], "yes");
//!     Ok(())
//! })
//! .await;
//! assert_eq!(operator.writes().await?.len(), 1);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Get an API server | [`Pool`], or [`ControlPlane`] for one of your own |
//! | Arrange and inspect objects, install CRDs, force a 410, restore etcd | the methods of [`ControlPlane`] |
//! | Run with the CRDs, roles and webhooks of your manifests | [`ControlPlane::install_operator`] |
//! | Run with given rights, and count what was sent | [`Identity`], [`Access`] |
//! | Break connections | [`TcpProxy`] |
//! | Break requests and watch events | [`HttpProxy`] |
//! | Run a program and read its endpoints | [`Process`], [`free_addr`], [`http_get`], [`Metrics`] |
//! | Crash a controller after each of its writes, or hold each of its caches behind | [`crash_sweep`], [`lag_sweep`] |
//! | Find bugs by changing an object's spec, with no assertion to write | [`change_sweep()`] |
//! | Wait | [`eventually`], [`consistently`], [`wait_for`] |
//!
//! A control plane is etcd and kube-apiserver alone ([`Binaries`] says where they come from). No
//! Pod runs, and no garbage is collected unless you [ask](ControlPlane::start_garbage_collector). Processes and temporary
//! folders go when their handle is dropped or the test process ends, even by SIGKILL. It needs a
//! Unix, and is tested on Linux.
//!
//! Start a watch from a list's `resourceVersion`. Kubernetes 1.34 takes `0`, or none, as a request
//! for a streaming list, which fails on conda-forge's etcd 3.4.
//!
//! Any async function may be cancelled. What it has already sent to the server stays done, so one
//! that sends several requests may be left half done. Those that leave more behind say so.

mod access;
mod audit;
mod binaries;
mod change_sweep;
mod error;
mod http_proxy;
mod metrics;
mod net;
mod pki;
mod plane;
mod pool;
mod process;
mod random;
mod reply;
mod sweep;
mod tcp_proxy;
mod wait;
mod watchdog;

pub use access::Access;
pub use audit::Request;
pub use binaries::{Binaries, Progress};
pub use change_sweep::{ChangeFailure, ChangeReport, ChangeSweep, Property, change_sweep};
pub use error::{Error, Result};
pub use http_proxy::{Answer, Fault, HttpProxy, Match, Rule, Seen};
pub use metrics::Metrics;
pub use net::free_addr;
pub use plane::{
    Builder, ControlPlane, Crds, Identity, Installation, Kind, Scope, Snapshot, parse_yaml, rule,
};
pub use pool::{Lease, Pool};
pub use process::{Process, Signal};
pub use reply::{Reply, http_get};
pub use sweep::{SweepRun, crash_sweep, lag_sweep};
pub use tcp_proxy::{NewConnections, TcpProxy};
pub use wait::{Check, DEADLINE, consistently, eventually, eventually_within, wait_for};
