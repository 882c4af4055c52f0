//! Credential plugins and client certificates, with the server as the judge of who we are.

use std::{fs, path::Path, time::Duration};

use futures::{StreamExt, future::try_join_all};
use k8s_openapi::api::{authentication::v1::SelfSubjectReview, core::v1::ConfigMap};
use kube::{Api, Config};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;
use tracing::Level;
use watchkeep_client::{Client, Limits};
use watchkeep_testkit::{Check, ControlPlane, DEADLINE};

use crate::{logs::Logs, support::POOL};

fn connect(mut config: Config, user: Value) -> Check<kube::Client> {
    config.auth_info = serde_json::from_value(user)?;
    Ok(Client::builder(Limits::default()).connect(config)?.to_kube())
}

/// A create, so it also shows that a body is sent again after a 401.
async fn who(client: &kube::Client) -> kube::Result<String> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    let review = reviews.create(&Default::default(), &Default::default()).await?;
    Ok(review.status.and_then(|status| status.user_info?.username).unwrap_or_default())
}

/// A plugin that prints what it was last given.
struct Plugin(TempDir);

impl Plugin {
    fn user(&self) -> Value {
        json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "sh",
            "args": ["-c", r#"echo "$KUBERNETES_EXEC_INFO" >> "$0/runs"; cat "$0/output""#, self.0.path()],
            "interactiveMode": "Never",
        }})
    }

    fn prints(&self, status: Value) -> Check {
        let output = json!({"kind": "ExecCredential", "status": status});
        Ok(fs::write(self.0.path().join("output"), output.to_string())?)
    }

    /// What each run was told.
    fn runs(&self) -> Check<Vec<Value>> {
        let runs = fs::read_to_string(self.0.path().join("runs"))?;
        Ok(runs.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }
}

#[tokio::test]
async fn a_plugin_runs_once_for_all_requests_and_once_more_when_its_token_is_revoked() -> Check {
    let (identity, plugin) = (POOL.shared().await?.admin().await?, Plugin(TempDir::new()?));
    plugin.prints(json!({"token": identity.token()}))?;
    let client = connect(identity.config(), plugin.user())?;
    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    let before = try_join_all((0..20).map(|_| who(&client))).await?;
    drop(maps.watch(&Default::default(), "0").await?);
    let api_version = "client.authentication.k8s.io/v1";
    let spec = json!({"interactive": false});
    let told = json!({"apiVersion": api_version, "kind": "ExecCredential", "spec": spec});
    assert_eq!(plugin.runs()?, [told]);

    identity.rotate_token().await?;
    identity.revoke_old_tokens().await?;
    plugin.prints(json!({"token": identity.token()}))?;
    let after = try_join_all((0..20).map(|_| who(&client))).await?;
    assert_ne!(before[0], after[0]);
    assert_eq!(plugin.runs()?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn impersonation_and_an_auth_provider_reach_the_server() -> Check {
    let identity = POOL.shared().await?.admin().await?;
    let provider = json!({"name": "oidc", "config": {"id-token": identity.token()}});
    let (mut config, folder) = (identity.config(), TempDir::new()?);
    let authority = config.root_cert_file.insert(folder.path().join("ca.crt"));
    fs::write(authority, identity.access().ca_pem())?;
    config.root_cert = None;
    let client = connect(config, json!({"auth-provider": provider, "as": "prüfer"}))?;
    assert_eq!(who(&client).await?, "prüfer");
    Ok(())
}

#[tokio::test]
async fn the_log_says_that_credentials_are_withheld_from_a_plain_http_server() -> Check {
    let logs = Logs::capture(Level::WARN);
    // No request is made, so nothing is dialled.
    connect(
        Config::new("http://u:hunter2@api.example.test".parse()?),
        json!({"token": "hunter2"}),
    )?;
    let lines = logs.lines("credentials are withheld");
    assert!(lines[0].contains("http://api.example.test") && !lines[0].contains("hunter2"));
    Ok(())
}

/// A certificate and its key. An expired one gets a 401.
fn issue(ca: &CertifiedIssuer<KeyPair>, user: &str, lifetime: Duration) -> Check<[String; 2]> {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
    params.distinguished_name.push(DnType::CommonName, user);
    params.distinguished_name.push(DnType::OrganizationName, "system:masters");
    params.not_after = (std::time::SystemTime::now() + lifetime).into();
    Ok([params.signed_by(&key, ca)?.pem(), key.serialize_pem()])
}

#[tokio::test]
async fn client_certificates_work_in_each_form_and_are_replaced_when_refused() -> Check {
    let pki = Path::new(env!("CARGO_MANIFEST_DIR")).join("../client/tests/vectors/pki");
    let (mut params, folder) = (CertificateParams::default(), TempDir::new()?);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    let [authorities, certificate, key] = ["ca", "crt", "key"].map(|name| folder.path().join(name));
    fs::write(&authorities, ca.pem() + &fs::read_to_string(pki.join("ca.crt"))?)?;
    let flag = format!("--client-ca-file={}", authorities.display());
    let plane = ControlPlane::builder().flag(flag).start().await?;

    for (certificate, key) in [
        ("p256-v1.crt", "p256-sec1.key"),
        ("p384.crt", "p384-pkcs8.key"),
        ("rsa.crt", "rsa-pkcs1.key"),
        ("ed25519.crt", "ed25519-pkcs8.key"),
    ] {
        let user =
            json!({"client-certificate": pki.join(certificate), "client-key": pki.join(key)});
        // An anonymous caller may not ask.
        who(&connect(plane.access().config(), user)?).await?;
    }

    let plugin = Plugin(TempDir::new()?);
    let publish = |user, seconds| -> Check {
        let [chain, private] = issue(&ca, user, Duration::from_secs(seconds))?;
        plugin.prints(json!({"clientCertificateData": chain, "clientKeyData": private}))?;
        Ok(fs::write(&certificate, chain).and(fs::write(&key, private))?)
    };
    publish("first", 8)?;
    let mut open = Vec::new();
    for user in [json!({"client-certificate": certificate, "client-key": key}), plugin.user()] {
        let client = connect(plane.access().config(), user)?;
        assert_eq!(who(&client).await?, "first");
        let maps = Api::<ConfigMap>::default_namespaced(client.clone());
        open.push((maps.watch(&Default::default(), "0").await?, client));
    }
    publish("second", 3600)?;
    for (watch, client) in open {
        let replaced = async {
            // No call may fail on the way.
            while who(&client).await? != "second" {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            watch.count().await;
            Check::Ok(())
        };
        tokio::time::timeout(DEADLINE, replaced).await??;
    }
    assert_eq!(plugin.runs()?.len(), 2);
    Ok(())
}
