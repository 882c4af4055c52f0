//! Finds a program's Pods, and sends a request to one through the API server's port forwarding.

use std::time::Duration;

use http::{Method, Request, StatusCode, header::HOST};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams, client::UpgradeConnectionError::ProtocolSwitch};
use tokio::time::timeout;
use watchkeep_client::{Key, Selector};

use super::POD_UID;
use crate::Result;

const DEADLINE: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 16 << 20;
const MOST_REPLICAS: u32 = 500;

pub(super) struct Replica {
    pub key: Key,
    uid: String,
    probes: Option<u16>,
    pods: Api<Pod>,
}

pub(super) async fn find(
    client: &kube::Client,
    namespace: Option<&str>,
    labels: &Selector,
) -> Result<Vec<Replica>> {
    let pods = match namespace {
        Some(namespace) => Api::<Pod>::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };
    let query = ListParams::default().labels(&labels.to_string()).fields("status.phase=Running");
    let pods =
        timeout(DEADLINE, pods.list(&query.limit(MOST_REPLICAS))).await?.map_err(|error| {
            let advice = if namespace.is_none() {
                " of all namespaces (see --operator-namespace)"
            } else {
                ""
            };
            crate::Error::from(error).context(format!("cannot list the Pods{advice}"))
        })?;
    if pods.items.is_empty() {
        return Err(
            format!("no running Pod has the labels {labels}; see --operator-selector").into()
        );
    }
    let replica = |pod: Pod| {
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
        let probes = ports.find(|port| port.name.as_deref() == Some("probes"));
        Replica {
            key: Key::of(&pod),
            uid: pod.uid().unwrap_or_default(),
            probes: probes.and_then(|port| port.container_port.try_into().ok()),
            pods: Api::namespaced(client.clone(), &pod.namespace().unwrap_or_default()),
        }
    };
    Ok(pods.into_iter().map(replica).collect())
}

impl Replica {
    /// Returns the body of the answer.
    pub async fn ask(&self, method: Method, path: &str) -> Result<Vec<u8>> {
        let late = |_| format!("it did not answer within {DEADLINE:?}");
        timeout(DEADLINE, self.exchange(method, path)).await.map_err(late)?
    }

    async fn exchange(&self, method: Method, path: &str) -> Result<Vec<u8>> {
        let port = self.probes.ok_or("it has no port named probes")?;
        let mut forwarder = match self.pods.portforward(self.key.name(), &[port]).await {
            Err(kube::Error::UpgradeConnection(ProtocolSwitch(StatusCode::FORBIDDEN))) => {
                return Err("you need the rights to get and create pods/portforward there".into());
            }
            forwarder => forwarder?,
        };
        let stream = forwarder.take_stream(port).ok_or("its port was not forwarded")?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = Request::builder().method(method).uri(path).header(HOST, "localhost");
        let response =
            sender.send_request(request.header(POD_UID, &self.uid).body(String::new())?).await?;
        let status = response.status();
        let body = Limited::new(response.into_body(), LARGEST_ANSWER).collect().await?.to_bytes();
        match status {
            StatusCode::OK => Ok(body.into()),
            StatusCode::NOT_FOUND => Err("it runs a release that cannot be asked".into()),
            _ => Err(format!("{status}: {}", String::from_utf8_lossy(&body).trim()).into()),
        }
    }
}
