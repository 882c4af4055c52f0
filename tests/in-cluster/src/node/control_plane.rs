//! etcd, the API server, the controller manager and the scheduler.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::{ADDRESS, Node};
use crate::process::Run;

pub fn start(node: &Node) -> Result<()> {
    node.daemon("etcd", "--data-dir=etcd --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 --listen-peer-urls=http://127.0.0.1:2380")?;
    write_credentials(node)?;
    api_server(node, "--secure-port=443")?;
    node.eventually("the API server is ready", || {
        // kubectl would fail on the certificate that the server has yet to make.
        node.path("apiserver.crt").metadata()?;
        node.kubectl("get --raw=/readyz").run()
    })?;
    // On a busy machine, these two must not lose a Lease, nor give the node up for dead.
    let common = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0";
    node.daemon("kube-scheduler", common)?;
    node.daemon(
        "kube-controller-manager",
        &format!(
            "{common} --node-monitor-grace-period=20m --node-startup-grace-period=20m
             --service-account-private-key-file=accounts.key --root-ca-file=apiserver.crt
             --flex-volume-plugin-dir=volume-plugins --kube-api-qps=200 --kube-api-burst=200"
        ),
    )
}

/// It shares the first one's etcd, certificate and token.
pub fn start_second(node: &Node) -> Result<PathBuf> {
    api_server(node, "--secure-port=6443 --etcd-prefix=/second")?;
    let whole = node.kubectl("config view --flatten").run()?;
    let kubeconfig = node.write("second", whole.replace(ADDRESS, &format!("{ADDRESS}:6443")))?;
    let ready = || node.kubectl("get --raw=/readyz").env("KUBECONFIG", &kubeconfig).run();
    node.eventually("the second API server is ready", ready)?;
    Ok(kubeconfig)
}

fn api_server(node: &Node, flags: &str) -> Result<()> {
    node.daemon(
        "kube-apiserver",
        &format!(
            "--etcd-servers=http://127.0.0.1:2379 --cert-dir=. {flags}
             --advertise-address={ADDRESS} --service-cluster-ip-range={ADDRESS}/28
             --authorization-mode=RBAC --token-auth-file=tokens.csv --enable-aggregator-routing
             --kubelet-preferred-address-types=InternalIP
             --kubelet-client-certificate=to-kubelet.crt --kubelet-client-key=accounts.key
             --service-account-issuer=https://kubernetes.default.svc
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key"
        ),
    )
}

fn write_credentials(node: &Node) -> Result<()> {
    node.command("openssl").args(["genrsa", "-out", "accounts.key", "2048"]).run()?;
    // With this the API server reads Pods' logs.
    let request =
        "req -x509 -key accounts.key -subj /O=system:masters/CN=server -out to-kubelet.crt";
    node.command("openssl").args(request.split(' ')).run()?;
    let token = node.command("openssl").args(["rand", "-hex", "24"]).run()?;
    let token = token.trim();
    node.write("tokens.csv", format!("{token},admin,admin,system:masters\n"))?;
    let server = format!("https://{ADDRESS}");
    let cluster = json!({"server": server, "certificate-authority": node.path("apiserver.crt")});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "node",
        "clusters": [{"name": "node", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "node", "context": {"cluster": "node", "user": "admin"}}],
    });
    node.write("kubeconfig", kubeconfig).map(drop)
}
