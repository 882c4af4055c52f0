//! A Pod's status, as a kubelet would report it.

use fastrand::Rng;
use serde_json::{Value, json};

use super::words::{clock, hex};

pub fn status(rng: &mut Rng, spec: &Value, node: u16) -> Value {
    let (at, healthy) = (clock(rng), rng.u8(..20) > 0);
    let condition = |kind: &str, holds: bool, seconds| {
        let status = if holds { "True" } else { "False" };
        let mut condition =
            json!({"type": kind, "status": status, "lastTransitionTime": at(seconds)});
        if !holds {
            condition["reason"] = json!("ContainersNotReady");
        }
        condition
    };
    let ready = rng.u8(8..30);
    let conditions = [
        condition("PodReadyToStartContainers", true, 2),
        condition("Initialized", true, rng.u8(2..6)),
        condition("Ready", healthy, ready),
        condition("ContainersReady", healthy, ready),
        condition("PodScheduled", true, 0),
    ];
    let host = format!("10.0.{}.{}", node / 250, node % 250 + 2);
    let address = format!("10.{}.{}.{}", 64 + node / 250, node % 250, rng.u8(2..250));
    let mut statuses = |list: &str, init: bool| {
        let containers = spec[list].as_array().into_iter().flatten();
        Vec::from_iter(containers.map(|spec| container(rng, spec, &at, init, healthy)))
    };
    json!({
        "phase": "Running",
        "conditions": conditions,
        "hostIP": host,
        "hostIPs": [{"ip": host}],
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": at(0),
        "qosClass": "Burstable",
        "initContainerStatuses": statuses("initContainers", true),
        "containerStatuses": statuses("containers", false),
    })
}

fn container(
    rng: &mut Rng,
    spec: &Value,
    at: &impl Fn(u8) -> String,
    init: bool,
    healthy: bool,
) -> Value {
    let image = spec["image"].as_str().unwrap_or_default();
    let repository = image.rsplit_once(':').map_or(image, |(repository, _)| repository);
    // Every replica of an image has the same digest.
    let seed = image.bytes().fold(0, |seed: u64, byte| seed.wrapping_mul(31) ^ u64::from(byte));
    let id = format!("containerd://{}", hex(rng, 64));
    let ended = |code: u8, reason: &str| {
        json!({"terminated": {
            "exitCode": code, "reason": reason, "startedAt": at(2), "finishedAt": at(5), "containerID": id,
        }})
    };
    let mut status = json!({
        "name": spec["name"],
        "image": image,
        "imageID": format!("{repository}@sha256:{}", hex(&mut Rng::with_seed(seed), 64)),
        "containerID": id,
        "ready": init || healthy,
        "started": !init && healthy,
        "restartCount": 0,
        "state": {"running": {"startedAt": at(rng.u8(5..8))}},
    });
    if init {
        status["state"] = ended(0, "Completed");
    } else if !healthy {
        let message = format!("back-off 5m0s restarting failed container={}", spec["name"]);
        status["state"] = json!({"waiting": {"reason": "CrashLoopBackOff", "message": message}});
        status["lastState"] = ended(1, "Error");
        status["restartCount"] = json!(rng.u8(1..));
    }
    status
}
