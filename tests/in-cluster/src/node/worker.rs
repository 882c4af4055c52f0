//! containerd and the kubelet.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{ADDRESS, NAME, Node};
use crate::{image, process::Run};

/// It only sleeps.
pub const SANDBOX_IMAGE: &str = "pause:local";

pub fn start(node: &Node) -> Result<()> {
    start_containerd(node)?;
    load_sandbox_image(node)?;
    start_kubelet(node)?;
    node.eventually("the node is Ready", || {
        let found: Value = node.get(&format!("node {NAME}"))?;
        ensure!(found["spec"]["taints"].is_null(), "{}", found["status"]["conditions"]);
        Ok(())
    })
}

fn start_containerd(node: &Node) -> Result<()> {
    // Only in this mode does runc do without control groups that it cannot write to.
    let runc = node.write("runc", "#!/bin/sh\nexec runc --rootless=true \"$@\"\n")?;
    fs::set_permissions(&runc, Permissions::from_mode(0o755))?;
    let addresses =
        json!({"subnet": "10.88.0.0/24", "rangeStart": "10.88.0.32", "gateway": ADDRESS});
    let ipam = json!({"type": "host-local", "ranges": [[addresses]]});
    let bridge = json!({"type": "bridge", "bridge": "cni0", "ipam": ipam});
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]});
    node.write("cni/pods.conflist", network)?;
    let (root, networks, plugins) = (node.path("containerd"), node.path("cni"), node.programs.cni);
    let config = format!(
        r#"
        version = 2
        root = {root:?}
        disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{SANDBOX_IMAGE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        disable_cgroup = true
        cni = {{ bin_dir = {plugins:?}, conf_dir = {networks:?} }}
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options = {{ BinaryName = {runc:?} }}
        "#
    );
    node.write("containerd.toml", config)?;
    node.daemon("containerd", "--config=containerd.toml")?;
    node.eventually("containerd answers", || node.command("ctr").arg("version").run()).map(drop)
}

/// The process that holds a Pod's namespaces open.
fn load_sandbox_image(node: &Node) -> Result<()> {
    let (root, archive) = (tempfile::tempdir()?, node.path("pause.tar"));
    let busybox = node.programs.path("busybox")?;
    let is_static = node.command("ldd").arg(&busybox).run().is_err();
    ensure!(is_static, "{busybox:?} needs shared libraries: install busybox-static");
    fs::copy(busybox, root.path().join("busybox"))?;
    image::write(root.path(), &["/busybox", "sleep", "2147483647"], SANDBOX_IMAGE, &archive)?;
    node.load_image(&archive)
}

fn start_kubelet(node: &Node) -> Result<()> {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": node.path("to-kubelet.crt")}},
        // The soak follows logs, and a rotation can lose lines.
        "containerLogMaxSize": "4Gi",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failCgroupV1": false,
        "failSwapOn": false,
        "makeIPTablesUtilChains": false,
        "resolvConf": "",
        "volumePluginDir": node.path("volume-plugins"),
        // A full disk on the host is no reason to evict a Pod or delete an image.
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
        "featureGates": {"KubeletInUserNamespace": true},
    });
    node.write("kubelet.json", config)?;
    let identity = format!("--hostname-override={NAME} --node-ip={ADDRESS}");
    node.daemon("kubelet", &format!("--config=kubelet.json --kubeconfig=kubeconfig {identity}"))
}
