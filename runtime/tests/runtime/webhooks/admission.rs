//! What a closure sees, and what becomes of its answer.

use std::time::Duration;

use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::{Value, json};
use tracing::Level;
use watchkeep::{
    Key, Manager, RunError,
    webhook::{Operation, Webhook},
};
use watchkeep_testkit::{Check, ensure, ensure_eq, eventually};

use super::{Rig, SECRET, limit_size};
use crate::{
    kinds::{LOGIN, Login, install_logins},
    logs::Logs,
    support::{CONFIG_MAP, GADGET, Gadget, Tally, offline, settings},
};

/// The warnings and the body with which the server answers a create.
async fn post(rig: &Rig, query: &str, spec: Value) -> Check<(Vec<String>, Value)> {
    let path = format!("/apis/{}/namespaces/{}/gadgets?{query}", GADGET.0, rig.world.namespace);
    let body = rig.world.manifest(GADGET, "posted", json!({"spec": spec})).to_string();
    let request = http::Request::post(path).header("content-type", "application/json");
    let response = rig.world.plane.client()?.send(request.body(body.into_bytes().into())?).await?;
    let warnings = response.headers().get_all("warning").iter();
    let warnings =
        warnings.map(|warning| String::from_utf8_lossy(warning.as_bytes()).into()).collect();
    Ok((warnings, serde_json::from_slice(&response.collect().await?.to_bytes())?))
}

#[tokio::test]
async fn a_closure_sees_the_operation_the_old_object_the_user_and_a_dry_run() -> Check {
    let seen = Tally::new();
    let noted = seen.clone();
    let rig = Rig::new(move |manager| {
        let noted = noted.clone();
        let webhook = Webhook::validating("note", async move |gadget: Gadget, review| {
            ensure_eq!(review.user().username.as_deref(), Some("superuser"));
            let old = review.old()?.map(|old| old.spec.size);
            noted.push((review.operation(), old, gadget.spec.size, review.is_dry_run()));
            Ok(())
        });
        manager.add_webhook(webhook.on([Operation::Create, Operation::Update, Operation::Delete]));
    })
    .await?;
    let _replica = rig.replica().await?;
    rig.installation
        .run(async {
            post(&rig, "dryRun=All", json!({"size": 7})).await?;
            rig.gadget("a", 1).await?;
            rig.world.patch(GADGET, "a", json!({"spec": {"size": 2}})).await?;
            rig.world.delete(GADGET, "a").await?;
            // The operator is confined, and so are its webhooks.
            rig.home.create(GADGET, "elsewhere", json!({})).await.map(drop)
        })
        .await?;
    let (create, update, delete) = (Operation::Create, Operation::Update, Operation::Delete);
    ensure_eq!(
        seen.all(),
        [
            (create, None, 7, true),
            (create, None, 1, false),
            (update, Some(1), 2, false),
            (delete, Some(2), 2, false)
        ]
    );
    Ok(())
}

#[tokio::test]
async fn the_user_gets_each_warning_and_each_refused_field() -> Check {
    let rig = Rig::new(|manager| {
        manager.add_webhook(Webhook::validating("all", async |gadget: Gadget, review| {
            review.warn("two\nlines");
            if gadget.spec.size == 0 {
                review.refuse("spec.size", "is zero");
                review.refuse("spec.parts[0]", "is missing");
            }
            Ok(())
        }));
    })
    .await?;
    let replica = rig.replica().await?;
    rig.installation
        .run(async {
            let (warnings, status) = post(&rig, "", json!({"size": 0})).await?;
            ensure!(warnings.len() == 1 && warnings[0].contains("two lines"), "{warnings:?}");
            ensure_eq!((&status["code"], &status["reason"]), (&json!(422), &json!("Invalid")));
            let fields = status["details"]["causes"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|cause| &cause["field"]);
            ensure_eq!(Vec::from_iter(fields), ["spec.size", "spec.parts[0]"]);
            let (warnings, stored) = post(&rig, "", json!({"size": 1})).await?;
            ensure_eq!((warnings.len(), &stored["spec"]["size"]), (1, &json!(1)));
            Ok(())
        })
        .await?;
    let (metrics, path) = (replica.metrics(), ("webhook", "/validate/all"));
    ensure_eq!(
        metrics.value("controller_runtime_webhook_requests_total", &[path, ("code", "200")]),
        Some(2.0)
    );
    ensure_eq!(
        metrics.value("controller_runtime_webhook_latency_seconds_count", &[path]),
        Some(2.0)
    );
    ensure_eq!(metrics.value("controller_runtime_webhook_requests_in_flight", &[path]), Some(0.0));
    ensure_eq!(
        metrics.value("watchkeep_webhook_reviews_total", &[path, ("result", "refused")]),
        Some(1.0)
    );
    Ok(())
}

