use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    copy::{self, Action},
    heartbeat::{self, Fact, Facts},
    report,
    view::{self, View},
};
use crate::multicluster_agent::{
    item::{Item, Kind},
    resources::{APP_CONFIGS, MANAGED, MANAGED_CLUSTER},
    wrapper::{AppConfig, Project, Wrapper},
};

const HERE: &str = "east";
const NONE: Value = Value::Null;

fn read<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

/// `base` with the fields of `patch` laid over it, at every depth.
fn with(base: &Value, patch: Value) -> Value {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            let mut merged = base.clone();
            for (key, value) in patch {
                merged.insert(key.clone(), with(base.get(&key).unwrap_or(&NONE), value));
            }
            merged.retain(|_, value| !value.is_null());
            merged.into()
        }
        (_, patch) => patch,
    }
}

fn shown<K: Serialize>(action: Action<K>) -> (&'static str, Value) {
    match action {
        Action::Nothing => ("nothing", NONE),
        Action::Delete => ("delete", NONE),
        Action::Occupied(_) => ("occupied", NONE),
        Action::Create(new) => ("create", json!(new)),
        Action::Update(new) => ("update", json!(new)),
        Action::Recreate(new) => ("recreate", json!(new)),
    }
}

fn placed(cluster: &str) -> Value {
    json!({"metadata": {"name": "a", "namespace": "n"},
        "spec": {"placement": {"clusters": [{"name": cluster}]}, "template": {"x": 1}}})
}

