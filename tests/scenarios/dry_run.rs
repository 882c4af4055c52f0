//! `--dry-run`, as an administrator would use it before a switch.

use std::time::Duration;

use serde_json::json;
use watchkeep_testkit::{ensure, eventually};

use crate::{
    cluster_operator::fixtures::{OPERATOR, converged},
    harness::{Outcome, Stage},
    klusterlet::fixtures::{
        DEPLOYMENT, K, KLUSTERLET, NS, healthy, healthy_agents, klusterlet, reports,
    },
    watcher::fixtures::{G, GATEWAY, SERVICE, W, WATCHER, create, gateway, reaches, watcher},
};

#[tokio::test]
async fn it_shows_what_would_change_and_once_that_is_done_shows_only_drift() -> Outcome {
    let kinds = [OPERATOR, KLUSTERLET, DEPLOYMENT, WATCHER, GATEWAY, SERVICE];
    let stage = Stage::new("cluster-operator,klusterlet,watcher", &kinds).await?;
    let plane = &stage.plane;
    healthy_agents(plane, NS, K).await?;
    plane.create(&klusterlet(K, json!({}))).await?;
    create(plane, &gateway(G, &["a.example"])).await?;
    create(plane, &watcher(W)).await?;
    let stored =
        async || futures::future::try_join_all(kinds.map(|kind| plane.list(kind, None))).await;
    let before = stored().await?;

    let launch = || stage.launch().env("RELEASE_VERSION", "4.7.0");
    let dry = launch().env("WATCHKEEP_DRY_RUN", "true").args(["--leader-elect"]).start().await?;
    let changes = [
        ["would create", "clusteroperators.config.openshift.io"],
        ["would update", "klusterlets.operator.open-cluster-management.io/status"],
        ["would update", "+metadata.finalizers[0]"],
    ];
    eventually("each change is logged once", async || {
        ensure!(changes.iter().all(|words| dry.log_lines(words) == 1), "{}", dry.process.output());
        Ok(())
    })
    .await;
    dry.logged(&["sync failed", "in a dry run, which stored none", "retry_in=60s"]).await;
    stage.assert_no_writes_for(Duration::from_secs(2)).await;
    assert_eq!(stored().await?, before);
    let writes = stage.identity.writes().await?;
    assert!(writes.iter().all(|write| write.uri.contains("dryRun=All")), "{writes:?}");
    assert!(dry.stop().await?.success());

    let real = launch().start().await?;
    reaches(plane, W, "Ready").await;
    converged(&stage, "4.7.0").await;
    reports(plane, K, healthy(K)).await;
    assert!(real.stop().await?.success());
    plane.patch(SERVICE, W, &json!({"spec": {"hosts": ["edited"]}})).await?;
    let dry = launch().args(["--dry-run"]).start().await?;
    dry.idle_after(2.0).await;
    let drift = ["would update", r#"spec.hosts[0]: "edited" -> "a.example""#];
    assert_eq!(
        (dry.log_lines(&drift), dry.log_lines(&["dry run: would"])),
        (1, 1),
        "{}",
        dry.process.output()
    );
    Ok(())
}
