//! A new release, a new target, and the gates between them.

use serde_json::{Value, json};
use watchkeep::conditions::Timestamp;

use super::fixtures::*;
use crate::harness::Outcome;

const OVN: [&str; 2] = ["ovnControllerImage", "ovnControllerOvsImage"];

fn mismatch(services: &str) -> String {
    "False/Error/Warning/error occured Controlplane images do not match the target version "
        .to_owned()
        + "for the following services: "
        + services
}

#[tokio::test]
async fn a_new_release_is_offered_and_an_update_to_it_can_be_called_off() -> Outcome {
    let cloud = Cloud::new().await?;
    cloud.install().await?;
    let _operator = cloud.release(2).start().await?;
    let offered = cloud.shows(&ON_OFFER).await;
    assert_eq!(offered["availableVersion"], "2.0.0");
    assert_eq!(offered["containerImages"]["ksmImage"], "img/KSM:1");
    assert_eq!(offered["containerImageVersionDefaults"]["1.0.0"]["ksmImage"], "img/KSM:1");
    assert_eq!(offered["containerImageVersionDefaults"]["2.0.0"]["ksmImage"], "img/KSM:2");

    cloud.target("2.0.0").await?;
    assert_eq!(cloud.waits_at(1).await["containerImages"]["ksmImage"], "img/KSM:2");
    cloud.target("1.0.0").await?;
    assert_eq!(cloud.shows(&ON_OFFER).await["containerImages"], offered["containerImages"]);
    Ok(())
}

#[tokio::test]
async fn the_first_six_gates_open_one_by_one_while_the_time_of_ready_stands_still() -> Outcome {
    let cloud = Cloud::new().await?;
    let operator = cloud.start_update().await?;
    // Backdated, as all this can happen within a second.
    let mut backdated = cloud.waits_at(1).await["conditions"].take();
    backdated[0]["lastTransitionTime"] = LONG_AGO.into();
    cloud.report(VERSION, json!({"conditions": backdated})).await?;

    cloud.ignores(&operator, cloud.roll_out(&OVN[..1])).await?;
    cloud.roll_out(&OVN).await?;
    cloud.waits_at(2).await;
    cloud.roll_out_ovn_on_nodes().await?;
    let images = ["rabbitmqImage", "mariadbImage", "infraMemcachedImage", "keystoneAPIImage"];
    for ((gate, image), ready) in (3..).zip(images).zip(&HEALTHY[2..]) {
        assert_eq!(cloud.waits_at(gate).await["conditions"][0]["lastTransitionTime"], LONG_AGO);
        let failing = json!({"conditions": conditions(&HEALTHY, &[ready])});
        cloud.ignores(&operator, cloud.report(PLANE, failing)).await?;
        cloud.ignores(&operator, cloud.roll_out(&[image])).await?;
        cloud.report(PLANE, json!({"conditions": conditions(&HEALTHY, &[])})).await?;
    }
    let status = cloud
        .stands_at(7, &mismatch("Glance, Nova, OpenstackClient, OVNNorth, OVNDbCluster"))
        .await;
    assert_ne!(status["conditions"][0]["lastTransitionTime"], LONG_AGO);
    Ok(())
}

