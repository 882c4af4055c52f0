//! What a status holds already, from this release or from a later one of the original.

use serde_json::json;

use super::fixtures::*;
use crate::harness::Outcome;

#[tokio::test]
async fn remembered_images_outlive_a_missing_or_empty_variable_and_are_named_once() -> Outcome {
    let cloud = Cloud::new().await?;
    cloud.install().await?;
    let before = cloud.version().await?;
    let launch = cloud.release_without(1, &["CINDER_VOLUME", "NOVA_API"]).env(variable("KSM"), "");
    let operator = launch.start().await?;
    let annotate = cloud.patch(PLANE, json!({"metadata": {"annotations": {"a": "b"}}}));
    cloud.ignores(&operator, annotate).await?;
    assert_eq!(cloud.version().await?, before);
    let kept = ["WARN", "keeping them", "cinderVolumeImage,ksmImage,novaAPIImage", "/main"];
    assert_eq!(operator.log_lines(&kept), 1);
    operator.stop().await?;

    let operator = cloud.release(1).env(variable("KSM"), "mended").start().await?;
    cloud.has("/status/containerImages/ksmImage", "mended").await;
    operator.logged(&["WARN", "replaces", "ksmImage", "img/KSM:1", "mended"]).await;
    Ok(())
}

#[tokio::test]
async fn images_that_a_new_target_lacks_vanish_are_named_and_cause_no_further_writes() -> Outcome {
    let cloud = Cloud::new().await?;
    let release = cloud.release_without(2, &["CINDER_VOLUME", "MANILA_SHARE"]);
    let operator = cloud.start_update_to(release).await?;
    let status = &cloud.has("/status/containerImages/cinderVolumeImages", ()).await["status"];
    assert_eq!(status["containerImages"].get("manilaShareImages"), None);
    operator.logged(&["WARN", "no longer published", "cinderVolumeImage,manilaShareImage"]).await;

    operator.idle_after(0.0).await;
    cloud.stage.identity.clear_requests()?;
    let annotate = cloud.patch(PLANE, json!({"metadata": {"annotations": {"a": "b"}}}));
    cloud.ignores(&operator, annotate).await?;
    assert_eq!(cloud.stage.identity.writes().await?.len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_status_with_unknown_fields_is_taken_over_and_its_other_releases_are_kept() -> Outcome {
    let cloud = Cloud::lenient().await?;
    cloud.create_version("0.9").await?;
    let images =
        json!({"novaAPIImage": "old", "futureImage": "f", "futureImages": {"a": "b"}, "count": 1});
    let inherited = json!({
        "conditions": conditions(&["Ready", "Foreign"], &[]),
        "deployedVersion": "0.9",
        "containerImages": images,
        "containerImageVersionDefaults": {"0.8": {}, "0.9": images},
        "availableServiceDefaults": {"0.9": {"glanceWsgi": "false", "future": "yes"}},
        "serviceDefaults": {"glanceWsgi": "false", "future": "yes", "ofNoRelease": "yes"},
        "trackedCustomImages": {"0.9": {"novaAPIImage": "mine"}},
    });
    cloud.report(VERSION, inherited.clone()).await?;
    let operator = cloud.release(1).start().await?;
    cloud.shows(&SETTLED).await;
    operator.idle_after(1.0).await;
    let status = cloud.shows(&SETTLED).await;
    for kept in [
        "/containerImages",
        "/serviceDefaults",
        "/containerImageVersionDefaults/0.8",
        "/containerImageVersionDefaults/0.9",
        "/availableServiceDefaults/0.9",
        "/trackedCustomImages",
        "/deployedVersion",
    ] {
        assert_eq!(status.pointer(kept), inherited.pointer(kept), "{kept}");
    }
    let ours = json!({"glanceWsgi": "true", "future": "yes"});
    assert_eq!(status["availableServiceDefaults"]["1.0.0"], ours);
    Ok(())
}

#[tokio::test]
async fn what_a_later_release_wrote_survives_at_its_version_and_into_the_next() -> Outcome {
    let cloud = Cloud::lenient().await?;
    cloud.install().await?;
    let (image, service) =
        (json!({"cloudkittyAPIImage": "ck:1"}), json!({"rabbitmqVersion": "4.2"}));
    let later = json!({
        "containerImageVersionDefaults": {"0.9": {}, "1.0.0": image}, "containerImages": image,
        "availableServiceDefaults": {"0.9": {}, "1.0.0": service}, "serviceDefaults": service,
    });
    cloud.report(VERSION, later).await?;
    let before = cloud.version().await?;
    let operator = cloud.release(1).start().await?;
    operator.idle_after(0.0).await;
    assert_eq!(cloud.version().await?, before);
    operator.stop().await?;

    cloud.target("2.0.0").await?;
    let _operator = cloud.release(2).start().await?;
    let status = cloud.waits_at(1).await;
    assert_eq!(status["serviceDefaults"], json!({"glanceWsgi": "true", "rabbitmqVersion": "4.2"}));
    assert_eq!(status["containerImages"]["cloudkittyAPIImage"], "ck:1");

    let custom = json!({"customContainerImages": {"cloudkittyAPIImage": "own"}});
    cloud.patch(VERSION, json!({"spec": custom})).await?;
    cloud.has("/status/containerImages/cloudkittyAPIImage", "own").await;
    // A release from before the default existed is read without it.
    cloud.target("0.9").await?;
    cloud.has("/status/serviceDefaults/rabbitmqVersion", ()).await;
    Ok(())
}
