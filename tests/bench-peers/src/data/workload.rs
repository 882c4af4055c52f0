//! Varied Pods: each is a replica of one of several hundred generated workloads.

use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    status::status,
    words::{hex, pick, uid, version, word},
};

const WORKLOADS: u64 = 400;
const NODES: u16 = 600;

static TEMPLATES: LazyLock<Vec<Value>> =
    LazyLock::new(|| (0..WORKLOADS).map(|seed| template(&mut Rng::with_seed(seed))).collect());

pub fn pod(index: usize) -> Value {
    let rng = &mut Rng::with_seed(WORKLOADS + index as u64);
    // Squared, so that a few workloads are large and most are small.
    let mut pod = TEMPLATES[(rng.f64().powi(2) * WORKLOADS as f64) as usize].clone();
    let prefix = pod["metadata"]["generateName"].as_str().unwrap_or_default();
    // An odd multiplier scatters the indexes without making two alike.
    pod["metadata"]["name"] = json!(format!("{prefix}{:06x}", index * 0x9e_3779 % (1 << 24)));
    let node = rng.u16(..NODES);
    pod["spec"]["nodeName"] = json!(format!("pool-{}-node-{node:03}", node % 5));
    mount_token(rng, &mut pod["spec"]);
    pod["status"] = status(rng, &pod["spec"], node);
    pod
}

fn several(rng: &mut Rng, most: usize, make: impl Fn(&mut Rng, usize) -> Value) -> Vec<Value> {
    (0..rng.usize(..=most)).map(|index| make(rng, index)).collect()
}

fn template(rng: &mut Rng) -> Value {
    let (team, release, hash) = (word(rng), version(rng), hex(rng, 10));
    let role = pick(rng, &["api", "worker", "web", "consumer", "db", "proxy", "indexer"]);
    let app = format!("{}-{}-{role}", word(rng), word(rng));
    let volumes = several(rng, 3, volume);
    let image = format!("registry.example.com/{team}/{app}:{release}");
    let mut containers = vec![container(rng, &app, &image, 14, &volumes)];
    for sidecar in ["mesh-proxy", "log-shipper"] {
        if rng.u8(..10) < 3 {
            let image = format!("registry.example.com/platform/{sidecar}:{}", version(rng));
            containers.push(container(rng, sidecar, &image, 4, &[]));
        }
    }
    let owner = pick(rng, &["ReplicaSet", "ReplicaSet", "ReplicaSet", "StatefulSet", "DaemonSet"]);
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": format!("{app}-{hash}-"),
            "labels": {
                "app.kubernetes.io/name": app,
                "app.kubernetes.io/version": release,
                "pod-template-hash": hash,
                "team": team,
            },
            "annotations": {"checksum/config": hex(rng, 64)},
            "ownerReferences": [{
                "apiVersion": "apps/v1", "kind": owner, "name": format!("{app}-{hash}"),
                "uid": uid(rng), "controller": true, "blockOwnerDeletion": true,
            }],
        },
        "spec": {"serviceAccountName": app, "containers": containers, "volumes": volumes},
    });
    for _ in 0..rng.u8(..4) {
        pod["metadata"]["labels"][format!("example.com/{}", word(rng))] = json!(word(rng));
        let link = format!("https://wiki.example.com/{team}/{}", hex(rng, 12));
        pod["metadata"]["annotations"][format!("example.com/{}", word(rng))] = json!(link);
    }
    let spec = &mut pod["spec"];
    if rng.u8(..5) == 0 {
        spec["initContainers"] = json!([container(rng, "migrate", &image, 3, &[])]);
    }
    if rng.bool() {
        spec["securityContext"] = json!({"runAsNonRoot": true, "fsGroup": rng.u16(1000..)});
        spec["nodeSelector"] = json!({"example.com/pool": word(rng)});
    }
    if rng.u8(..3) == 0 {
        let term = json!({
            "labelSelector": {"matchLabels": {"app.kubernetes.io/name": app}},
            "topologyKey": "kubernetes.io/hostname",
        });
        spec["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
            json!([{"weight": rng.u8(1..=100), "podAffinityTerm": term}]);
    }
    pod
}

fn volume(rng: &mut Rng, index: usize) -> Value {
    let (name, source) =
        (format!("{}-{index}", word(rng)), format!("{}-{}", word(rng), hex(rng, 6)));
    match rng.u8(..4) {
        0 => json!({"name": name, "configMap": {"name": source}}),
        1 => json!({"name": name, "secret": {"secretName": source}}),
        2 => json!({"name": name, "persistentVolumeClaim": {"claimName": source}}),
        _ => json!({"name": name, "emptyDir": {}}),
    }
}

fn container(rng: &mut Rng, name: &str, image: &str, variables: usize, volumes: &[Value]) -> Value {
    let mounts = volumes.iter().enumerate().map(|(index, volume)| {
        json!({"name": volume["name"], "mountPath": format!("/srv/{}/{index}", word(rng))})
    });
    let mounts = Vec::from_iter(mounts);
    let (port, memory) = (rng.u16(1024..10_000), 32 << rng.u8(..5));
    let mut container = json!({
        "name": name,
        "image": image,
        "args": several(rng, 4, |rng, _| json!(format!("--{}={}", word(rng), word(rng)))),
        "env": several(rng, variables, variable),
        "volumeMounts": mounts,
        "resources": {
            "requests": {"cpu": format!("{}m", rng.u16(1..90) * 10), "memory": format!("{memory}Mi")},
            "limits": {"memory": format!("{}Mi", memory * 2)},
        },
    });
    // Init containers may not be probed.
    if name != "migrate" && rng.u8(..4) > 0 {
        container["ports"] = json!([{"containerPort": port}]);
        for probe in ["readinessProbe", "livenessProbe"] {
            let get = json!({"path": format!("/{}/health", word(rng)), "port": port});
            container[probe] = json!({"httpGet": get, "periodSeconds": rng.u8(5..30)});
        }
    }
    container
}

fn variable(rng: &mut Rng, index: usize) -> Value {
    let name = format!("{}_{}_{index}", word(rng), word(rng)).to_uppercase();
    let value = match rng.u8(..6) {
        0 => {
            let secret = json!({"name": word(rng), "key": word(rng)});
            return json!({"name": name, "valueFrom": {"secretKeyRef": secret}});
        }
        1 => format!("http://{}.{}.svc.cluster.local:{}", word(rng), word(rng), rng.u16(1024..)),
        2 => hex(rng, 24),
        3 => rng.u16(..).to_string(),
        _ => word(rng).to_owned(),
    };
    json!({"name": name, "value": value})
}

/// What the ServiceAccount admission plugin adds to a Pod. The test server runs without it.
fn mount_token(rng: &mut Rng, spec: &mut Value) {
    let name = format!("kube-api-access-{}", hex(rng, 5));
    let namespace = json!({"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}});
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [namespace]}},
    ]);
    let push = |list: &mut Value, item: Value| list.as_array_mut().map(|list| list.push(item));
    push(&mut spec["volumes"], json!({"name": name, "projected": {"sources": sources}}));
    let path = "/var/run/secrets/kubernetes.io/serviceaccount";
    for container in spec["containers"].as_array_mut().into_iter().flatten() {
        let mount = json!({"name": name, "mountPath": path, "readOnly": true});
        push(&mut container["volumeMounts"], mount);
    }
}
