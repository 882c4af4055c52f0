// Shared with the scenarios, which use the rest of it.
#[allow(dead_code)]
#[path = "../scenarios/klusterlet/fixtures.rs"]
mod fixtures;

use std::time::Instant;

use serde_json::{Value, json};
use watchkeep_testkit::{ensure_eq, eventually};

use self::fixtures::*;
use crate::{Memory, harness::Outcome};

const UNRELATED: usize = 10_000;

#[tokio::test]
async fn peaks_under_40_mib_beside_10_000_deployments() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    let pod: Value = serde_json::from_str(include_str!("../vectors/pod.json"))?;
    let unrelated = (0..UNRELATED).map(|n| {
        let mut deployment = deployment("default", &format!("unrelated-{n}"), 1);
        deployment["spec"]["template"]["spec"] = pod["spec"].clone();
        // As `kubectl apply` leaves it.
        deployment["metadata"]["annotations"] =
            json!({"kubectl.kubernetes.io/last-applied-configuration": deployment.to_string()});
        deployment
    });
    plane.create_all(unrelated).await?;
    healthy_agents(plane, NS, K).await?;
    plane.create(&klusterlet(K, json!({}))).await?;

    let started = Instant::now();
    let operator = stage.launch().start().await?;
    reports(plane, K, healthy(K)).await;
    let took = started.elapsed();
    set_pods(plane, NS, WORK, (1, 3)).await?;
    reports(plane, K, [ready(K), desired(3), short_of(2, WORK)]).await;
    eventually("every Deployment is cached", async || {
        let cached = operator.metric("watchkeep_informer_objects", &[]).await?;
        ensure_eq!(cached, (UNRELATED + 3) as f64);
        Ok(())
    })
    .await;

    let Memory { now, peak, .. } = Memory::of(operator.process.pid())?;
    println!(
        "klusterlet, beside {UNRELATED} Deployments: {now:.1} MiB resident, peak {peak:.1} MiB; \
         first status after {took:.1?}; {} syncs",
        operator.syncs().await?
    );
    assert!(peak < 40.0);
    Ok(())
}