#[tokio::test]
async fn the_wait_at_a_gate_outlasts_a_restart_and_a_changing_message() -> Outcome {
    const WAITING: &str = "watchkeep_openstack_update_waiting_seconds";
    let cloud = Cloud::new().await?;
    let operator = cloud.start_update().await?;
    cloud.roll_out_all_but(&["glanceAPIImage", "novaNovncImage"]).await?;
    cloud.roll_out_ovn_on_nodes().await?;
    let mut backdated = cloud.stands_at(7, &mismatch("Glance, Nova")).await["conditions"].take();
    operator.stop().await?;
    let an_hour_ago = Timestamp::from_second(Timestamp::now().as_second() - 3600)?;
    for condition in backdated.as_array_mut().unwrap() {
        condition["lastTransitionTime"] = an_hour_ago.to_string().into();
    }
    cloud.report(VERSION, json!({"conditions": backdated})).await?;

    let operator = cloud.release(2).start().await?;
    cloud.roll_out(&["glanceAPIImage"]).await?;
    cloud.stands_at(7, &mismatch("Nova")).await;
    operator.idle_after(1.0).await;
    let waited = operator.metric(WAITING, &[("gate", GATES[6])]).await?;
    assert!((3600.0..4200.0).contains(&waited), "{waited}");
    for gate in GATES.into_iter().filter(|gate| *gate != GATES[6]) {
        operator.gauge_reads(WAITING, &[("gate", gate)], 0.0).await;
    }

    cloud.roll_out(&["novaNovncImage"]).await?;
    operator.gauge_reads(WAITING, &[("gate", GATES[6])], 0.0).await;
    let waited = operator.metric(WAITING, &[("gate", GATES[7])]).await?;
    assert!(waited > 0.0 && waited < 600.0, "{waited}");
    cloud.report(NODE_SET, json!({"deployedVersion": "2.0.0"})).await?;
    operator.gauge_reads(WAITING, &[("gate", GATES[7])], 0.0).await;
    Ok(())
}

#[tokio::test]
async fn later_gates_show_nothing_early_and_fall_back_when_a_node_set_changes() -> Outcome {
    let cloud = Cloud::new().await?;
    let operator = cloud.start_update().await?;
    let early = cloud.roll_out(&["rabbitmqImage", "mariadbImage", "keystoneAPIImage"]);
    cloud.ignores(&operator, early).await?;
    cloud.roll_out(&OVN).await?;
    cloud.roll_out_ovn_on_nodes().await?;
    cloud.waits_at(5).await;

    cloud.patch(NODE_SET, json!({"spec": {"nodes": {"n2": {}}}})).await?;
    cloud.waits_at(2).await;
    cloud.report(NODE_SET, json!({"observedGeneration": 2})).await?;
    cloud.waits_at(5).await;
    Ok(())
}

#[tokio::test]
async fn the_control_plane_gate_names_the_enabled_services_that_are_behind() -> Outcome {
    let cloud = Cloud::new().await?;
    let _operator = cloud.start_update().await?;
    cloud.report(PLANE, json!({"conditions": conditions(&HEALTHY, &["Ready"])})).await?;
    cloud
        .roll_out_all_but(&[
            "glanceAPIImage",
            "novaNovncImage",
            "heatAPIImage",
            "cinderVolumeImages",
        ])
        .await?;
    cloud.roll_out_ovn_on_nodes().await?;
    cloud.waits_at(7).await;
    cloud.report(PLANE, json!({"conditions": conditions(&HEALTHY, &[])})).await?;
    cloud.stands_at(7, &mismatch("Glance, Nova")).await;
    cloud.patch(PLANE, json!({"spec": {"cinder": {"enabled": true}}})).await?;
    cloud.stands_at(7, &mismatch("Cinder, Glance, Nova")).await;
    cloud.roll_out_all_but(&["heatAPIImage"]).await?;
    cloud.waits_at(8).await;
    Ok(())
}

#[tokio::test]
async fn the_last_rollout_leaves_earlier_gates_open_and_ends_the_update() -> Outcome {
    let cloud = Cloud::new().await?;
    let operator = cloud.start_update().await?;
    cloud.roll_out_all_but(&[]).await?;
    cloud.roll_out_ovn_on_nodes().await?;
    cloud.waits_at(8).await;
    let rolling =
        json!({"deployedVersion": "2.0.0", "conditions": conditions(&["Ready"], &["Ready"])});
    cloud.ignores(&operator, cloud.report(NODE_SET, rolling)).await?;
    cloud.report(NODE_SET, json!({"conditions": conditions(&["Ready"], &[])})).await?;
    assert_eq!(cloud.shows(&SETTLED).await["deployedVersion"], "2.0.0");
    Ok(())
}

