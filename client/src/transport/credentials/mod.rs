//! Where credentials come from. No error quotes one, or what a plugin printed.

mod issued;
mod plugin;

use std::{sync::Arc, time::Duration};

use http::HeaderValue;
use kube::config::{AuthInfo, AuthProviderConfig};
use secrecy::{ExposeSecret, SecretString};

pub(super) use self::issued::{Credentials, Issued};
use self::plugin::Plugin;
use super::tls::Identity;
use crate::config::field::{self, Login, Pem, given};

pub(super) const REREAD_INTERVAL: Duration = Duration::from_secs(60);

/// Credentials in the kubeconfig itself or in files, or else a plugin.
#[derive(Clone, Default)]
pub(super) struct Source {
    authorization: Option<HeaderValue>,
    token_file: Option<String>,
    certificate_and_key: Option<(Pem, Pem)>,
    plugin: Option<Arc<Plugin>>,
}

impl Source {
    /// Whether `user` has credentials of any kind.
    pub fn is_in(user: &AuthInfo) -> bool {
        let (certificate, data) = (&user.client_certificate, &user.client_certificate_data);
        let fields = [&user.username, &user.token_file, certificate, data].map(Option::as_deref);
        fields.into_iter().chain([exposed(&user.token)]).any(|field| given(field).is_some())
            || user.exec.is_some()
            || user.auth_provider.is_some()
    }

    /// Reads no file and runs nothing yet. `fallback` is sent if `user` gives no header.
    pub fn new(user: &AuthInfo, fallback: Option<&HeaderValue>) -> Result<Self, String> {
        let certificate_and_key = certificate_and_key(user)?;
        let token_file = given(user.token_file.as_deref()).map(String::from);
        let authorization = if let Some(name) = given(user.username.as_deref()) {
            Login([name, exposed(&user.password).unwrap_or_default()].map(Into::into)).basic()
        } else if let Some(token) = given(exposed(&user.token)) {
            Some(field::bearer(token, "token")?)
        } else {
            // As in kubectl, a provider adds its token only to a request that has none.
            user.auth_provider
                .as_ref()
                .filter(|_| token_file.is_none())
                .map(id_token)
                .transpose()?
        };
        // As in kubectl, any other credential keeps the plugin from running.
        let has_other =
            authorization.is_some() || token_file.is_some() || certificate_and_key.is_some();
        let plugin = user.exec.as_ref().filter(|_| !has_other).map(Plugin::new).transpose()?;
        let authorization = authorization.or(fallback.filter(|_| token_file.is_none()).cloned());
        Ok(Self { authorization, token_file, certificate_and_key, plugin: plugin.map(Arc::new) })
    }

    pub fn has_plugin(&self) -> bool {
        self.plugin.is_some()
    }

    pub fn has_certificate_files(&self) -> bool {
        matches!(self.certificate_and_key, Some((Pem::File { .. }, _) | (_, Pem::File { .. })))
    }

    fn has_files(&self) -> bool {
        self.token_file.is_some() || self.has_certificate_files()
    }

    /// Whether a second [`fetch`](Self::fetch) could give other credentials.
    pub fn can_change(&self) -> bool {
        self.has_plugin() || self.has_files()
    }

    /// What there is without running the plugin. It blocks while files are read.
    pub fn at_start(&self) -> Result<Issued, String> {
        self.read().or_else(|problem| match self.authorization {
            Some(_) if self.token_file.is_some() => {
                let inline = Self { token_file: None, ..self.clone() }.read()?;
                tracing::warn!("{problem}; the kubeconfig's token is used until that is mended");
                Ok(Issued { renew_in: Some(REREAD_INTERVAL), ..inline })
            }
            _ => Err(problem),
        })
    }

    pub async fn fetch(&self) -> Result<Issued, String> {
        if let Some(plugin) = &self.plugin {
            return plugin.run().await;
        }
        let source = self.clone();
        let read = tokio::task::spawn_blocking(move || source.read()).await;
        read.map_err(|_| "reading the credentials was cut short")?
    }

    fn read(&self) -> Result<Issued, String> {
        let mut credentials =
            Credentials { authorization: self.authorization.clone(), identity: None };
        if let Some(path) = &self.token_file {
            let token = field::read_text("the token file", path)?;
            credentials.authorization =
                Some(field::bearer(&token, &format!("the token file {path:?}"))?);
        }
        if let Some((certificate, key)) = &self.certificate_and_key {
            credentials.identity = Some(Identity::from_pem(&certificate.read()?, &key.read()?)?);
        }
        let renew_in = self.has_files().then_some(REREAD_INTERVAL);
        Ok(Issued { credentials, renew_in, expires_in: None })
    }
}

fn certificate_and_key(user: &AuthInfo) -> Result<Option<(Pem, Pem)>, String> {
    let (data, path) =
        (user.client_certificate_data.as_deref(), user.client_certificate.as_deref());
    let Some(certificate) = Pem::new("client-certificate", data, path)? else { return Ok(None) };
    let key = Pem::new("client-key", exposed(&user.client_key_data), user.client_key.as_deref())?;
    let key = key.ok_or("the client certificate has no client-key or client-key-data")?;
    Ok(Some((certificate, key)))
}

/// client-go has no other provider left. We do not refresh the token.
fn id_token(provider: &AuthProviderConfig) -> Result<HeaderValue, String> {
    let AuthProviderConfig { name, config, .. } = provider;
    if name != "oidc" {
        return Err(format!("auth-provider {name:?} is not supported; use an exec plugin"));
    }
    field::bearer(config.get("id-token").map_or("", String::as_str), "the auth-provider's id-token")
}

fn exposed(secret: &Option<SecretString>) -> Option<&str> {
    secret.as_ref().map(ExposeSecret::expose_secret)
}