#[tokio::test]
async fn a_mutation_changes_only_what_the_closure_changed() -> Check {
    let rig = Rig::new(|manager| {
        manager.add_webhook(Webhook::mutating("parts", async |mut gadget: Gadget, _| {
            gadget.spec.parts.retain(|part| part.name != "dropped");
            gadget.spec.parts.iter_mut().for_each(|part| part.count = part.count.max(1));
            gadget
                .metadata
                .labels
                .get_or_insert_default()
                .insert("example.com/seen".into(), "yes".into());
            Ok(gadget)
        }));
    })
    .await?;
    let _replica = rig.replica().await?;
    let parts = json!([{"name": "dropped", "count": 1, "colour": "red"}, {"name": "kept", "count": 0, "colour": "blue"}]);
    let sent = json!({"spec": {"unknown": {"deep": [1]}, "parts": parts}, "extra": true});
    let stored = rig.installation.run(rig.world.create(GADGET, "a", sent)).await?;
    // The type's default for `size` is not written either.
    ensure_eq!(
        stored["spec"],
        json!({"unknown": {"deep": [1]}, "parts": [{"name": "kept", "count": 1, "colour": "blue"}]})
    );
    ensure_eq!(
        (&stored["extra"], &stored["metadata"]["labels"]),
        (&json!(true), &json!({"example.com/seen": "yes"}))
    );
    Ok(())
}

#[tokio::test]
async fn a_closure_reads_an_informer_for_which_readiness_waits() -> Check {
    let rig = Rig::new(|manager| {
        let maps = manager.informer::<ConfigMap>();
        let read = maps.clone();
        let webhook = Webhook::validating("twin", async move |gadget: Gadget, review| {
            if read.get(&Key::of(&gadget))?.is_none() {
                review.refuse("metadata.name", "has no ConfigMap");
            }
            Ok(())
        });
        manager.add_webhook(webhook.reads(&maps));
    })
    .await?;
    let (identity, rule) = (rig.installation.identity(), || {
        [watchkeep_testkit::rule(&[""], &["configmaps"], &["list", "watch"])]
    });
    identity.withdraw(&rig.world.namespace, rule()).await?;
    let replica = rig.replica().await?;
    replica.unready(&["webhooks: configmaps", "403"]).await;
    identity.grant(&rig.world.namespace, rule()).await?;
    replica.ready().await;
    identity.clear_requests()?;
    rig.installation
        .run(async {
            ensure!(rig.refusal(1).await?.contains("has no ConfigMap"));
            rig.world.create(CONFIG_MAP, "refused", json!({})).await?;
            eventually("the cache has it", async || rig.gadget("refused", 1).await).await;
            Ok(())
        })
        .await
}

fn troubled() -> Webhook {
    let webhook =
        Webhook::validating("troubled", async |gadget: Gadget, _| match gadget.spec.size {
            1 => panic!("on purpose"),
            2 => std::future::pending().await,
            3 => Err("the registry is down".into()),
            _ => Ok(()),
        });
    webhook.timeout(Duration::from_secs(5))
}

#[tokio::test]
async fn a_panic_a_missed_deadline_an_error_or_an_undecodable_object_fails_that_request_alone()
-> Check {
    let rig = Rig::new(|manager| manager.add_webhook(troubled())).await?;
    let replica = rig.replica().await?;
    rig.installation
        .run(async {
            let cases = [
                (json!(1), "panicked"),
                (json!(2), "took longer than"),
                (json!(3), "the registry is down"),
                (json!("large"), "cannot be decoded: spec.size"),
            ];
            for (at, (size, cause)) in cases.into_iter().enumerate() {
                let name = format!("fine-{at}");
                let (refusal, fine) = tokio::join!(rig.refusal(size), rig.gadget(&name, 0));
                let refusal = fine.and(refusal)?;
                ensure!(refusal.contains(cause), "{refusal}");
            }
            Ok(())
        })
        .await?;
    ensure_eq!(replica.total("controller_runtime_webhook_panics_total"), 1.0);
    ensure_eq!(
        replica.metrics().sum("watchkeep_webhook_reviews_total", &[("result", "failed")]),
        4.0
    );
    Ok(())
}