#[tokio::test]
async fn disabled_services_and_node_sets_without_nodes_hold_up_no_gate() -> Outcome {
    let cloud = Cloud::new().await?;
    let _operator = cloud.start_update().await?;
    let enable = |on| json!({"spec": {"ovn": {"enabled": on}, "rabbitmq": {"enabled": on}}});
    cloud.patch(PLANE, enable(false)).await?;
    cloud.report(PLANE, json!({"conditions": conditions(&HEALTHY[3..], &[])})).await?;
    cloud.waits_at(4).await;

    cloud.create_node_set("empty", json!({})).await?;
    let old = json!({"observedGeneration": 1, "containerImages": {"OvnControllerImage": "old"}});
    cloud.report_as(NODE_SET, "empty", old).await?;
    cloud.patch(PLANE, enable(true)).await?;
    cloud.report(PLANE, json!({"conditions": conditions(&HEALTHY, &[])})).await?;
    cloud.roll_out_all_but(&[]).await?;
    cloud.roll_out_ovn_on_nodes().await?;
    cloud.waits_at(8).await;
    cloud.report(NODE_SET, json!({"deployedVersion": "2.0.0"})).await?;
    assert_eq!(cloud.shows(&SETTLED).await["deployedVersion"], "2.0.0");
    Ok(())
}

#[tokio::test]
async fn a_target_without_an_ovn_image_differs_from_a_node_set_that_has_one() -> Outcome {
    let cloud = Cloud::new().await?;
    let operator = cloud.start_update_to(cloud.release_without(2, &["OVN_CONTROLLER"])).await?;
    cloud.roll_out(&OVN).await?;
    cloud.waits_at(2).await;
    cloud.report(NODE_SET, json!({"containerImages": {"OvnControllerImage": ""}})).await?;
    cloud.waits_at(3).await;
    Ok(operator.process.ensure_running()?)
}

#[tokio::test]
async fn without_a_control_plane_ready_reads_not_started_as_the_gates_do() -> Outcome {
    let cloud = Cloud::new().await?;
    let _operator = cloud.start_update().await?;
    cloud.stage.plane.delete(PLANE, &cloud.key("main")).await?;
    let mut conditions = cloud.stands_at(1, NOT_STARTED).await["conditions"].take();

    // However much newer than the gates it is.
    for condition in conditions.as_array_mut().unwrap().iter_mut().skip(1) {
        condition["lastTransitionTime"] = LONG_AGO.into();
    }
    conditions[0]["message"] = Value::from("Setup started");
    cloud.report(VERSION, json!({"conditions": conditions})).await?;
    cloud.stands_at(1, NOT_STARTED).await;
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_read_is_named_and_passes_no_gate() -> Outcome {
    let cloud = Cloud::lenient().await?;
    let operator = cloud.start_update().await?;
    cloud.roll_out_all_but(&[]).await?;
    cloud.roll_out_ovn_on_nodes().await?;
    cloud.waits_at(8).await;

    cloud.report(NODE_SET, json!({"deployedVersion": 2})).await?;
    cloud.waits_at(2).await;
    operator.logged(&["openstackdataplanenodesets", "status.deployedVersion"]).await;
    cloud.patch(PLANE, json!({"spec": {"ovn": {"enabled": false}}})).await?;
    cloud.waits_at(8).await;

    cloud.report(PLANE, json!({"containerImages": {"ksmImage": 2}})).await?;
    cloud.stands_at(1, NOT_STARTED).await;
    operator.logged(&["openstackcontrolplanes", "status.containerImages.ksmImage"]).await;

    cloud.report(NODE_SET, json!({"deployedVersion": "2.0.0"})).await?;
    cloud.roll_out(&["ksmImage"]).await?;
    assert_eq!(cloud.shows(&SETTLED).await["deployedVersion"], "2.0.0");
    Ok(())
}
