use serde_json::{Value, json};
use watchkeep_testkit::{
    Answer, Fault, HttpProxy, Match, ensure, eventually, http_get, parse_yaml,
};

use super::rig::*;
use crate::harness::{Outcome, printed};

#[tokio::test]
async fn an_unusable_secret_leaves_the_agent_idle_with_a_reason_and_every_copy_in_place() -> Outcome
{
    let rig = Rig::new().await?;
    let (agent, copies) = (rig.resyncing().await?, rig.place_application().await?);
    rig.all_copied(&copies).await;
    let good = rig.kubeconfig();
    let with = |pointer: &str, value: Value| {
        let mut config: Value = serde_json::from_str(&good).unwrap();
        *config.pointer_mut(pointer).unwrap() = value;
        config.to_string()
    };
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("file");
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/usr/bin/touch", "args": [file]});
    let user = |user| with("/users/0/user", user);
    let server = rig.account.via(&rig.proxy).url();
    let cases = [
        ("users: [".to_owned(), "is malformed"),
        (String::new(), "admin-kubeconfig is missing or empty"),
        (with("/current-context", json!("other")), "has no context"),
        (user(json!({"token": "two\nlines\n"})), "token holds a line break"),
        (
            with("/clusters/0/cluster/server", json!("tcp://127.0.0.1:1")),
            "server is not an https://",
        ),
        (user(json!({"exec": exec})), "uses exec"),
        (user(json!({"auth-provider": {"name": "oidc"}})), "uses auth-provider"),
        (user(json!({"tokenFile": file})), "uses tokenFile"),
        (user(json!({"client-key": file})), "uses client-key"),
        (
            with("/clusters/0/cluster", json!({"server": server, "certificate-authority": file})),
            "uses certificate-authority",
        ),
    ];
    for (kubeconfig, reason) in cases {
        rig.set_agent_secret(Some(&kubeconfig), Some(HERE)).await?;
        agent.logged(&["idle", reason]).await;
    }
    rig.set_agent_secret(Some(&good), Some("\"managed1\"")).await?;
    agent.logged(&["idle", "not a valid object name"]).await;
    rig.remove(APP, "a").await?;
    rig.stay(&copies).await;
    assert!(!file.exists());

    let token_as_block = user(json!({"token": format!("{}\n", rig.account.token())}));
    let yaml = serde_saphyr::to_string(&serde_json::from_str::<Value>(&token_as_block)?)?;
    let as_stored = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    rig.set_agent_secret(Some(&as_stored), Some("\u{feff}managed1\r\n")).await?;
    rig.gone(&copies).await;
    rig.place(MC_MAP, "w").await?;
    rig.copied(MC_MAP, "w").await;
    rig.next_beat().await;
    Ok(())
}

/// Lets the admin cluster store wrappers of any shape. The next test's CRDs undo it.
async fn loosen_schemas(rig: &Rig) -> Outcome {
    let loosen = |mut crd: Value| {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        crd.to_string()
    };
    let mut crds = parse_yaml(&printed(&["crds", AGENT])?)?;
    crds.retain(|crd| WRAPPERS.iter().any(|kind| crd["spec"]["names"]["kind"] == kind.1));
    let yaml = Vec::from_iter(crds.into_iter().map(loosen)).join("\n---\n");
    Ok(rig.admin.install_crds(yaml.as_str()).await?)
}

/// A changed schema takes a moment to be enforced.
async fn spoil(rig: &Rig, kind: watchkeep_testkit::Kind<'_>, name: &str, spec: Value) {
    let patch = json!({"spec": spec});
    let edit = async || Ok(rig.edit(kind, name, patch.clone()).await?);
    eventually("the server takes it", edit).await;
}

#[tokio::test]
async fn an_unreadable_source_fails_alone_and_leads_to_no_delete() -> Outcome {
    let rig = Rig::new().await?;
    loosen_schemas(&rig).await?;
    let (agent, copies) = (rig.resyncing().await?, rig.place_application().await?);
    rig.place(MC_MAP, "w").await?;
    let copies = [&copies[..], &[(MC_MAP, "w"), (PROJECT, "p")]].concat();
    rig.all_copied(&copies).await;
    spoil(&rig, MC_MAP, "w", json!({"placement": {"clusters": "all"}})).await;
    spoil(&rig, APP, "a", json!({"template": {"spec": {"components": 7}}})).await;
    spoil(&rig, PROJECT, "p", json!({"template": {"namespaces": 7}})).await;
    agent.logged(&["cannot decode", "spec.placement.clusters"]).await;

    rig.admin.create(&secret(&rig.key(SECRET, "t"), "one")).await?;
    rig.admin.create(&app(&rig.key(APP, "b"), &["t"], &[])).await?;
    rig.place(MC_MAP, "sound").await?;
    rig.all_copied(&[(SECRET, "t"), (APP, "b"), (MC_MAP, "sound")]).await;
    rig.stay(&copies).await;

    // The unreadable project may be the one that names the namespace.
    drop(agent);
    rig.bind(&rig.namespace, false).await?;
    let agent = rig.resyncing().await?;
    agent.logged(&[&rig.namespace, "forbidden"]).await;
    rig.stay(&copies).await;

    rig.bind(&rig.namespace, true).await?;
    rig.remove(APP, "a").await?;
    rig.gone(&copies[..3]).await;
    Ok(())
}

