//! Missing rights, broken watches, signals, and the drop of the key.

use std::fs;

use serde_json::{Value, json};
use watchkeep_testkit::{Answer, Fault, HttpProxy, Match, Scope, Signal, ensure, eventually};

use super::fixtures::*;
use crate::harness::{Launch, Operator, Outcome, Stage, expire_watches};

#[tokio::test]
async fn a_right_granted_late_is_used_with_no_edit() -> Outcome {
    let stage = stage().await?;
    stage.identity.withdraw(Scope::Cluster, [status_rule()]).await?;
    let operator = at(&stage, "4.7.0").start().await?;
    operator.logged(&["sync failed", "attempt=5", "clusteroperators/status"]).await;
    assert_eq!(stage.plane.get(OPERATOR, NAME).await?.unwrap()["status"], Value::Null);
    stage.identity.grant(Scope::Cluster, [status_rule()]).await?;
    converged(&stage, "4.7.0").await;
    Ok(())
}

#[tokio::test]
async fn sigterm_and_sigint_let_the_running_sync_finish_and_exit_0() -> Outcome {
    let stage = stage().await?;
    for signal in [Signal::Term, Signal::Int] {
        stage.plane.purge(OPERATOR).await?;
        let proxy = HttpProxy::start(&stage.plane).await?;
        let create = proxy.add(Match::any().method("POST"), Fault::Delay(QUIET));
        let operator = at(&stage, "4.7.0").access(stage.identity.via(&proxy)).spawn()?;
        eventually("the sync is under way", async || {
            ensure!(create.hits() > 0);
            Ok(())
        })
        .await;
        operator.process.signal(signal)?;
        assert_eq!(operator.process.wait(watchkeep_testkit::DEADLINE).await?.code(), Some(0));
        converged(&stage, "4.7.0").await;
    }
    Ok(())
}

#[tokio::test]
async fn it_goes_on_syncing_while_its_watch_fails() -> Outcome {
    let stage = stage().await?;
    let proxy = HttpProxy::start(&stage.plane).await?;
    let launch = at(&stage, "4.7.0").args(["--cluster-operator-resync=100ms"]);
    let operator = launch.access(stage.identity.via(&proxy)).start().await?;
    converged(&stage, "4.7.0").await;
    proxy.add(Match::any().param("fieldSelector"), Fault::Answer(Answer::status(403)));
    proxy.end_watches(Match::any());
    operator.unready_saying(&["403"]).await;
    damage(&stage).await?;
    converged(&stage, "4.7.0").await;
    Ok(())
}

#[tokio::test]
async fn an_object_that_came_and_went_unseen_by_the_watch_comes_back() -> Outcome {
    let stage = stage().await?;
    let proxy = HttpProxy::start(&stage.plane).await?;
    let held = proxy.add(Match::any().watches(), Fault::HoldEvents);
    let create = proxy.add(Match::any().method("POST"), Fault::Hang);
    let _operator = at(&stage, "4.7.0").access(stage.identity.via(&proxy)).start().await?;
    eventually("the watch is open", async || {
        ensure!(proxy.open_watches(Match::any()) > 0);
        Ok(())
    })
    .await;
    create.remove();
    let first = converged(&stage, "4.7.0").await;

    stage.plane.delete(OPERATOR, NAME).await?;
    expire_watches(&proxy, "clusteroperators").await;
    assert_ne!(converged(&stage, "4.7.0").await["metadata"]["uid"], first["metadata"]["uid"]);
    held.remove();
    Ok(())
}

/// Starts without the right to write the status, and waits for the drop.
async fn dropped(stage: &Stage, launch: Launch) -> Outcome<Operator> {
    stage.plane.create(&bare(NAME)).await?;
    stage.identity.withdraw(Scope::Cluster, [status_rule()]).await?;
    let operator =
        launch.args(["--failure-base-delay=1ms", "--failure-max-delay=10ms"]).start().await?;
    operator.logged(&["dropping the key", "attempt=31"]).await;
    Ok(operator)
}

#[tokio::test]
async fn the_key_is_dropped_after_31_attempts_until_a_version_change_or_an_edit() -> Outcome {
    let (stage, file) = (stage().await?, tempfile::NamedTempFile::new()?);
    for by_version in [true, false] {
        stage.plane.purge(OPERATOR).await?;
        stage.identity.clear_requests()?;
        fs::write(&file, "4.7.0")?;
        let launch = stage.launch().env("WATCHKEEP_RELEASE_VERSION_FILE", file.path());
        let operator = dropped(&stage, launch).await?;
        stage.identity.grant(Scope::Cluster, [status_rule()]).await?;
        stage.assert_no_writes_for(QUIET).await;
        assert_eq!(stage.identity.writes().await?.len(), 31);
        assert_eq!(operator.log_lines(&["dropping the key"]), 1);
        let labels = [("name", "cluster-operator"), ("controller", "cluster-operator")];
        assert_eq!(operator.metric("workqueue_drops_total", &labels).await?, 1.0);
        assert_eq!(operator.metric("workqueue_retries_total", &labels).await?, 30.0);

        if by_version {
            fs::write(&file, "4.8.0")?;
        } else {
            annotate(&stage).await?;
        }
        converged(&stage, if by_version { "4.8.0" } else { "4.7.0" }).await;
    }
    Ok(())
}

#[tokio::test]
async fn the_periodic_sync_revives_a_dropped_key() -> Outcome {
    let stage = stage().await?;
    let _operator =
        dropped(&stage, at(&stage, "4.7.0").args(["--cluster-operator-resync=2s"])).await?;
    stage.identity.grant(Scope::Cluster, [status_rule()]).await?;
    converged(&stage, "4.7.0").await;
    Ok(())
}

#[tokio::test]
async fn failures_to_read_and_create_are_named() -> Outcome {
    let stage = stage().await?;
    let proxy = HttpProxy::start(&stage.plane).await?;
    let refuse = || Fault::Answer(Answer::status_saying(500, "no luck"));
    proxy.add(Match::path("clusteroperators/machine-approver").times(1), refuse());
    proxy.add(Match::any().method("POST").times(1), refuse());
    let launch = at(&stage, "4.7.0").access(stage.identity.via(&proxy));
    let operator = launch.args(["--log-format=json"]).start().await?;
    converged(&stage, "4.7.0").await;
    let lines = operator.process.output();
    let lines = lines.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let failures = lines.iter().filter(|line| line["message"] == "sync failed");
    assert_eq!(
        Vec::from_iter(failures.map(|line| json!([line["span"]["attempt"], line["error"]]))),
        [
            json!([1, r#"failed to get clusterOperator "machine-approver": no luck"#]),
            json!([2, "failed to create cluster operator: no luck"]),
        ]
    );
    Ok(())
}
