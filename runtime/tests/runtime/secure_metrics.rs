//! `--metrics-secure`, on a standby with the rights of its manifests.

use std::net::SocketAddr;

use http_body_util::BodyExt;
use serde_json::json;
use watchkeep::{Manager, Settings};
use watchkeep_testkit::{Check, ensure, ensure_eq, http_get, parse_yaml};

use crate::support::{Running, World, manager_on, settings};

async fn scrape(
    address: SocketAddr,
    token: Option<&str>,
    root: Option<&[u8]>,
) -> Check<(u16, String)> {
    let mut config = kube::Config::new(format!("https://{address}").parse()?);
    (config.default_retry, config.accept_invalid_certs) = (false, root.is_none());
    config.root_cert = root.map(|root| vec![root.into()]);
    config.auth_info.token = token.map(Into::into);
    let request = http::Request::get("/metrics").body(kube::client::Body::empty())?;
    let response = kube::Client::try_from(config)?.send(request).await?;
    Ok((
        response.status().as_u16(),
        String::from_utf8(response.collect().await?.to_bytes().into())?,
    ))
}

#[tokio::test]
async fn only_a_caller_with_the_right_gets_the_metrics_and_answers_are_cached() -> Check {
    let world = World::new().await?;
    let secure = |mut settings: Settings| {
        (settings.metrics_secure, settings.leader_elect) = (true, true);
        settings.leader_election_id = Some("held".into());
        settings
    };
    let held = json!({"spec": {"holderIdentity": "another", "leaseDurationSeconds": 3000}});
    world.create(("coordination.k8s.io/v1", "Lease"), "held", held).await?;
    let manifests = Manager::builder(secure(Settings::default()))
        .build_offline()?
        .manifests(&world.namespace, "image")?;
    let installation = world.plane.install_operator(&manifests).await?;
    let manager = manager_on(installation.access(), secure(settings())).await?;
    let address = manager.addresses().metrics.ok_or("it does not listen")?;
    let _running = Running::start(manager);

    let name = format!("watchkeep-metrics-reader.{}", world.namespace);
    let mut reader = parse_yaml(&manifests)?
        .into_iter()
        .find(|role| role["metadata"]["name"] == name)
        .ok_or("no role")?;
    let scraper = world
        .plane
        .identity(serde_json::from_value::<Vec<_>>(reader["rules"].take())?)
        .await?
        .token();
    let stranger = world.plane.identity([]).await?.token();
    let reviews = async || -> Check<_> { Ok(installation.identity().writes().await?.len()) };
    installation
        .run(async {
            ensure!(http_get(address, "/metrics").await.is_err(), "it speaks plain HTTP");
            for _ in 0..3 {
                for (token, expected) in [
                    (None, 401),
                    (Some("made-up"), 401),
                    (Some(&*stranger), 403),
                    (Some(&*scraper), 200),
                ] {
                    let (code, body) = scrape(address, token, None).await?;
                    ensure_eq!(
                        (code, body.contains("watchkeep_build_info")),
                        (expected, expected == 200)
                    );
                }
            }
            ensure_eq!(reviews().await?, 5);

            let tokens = Vec::from_iter((0..100).map(|n| format!("made-up-{n}")));
            let flood = futures::future::try_join_all(
                tokens.iter().map(|token| scrape(address, Some(token), None)),
            )
            .await?;
            let turned_away = flood.iter().filter(|(code, _)| *code == 429).count();
            ensure!(turned_away > 0 && reviews().await? == 105 - turned_away, "{turned_away}");
            ensure_eq!(scrape(address, Some(&scraper), None).await?.0, 200);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_folders_certificate_is_served_and_a_failed_review_admits_nobody() -> Check {
    let (world, folder) = (World::new().await?, tempfile::tempdir()?);
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    std::fs::write(folder.path().join("tls.crt"), pair.cert.pem())?;
    std::fs::write(folder.path().join("tls.key"), pair.signing_key.serialize_pem())?;
    let mut settings = settings();
    (settings.metrics_secure, settings.metrics_cert_dir) = (true, Some(folder.path().into()));
    let (powerless, admin) = (world.plane.identity([]).await?, world.plane.admin().await?);
    let manager = manager_on(powerless.access(), settings).await?;
    let address = manager.addresses().metrics.ok_or("it does not listen")?;
    let _running = Running::start(manager);
    ensure_eq!(scrape(address, Some(&admin.token()), Some(pair.cert.der())).await?.0, 500);
    Ok(())
}