#[tokio::test]
async fn a_webhook_that_fails_open_admits_with_a_warning() -> Check {
    let rig = Rig::new(|manager| manager.add_webhook(troubled().fail_open())).await?;
    let _replica = rig.replica().await?;
    let (warnings, stored) = rig.installation.run(post(&rig, "", json!({"size": 3}))).await?;
    ensure!(
        stored["kind"] == "Gadget" && warnings[0].contains("the registry is down"),
        "{warnings:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_stored_object_that_cannot_be_decoded_can_be_repaired() -> Check {
    let world = crate::support::World::new().await?;
    world.create(GADGET, "a", json!({"spec": {"size": "large"}})).await?;
    let rig = Rig::over(&world, limit_size).await?;
    let _replica = rig.replica().await?;
    rig.installation
        .run(async {
            ensure!(world.patch(GADGET, "a", json!({"spec": {"size": 10}})).await.is_err());
            world.patch(GADGET, "a", json!({"spec": {"size": 1}})).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn an_undecodable_object_can_be_deleted_and_lose_its_finalizer_but_not_change_otherwise()
-> Check {
    let world = crate::support::World::new().await?;
    let held = json!({"metadata": {"finalizers": ["example.com/a"]}, "spec": {"size": "large"}});
    world.create(GADGET, "a", held).await?;
    let rig = Rig::over(&world, |manager| {
        limit_size(manager);
        manager.add_webhook(Webhook::mutating("same", async |gadget: Gadget, _| Ok(gadget)));
        let deletes = Webhook::validating("deletes", async |_: Gadget, _| Ok(()));
        manager.add_webhook(deletes.on([Operation::Delete]));
    })
    .await?;
    let replica = rig.replica().await?;
    rig.installation
        .run(async {
            for change in [json!({"spec": {"size": "larger"}}), json!({"extra": 1})] {
                let refusal = world.patch(GADGET, "a", change).await.unwrap_err().to_string();
                ensure!(refusal.contains("cannot be decoded"), "{refusal}");
            }
            world.touch(GADGET, "a").await?;
            world.delete(GADGET, "a").await?;
            world.patch(GADGET, "a", json!({"metadata": {"finalizers": null}})).await?;
            ensure_eq!(world.list(GADGET).await?, [] as [Value; 0]);
            Ok(())
        })
        .await?;
    let labels = [("webhook", "/validate/size"), ("result", "skipped")];
    ensure_eq!(replica.metrics().value("watchkeep_webhook_reviews_total", &labels), Some(2.0));
    Ok(())
}

#[tokio::test]
async fn no_failure_shows_a_secrets_data() -> Check {
    #[derive(Clone, serde::Deserialize, kube::Resource)]
    #[resource(inherit = Secret)]
    struct Numbers {
        metadata: kube::core::ObjectMeta,
        #[expect(dead_code, reason = "it is there to fail")]
        data: Option<std::collections::BTreeMap<String, u32>>,
    }
    let logs = Logs::capture(Level::DEBUG);
    let rig = Rig::new(|manager| {
        let by_type = Webhook::validating("by-type", async |_: Numbers, _| Ok(()));
        manager.add_webhook(by_type.on([Operation::Create]));
        let by_error = Webhook::validating("by-error", async |secret: Secret, _| {
            Err(json!(secret.data).to_string().into())
        });
        manager.add_webhook(by_error.on([Operation::Update]));
    })
    .await?;
    let _replica = rig.replica().await?;
    let (data, value) = (json!({"data": {"password": "aHVudGVyMg=="}}), "aHVudGVyMg");
    rig.installation
        .run(async {
            let undecodable =
                rig.world.create(SECRET, "a", data.clone()).await.unwrap_err().to_string();
            ensure!(
                undecodable.contains("data.password") && !undecodable.contains(value),
                "{undecodable}"
            );
            rig.world.create(SECRET, "a", json!({})).await?;
            let failed = rig.world.patch(SECRET, "a", data.clone()).await.unwrap_err().to_string();
            ensure!(failed.contains("withheld") && !failed.contains(value), "{failed}");
            Ok(())
        })
        .await?;
    ensure_eq!(logs.lines("failed to review").len(), 2);
    ensure_eq!((logs.lines(value), logs.lines("PRIVATE KEY")), (vec![], vec![]));
    Ok(())
}

#[tokio::test]
async fn no_failure_shows_the_data_of_a_kind_that_its_author_calls_confidential() -> Check {
    let rig = Rig::new(|manager| {
        manager.add_webhook(Webhook::validating("quote", async |login: Login, _| {
            Err(login.spec.password.into())
        }));
    })
    .await?;
    install_logins(&rig.world).await?;
    let _replica = rig.replica().await?;
    rig.installation
        .run(async {
            for password in [json!("hunter2"), json!(["hunter2"])] {
                let login = json!({"spec": {"password": password}});
                let failed = rig.world.create(LOGIN, "a", login).await.unwrap_err().to_string();
                ensure!(failed.contains("withheld") && !failed.contains("hunter2"), "{failed}");
            }
            Ok(())
        })
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_bad_or_repeated_name_stops_the_manager_at_its_start() {
    let wirings: [(fn(&mut Manager), _); 2] = [
        (
            |manager| manager.add_webhook(Webhook::validating("A/b", async |_: Gadget, _| Ok(()))),
            "\"A/b\"",
        ),
        (
            |manager| [limit_size; 2].iter().for_each(|add| add(manager)),
            "two have the path /validate/size",
        ),
    ];
    for (wire, problem) in wirings {
        let mut manager = offline(settings()).await;
        wire(&mut manager);
        let error = manager.run_until(std::future::pending()).await.unwrap_err();
        assert!(
            matches!(error, RunError::Setup(_)) && error.to_string().contains(problem),
            "{error}"
        );
    }
}
