use std::{fs, os::unix::fs::symlink, time::Duration};

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};
use watchkeep_testkit::{
    Answer, Fault, HttpProxy, Kind, Match, Scope, Signal, ensure, ensure_eq, eventually, rule,
};

use crate::{
    harness::{Launch, Operator, Outcome, Stage, expire_watches},
    watcher::fixtures::has,
};

pub const OPERATOR: Kind = ("config.openshift.io/v1", "ClusterOperator");
pub const NAME: &str = "machine-approver";
const LONG_AGO: &str = "2020-01-01T00:00:00Z";
const QUIET: Duration = Duration::from_secs(1);
const REFUSED: &str = "watchkeep_cluster_operator_version_refused";
/// Each with a word of the reason for refusing it.
const MISTYPED: [(&str, &str); 6] = [
    ("\"4.8.0\"", "quote"),
    ("RELEASE_VERSION=4.8.0", "without a name"),
    ("4.8.0 # pinned", "comment"),
    ("${VERSION}", "placeholder"),
    ("4.8 .0", "white space"),
    ("4.8.0\u{200b}", "U+200B"),
];

pub async fn stage() -> Outcome<Stage> {
    Stage::new("cluster-operator", &[OPERATOR]).await
}

pub fn at(stage: &Stage, version: &str) -> Launch {
    stage.launch().env("RELEASE_VERSION", version)
}

fn bare(name: &str) -> Value {
    json!({"apiVersion": OPERATOR.0, "kind": OPERATOR.1, "metadata": {"name": name}, "spec": {}})
}

pub fn status_rule() -> PolicyRule {
    let rule = rule(&["config.openshift.io"], &["clusteroperators/status"], &["update"]);
    PolicyRule { resource_names: Some(vec![NAME.into()]), ..rule }
}

fn conditions(status: &mut Value) -> impl Iterator<Item = &mut Value> {
    status["conditions"].as_array_mut().into_iter().flatten()
}

/// What the Go original wrote, at another version and with every transition long ago.
fn original_status(version: &str) -> Value {
    let recorded = include_str!("../vectors/cluster-operator.json").replace("4.7.0", version);
    let mut status = serde_json::from_str::<Value>(&recorded).unwrap()["status"].take();
    status.as_object_mut().unwrap().remove("extension");
    conditions(&mut status).for_each(|condition| condition["lastTransitionTime"] = json!(LONG_AGO));
    status
}

/// Waits for the original's status, whatever its times, and returns the object.
pub async fn converged(stage: &Stage, version: &str) -> Value {
    eventually("the status is the original's", async || {
        let object = stage.plane.get(OPERATOR, NAME).await?.ok_or("absent")?;
        let mut status = object["status"].clone();
        conditions(&mut status)
            .for_each(|condition| condition["lastTransitionTime"] = json!(LONG_AGO));
        ensure_eq!(status, original_status(version));
        Ok(object)
    })
    .await
}

/// A controller that is idle on an object that the original left.
async fn running() -> Outcome<(Operator, Stage)> {
    let stage = stage().await?;
    stage.plane.create(&bare(NAME)).await?;
    edit_status(&stage, |_| {}).await?;
    let operator = at(&stage, "4.7.0").start().await?;
    operator.idle_after(0.0).await;
    Ok((operator, stage))
}

async fn edit_status(stage: &Stage, edit: impl FnOnce(&mut Value)) -> Outcome {
    let mut status = original_status("4.7.0");
    edit(&mut status);
    stage.plane.patch_status(OPERATOR, NAME, &json!({"status": status})).await?;
    Ok(())
}

pub async fn damage(stage: &Stage) -> Outcome {
    edit_status(stage, |status| status["conditions"][0]["status"] = json!("False")).await
}

async fn annotate(stage: &Stage) -> Outcome {
    let patch = json!({"metadata": {"annotations": {"poke": fastrand::u64(..).to_string()}}});
    stage.plane.patch(OPERATOR, NAME, &patch).await?;
    Ok(())
}

