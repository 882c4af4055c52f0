use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use watchkeep_controllers::OPENSTACK_VERSION;
use watchkeep_testkit::{Check, ControlPlane, Kind, ensure_eq};

use super::stage::Stage;

const VERSION: Kind = ("core.openstack.org/v1beta1", "OpenStackVersion");
const PLANE: Kind = ("core.openstack.org/v1beta1", "OpenStackControlPlane");
const NODE_SET: Kind = ("dataplane.openstack.org/v1beta1", "OpenStackDataPlaneNodeSet");
const KEY: &str = "default/cloud";

/// Each service's section, the stem of its image's variable, and that image's field.
const SERVICES: [(&str, &str, &str); 6] = [
    ("ovn", "OVN_CONTROLLER", "ovnControllerImage"),
    ("rabbitmq", "RABBITMQ", "rabbitmqImage"),
    ("galera", "MARIADB", "mariadbImage"),
    ("memcached", "INFRA_MEMCACHED", "infraMemcachedImage"),
    ("keystone", "KEYSTONE_API", "keystoneAPIImage"),
    ("nova", "NOVA_API", "novaAPIImage"),
];

fn release<'a>(command: &'a mut Command, version: &str) -> &'a mut Command {
    let images = SERVICES.map(|(name, stem, _)| {
        (format!("RELATED_IMAGE_{stem}_IMAGE_URL_DEFAULT"), format!("{name}:{version}"))
    });
    command.env("OPENSTACK_RELEASE_VERSION", version).envs(images)
}

fn ready(type_: &str) -> Value {
    json!({"type": type_, "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"})
}

async fn install(plane: &ControlPlane) -> Result<()> {
    let sections = Value::from_iter(SERVICES.map(|(name, ..)| (name, json!({"enabled": true}))));
    let services = ["OVN", "RabbitMQ", "MariaDB", "Memcached", "KeystoneAPI"];
    let services = services.map(|name| ready(&format!("OpenStackControlPlane{name}Ready")));
    let images = Value::from_iter(SERVICES.map(|(name, _, field)| (field, format!("{name}:1.0"))));
    let conditions = [&[ready("Ready")][..], &services].concat();
    let on_plane =
        json!({"deployedVersion": "1.0", "containerImages": images, "conditions": conditions});
    let on_nodes = json!({
        "observedGeneration": 1, "deployedVersion": "1.0", "conditions": [ready("Ready")],
        "containerImages": {"OvnControllerImage": "ovn:1.0"},
    });
    let object = |(api_version, kind): Kind, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "cloud"}, "spec": spec});
    plane.create(&object(PLANE, sections)).await?;
    plane.patch_status(PLANE, KEY, &json!({"status": on_plane})).await?;
    plane.create(&object(NODE_SET, json!({"nodes": {"compute-0": {}}}))).await?;
    plane.patch_status(NODE_SET, KEY, &json!({"status": on_nodes})).await?;
    plane.create(&object(VERSION, json!({"targetVersion": "1.0"}))).await?;
    Ok(())
}

/// Passes if `deployed` is deployed and this condition has this status.
async fn reads(plane: &ControlPlane, deployed: &str, type_: &str, holds: &str) -> Check<String> {
    let version = plane.get(VERSION, KEY).await?.ok_or("there is no OpenStackVersion")?;
    let status = &version["status"];
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let condition =
        conditions.find(|c| c["type"] == type_).ok_or(format!("there is no {type_}"))?;
    ensure_eq!(condition["status"], holds);
    ensure_eq!(status["deployedVersion"], deployed);
    let (available, message) = (&status["availableVersion"], &condition["message"]);
    Ok(format!("deployed {deployed:?}, available {available}, {type_}={holds} {message}"))
}

pub async fn tour(stage: &mut Stage) -> Result<()> {
    let identity =
        stage.introduce(&OPENSTACK_VERSION, "leads an update through eight gates").await?;
    let plane = stage.plane.clone();
    stage.launch(&OPENSTACK_VERSION, &identity, |command| release(command, "1.0"))?;
    install(&plane).await?;
    let step = "Release 1.0 is installed. (The demo plays the control plane and the nodes.)";
    stage.show(step, async || reads(&plane, "1.0", "Ready", "True").await).await?;

    stage.launch(&OPENSTACK_VERSION, &identity, |command| release(command, "2.0"))?;
    let step = "The controller restarts with release 2.0, and offers it.";
    stage.show(step, async || reads(&plane, "1.0", "MinorUpdateAvailable", "True").await).await?;

    let waits_at = async |step: &str, gate: &str| {
        let gate = format!("MinorUpdate{gate}");
        stage.show(step, async || reads(&plane, "1.0", &gate, "False").await).await
    };
    plane.patch(VERSION, KEY, &json!({"spec": {"targetVersion": "2.0"}})).await?;
    waits_at("The target becomes 2.0, and the first gate waits.", "OVNControlplane").await?;
    for (kind, field, service, next_gate) in [
        (PLANE, "ovnControllerImage", "ovn", "OVNDataplane"),
        (NODE_SET, "OvnControllerImage", "ovn", "RabbitMQ"),
        (PLANE, "rabbitmqImage", "rabbitmq", "MariaDB"),
        (PLANE, "mariadbImage", "galera", "Memcached"),
        (PLANE, "infraMemcachedImage", "memcached", "Keystone"),
        (PLANE, "keystoneAPIImage", "keystone", "Controlplane"),
        (PLANE, "novaAPIImage", "nova", "Dataplane"),
    ] {
        let image = format!("{service}:2.0");
        plane
            .patch_status(kind, KEY, &json!({"status": {"containerImages": {field: image}}}))
            .await?;
        waits_at(&format!("The {} runs {image}.", kind.1), next_gate).await?;
    }
    plane.patch_status(NODE_SET, KEY, &json!({"status": {"deployedVersion": "2.0"}})).await?;
    let step = "The nodes reach 2.0, which ends the update.";
    stage.show(step, async || reads(&plane, "2.0", "Ready", "True").await).await?;
    stage.keep(identity);
    Ok(())
}
