//! An API server with both data sets in both sizes, each in a namespace of its own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{Client, client::Body};
use serde::{Deserialize, Serialize};
use watchkeep_testkit::ControlPlane;

use crate::data::{Data, Set};

const PARALLEL_CREATES: usize = 16;

#[derive(Deserialize, Serialize)]
pub struct Server {
    pub kubeconfig: PathBuf,
    pub pods: usize,
    /// `None` if another process owns it.
    #[serde(skip)]
    _plane: Option<ControlPlane>,
}

impl Server {
    pub async fn start(pods: usize) -> Result<Self> {
        let plane = ControlPlane::start().await?;
        let kubeconfig = plane.access().kubeconfig_file()?;
        let server = Self { kubeconfig, pods, _plane: Some(plane.clone()) };
        for size in [Self::small, Self::large] {
            for data in Data::value_variants() {
                load(&plane, size(&server, *data)).await?;
            }
        }
        Ok(server)
    }

    pub fn large(&self, data: Data) -> Set {
        Set { data, pods: self.pods }
    }

    pub fn small(&self, data: Data) -> Set {
        Set { data, pods: self.pods / 10 }
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(Client::try_from(watchkeep::kubeconfig::load(Some(&self.kubeconfig), None).await?)?)
    }

    /// Has the server collect its garbage now. That takes seconds of CPU, and would else fall on some runs only.
    pub async fn collect_garbage(&self) -> Result<()> {
        let request = http::Request::get("/debug/pprof/heap?gc=1").body(Body::empty())?;
        let response = self.client().await?.send(request).await?;
        ensure!(
            response.status().is_success(),
            "the server's profiler answered {}",
            response.status()
        );
        response.into_body().collect_bytes().await?;
        Ok(())
    }

    pub fn describe(&self, file: &Path) -> Result<()> {
        std::fs::write(file, serde_json::to_vec(self)?)
            .with_context(|| format!("cannot write {}", file.display()))
    }

    pub fn described(file: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(file)?)?);
        read().with_context(|| format!("{} does not describe a server", file.display()))
    }
}

async fn load(plane: &ControlPlane, set: Set) -> Result<()> {
    let namespace = &set.namespace();
    eprintln!("loading {namespace}");
    plane.ensure_namespace(namespace).await?;
    let send = async |method, path: String, body: &str| {
        let reply =
            plane.raw(method, &format!("/api/v1/namespaces/{namespace}/{path}"), body).await?;
        ensure!(reply.code < 300, "{method} {path} failed: {}", reply.body);
        Ok(())
    };
    let create = async |index| {
        let pod = set.pod(index);
        let (name, body) = (pod["metadata"]["name"].as_str().unwrap_or_default(), pod.to_string());
        send("POST", "pods?fieldManager=kube-controller-manager".into(), &body).await?;
        // A create ignores the status.
        if set.data == Data::Varied {
            send("PUT", format!("pods/{name}/status?fieldManager=kubelet"), &body).await?;
        }
        anyhow::Ok(())
    };
    stream::iter(0..set.pods).map(Ok).try_for_each_concurrent(PARALLEL_CREATES, &create).await
}