/// Has the local server refuse to create this Secret, with a 422 that quotes `value`.
///
/// Returns the admission webhook: a proxy that answers every request itself.
async fn refuse_locally(rig: &Rig, name: &str, value: &str) -> Outcome<HttpProxy> {
    let plane = &rig.local.plane;
    let status = json!({"code": 422, "reason": "Invalid", "message": value, "details": {"causes": [{"message": value}]}});
    // Unlike v1, v1beta1 takes an answer that does not repeat the request's UID.
    let review = json!({"apiVersion": "admission.k8s.io/v1beta1", "kind": "AdmissionReview",
        "response": {"allowed": false, "status": status}});
    let webhook = HttpProxy::start(plane).await?;
    webhook
        .add(Match::any(), Fault::Answer(Answer::raw(200, "application/json", review.to_string())));

    let access = plane.access().via(&webhook);
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": rig.namespace},
        "webhooks": [{
            "name": "refuse.example.com",
            "clientConfig": {"url": access.url(), "caBundle": bytes(access.ca_pem())},
            "admissionReviewVersions": ["v1beta1"],
            "sideEffects": "None",
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": rig.namespace}},
            "matchConditions": [{"name": "named", "expression": format!("object.metadata.name == '{name}'")}],
        }],
    });
    plane.create(&configuration).await?;
    let key = rig.key(SECRET, name);
    eventually("the webhook is in force", async || {
        plane.delete(SECRET, &key).await?;
        let refusal = plane.create(&secret(&key, value)).await.err().ok_or("it was accepted")?;
        ensure!(refusal.code() == Some(422) && refusal.to_string().contains(value), "{refusal}");
        Ok(())
    })
    .await;
    Ok(webhook)
}

#[tokio::test]
async fn a_refused_object_fails_alone_and_no_secret_is_ever_shown() -> Outcome {
    const VALUE: &str = "hunter2-hunter2-hunter2!";
    let rig = Rig::new().await?;
    loosen_schemas(&rig).await?;
    let refused = secret(&rig.key(SECRET, "refused"), VALUE);
    let _webhook = refuse_locally(&rig, "refused", VALUE).await?;

    let mut sound = secret(&rig.key(SECRET, "s"), VALUE);
    sound["metadata"]["annotations"] = json!({"last-applied": VALUE});
    let wrapped = wrapper(MC_SECRET, &rig.key(MC_SECRET, "w"), VALUE);
    let app = app(&rig.key(APP, "a"), &["refused", "s"], &[]);
    rig.admin.create_all([refused, sound, wrapped, app]).await?;
    let agent = rig.launch().env("RUST_LOG", "trace").start().await?;
    rig.all_copied(&[(SECRET, "s"), (MC_SECRET, "w"), (APP, "a")]).await;
    agent.logged(&["/refused", "sync failed", "withheld"]).await;
    spoil(&rig, MC_SECRET, "w", json!({"placement": VALUE})).await;
    agent.logged(&["sync failed", "cannot decode"]).await;

    let mut shown = String::new();
    for (address, path) in [
        (agent.metrics, "/metrics"),
        (agent.probes, "/readyz"),
        (agent.debug, "/debug/queues"),
        (agent.debug, "/debug/informers"),
    ] {
        shown += &http_get(address, path).await?.body;
    }
    let token = rig.account.token();
    rig.set_agent_secret(Some(&format!("users: {token}")), Some(HERE)).await?;
    agent.logged(&["idle", "malformed"]).await;
    for plane in [&rig.admin, &rig.local.plane] {
        shown += &json!(plane.list(("v1", "Event"), None).await?).to_string();
    }
    shown += &agent.process.output();
    assert!(shown.contains("TRACE"));
    let encoded =
        [VALUE, &rig.kubeconfig()].map(|text| bytes(text).as_str().unwrap()[..32].to_owned());
    for hidden in [VALUE, &token, "certificate-authority-data", &encoded[0], &encoded[1]] {
        assert_eq!(shown.lines().find(|line| line.contains(hidden)), None);
    }
    Ok(())
}
