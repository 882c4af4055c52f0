//! Runs beside Kubernetes' own controllers: shares a Lease with a real kube-scheduler, and keeps children beside
//! the controller manager and `kubectl`.
//!
//! The envtest bundle lacks the first two, so this is not part of `cargo test --workspace`.
//! Run it with `cargo test --workspace --test rival`.

// Shared with the scenarios, which use the rest of it.
#[allow(dead_code)]
#[path = "../scenarios/harness.rs"]
mod harness;

mod apply_oracle;
mod database;
mod garbage;

use std::{process::Command, time::Duration};

use watchkeep_testkit::{Check, Process, Signal, consistently, ensure_eq, eventually};

use self::harness::{Outcome, Stage};

/// Both sides spell these flags alike.
const TIMINGS: [&str; 4] = [
    "--leader-elect=true",
    "--leader-elect-lease-duration=8s",
    "--leader-elect-renew-deadline=6s",
    "--leader-elect-retry-period=500ms",
];
const LONGER_THAN_THE_LEASE: Duration = Duration::from_secs(10);

#[tokio::test]
async fn each_side_leads_in_turn_while_the_other_waits() -> Outcome {
    let stage = Stage::new("cluster-operator", &[]).await?;
    stage.grant_roles(&stage.identity, &["--leader-elect", "--namespace=kube-system"]).await?;
    let ours = || {
        let lease =
            ["--leader-election-namespace=kube-system", "--leader-election-id=kube-scheduler"];
        stage.launch().args(TIMINGS).args(lease).start()
    };
    let theirs = || -> Outcome<Process> {
        let mut scheduler = Command::new(stage.plane.binaries().path("kube-scheduler")?);
        scheduler.args(TIMINGS).arg("--secure-port=0").arg("--kubeconfig");
        Ok(Process::spawn(scheduler.arg(stage.plane.access().kubeconfig_file()?))?)
    };
    let transitions = async |expected: u32| -> Check {
        let lease =
            stage.plane.get(("coordination.k8s.io/v1", "Lease"), "kube-system/kube-scheduler");
        ensure_eq!(lease.await?.ok_or("absent")?["spec"]["leaseTransitions"], expected);
        Ok(())
    };
    let says = async |scheduler: &Process, words: &str, expected: bool| -> Check {
        scheduler.ensure_running()?;
        ensure_eq!(scheduler.output().to_lowercase().contains(words), expected);
        Ok(())
    };
    let (trying, won) = ("attempting to acquire leader lease", "successfully acquired lease");

    let scheduler = theirs()?;
    eventually("the scheduler leads", async || says(&scheduler, won, true).await).await;
    let operator = ours().await?;
    consistently(LONGER_THAN_THE_LEASE, "we wait", async || transitions(0).await).await;
    assert!(stage.identity.writes().await?.is_empty());

    scheduler.signal(Signal::Kill)?;
    operator.logged(&["became leader"]).await;
    let scheduler = theirs()?;
    eventually("the scheduler stands", async || says(&scheduler, trying, true).await).await;
    consistently(LONGER_THAN_THE_LEASE, "it waits", async || {
        says(&scheduler, won, false).await.and(transitions(1).await)
    })
    .await;

    assert_eq!(operator.stop().await?.code(), Some(0));
    eventually("it takes the Lease that we released", async || {
        says(&scheduler, won, true).await.and(transitions(2).await)
    })
    .await;

    let operator = ours().await?;
    scheduler.signal(Signal::Term)?;
    operator.logged(&["became leader"]).await;
    eventually("we take the Lease that it released", async || transitions(3).await).await;
    Ok(())
}
