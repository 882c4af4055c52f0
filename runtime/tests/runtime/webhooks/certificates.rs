//! The operator's own certificates, and those in a folder.

use std::{fs, path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::try_join_all;
use serde_json::{Value, json};
use watchkeep::{Manager, SetupError};
use watchkeep_testkit::{Check, consistently, ensure, ensure_eq, eventually, free_addr};

use super::{CA_SECRET, NAME, Rig, SECRET, VALIDATING, limit_size};
use crate::support::{A_WHILE, GADGET, settings};

async fn edit_bundles(rig: &Rig, bundle: Value) -> Check {
    let mut configuration =
        rig.world.plane.get(VALIDATING, &rig.configuration()).await?.ok_or("absent")?;
    for webhook in configuration["webhooks"].as_array_mut().into_iter().flatten() {
        webhook["clientConfig"]["caBundle"] = bundle.clone();
    }
    Ok(rig.world.plane.replace(&configuration).await.map(drop)?)
}

async fn bundle_is_current(rig: &Rig) {
    eventually("the caBundle is the Secret's", async || {
        let configuration =
            rig.world.plane.get(VALIDATING, &rig.configuration()).await?.ok_or("absent")?;
        ensure_eq!(
            configuration["webhooks"][0]["clientConfig"]["caBundle"],
            BASE64_STANDARD.encode(rig.stored("ca.crt").await?)
        );
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn replicas_that_start_together_agree_on_one_authority_and_then_write_nothing() -> Check {
    let rig = Rig::new(limit_size).await?;
    let addresses =
        [rig.installation.webhook_addr(), free_addr()?, free_addr()?, free_addr()?, free_addr()?];
    let replicas = try_join_all(addresses.map(|address| rig.replica_at(address))).await?;
    for replica in &replicas {
        replica.ready().await;
    }
    rig.installation
        .run(async {
            let writes = rig.installation.identity().writes().await?;
            let stored = writes.iter().filter(|write| {
                write.resource == "secrets" && write.code.is_some_and(|code| code < 300)
            });
            ensure!(stored.count() == 1, "{writes:?}");
            consistently(A_WHILE, "they rest", async || {
                ensure_eq!(rig.installation.identity().writes().await?.len(), writes.len());
                Ok(())
            })
            .await;
            ensure!(rig.refusal(10).await?.contains("must be under 10"));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_standby_serves_and_keeps_the_bundle_but_may_write_nothing_else() -> Check {
    let rig = Rig::with(
        |settings| settings.leader_elect = true,
        |manager| {
            limit_size(manager);
            let maps = kube::Api::<k8s_openapi::api::core::v1::Secret>::default_namespaced(
                manager.cluster().client(),
            );
            manager.add_liveness_check("write", async move || {
                let patch = kube::api::Patch::Merge(json!({}));
                Ok(maps.patch(CA_SECRET, &Default::default(), &patch).await.map(drop)?)
            });
        },
    )
    .await?;
    let held = json!({"spec": {"holderIdentity": "another", "leaseDurationSeconds": 3000}});
    rig.home.create(("coordination.k8s.io/v1", "Lease"), NAME, held).await?;
    let standby = rig.replica().await?;
    standby.ready().await;
    rig.installation
        .run(async {
            ensure!(rig.refusal(10).await?.contains("must be under 10"));
            edit_bundles(&rig, Value::Null).await?;
            bundle_is_current(&rig).await;
            ensure!(standby.page("/healthz").await?.body.contains("not the leader"));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn deleting_the_secret_rotates_the_authority_without_a_failed_admission() -> Check {
    let rig =
        Rig::with(|settings| settings.webhook_ca_rotation = Duration::from_secs(16), limit_size)
            .await?;
    let _replica = rig.replica().await?;
    rig.installation
        .run(async {
            let first = rig.authorities().await?["current"].take();
            rig.gadget("a", 1).await?;
            rig.home.delete(SECRET, CA_SECRET).await?;
            let retired = eventually("another authority signs", async || {
                rig.world.touch(GADGET, "a").await.expect("it is admitted");
                let mut authorities = rig.authorities().await?;
                ensure!(authorities["current"] != first);
                Ok(authorities["retired"][0]["certificate"].take())
            })
            .await;
            ensure_eq!(retired, first["certificate"]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_damaged_secret_is_named_and_kept_and_a_missing_configuration_is_reported() -> Check {
    let rig = Rig::new(limit_size).await?;
    rig.home.create(SECRET, CA_SECRET, json!({"stringData": {"authorities.json": "{"}})).await?;
    let replica = rig.replica().await?;
    replica.unready(&["webhooks", CA_SECRET, "damaged"]).await;
    ensure_eq!(
        (
            &*rig.stored("authorities.json").await?,
            replica.total("watchkeep_webhook_rotation_failing")
        ),
        ("{", 1.0)
    );
    rig.home.delete(SECRET, CA_SECRET).await?;
    replica.ready().await;
    ensure_eq!(replica.total("watchkeep_webhook_rotation_failing"), 0.0);

    rig.installation.run(rig.gadget("a", 1)).await?;
    eventually("the metric shows that the configuration has gone", async || {
        ensure_eq!(replica.total("watchkeep_webhook_rotation_failing"), 1.0);
        Ok(())
    })
    .await;
    ensure_eq!(replica.page("/readyz").await?.code, 200);
    Ok(())
}

/// Writes a self-signed certificate as Windows would, and returns it as a `caBundle`.
fn write_pair(folder: &Path, host: &str) -> Check<Value> {
    let pair = rcgen::generate_simple_self_signed([host.to_owned()])?;
    for (name, pem) in [("tls.crt", pair.cert.pem()), ("tls.key", pair.signing_key.serialize_pem())]
    {
        fs::write(folder.join(name), format!("\u{feff}{}", pem.replace('\n', "\r\n")))?;
    }
    Ok(BASE64_STANDARD.encode(pair.cert.pem()).into())
}

#[tokio::test]
async fn a_folders_certificate_is_served_and_reloaded_and_a_broken_one_is_not() -> Check {
    let folder = tempfile::tempdir()?;
    let path = folder.path().to_owned();
    let rig = Rig::with(move |settings| settings.webhook_cert_dir = Some(path.clone()), limit_size)
        .await?;
    edit_bundles(&rig, write_pair(folder.path(), &rig.host())?).await?;
    let replica = rig.replica().await?;
    rig.installation
        .run(async {
            fs::write(folder.path().join("tls.key"), rcgen::KeyPair::generate()?.serialize_pem())?;
            eventually("the mismatch is counted", async || {
                ensure!(replica.total("certwatcher_read_certificate_errors_total") > 0.0);
                Ok(())
            })
            .await;
            rig.gadget("with-the-old-pair", 1).await?;

            let other = tempfile::tempdir()?;
            edit_bundles(&rig, write_pair(other.path(), &rig.host())?).await?;
            let outcome_has = async |part: &str| {
                eventually(part, async || {
                    ensure!(rig.refusal(10).await?.contains(part));
                    Ok(())
                })
                .await
            };
            outcome_has("x509").await;
            for name in ["tls.crt", "tls.key"] {
                fs::copy(other.path().join(name), folder.path().join(name))?;
            }
            outcome_has("must be under 10").await;
            Ok(())
        })
        .await?;
    ensure!(replica.total("watchkeep_webhook_handshake_errors_total") > 0.0);
    ensure_eq!(rig.installation.identity().requests().await?, []);
    Ok(())
}

#[tokio::test]
async fn a_folder_without_a_usable_pair_is_named_at_the_start() -> Check {
    let folder = tempfile::tempdir()?;
    let problem = async || -> Check<String> {
        let mut settings = settings();
        settings.webhook_cert_dir = Some(folder.path().into());
        let config = kube::Config::new("https://127.0.0.1:1".parse()?);
        match Manager::builder(settings).config(config).build().await {
            Err(error @ SetupError::Setting { flag: "--webhook-cert-dir", .. }) => {
                Ok(error.to_string())
            }
            other => Err(format!("{other:?}").into()),
        }
    };
    ensure!(problem().await?.contains("tls.crt\": No such file"));
    write_pair(folder.path(), "a")?;
    fs::write(folder.path().join("tls.key"), "-----BEGIN hunter2")?;
    let problem = problem().await?;
    ensure!(problem.contains("tls.key") && !problem.contains("hunter2"), "{problem}");
    Ok(())
}

#[tokio::test]
async fn a_certificate_with_a_line_missing_never_reaches_the_bundle() -> Check {
    let rig = Rig::new(limit_size).await?;
    let replica = rig.replica().await?;
    rig.installation
        .run(async {
            let (mut authorities, good) = (rig.authorities().await?, rig.stored("ca.crt").await?);
            let mut lines = Vec::from_iter(good.split_inclusive('\n'));
            lines.remove(3);
            authorities["current"]["certificate"] = lines.concat().into();
            let damage = json!({"stringData": {"authorities.json": authorities.to_string()}});
            rig.home.patch(SECRET, CA_SECRET, damage).await?;
            eventually("the metric shows it", async || {
                ensure_eq!(replica.total("watchkeep_webhook_rotation_failing"), 1.0);
                Ok(())
            })
            .await;
            rig.replica_at(free_addr()?).await?.unready(&[CA_SECRET, "damaged"]).await;
            // This compares it with `ca.crt`, which is still good.
            bundle_is_current(&rig).await;
            ensure_eq!(replica.page("/readyz").await?.code, 200);
            rig.gadget("a", 1).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_replica_that_finds_no_secret_keeps_trusting_what_the_others_serve() -> Check {
    let rig = Rig::new(limit_size).await?;
    let first = rig.replica().await?;
    first.ready().await;
    let served = rig.stored("ca.crt").await?;
    // It stands for a replica that has not yet seen the delete.
    first.stop().await?;
    rig.home.delete(SECRET, CA_SECRET).await?;
    let second = rig.replica().await?;
    second.ready().await;
    rig.installation
        .run(async {
            bundle_is_current(&rig).await;
            let bundle = rig.stored("ca.crt").await?;
            ensure!(bundle.contains(&served) && bundle != served, "{bundle}");
            rig.gadget("a", 1).await.map(drop)
        })
        .await
}
