//! `--namespace`, under the roles that `manifests` prints for it.

use crate::{
    harness::{Outcome, Stage, printed},
    watcher::fixtures::{GATEWAY, SERVICE, WATCHER, create, gateway, reaches, watcher},
};

#[tokio::test]
async fn a_confined_controller_serves_its_namespaces_alone_with_no_cluster_role() -> Outcome {
    let stage = Stage::new("watcher", &[WATCHER, GATEWAY, SERVICE]).await?;
    let plane = &stage.plane;
    let line = "manifests --namespace ops --image i -- run --controllers watcher --namespace a,b";
    let manifests = printed(&Vec::from_iter(line.split(' ')))?;
    assert!(!manifests.contains("ClusterRole"), "{manifests}");
    let installation = plane.install_operator(&manifests).await?;
    create(plane, &gateway("a/gateway", &["a.example"])).await?;
    create(plane, &watcher("a/inside")).await?;
    let outside = create(plane, &watcher("c/outside")).await?;

    // The variable that names the Pod's own namespace in many manifests confines nothing.
    let launch = stage.launch().access(installation.access()).env("WATCHKEEP_NAMESPACE", "c");
    let _operator =
        launch.env("WATCHKEEP_NAMESPACES", "a, b").args(["--leader-elect"]).start().await?;
    let served = installation.run(async { Ok(reaches(plane, "a/inside", "Ready").await) }).await;
    served.map_err(anyhow::Error::from_boxed)?;
    assert_eq!(plane.get(WATCHER, "c/outside").await?, Some(outside));
    Ok(())
}

#[tokio::test]
async fn a_controller_that_would_miss_objects_refuses_to_be_confined() -> Outcome {
    let stage = Stage::new("watcher", &[]).await?;
    for (flag, words) in [
        ("--controllers=klusterlet", ["--namespace", "klusterlet"]),
        ("--controllers=multicluster-agent", ["--namespace", "multicluster-agent"]),
        ("--virtual-service-namespace=b", ["--namespace", "--virtual-service-namespace"]),
    ] {
        stage.launch().args(["--namespace=a", flag]).refuses_to_start(&words).await?;
    }
    Ok(())
}