#[tokio::test]
async fn a_missing_object_is_created_as_the_original_writes_it() -> Outcome {
    let stage = stage().await?;
    let _operator = at(&stage, "4.7.0").start().await?;
    let object = converged(&stage, "4.7.0").await;
    assert_eq!(object["spec"], json!({}));
    let time = object["status"]["conditions"][0]["lastTransitionTime"].as_str().unwrap();
    assert!(time.len() == LONG_AGO.len() && time.ends_with('Z') && time > LONG_AGO, "{time}");
    let writes = stage.identity.writes().await?;
    assert_eq!(Vec::from_iter(writes.iter().map(|write| &*write.verb)), ["create", "update"]);
    assert!(writes[0].user_agent.starts_with("watchkeep/"), "{}", writes[0].user_agent);
    Ok(())
}

#[tokio::test]
async fn an_unset_or_empty_version_is_unknown_and_logged_once() -> Outcome {
    let stage = stage().await?;
    for launch in [stage.launch(), at(&stage, "")] {
        stage.plane.purge(OPERATOR).await?;
        let operator = launch.start().await?;
        converged(&stage, "unknown").await;
        operator.idle_after(1.0).await;
        assert_eq!(operator.log_lines(&["RELEASE_VERSION"]), 1);
    }
    Ok(())
}

#[tokio::test]
async fn an_existing_object_keeps_its_uid_and_metadata() -> Outcome {
    let stage = stage().await?;
    let mut object = bare(NAME);
    object["metadata"] = json!({"name": NAME, "labels": {"a": "1"}, "annotations": {"b": "2"}});
    let created = stage.plane.create(&object).await?;
    let _operator = at(&stage, "4.7.0").start().await?;
    let filled = converged(&stage, "4.7.0").await;
    for field in ["uid", "labels", "annotations"] {
        assert_eq!(filled["metadata"][field], created["metadata"][field]);
    }
    Ok(())
}

#[tokio::test]
async fn a_deleted_object_comes_back() -> Outcome {
    let (_operator, stage) = running().await?;
    let first = converged(&stage, "4.7.0").await;
    stage.plane.delete(OPERATOR, NAME).await?;
    assert_ne!(converged(&stage, "4.7.0").await["metadata"]["uid"], first["metadata"]["uid"]);
    Ok(())
}

