//! An operator whose habits could be taken for bugs, and the settings that tell the sweep of them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, PersistentVolumeClaim, ResourceQuota},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{CustomResource, CustomResourceExt, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json};
use watchkeep::{
    CleanUp, Controller, Manager, Next, ObjectCx, Query, Result,
    manifests::{Rule, Verb},
    webhook::{Review, Webhook},
};
use watchkeep_testkit::{ChangeSweep, Check, Property};

use super::{failure, full_sweep_seed, sized, sweep};
use crate::support::{POOL, deployment};

/// Cluster-scoped, with a phase in place of conditions.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "sweep.example.com", version = "v1", kind = "Vault", status = "VaultStatus")]
struct VaultSpec {
    size: u8,
    /// Turns a bug on.
    bug: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
struct VaultStatus {
    phase: String,
    since: Option<String>,
}

const HOME: &str = "default";

async fn validate(vault: Vault, review: Review<Vault>) -> Result<()> {
    assert_ne!(vault.spec.bug.as_deref(), Some("panic"));
    if vault.spec.size == 0 {
        review.refuse("spec.size", "must be positive");
    }
    Ok(())
}

async fn sync(vault: &Vault, cx: &ObjectCx<Vault>) -> Result<Next> {
    let children = cx.children_of(vault);
    let metadata = json!({"namespace": HOME, "name": "vault"});
    // The claim outlives the Vault, and keeps its first size.
    let requests = json!({"storage": format!("{}Gi", vault.spec.size)});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": requests}});
    let claim: PersistentVolumeClaim = from_value(json!({"metadata": metadata, "spec": claim}))?;
    if cx.get::<PersistentVolumeClaim>(&watchkeep::Key::of(&claim)).await?.is_none() {
        cx.create(&claim).await?;
    }
    // Nothing watches the key, so only the timer brings it back.
    let keys = cx.list::<ConfigMap>(&Query::all().namespace(HOME).labels("vault".parse()?)).await?;
    match keys.readable().first() {
        Some(key) => drop(
            cx.update(key, |key: &mut ConfigMap| key.metadata.owner_references = owner(vault))
                .await?,
        ),
        None => {
            let metadata = json!({"namespace": HOME, "generateName": "key-", "labels": {"vault": ""}, "ownerReferences": owner(vault)});
            cx.create(&from_value::<ConfigMap>(json!({"metadata": metadata}))?).await?;
        }
    }
    let quota =
        json!({"metadata": metadata, "spec": {"hard": {"pods": vault.spec.size.to_string()}}});
    let quota = children.apply(&from_value::<ResourceQuota>(quota)?).await?;
    let is_open = quota.status.is_some_and(|status| status.hard.is_some());
    if vault.spec.bug.as_deref() == Some("flicker") {
        let mut server = deployment(&[]);
        server["metadata"] = metadata;
        let server = children.apply(&from_value::<Deployment>(server)?).await?;
        if server.status.is_none_or(|status| status.observed_generation.is_none()) {
            let open = json!({"status": {"phase": "Open"}});
            cx.patch_status(
                &cx.patch_status(vault, &open).await?,
                &json!({"status": {"phase": "Sealed"}}),
            )
            .await?;
            return Ok(Next::Done);
        }
    }
    let phase = if is_open { "Open" } else { "Sealed" };
    cx.edit_status(|status| {
        if status.phase != phase {
            (status.phase, status.since) =
                (phase.into(), Some(jiff::Timestamp::now().as_second().to_string()));
        }
    });
    Ok(Next::After(Duration::from_secs(3600)))
}

fn owner(vault: &Vault) -> Option<Vec<OwnerReference>> {
    vault.controller_owner_ref(&()).map(|owner| vec![owner])
}

fn operator(mut manager: Manager) -> Manager {
    manager.add_crd(Vault::crd());
    manager.add_webhook(Webhook::validating("vaults", validate));
    let polls = Arc::new(AtomicU32::new(0));
    let controller = Controller::named("vault")
        .reconciles(manager.informer::<Vault>().when(watchkeep::predicate::generation_changed))
        .owns(&manager.children::<ResourceQuota>())
        .needs([
            Rule::on::<PersistentVolumeClaim>(&[Verb::Get, Verb::Create]),
            Rule::on::<ConfigMap>(&[Verb::Get, Verb::List, Verb::Create, Verb::Update]),
            Rule::on::<Deployment>(&[Verb::Get, Verb::Create, Verb::Patch]),
        ])
        // Something outside the cluster takes a few polls.
        .finalizer("sweep.example.com/seal", async move |_, _| {
            match polls.fetch_add(1, Relaxed) % 4 {
                3 => Ok(CleanUp::Done),
                _ => Ok(CleanUp::After(Duration::from_secs(3600))),
            }
        })
        .keeps_status(false);
    manager.add(controller.sync_object(async |vault, cx| sync(&vault, &cx).await));
    manager
}

fn vault(bug: Option<&str>) -> Value {
    json!({
        "apiVersion": "sweep.example.com/v1", "kind": "Vault",
        "metadata": {"name": "main"}, "spec": {"size": 1, "bug": bug},
    })
}

fn told(sweep: ChangeSweep<'_>) -> ChangeSweep<'_> {
    sweep
        .fixed("/spec/bug")
        .keeps("PersistentVolumeClaim/vault", "")
        .status_of("ResourceQuota", |quota| json!({"hard": quota["spec"]["hard"]}))
        .ready_when(|vault| vault["status"]["phase"] == "Open")
}

#[tokio::test]
async fn timers_generated_names_times_and_refusals_are_no_bugs() -> Check {
    let plane = POOL.lease().await?;
    let steps = r#"
        {"do": "set", "field": "/spec/size", "to": 0}
        {"do": "set", "field": "/spec/size", "to": 2}
        {"do": "delete", "child": "ConfigMap/key-* in default"}
        {"do": "restore"}
        {"do": "restart"}
    "#;
    let report = sweep(&plane, operator, &vault(None), |it| told(it).replay(steps)).await??;
    assert_eq!((report.steps, report.rejected.len()), (4, 1), "{report}");
    assert!(report.to_string().contains("must be positive"), "{report}");
    if full_sweep_seed().is_some() {
        println!("Vault: {}", sweep(&plane, operator, &vault(None), |it| told(sized(it))).await??);
    }
    Ok(())
}

#[tokio::test]
async fn a_webhooks_panic_and_a_moment_of_readiness_are_bugs() -> Check {
    let plane = POOL.lease().await?;
    for (bug, property) in [("panic", Property::NeverPanics), ("flicker", Property::ReadyIsTrue)] {
        let found = failure(sweep(&plane, operator, &vault(Some(bug)), told).await?)?;
        assert_eq!((found.property, found.steps.len()), (property, 0), "{found}");
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_setting_or_sample_is_named() -> Check {
    type Configure = fn(ChangeSweep<'_>) -> ChangeSweep<'_>;
    let mut empty = vault(None);
    empty["spec"]["size"] = json!(0);
    let cases: [(Value, Configure, &str); 7] = [
        (vault(None), |it| it.fixed("/spec/sise"), "the spec has no such field"),
        (vault(None), |it| it.keeps("Secret", "data.key"), "write it as in /spec/replicas"),
        (vault(None), |it| it.replay(r#"{"do": "dance"}"#), "unknown variant `dance`"),
        (vault(None), |it| it.ready_when(|_| false), "it is not ready"),
        (empty, |it| it, "must be positive"),
        (json!([1]), |it| it, "it needs an apiVersion, a kind and a name"),
        (
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}),
            |it| it,
            "no CRD",
        ),
    ];
    let plane = POOL.lease().await?;
    for (sample, configure, words) in cases {
        let error = sweep(&plane, operator, &sample, configure).await?.unwrap_err();
        let message = watchkeep::Error::from(error).to_string();
        assert!(message.starts_with("invalid ") && message.contains(words), "{message}");
    }
    Ok(())
}
