//! The Deployment, and the objects round it.

use std::{path::PathBuf, time::Duration};

use serde_json::{Value, json};

use super::Names;
use crate::{
    Settings, SetupError,
    config::{Install, flags::Address, variables},
};

/// For the process to exit, after its syncs have ended and it has released the Lease.
const GRACE_MARGIN: Duration = Duration::from_secs(10);
/// For kube-proxy to route to a Pod that has turned ready, before a rollout ends or stops an old Pod.
const ROUTING_DELAY: Duration = Duration::from_secs(5);

/// A port of the container, and the folder in which it expects a certificate from the Secret `PROGRAM-NAME-tls`.
pub(crate) struct Port {
    pub name: &'static str,
    pub number: u16,
    pub certificate: Option<PathBuf>,
}

pub(crate) fn manifests(
    names: &Names,
    image: &str,
    install: &Install,
    settings: &Settings,
    webhooks: Option<Port>,
) -> Result<Vec<Value>, SetupError> {
    let (name, labels) = (&names.name, names.labels());
    let metrics = settings.metrics_bind_address.exposed_port();
    let probes = settings.health_probe_bind_address.exposed_port();
    if probes.is_none() && settings.health_probe_bind_address != Address::Off {
        let problem =
            "the kubelet needs a fixed port that is not on loopback; or 0, for no probes".into();
        return Err(SetupError::Setting { flag: "--health-probe-bind-address", problem });
    }
    let routing_delay = webhooks.is_some().then_some(ROUTING_DELAY.as_secs());
    let ports = [
        metrics.map(|number| Port {
            name: "metrics",
            number,
            certificate: settings.metrics_cert_dir.clone(),
        }),
        probes.map(|number| Port { name: "probes", number, certificate: None }),
        webhooks,
    ];
    let mut ports = Vec::from_iter(ports.into_iter().flatten());
    let pod = pod(names, image, install, settings, &ports);
    ports.sort_by_key(|port| port.number);
    if let Some([one, other]) =
        ports.array_windows().find(|[one, other]| one.number == other.number)
    {
        let problem =
            format!("the {} and the {} are both on port {}", one.name, other.name, one.number);
        return Err(SetupError::Setting { flag: "the bind addresses", problem });
    }
    let (replicas, strategy) = match settings.leader_elect {
        // Ready means that the caches are full, so a bad release never displaces a working one.
        true => (2, json!({"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}})),
        // With no election, two Pods would both sync.
        false => (1, json!({"type": "Recreate"})),
    };
    let selector = json!({"matchLabels": labels});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let deployment = json!({
        "replicas": replicas,
        "strategy": strategy,
        "minReadySeconds": routing_delay,
        "selector": selector,
        "template": template,
    });
    // A replica that waits for a missing CRD must not block a node's drain.
    let budget = json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": selector});
    let service = metrics.map(|port| {
        // It exists for discovery: each replica is scraped at its own address.
        let ports = json!([{"name": "metrics", "port": port, "targetPort": "metrics"}]);
        names.object(
            "v1",
            "Service",
            name,
            json!({"clusterIP": "None", "selector": labels, "ports": ports}),
        )
    });
    let always = [
        names.object("v1", "ServiceAccount", name, Value::Null),
        names.object("apps/v1", "Deployment", name, deployment),
        names.object("policy/v1", "PodDisruptionBudget", name, budget),
    ];
    Ok(always.into_iter().chain(service).collect())
}

fn pod(
    names: &Names,
    image: &str,
    install: &Install,
    settings: &Settings,
    ports: &[Port],
) -> Value {
    let name = &names.name;
    let probe = |path, period| {
        let probe = json!({"httpGet": {"path": path, "port": "probes"}, "periodSeconds": period, "timeoutSeconds": 5});
        ports.iter().any(|port| port.name == "probes").then_some(probe)
    };
    let (mounts, volumes): (Vec<_>, Vec<_>) = (ports.iter())
        .filter_map(|port| {
            let mount = json!({"name": port.name, "mountPath": port.certificate.as_ref()?.to_string_lossy(), "readOnly": true});
            Some((mount, json!({"name": port.name, "secret": {"secretName": format!("{name}-{}-tls", port.name)}})))
        })
        .unzip();
    let variable = |flag| variables::of_flag(&install.program, flag);
    let webhooks = ports.iter().find(|port| port.name == "webhooks");
    // The server takes a `fieldRef` as one value. Without its default, a second applier would conflict with the first.
    let field = |flag, path| json!({"name": variable(flag), "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}});
    let revision =
        webhooks.map(|_| field("webhook-revision", "metadata.labels['pod-template-hash']"));
    let configuration = (webhooks.filter(|port| port.certificate.is_none()))
        .map(|_| json!({"name": variable("webhook-configuration"), "value": names.qualified()}));
    let uid = field("pod-uid", "metadata.uid");
    let container = json!({
        "name": names.program,
        "image": image,
        // The kubelet would expand `$(NAME)`, and reads `$$` as `$`.
        "args": Vec::from_iter(install.arguments.iter().map(|argument| argument.replace('$', "$$"))),
        "env": [{"name": variable("log-format"), "value": "json"}, uid, revision, configuration],
        "ports": Value::from_iter(ports.iter().map(|port| json!({"name": port.name, "containerPort": port.number}))),
        "livenessProbe": probe("/healthz", 20),
        "readinessProbe": probe("/readyz", 5),
        // No CPU limit: throttling could cost the leader its Lease.
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": (!mounts.is_empty()).then_some(mounts),
    });
    let grace =
        settings.graceful_shutdown_timeout + settings.leader_elect_renew_deadline + GRACE_MARGIN;
    json!({
        "serviceAccountName": name,
        "terminationGracePeriodSeconds": grace.as_secs(),
        // A Service's variables would begin with the program's name, as the flags' do.
        "enableServiceLinks": false,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "topologySpreadConstraints": [{
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": names.labels()},
        }],
        // The image names the user. Leaving it out here lets OpenShift assign one.
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": (!volumes.is_empty()).then_some(volumes),
    })
}
