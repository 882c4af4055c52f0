//! etcd, the API server, the controller manager and the scheduler.

use anyhow::Result;
use serde_json::json;

use super::{ADDRESS, Node};
use crate::process::Run;

pub fn start(node: &Node) -> Result<()> {
    node.daemon("etcd", "--data-dir=etcd --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 --listen-peer-urls=http://127.0.0.1:2380")?;
    write_credentials(node)?;
    node.daemon(
        "kube-apiserver",
        &format!(
            "--etcd-servers=http://127.0.0.1:2379 --cert-dir=. --secure-port=443
             --advertise-address={ADDRESS} --service-cluster-ip-range={ADDRESS}/28
             --authorization-mode=RBAC --token-auth-file=tokens.csv
             --service-account-issuer=https://kubernetes.default.svc
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key"
        ),
    )?;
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

fn write_credentials(node: &Node) -> Result<()> {
    node.command("openssl").args(["genrsa", "-out", "accounts.key", "2048"]).run()?;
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
