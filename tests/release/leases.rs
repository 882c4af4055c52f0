//! Old and new replicas meet on one Lease during a rollout. On two, both would lead.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use watchkeep::{Controller, Manager, Next, Settings, flags::Address};
use watchkeep_testkit::{Check, ControlPlane, ensure, eventually};

use crate::support::{Operator, current, kind_of, recorded, restore, shared_cluster};

/// The Lease that `watchkeep run` left with these flags.
#[derive(Deserialize)]
struct OfBinary {
    flags: Vec<String>,
    lease: Value,
}

/// The Lease that a manager with this name and shard left.
#[derive(Deserialize)]
struct OfProgram {
    name: String,
    shard: String,
    lease: Value,
}

/// Restores a Lease in a namespace of its own, and returns both.
async fn restore_alone(plane: &ControlPlane, mut lease: Value) -> Check<(String, Value)> {
    let namespace = plane.fresh_namespace().await?;
    lease["metadata"]["namespace"] = json!(namespace);
    Ok((namespace, restore(plane, &[lease]).await?.remove(0)))
}

/// Waits until `lease` has a new holder, and checks that no other Lease was made beside it.
async fn taken_over(plane: &ControlPlane, namespace: &str, lease: &Value) -> Check {
    let taken = eventually(&format!("{} is taken", lease["metadata"]["name"]), async || {
        let now = current(plane, lease).await?;
        let holder = &now["spec"]["holderIdentity"];
        ensure!(holder.as_str().is_some_and(|holder| !holder.is_empty()));
        ensure!(*holder != lease["spec"]["holderIdentity"]);
        Ok(now)
    })
    .await;
    let transitions = |lease: &Value| lease["spec"]["leaseTransitions"].as_u64();
    assert_eq!(transitions(&taken), transitions(lease).map(|before| before + 1));
    assert_eq!(taken["metadata"]["uid"], lease["metadata"]["uid"]);
    assert_eq!(plane.list(kind_of(lease), Some(namespace)).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn the_binary_takes_the_lease_of_the_same_default_name_once_it_is_free() -> Check {
    let plane = shared_cluster().await?;
    for OfBinary { mut flags, lease } in recorded::<Vec<OfBinary>>("leases-of-the-binary.json")? {
        let (namespace, lease) = restore_alone(&plane, lease).await?;
        flags.extend(["--leader-elect".into(), format!("--leader-election-namespace={namespace}")]);
        let began = Instant::now();
        let _operator = Operator::start(&plane, &flags).await?;
        taken_over(&plane, &namespace, &lease).await?;
        if lease["spec"]["holderIdentity"] != "" {
            let duration = lease["spec"]["leaseDurationSeconds"].as_u64().ok_or("no duration")?;
            assert!(began.elapsed() >= Duration::from_secs(duration), "it took a held Lease");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_program_takes_the_lease_of_the_same_default_name() -> Check {
    let plane = shared_cluster().await?;
    for OfProgram { name, shard, lease } in recorded::<Vec<OfProgram>>("leases-of-programs.json")? {
        let (namespace, lease) = restore_alone(&plane, lease).await?;
        let mut settings = Settings::default();
        settings.metrics_bind_address = Address::Off;
        settings.health_probe_bind_address = Address::Off;
        settings.leader_elect = true;
        settings.leader_election_namespace = Some(namespace.clone());
        let builder = Manager::builder(settings).name(&name).shard(shard.parse()?);
        let mut manager = builder.config(plane.access().config()).build().await?;
        manager.add(Controller::keyed("idle").at_start(0).sync(async |_, _| Ok(Next::Done)));
        let mut outcome = Err("the manager stopped early".into());
        manager.run_until(async { outcome = taken_over(&plane, &namespace, &lease).await }).await?;
        outcome?;
    }
    Ok(())
}
