//! When credentials are fetched again.

use std::fs;

use futures::FutureExt;
use serde_json::json;
use tempfile::TempDir;
use tokio::time::{advance, pause, resume, sleep, timeout};

use super::*;

const SERVER: &str = "https://api.example.test";
const MINUTE: Duration = Duration::from_secs(60);

/// A plugin that counts its runs in the file `runs`, and then runs `script` with the count in `$n`.
fn plugin(script: &str) -> (Rig, TempDir) {
    let folder = TempDir::new().unwrap();
    let script = format!("cd \"$DIR\"; echo >> runs; n=$(($(wc -l < runs))); {script}");
    let env = json!([{"name": "DIR", "value": folder.path()}]);
    let user = json!({"exec": {"command": "sh", "args": ["-c", script], "env": env}});
    (Rig::new(config(SERVER, user)).unwrap(), folder)
}

fn runs(folder: &TempDir) -> usize {
    fs::read(folder.path().join("runs")).unwrap_or_default().len()
}

/// Moves the clock on, and lets it run again, as a paused one would outrun a child process.
async fn skip(time: Duration) {
    pause();
    advance(time).await;
    resume();
}

async fn comes_to_send(rig: &Rig, expected: &str) {
    let poll = async {
        while rig.sends().await != expected {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(Duration::from_secs(30), poll).await.expect(expected);
}

fn numbered_tokens_for(lifetime: Duration) -> String {
    let expiry = jiff::Timestamp::now() + lifetime;
    format!(r#"printf '{{"status":{{"token":"%s","expirationTimestamp":"{expiry}"}}}}' $n"#)
}

#[tokio::test(start_paused = true)]
async fn a_token_file_is_reread_once_a_minute_and_after_a_401() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("token");
    fs::write(&path, "1").unwrap();
    let rig = Rig::new(config(SERVER, json!({"tokenFile": path}))).unwrap();
    fs::write(&path, "2").unwrap();
    for _ in 0..59 {
        assert_eq!(rig.sends().await, "Bearer 1");
        sleep(Duration::from_secs(1)).await;
    }
    comes_to_send(&rig, "Bearer 2").await;

    fs::write(&path, "3").unwrap();
    rig.seen.lock().revoked.push("Bearer 2");
    assert_eq!(rig.sends().await, "Bearer 3");

    fs::remove_file(&path).unwrap();
    for _ in 0..3 {
        sleep(MINUTE).await;
        assert_eq!(rig.sends().await, "Bearer 3");
    }
    rig.seen.lock().revoked.push("Bearer 3");
    let error = rig.get("/version").await.unwrap_err().to_string();
    assert!(error.contains("cannot read the token file"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_rotated_certificate_ends_open_watches_though_no_request_is_made() {
    let folder = TempDir::new().unwrap();
    let (certificate, key) = (folder.path().join("crt"), folder.path().join("key"));
    fs::write(&certificate, pki("p256.crt")).unwrap();
    fs::write(&key, pki("p256-sec1.key")).unwrap();
    let user = json!({"client-certificate": certificate, "client-key": key});
    let rig = Rig::new(config(SERVER, user)).unwrap();
    let mut watch = rig.get("/api/v1/pods?watch=true").await.unwrap().into_body();
    let mut call = rig.get("/api/v1/pods").await.unwrap().into_body();
    assert!(timeout(MINUTE * 3, watch.frame()).await.is_err());

    // Half a rotation changes nothing.
    fs::write(&certificate, pki("p384.crt")).unwrap();
    assert!(timeout(MINUTE * 3 / 2, watch.frame()).await.is_err());
    assert_eq!(rig.seen.lock().opened.len(), 1);

    fs::write(&key, pki("p384-pkcs8.key")).unwrap();
    assert!(timeout(MINUTE, watch.frame()).await.unwrap().is_none());
    assert!(call.frame().now_or_never().is_none());
    assert_eq!(rig.seen.lock().opened.len(), 2);
}

#[tokio::test]
async fn a_plugin_runs_again_shortly_before_its_token_expires() {
    let (rig, folder) = plugin(&numbered_tokens_for(MINUTE * 60));
    assert_eq!(rig.sends().await, "Bearer 1");
    skip(MINUTE * 58).await;
    assert_eq!(rig.sends().await, "Bearer 1");
    skip(MINUTE).await;
    comes_to_send(&rig, "Bearer 2").await;
    skip(MINUTE * 61).await;
    assert_eq!((rig.sends().await, runs(&folder)), ("Bearer 3".into(), 3));
}

#[tokio::test]
async fn a_token_serves_until_it_expires_while_its_plugin_fails() {
    let (rig, _folder) = plugin(&format!("[ $n = 1 ] && {}", numbered_tokens_for(MINUTE * 60)));
    assert_eq!(rig.sends().await, "Bearer 1");
    skip(MINUTE * 59).await;
    assert_eq!(rig.sends().await, "Bearer 1");
    skip(MINUTE).await;
    assert!(rig.get("/version").await.unwrap_err().to_string().contains("exit status: 1"));
}

#[tokio::test]
async fn a_plugin_that_fails_or_is_refused_is_not_run_for_each_request() {
    for script in ["false", r#"echo '{"status": {"token": "old"}}'"#] {
        let (rig, folder) = plugin(script);
        rig.seen.lock().revoked.push("Bearer old");
        for _ in 0..200 {
            assert!(rig.get("/version").await.ok().is_none_or(|reply| reply.status() == 401));
        }
        let before = runs(&folder);
        assert!(before < 6, "{before}");
        skip(MINUTE / 2).await;
        drop(rig.get("/version").await);
        assert_eq!(runs(&folder), before + 1);
    }
}

#[tokio::test]
async fn a_plugins_failure_is_named_and_its_output_is_not_quoted() {
    for (script, cause) in [
        ("echo hunter2; exit 3", "failed (exit status: 3)"),
        ("echo hunter2", "did not print an ExecCredential"),
        (r#"echo '{"status": {"expirationTimestamp": "hunter2"}}'"#, "well-formed status"),
        (r#"echo '{"status": {"clientKeyData": "hunter2"}}'"#, "neither a token nor"),
        (r#"printf %s '{"status": {"token": "hunter2\nx"}}'"#, "a token that holds a line break"),
        ("exec yes hunter2 2> /dev/null", "more than 1 MiB"),
    ] {
        let error = plugin(script).0.get("/version").await.unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(shown.contains(cause) && !shown.contains("hunter2"), "{shown}");
        assert!(!error.is_ambiguous());
    }
    let user = json!({"exec": {"command": "/no/such/plugin", "installHint": "install it"}});
    let error = Rig::new(config(SERVER, user)).unwrap().get("/").await.unwrap_err().to_string();
    assert!(error.contains("cannot be started") && error.contains("install it"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_plugin_that_hangs_is_named_and_then_stopped() {
    let exec = json!({"command": "sleep", "args": ["600"], "interactiveMode": "Never"});
    let rig = Rig::new(config(SERVER, json!({"exec": exec}))).unwrap();
    let error = rig.get("/version").await.unwrap_err().to_string();
    assert_eq!(error, "the credential plugin gave nothing in 15s");
    sleep(Duration::from_secs(40)).await;
    let error = rig.get("/version").await.unwrap_err().to_string();
    assert!(error.contains("was stopped, as it had not finished after 60s"), "{error}");
}
