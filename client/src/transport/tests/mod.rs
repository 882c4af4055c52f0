//! The transport on connections that only record what they are given.

mod renewal;
mod replay;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use http::{StatusCode, request::Parts};
use http_body_util::{BodyExt, StreamBody};
use kube::client::Body;
use parking_lot::Mutex;
use tower::ServiceExt;

use super::*;
use crate::{ApiError, Limits, service::Response};

struct Rig {
    service: Service,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    opened: Vec<(Config, ClientConfig)>,
    requests: Vec<Parts>,
    /// `Authorization` headers that get a 401.
    revoked: Vec<&'static str>,
}

impl Rig {
    fn new(config: Config) -> Result<Self, ConfigError> {
        let seen = Arc::new(Mutex::new(Seen::default()));
        let shared = seen.clone();
        let service = assemble(config, Limits::default().silence_timeout, move |config, tls| {
            let seen = shared.clone();
            seen.lock().opened.push((config.clone(), tls));
            Ok(Service::new(service_fn(move |request: Request| {
                let (head, mut seen) = (request.into_parts().0, seen.lock());
                let endless = StreamBody::new(futures::stream::pending());
                let mut response = http::Response::new(endless.boxed_unsync());
                if seen.revoked.contains(&authorization(&head)) {
                    *response.status_mut() = StatusCode::UNAUTHORIZED;
                }
                seen.requests.push(head);
                std::future::ready(Ok(response))
            })))
        })?;
        Ok(Self { service, seen })
    }

    async fn get(&self, path: &str) -> Result<Response, ApiError> {
        self.service.clone().oneshot(http::Request::get(path).body(Body::empty()).unwrap()).await
    }

    /// Makes a request, and returns the `Authorization` header that it went out with.
    async fn sends(&self) -> String {
        self.get("/version").await.unwrap();
        authorization(self.seen.lock().requests.last().unwrap()).into()
    }
}

fn authorization(request: &Parts) -> &str {
    request.headers.get(header::AUTHORIZATION).map_or("", |value| value.to_str().unwrap_or("?"))
}

fn vectors() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/vectors")
}

fn pki(name: &str) -> String {
    std::fs::read_to_string(vectors().join("pki").join(name)).unwrap()
}

fn config(server: &str, user: serde_json::Value) -> Config {
    let mut config = Config::new(server.parse().unwrap());
    config.accept_invalid_certs = true;
    config.auth_info = serde_json::from_value(user).unwrap();
    config
}

#[tokio::test]
async fn credentials_go_in_clear_to_loopback_only() {
    for (server, proxy, is_sent) in [
        ("https://api.example.test", None, true),
        ("http://127.0.0.2:8080", None, true),
        ("http://[::1]:8080", None, true),
        ("http://LocalHost", Some("http://127.0.0.1:3128"), true),
        ("http://localhost", Some("http://proxy.test:3128"), false),
        ("http://localhost.example.test", None, false),
        ("http://localhost:pw@api.example.test", None, false),
        ("http://192.0.2.1:8080", None, false),
    ] {
        let in_user = config(server, serde_json::json!({"token": "t"}));
        let mut in_headers = config(server, serde_json::json!({}));
        in_headers.headers.push((header::AUTHORIZATION, "Bearer t".parse().unwrap()));
        for mut config in [in_user, in_headers] {
            config.proxy_url = proxy.map(|proxy| proxy.parse().unwrap());
            let sent = Rig::new(config).unwrap().sends().await;
            assert_eq!(sent, if is_sent { "Bearer t" } else { "" }, "{server}");
        }
    }
}

#[tokio::test]
async fn a_config_that_a_program_built_works_or_is_refused_by_name() {
    use serde_json::json;
    let server = "https://api.example.test";
    let oidc = |token| json!({"auth-provider": {"name": "oidc", "config": {"id-token": token}}});
    for user in [
        json!({"token": "hunter2\n", "as": "", "client-certificate-data": "", "tokenFile": ""}),
        oidc("hunter2\n"),
    ] {
        assert_eq!(Rig::new(config(server, user)).unwrap().sends().await, "Bearer hunter2");
    }
    let pair = |certificate, key| {
        let path = |name| vectors().join("pki").join(name);
        json!({"client-certificate": path(certificate), "client-key": path(key)})
    };
    for (server, user, cause) in [
        (server, json!({"token": "hunter2\nx"}), "token holds a line break"),
        (server, oidc("hunter2\nx"), "id-token holds a line break"),
        (server, oidc(""), "id-token is empty"),
        (server, json!({"auth-provider": {"name": "gcp"}}), "use an exec plugin"),
        (server, json!({"as": "hunter2\n"}), "as holds a control character"),
        (server, json!({"as": "a", "as-groups": vec!["g"; 40_000]}), "more than 4096 headers"),
        (server, json!({"tokenFile": "/dev/zero"}), "larger than 16 MiB"),
        (server, pair("p521.crt", "p521-sec1.key"), "P-521"),
        (server, pair("p521.crt", "p521-pkcs8.key"), "P-521"),
        (server, pair("p256.crt", "p256-encrypted.key"), "encrypted"),
        (server, pair("p256-v1.crt", "p384-pkcs8.key"), "does not belong"),
        ("api.example.test:6443", json!({}), "not an https://"),
        ("/api", json!({}), "not an https://"),
        ("*", json!({}), "not an https://"),
        ("https://u:hunter2@api.example.test:65536", json!({}), "port"),
    ] {
        let error = Rig::new(config(server, user)).err().expect(cause).to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{cause}: {error}");
    }
}

#[tokio::test]
async fn a_config_that_a_program_built_is_refused_if_it_leaves_a_choice_of_credentials() {
    use serde_json::json;
    let server = "https://api.example.test";
    let (mut with_data, mut with_file) = (config(server, json!({})), config(server, json!({})));
    with_data.root_cert = Some(Vec::new());
    with_file.root_cert_file = Some(vectors().join("pki/ca.crt"));
    let login = |more: &str| json!({"username": "a", "password": "hunter2", more: "hunter2"});
    let programs = json!({"exec": {"command": "true"}, "auth-provider": {"name": "oidc"}});
    for (config, cause) in [
        (with_data, "both insecure-skip-tls-verify and"),
        (with_file, "both insecure-skip-tls-verify and"),
        (config(server, login("token")), "both a token and"),
        (config(server, login("tokenFile")), "both a token and"),
        (config(server, programs), "both exec and auth-provider"),
    ] {
        let error = Rig::new(config).err().expect(cause).to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{cause}: {error}");
    }
}

#[tokio::test]
async fn as_in_kubectl_a_token_wins_over_an_auth_provider() {
    let provider = serde_json::json!({"name": "oidc", "config": {"id-token": "provided"}});
    let user = serde_json::json!({"token": "given", "auth-provider": provider});
    let rig = Rig::new(config("https://api.example.test", user)).unwrap();
    assert_eq!(rig.sends().await, "Bearer given");
}