fn terminating(object: &Value) -> Value {
    with(object, json!({"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}}))
}

#[test]
fn a_wrapper_is_copied_while_placed_and_deleted_only_if_ours() {
    let private = json!({"metadata": {"uid": "1", "finalizers": ["f"], "annotations": {"a": "1"}},
        "spec": {"secrets": ["s"]}, "status": {"clusters": []}});
    let source =
        with(&with(&placed(HERE), private.clone()), json!({"metadata": {"labels": {"k": "v"}}}));
    let copy = with(&placed(HERE), json!({"metadata": {"labels": {"k": "v", MANAGED: "true"}}}));
    let adorned = with(&copy, private);
    let drifted = with(
        &adorned,
        json!({"metadata": {"labels": {"more": "1"}}, "spec": {"template": {"y": 2}}}),
    );
    let no_spec = with(&source, json!({"spec": null}));
    let cases = [
        (&source, &NONE, "create", &copy),
        (&terminating(&source), &NONE, "create", &copy),
        (&source, &copy, "nothing", &NONE),
        (&source, &adorned, "nothing", &NONE),
        (&source, &drifted, "update", &adorned),
        (&source, &placed("west"), "update", &copy),
        (&source, &terminating(&drifted), "nothing", &NONE),
        (&NONE, &copy, "delete", &NONE),
        (&placed("East"), &copy, "delete", &NONE),
        (&no_spec, &copy, "delete", &NONE),
        (&placed("west"), &NONE, "nothing", &NONE),
        (&NONE, &placed(HERE), "nothing", &NONE),
        (&NONE, &terminating(&copy), "nothing", &NONE),
    ];
    for (case, (source, local, verb, written)) in cases.into_iter().enumerate() {
        let [source, local] = [source, local].map(read::<Option<Wrapper<AppConfig>>>);
        let action = copy::wrapper(HERE, source.as_ref(), local.as_ref());
        assert_eq!(shown(action), (verb, written.clone()), "case {case}");
    }
}

#[test]
fn a_project_takes_exactly_its_sources_labels_and_annotations() {
    let old = json!({"metadata": {"labels": {"k": "v"}, "annotations": {"old": "1"}}});
    let source = with(&placed(HERE), json!({"metadata": {"annotations": {"new": "1"}}}));
    let action =
        copy::wrapper::<Project>(HERE, Some(&read(&source)), Some(&read(&with(&source, old))));
    let wanted = with(&source, json!({"metadata": {"labels": {MANAGED: "true"}}}));
    assert_eq!(shown(action), ("update", wanted));
}

#[test]
fn a_secret_follows_its_source_and_its_users() {
    let source = json!({"apiVersion": "v1", "kind": "Secret", "type": "Opaque", "data": {"k": "MQ=="},
        "metadata": {"name": "s", "namespace": "n", "labels": {"k": "v"}, "annotations": {"a": "1"}}});
    let used_by = |object: &Value, first: &str, all: &str| {
        let labels = json!({MANAGED: "true", MANAGED_CLUSTER: HERE, APP_CONFIGS: first});
        with(object, json!({"metadata": {"labels": labels, "annotations": {APP_CONFIGS: all}}}))
    };
    let copy = used_by(&source, "a", "a");
    let labelled = with(&copy, json!({"metadata": {"labels": {"mine": "1"}}}));
    let drifted =
        json!({"metadata": {"labels": {"k": "x"}, "annotations": {"b": "2"}}, "data": {"j": ""}});
    let (frozen, retyped) = (json!({"immutable": true}), json!({"type": "other"}));
    let (frozen_source, frozen_copy) = (with(&source, frozen.clone()), with(&copy, frozen));
    let long = "a".repeat(64);
    let cases: [(&[&str], _, _, _, _); 18] = [
        (&["a"], &source, &NONE, "create", &copy),
        (&["b", "a"], &source, &copy, "update", &used_by(&source, "a", "a,b")),
        (&[&long, "b"], &source, &NONE, "create", &used_by(&source, "b", &format!("{long},b"))),
        (&[&long], &source, &NONE, "create", &used_by(&source, "", &long)),
        (&["a"], &source, &labelled, "nothing", &NONE),
        (&["a"], &source, &with(&labelled, drifted), "update", &labelled),
        (&["a"], &source, &terminating(&source), "nothing", &NONE),
        (&["a"], &source, &with(&copy, retyped.clone()), "recreate", &copy),
        (&["a"], &source, &with(&source, retyped), "occupied", &NONE),
        (&["a"], &source, &source, "update", &copy),
        (&["a"], &source, &frozen_copy, "recreate", &copy),
        (
            &["a"],
            &frozen_source,
            &with(&frozen_copy, json!({"data": null})),
            "recreate",
            &frozen_copy,
        ),
        (&["b"], &frozen_source, &frozen_copy, "update", &used_by(&frozen_source, "b", "b")),
        (&["b"], &NONE, &copy, "update", &used_by(&source, "b", "b")),
        (&["a"], &NONE, &source, "nothing", &NONE),
        (&["a"], &NONE, &NONE, "nothing", &NONE),
        (&[], &source, &used_by(&source, "", ""), "delete", &NONE),
        (&[], &source, &source, "nothing", &NONE),
    ];
    for (case, (users, source, local, verb, written)) in cases.into_iter().enumerate() {
        let users = BTreeSet::from_iter(users.iter().map(|&user| user.to_owned()));
        let [source, local] = [source, local].map(read::<Option<Secret>>);
        let action = copy::dependency(HERE, &users, source.as_ref(), local.as_ref());
        assert_eq!(shown(action), (verb, written.clone()), "case {case}");
    }
}

#[test]
fn users_are_the_placed_app_configs_that_name_an_object_of_that_kind() {
    let components = json!([{}, {"componentName": ""}, {"componentName": "c"}]);
    let spec = json!({"secrets": ["s"], "template": {"spec": {"components": components}}});
    let apps = [("a", HERE), ("b", "west")].map(|(name, cluster)| {
        Arc::new(read(&with(&placed(cluster), json!({"metadata": {"name": name}, "spec": spec}))))
    });
    let users = |kind, key: &str| copy::users(&apps, &Item { kind, key: key.into() }, HERE);
    assert_eq!(Vec::from_iter(users(Kind::Secret, "n/s")), ["a"]);
    assert_eq!(Vec::from_iter(users(Kind::Component, "n/c")), ["a"]);
    assert!(users(Kind::Secret, "n/c").is_empty());
    assert_eq!(apps[0].dependencies().count(), 2);
}

#[test]
fn an_app_config_whose_components_are_malformed_is_unreadable_rather_than_empty() {
    let app = with(&placed(HERE), json!({"spec": {"template": {"spec": {"components": "c"}}}}));
    assert!(serde_json::from_value::<Wrapper<AppConfig>>(app).is_err());
}

#[test]
fn only_a_403_that_the_projects_explain_is_a_withdrawal() {
    let projects = [(HERE, "ours"), ("west", "theirs")].map(|(cluster, name)| {
        let template = json!({"namespaces": [{}, {"metadata": {"name": name}}]});
        Arc::new(read(&with(&placed(cluster), json!({"spec": {"template": template}}))))
    });
    let granted = view::granted(&projects, HERE);
    for (code, namespace, granted, expected) in [
        (Some(403), "theirs", Some(&granted), View::Withdrawn),
        (Some(403), "ours", Some(&granted), View::Unknown),
        (Some(403), "theirs", None, View::Unknown),
        (Some(401), "theirs", Some(&granted), View::Unknown),
        (Some(404), "theirs", Some(&granted), View::Unknown),
        (Some(500), "theirs", Some(&granted), View::Unknown),
        (None, "theirs", Some(&granted), View::Unknown),
    ] {
        assert_eq!(view::after_failure(code, namespace, granted), expected, "{code:?} {namespace}");
    }
}

#[test]
fn a_report_replaces_our_entry_and_the_condition_of_its_type() {
    let entry = |name, state, message| json!({"name": name, "state": state, "message": message, "lastUpdateTime": "noon"});
    let condition = |type_, message| json!({"type": type_, "status": "True", "message": message, "lastTransitionTime": "noon"});
    let copy = |entry: Value| {
        let patch =
            json!({"metadata": {"labels": {MANAGED: "true"}}, "status": {"clusters": [entry]}});
        with(&placed(HERE), patch)
    };
    let status = |copy: &Value, source: &Value| {
        json!(report::status::<Project>(HERE, &read(copy), &read(source)))
    };
    let (theirs, old) = (entry("west", "Failed", "no"), condition("DeployComplete", "old"));
    let before =
        json!({"clusters": [entry(HERE, "Succeeded", "old"), theirs], "conditions": [old]});
    let source = with(&placed(HERE), json!({"status": before}));
    for (state, conditions) in [
        ("Succeeded", json!([condition("DeployComplete", "new")])),
        ("Failed", json!([old, condition("DeployFailed", "new")])),
        ("Pending", json!([old, condition("DeployPending", "new")])),
    ] {
        let ours = entry(HERE, state, "new");
        let after = json!({"clusters": [ours, theirs], "conditions": conditions});
        assert_eq!(status(&copy(ours), &source), after);
    }
    let news = copy(entry(HERE, "Failed", "new"));
    for (copy, source) in [
        (
            &copy(with(&entry(HERE, "Succeeded", "old"), json!({"lastUpdateTime": "later"}))),
            &source,
        ),
        (&copy(theirs.clone()), &source),
        (&terminating(&news), &source),
        (&with(&news, json!({"metadata": {"labels": null}})), &source),
        (&news, &placed("west")),
    ] {
        assert_eq!(status(copy, source), NONE, "{copy}");
    }
}

#[test]
fn a_heartbeat_sets_removes_or_keeps_each_field() {
    let beat = |before: &Value, fact: Fact| {
        let facts = Facts {
            api_host: fact.clone(),
            prometheus_host: fact.clone(),
            thanos_host: fact.clone(),
            kubernetes_version: fact.clone(),
            verrazzano_version: fact,
        };
        let mut status = read(before);
        heartbeat::beat(&mut status, "2020-01-01T00:00:01.9Z".parse().unwrap(), facts);
        json!(status)
    };
    let bare = json!({"state": "", "lastAgentConnectTime": "2020-01-01T00:00:01Z"});
    let full = json!({"state": "Active", "apiUrl": "https://x", "prometheusHost": "x",
        "thanosQueryStore": "x", "kubernetes": {"version": "x"}, "verrazzano": {"version": "x"}});
    let full = with(&bare, full);
    assert_eq!(beat(&json!({}), Fact::Absent), bare);
    assert_eq!(beat(&json!({"state": "Active"}), Fact::Is("x".into())), full);
    assert_eq!(beat(&full, Fact::Unknown), full);
    let emptied =
        json!({"state": "Active", "prometheusHost": "x", "kubernetes": {}, "verrazzano": {}});
    assert_eq!(beat(&full, Fact::Absent), with(&bare, emptied));
}

#[test]
fn an_ingress_counts_only_with_a_host_in_its_first_rule() {
    for (rules, expected) in [
        (json!([{"host": "a"}, {"host": "b"}]), Fact::Is("a".into())),
        (json!([{}, {"host": "b"}]), Fact::Absent),
        (json!([]), Fact::Absent),
        (NONE, Fact::Absent),
    ] {
        assert_eq!(heartbeat::host(Some(read(&json!({"spec": {"rules": rules}})))), expected);
    }
}
