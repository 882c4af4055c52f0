//! An API server that serves streaming lists, with each set of objects in a namespace of its own.

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::{
    Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use kube::{Client, client::Body};
use nix::sys::statvfs::statvfs;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use watchkeep_testkit::{Binaries, ControlPlane};

use crate::{
    data::{Data, Set, app},
    go,
};

const PARALLEL_WRITES: usize = 32;
const JSON: &str = "application/json";
/// The reply that costs the server least.
const METADATA_ONLY: &str = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const TMPFS: &str = "/dev/shm";
const TMPFS_NEEDED: u64 = 3 << 30;
/// The API server learns what etcd can do a little after it is ready.
const STREAMING_DEADLINE: Duration = Duration::from_secs(15);
const CLEARING_DEADLINE: Duration = Duration::from_secs(600);

#[derive(Deserialize, Serialize)]
pub struct Server {
    pub kubeconfig: PathBuf,
    /// The API server's process.
    pub pid: i32,
    pub pods: usize,
    sets: Vec<Set>,
    /// `None` if another process owns it.
    #[serde(skip)]
    _plane: Option<ControlPlane>,
}

impl Server {
    pub async fn start(pods: usize, sets: Vec<Set>) -> Result<Self> {
        let mut binaries = Binaries::find(|progress| eprintln!("{progress}")).await?;
        if env::var_os("TEST_ASSET_ETCD").is_none_or(|named| named.is_empty()) {
            binaries = binaries.with_etcd(go::etcd()?)?;
        }
        prefer_tmpfs();
        let builder = ControlPlane::builder().binaries(binaries);
        let plane =
            builder.flag(format!("--delete-collection-workers={PARALLEL_WRITES}")).start().await?;
        let (kubeconfig, pid) = (plane.access().kubeconfig_file()?, pid_of(&plane)?);
        let server = Self { kubeconfig, pid, pods, sets, _plane: Some(plane.clone()) };
        server.require_streaming_lists().await?;
        if server.sets.iter().any(|set| set.data == Data::Apps) {
            plane.install_crds(app::CRD).await?;
        }
        let client = server.client().await?;
        for &set in &server.sets {
            let began = Instant::now();
            plane.ensure_namespace(&set.namespace()).await?;
            load(&client, set).await?;
            eprintln!("loaded {} in {:.0?}", set.namespace(), began.elapsed());
        }
        Ok(server)
    }

    pub fn describe(&self, file: &Path) -> Result<()> {
        fs::write(file, serde_json::to_vec(self)?)
            .with_context(|| format!("cannot write {}", file.display()))
    }

    pub async fn described(file: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(file)?)?);
        let server: Self =
            read().with_context(|| format!("{} does not describe a server", file.display()))?;
        server.require_streaming_lists().await?;
        Ok(server)
    }

    pub fn require(&self, sets: &[Set]) -> Result<()> {
        sets.iter().try_for_each(|set| {
            ensure!(
                self.sets.contains(set),
                "the server lacks {}: give `serve` the same --work and --data",
                set.namespace()
            );
            Ok(())
        })
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(Client::try_from(watchkeep::kubeconfig::load(Some(&self.kubeconfig), None).await?)?)
    }

    /// Has the server collect its garbage now. That takes seconds of CPU, and would else fall on some runs only.
    pub async fn collect_garbage(&self) -> Result<()> {
        send(&self.client().await?, Method::GET, "/debug/pprof/heap?gc=1", "*/*", "").await?;
        Ok(())
    }

    /// Deletes what a controller made for these owners.
    pub async fn delete_children(&self, owners: Set) -> Result<()> {
        let (client, began) = (self.client().await?, Instant::now());
        for (api, plural) in [("api/v1", "configmaps"), ("apis/apps/v1", "deployments")] {
            let path = format!("/{api}/namespaces/{}/{plural}", owners.namespace());
            // In batches, as the server ends a request after a minute.
            loop {
                let first =
                    send(&client, Method::GET, &format!("{path}?limit=1"), JSON, "").await?;
                if serde_json::from_slice::<Value>(&first)?["items"] == json!([]) {
                    break;
                }
                ensure!(began.elapsed() < CLEARING_DEADLINE, "{path} does not become empty");
                let accept = "application/vnd.kubernetes.protobuf";
                send(&client, Method::DELETE, &format!("{path}?limit=1000"), accept, "").await?;
            }
        }
        Ok(())
    }

    async fn require_streaming_lists(&self) -> Result<()> {
        let path = "/api/v1/namespaces/default/pods?watch=true&timeoutSeconds=1&allowWatchBookmarks=true\
            &sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
        let (client, began) = (self.client().await?, Instant::now());
        loop {
            let answer = match send(&client, Method::GET, path, JSON, "").await {
                Ok(events) => String::from_utf8_lossy(&events).into_owned(),
                Err(error) if error.is::<kube::Error>() => {
                    return Err(error.context("cannot reach the server"));
                }
                Err(refusal) => refusal.to_string(),
            };
            if answer.contains("k8s.io/initial-events-end") {
                return Ok(());
            }
            ensure!(
                began.elapsed() < STREAMING_DEADLINE,
                "the API server does not serve streaming lists. They need Kubernetes 1.34 and etcd 3.5.13 or later: \
                 unset TEST_ASSET_ETCD to have such an etcd built. The server answered: {answer}"
            );
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

/// Puts etcd's data in memory if there is room, unless `TMPDIR` says where it goes.
fn prefer_tmpfs() {
    let free = statvfs(TMPFS).map_or(0, |space| space.blocks_available() * space.fragment_size());
    if env::var_os("TMPDIR").is_none() && free >= TMPFS_NEEDED {
        _ = tempfile::env::override_temp_dir(Path::new(TMPFS));
    }
}

/// Finds the API server among this process's children.
fn pid_of(plane: &ControlPlane) -> Result<i32> {
    let parent = format!("\nPPid:\t{}\n", std::process::id());
    let port = format!("\0--secure-port={}\0", plane.addr().port());
    let has = |pid: i32, file: &str, text: &str| {
        fs::read_to_string(format!("/proc/{pid}/{file}")).is_ok_and(|all| all.contains(text))
    };
    fs::read_dir("/proc")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .find(|&pid| has(pid, "status", &parent) && has(pid, "cmdline", &port))
        .context("cannot find the API server's process")
}

async fn send(
    client: &Client,
    method: Method,
    path: &str,
    accept: &str,
    body: &str,
) -> Result<Vec<u8>> {
    let request = http::Request::builder().method(&method).uri(path);
    let request = request.header(ACCEPT, accept).header(CONTENT_TYPE, JSON);
    let response = client.send(request.body(Body::from(body.as_bytes().to_vec()))?).await?;
    let (status, reply) = (response.status(), response.into_body().collect_bytes().await?);
    ensure!(
        status.is_success(),
        "{method} {path} got {status}: {}",
        String::from_utf8_lossy(&reply)
    );
    Ok(reply.into())
}

async fn load(client: &Client, set: Set) -> Result<()> {
    let collection = &set.path();
    let create = async |index| {
        let object = set.object(index);
        let (name, body) =
            (object["metadata"]["name"].as_str().unwrap_or_default(), object.to_string());
        let path =
            format!("{collection}?fieldValidation=Ignore&fieldManager=kube-controller-manager");
        send(client, Method::POST, &path, METADATA_ONLY, &body).await?;
        // A create ignores the status.
        if set.data == Data::Varied {
            let path =
                format!("{collection}/{name}/status?fieldValidation=Ignore&fieldManager=kubelet");
            send(client, Method::PUT, &path, METADATA_ONLY, &body).await?;
        }
        anyhow::Ok(())
    };
    stream::iter(0..set.size).map(Ok).try_for_each_concurrent(PARALLEL_WRITES, &create).await
}
