//! A kubeconfig's `auth-provider`. kube does the work, so its features `oidc` and `oauth` apply.

use std::{future::ready, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, header};
use kube::{
    Config,
    client::{Body, ConfigExt, middleware::AuthLayer},
    config::AuthProviderConfig,
};
use parking_lot::Mutex;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use super::{Credentials, Issued, gcp, off_the_workers, plugin};
use crate::{config::field, service::Request};

/// kube caches the token, and renews it if asked in its last 10 s.
const ASK_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Provider {
    settings: AuthProviderConfig,
    layer: Mutex<Option<Arc<AuthLayer>>>,
}

impl Provider {
    pub fn new(settings: &AuthProviderConfig) -> Result<Self, String> {
        let mut settings = settings.clone();
        if !matches!(&*settings.name, "oidc" | "gcp") {
            let name = settings.name;
            return Err(format!("auth-provider {name:?} is not supported; use an exec plugin"));
        }
        // kube panics on a token that cannot be a header.
        if let Some(token) = settings.config.get_mut("id-token") {
            field::bearer(token, "the auth-provider's id-token")?;
            *token = token.trim().into();
        }
        Ok(Self { settings, layer: Mutex::default() })
    }

    pub async fn fetch(&self, after_refusal: bool) -> Result<Issued, String> {
        let AuthProviderConfig { name, config, .. } = &self.settings;
        if name == "gcp"
            && !config.contains_key("id-token")
            && let Some(program) = config.get("cmd-path")
        {
            let issued = gcp::fetch(program, config, after_refusal).await;
            return issued
                .map_err(|problem| format!("the auth-provider's command {program:?} {problem}"));
        }
        let asked = tokio::time::timeout(plugin::DEADLINE, self.ask_kube(after_refusal)).await;
        // kube's errors can quote a reply that holds a token.
        let header =
            asked.ok().flatten().ok_or_else(|| format!("auth-provider {name:?} gave no token"))?;
        let credentials = Credentials { authorization: Some(header), identity: None };
        Ok(Issued { credentials, renew_in: Some(ASK_INTERVAL), expires_in: None })
    }

    async fn ask_kube(&self, afresh: bool) -> Option<HeaderValue> {
        let kept = self.layer.lock().clone().filter(|_| !afresh);
        let layer = match kept {
            Some(layer) => layer,
            None => {
                let mut config = Config::new(http::Uri::default());
                config.auth_info.auth_provider = Some(self.settings.clone());
                let built = off_the_workers(move || Ok(config.auth_layer().ok().flatten())).await;
                self.layer.lock().insert(Arc::new(built.ok()??)).clone()
            }
        };
        header_from(&layer).await
    }
}

/// kube shows its token only by putting it on a request.
fn header_from(layer: &AuthLayer) -> BoxFuture<'static, Option<HeaderValue>> {
    let echo = service_fn(|request: Request| {
        ready(Ok::<_, BoxError>(http::Response::new(request.into_parts().0.headers)))
    });
    let sent = layer.layer(echo).oneshot(Request::new(Body::empty()));
    sent.map(|sent| sent.ok()?.into_body().remove(header::AUTHORIZATION)).boxed()
}