#[tokio::test]
async fn a_flipped_condition_is_repaired_with_one_write_and_only_its_time_moves() -> Outcome {
    let (operator, stage) = running().await?;
    let syncs = operator.syncs().await?;
    damage(&stage).await?;
    let mut object = converged(&stage, "4.7.0").await;
    let moved = conditions(&mut object["status"]).map(|c| c["lastTransitionTime"] != LONG_AGO);
    assert_eq!(Vec::from_iter(moved), [true, false, false, false]);
    operator.idle_after(syncs + 1.0).await;
    assert_eq!(stage.identity.writes().await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_changed_reason_and_message_are_repaired_without_moving_the_time() -> Outcome {
    let (_operator, stage) = running().await?;
    edit_status(&stage, |status| {
        status["conditions"][1]["reason"] = json!("Other");
        status["conditions"][1]["message"] = json!("by hand");
    })
    .await?;
    assert_eq!(converged(&stage, "4.7.0").await["status"], original_status("4.7.0"));
    Ok(())
}

#[tokio::test]
async fn a_foreign_condition_and_the_extension_survive_a_repair() -> Outcome {
    let (_operator, stage) = running().await?;
    let custom = json!({"type": "Custom", "status": "Unknown", "lastTransitionTime": LONG_AGO});
    edit_status(&stage, |status| {
        status["conditions"][0]["status"] = json!("False");
        status["conditions"].as_array_mut().unwrap().insert(1, custom.clone());
        status["extension"] = json!({"a": 1});
    })
    .await?;
    let status = eventually("Available is repaired", async || {
        let status = stage.plane.get(OPERATOR, NAME).await?.ok_or("absent")?["status"].take();
        ensure_eq!(status["conditions"][0]["status"], "True");
        Ok(status)
    })
    .await;
    assert_eq!((&status["conditions"][1], &status["extension"]), (&custom, &json!({"a": 1})));
    Ok(())
}

#[tokio::test]
async fn versions_and_related_objects_are_replaced_whole() -> Outcome {
    let (_operator, stage) = running().await?;
    edit_status(&stage, |status| {
        status["versions"].as_array_mut().unwrap().push(json!({"name": "x", "version": "1"}));
        status["relatedObjects"][0]["namespace"] = json!("stray");
        let pods = json!({"group": "", "resource": "pods", "name": "p"});
        status["relatedObjects"].as_array_mut().unwrap().push(pods);
    })
    .await?;
    assert_eq!(converged(&stage, "4.7.0").await["status"], original_status("4.7.0"));
    Ok(())
}

#[tokio::test]
async fn a_restart_at_a_new_version_moves_no_time() -> Outcome {
    let (operator, stage) = running().await?;
    operator.stop().await?;
    let _operator = at(&stage, "4.8.0").start().await?;
    assert_eq!(converged(&stage, "4.8.0").await["status"], original_status("4.8.0"));
    Ok(())
}

#[tokio::test]
async fn a_converged_controller_sends_no_write() -> Outcome {
    let (operator, stage) = running().await?;
    assert_eq!(operator.syncs().await?, 1.0, "the triggers pending at the start make one sync");
    annotate(&stage).await?;
    operator.idle_after(1.0).await;
    stage.assert_no_writes_for(QUIET).await;
    assert!(stage.identity.writes().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn other_cluster_operators_are_left_alone() -> Outcome {
    let (operator, stage) = running().await?;
    stage.plane.create(&bare("other")).await?;
    let label = json!({"metadata": {"labels": {"a": "1"}}});
    stage.plane.patch(OPERATOR, "other", &label).await?;
    stage.assert_no_writes_for(QUIET).await;
    assert_eq!(stage.plane.get(OPERATOR, "other").await?.unwrap()["status"], Value::Null);
    stage.plane.delete(OPERATOR, "other").await?;

    // Events come in order, so once this one has been served the others would have been too.
    annotate(&stage).await?;
    operator.idle_after(1.0).await;
    assert_eq!(operator.syncs().await?, 2.0);
    assert!(stage.identity.writes().await?.is_empty());
    Ok(())
}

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
async fn the_version_follows_its_file_also_through_a_swapped_symlink() -> Outcome {
    let (stage, folder) = (stage().await?, tempfile::tempdir()?);
    let path = |name: &str| folder.path().join(name);
    fs::write(path("first"), "\u{feff}4.8.0\r\n")?;
    symlink("first", path("version"))?;
    let launch = at(&stage, "ignored").env("WATCHKEEP_RELEASE_VERSION_FILE", path("version"));
    let operator = launch.start().await?;
    converged(&stage, "4.8.0").await;

    fs::write(path("first"), "4.9.0")?;
    converged(&stage, "4.9.0").await;

    fs::write(path("first"), "two\nlines")?;
    operator.logged(&["WARN", "several lines", "version"]).await;
    converged(&stage, "4.9.0").await;

    fs::write(path("second"), "5.0.0")?;
    symlink("second", path("next"))?;
    fs::rename(path("next"), path("version"))?;
    converged(&stage, "5.0.0").await;
    Ok(())
}

#[tokio::test]
async fn the_variable_is_trimmed_and_what_cannot_be_a_version_changes_nothing() -> Outcome {
    let stage = stage().await?;
    let operator = at(&stage, " 4.7.0\r\n").start().await?;
    let before = converged(&stage, "4.7.0").await;
    operator.gauge_reads(REFUSED, &[], 0.0).await;
    operator.stop().await?;
    for (typed, cause) in MISTYPED {
        at(&stage, typed).refuses_to_start(&["RELEASE_VERSION: ", cause]).await?;
    }
    assert_eq!(stage.plane.get(OPERATOR, NAME).await?, Some(before));
    Ok(())
}

#[tokio::test]
async fn a_mistyped_file_stops_a_start_and_a_running_process_keeps_its_version() -> Outcome {
    let (stage, file) = (stage().await?, tempfile::NamedTempFile::new()?);
    let launch = || stage.launch().env("WATCHKEEP_RELEASE_VERSION_FILE", file.path());
    let path = file.path().to_string_lossy();
    fs::write(&file, "4.7.0")?;
    let operator = launch().start().await?;
    let before = converged(&stage, "4.7.0").await;
    for (typed, cause) in MISTYPED {
        fs::write(&file, typed)?;
        operator.logged(&["WARN", &path, cause]).await;
        operator.gauge_reads(REFUSED, &[], 1.0).await;
        launch().refuses_to_start(&[&path, cause]).await?;
    }
    assert_eq!(stage.plane.get(OPERATOR, NAME).await?, Some(before));

    fs::write(&file, "4.8.0\n")?;
    converged(&stage, "4.8.0").await;
    operator.gauge_reads(REFUSED, &[], 0.0).await;
    Ok(())
}

#[tokio::test]
async fn the_later_list_of_related_objects_can_be_given_and_is_then_left_as_it_is() -> Outcome {
    let stage = stage().await?;
    let (rbac, home) = ("rbac.authorization.k8s.io", "openshift-cluster-machine-approver");
    let (role, managed) =
        ("system:openshift:controller:machine-approver", "openshift-config-managed");
    let related = json!([
        {"group": "", "resource": "namespaces", "name": home},
        {"group": "certificates.k8s.io", "resource": "certificatesigningrequests", "name": ""},
        {"group": rbac, "resource": "clusterroles", "name": role},
        {"group": rbac, "resource": "clusterroles", "name": format!("{role}-capi")},
        {"group": rbac, "resource": "clusterrolebindings", "name": role},
        {"group": rbac, "resource": "clusterrolebindings", "name": format!("{role}-capi")},
        {"group": rbac, "resource": "roles", "namespace": managed, "name": NAME},
        {"group": rbac, "resource": "rolebindings", "namespace": managed, "name": NAME},
        {"group": rbac, "resource": "roles", "namespace": home, "name": ""},
        {"group": rbac, "resource": "rolebindings", "namespace": home, "name": ""},
    ]);
    stage.plane.create(&bare(NAME)).await?;
    edit_status(&stage, |status| status["relatedObjects"] = related.clone()).await?;

    let variable = "WATCHKEEP_CLUSTER_OPERATOR_RELATED_OBJECTS";
    let manual = include_str!("../../docs/controllers/cluster-operator.md");
    let example = manual.split("```").find(|block| block.contains(variable)).unwrap();
    let example = watchkeep_testkit::parse_yaml(example.trim_start_matches("yaml"))?.remove(0);
    let operator = at(&stage, "4.7.0").env(variable, example[0]["value"].as_str().unwrap());
    let operator = operator.start().await?;
    operator.idle_after(0.0).await;
    assert_eq!(stage.identity.writes().await?, []);

    edit_status(&stage, |_| {}).await?;
    has(&stage.plane, OPERATOR, NAME, "/status/relatedObjects", related).await;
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
    let refuse = || Fault::Answer(watchkeep_testkit::Answer::status_saying(500, "no luck"));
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

#[tokio::test]
async fn another_operator_can_report_under_its_own_name() -> Outcome {
    let stage = stage().await?;
    let flags = [
        "--cluster-operator-name=dns",
        "--cluster-operator-namespace=openshift-dns",
        "--cluster-operator-title=DNS \"core\"",
    ];
    let identity = stage.plane.identity([]).await?;
    stage.grant_roles(&identity, &flags).await?;
    let _operator = at(&stage, "1.0").access(identity.access()).args(flags).start().await?;
    eventually("dns has its status", async || {
        let status = stage.plane.get(OPERATOR, "dns").await?.ok_or("absent")?["status"].take();
        ensure_eq!(status["conditions"][0]["message"], "DNS \"core\" is available at 1.0");
        let related = json!([{"group": "", "resource": "namespaces", "name": "openshift-dns"}]);
        ensure_eq!(status["relatedObjects"], related);
        Ok(())
    })
    .await;
    assert_eq!(stage.plane.get(OPERATOR, NAME).await?, None);
    Ok(())
}
