//! A mutating webhook on loopback, for one test's namespace.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use watchkeep_testkit::{Check, ensure, eventually};

use crate::support::{CONFIG_MAP, World};

/// Runs `mutate` on each object that is written in the world's namespace, and labels it `admitted`.
pub async fn mutate_with(world: &World, mutate: fn(&mut Value)) -> Check<AbortOnDropHandle<()>> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    #[allow(deprecated, reason = "ring is the only provider in the build")]
    let tls = ServerConfig::builder().with_no_client_auth();
    let tls = tls.with_single_cert(vec![identity.cert.der().clone()], key.into())?;
    let (tls, listener) =
        (TlsAcceptor::from(Arc::new(tls)), TcpListener::bind("127.0.0.1:0").await?);
    let url = format!("https://{}/", listener.local_addr()?);
    let server = tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(stream) = tls.accept(stream).await else { continue };
            let service = service_fn(move |request| review(request, mutate));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });

    let all = json!(["*"]);
    let webhook = json!({
        "name": "mutate.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(identity.cert.pem())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.namespace}},
        "rules": [{"apiGroups": all, "apiVersions": all, "resources": all, "scope": "Namespaced",
                   "operations": ["CREATE", "UPDATE"]}],
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": world.namespace}, "webhooks": [webhook],
    });
    world.plane.create(&configuration).await?;
    world.map("probe").await?;
    eventually("the webhook is called", async || {
        ensure!(world.touch(CONFIG_MAP, "probe").await?["metadata"]["labels"]["admitted"] == "yes");
        Ok(())
    })
    .await;
    Ok(AbortOnDropHandle::new(server))
}

async fn review(
    request: http::Request<Incoming>,
    mutate: fn(&mut Value),
) -> Check<http::Response<Full<Bytes>>> {
    let mut review: Value = serde_json::from_slice(&request.collect().await?.to_bytes())?;
    let mut request = review["request"].take();
    let object = &mut request["object"];
    object["metadata"]["labels"]["admitted"] = json!("yes");
    mutate(object);
    let sections = object.as_object().into_iter().flatten();
    let replace = |(name, value)| json!({"op": "add", "path": format!("/{name}"), "value": value});
    let patch = BASE64_STANDARD.encode(Value::from_iter(sections.map(replace)).to_string());
    review["response"] =
        json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    Ok(http::Response::new(review.to_string().into()))
}
