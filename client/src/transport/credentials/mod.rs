//! Where credentials come from. No error quotes one, or what a plugin printed.

mod gcp;
mod plugin;
mod provider;

use std::time::Duration;

use http::HeaderValue;
use jiff::Timestamp;
use kube::config::AuthInfo;
use secrecy::{ExposeSecret, SecretString};

use self::{plugin::Plugin, provider::Provider};
use super::tls::Identity;
use crate::config::field::{self, Pem, given};

pub(super) const REREAD_INTERVAL: Duration = Duration::from_secs(60);
/// Credentials are renewed this long before they expire, or halfway there if that is later.
const MARGIN: Duration = Duration::from_secs(60);
/// Keeps a plugin that returns expired credentials from running for every request.
const SHORTEST_USE: Duration = Duration::from_secs(1);

#[derive(Clone, Default, PartialEq)]
pub(super) struct Credentials {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Identity>,
}

/// Credentials, and for how long they are good.
#[derive(Default)]
pub(super) struct Issued {
    pub credentials: Credentials,
    pub renew_in: Option<Duration>,
    pub expires_in: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Source {
    stored: Stored,
    program: Option<Program>,
}

enum Program {
    Plugin(Box<Plugin>),
    Provider(Provider),
}

/// Credentials in the kubeconfig itself, or in files.
#[derive(Clone, Default)]
struct Stored {
    authorization: Option<HeaderValue>,
    token_file: Option<String>,
    certificate_and_key: Option<(Pem, Pem)>,
}

impl Issued {
    fn until(credentials: Credentials, expiry: Option<Timestamp>) -> Self {
        let expires_in = expiry.map(|expiry| {
            let left = Duration::try_from(expiry.duration_since(Timestamp::now()));
            left.unwrap_or_default().max(SHORTEST_USE)
        });
        let renew_in = expires_in.map(|left| (left - MARGIN.min(left / 2)).max(SHORTEST_USE));
        Self { credentials, renew_in, expires_in }
    }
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
        let mut stored =
            Stored { certificate_and_key: certificate_and_key(user)?, ..Stored::default() };
        let (token, token_file) = (given(exposed(&user.token)), given(user.token_file.as_deref()));
        let has_token = token.is_some() || token_file.is_some();
        stored.token_file = token_file.map(Into::into);
        stored.authorization = match given(user.username.as_deref()) {
            Some(name) => {
                let password = exposed(&user.password).unwrap_or_default();
                field::basic(format!("{name}:{password}").as_bytes())
            }
            None => token.map(|token| field::bearer(token, "token")).transpose()?,
        };
        // As in kubectl, a provider adds its token only to a request that has none.
        if let Some(provider) = &user.auth_provider
            && !has_token
            && stored.authorization.is_none()
        {
            return Ok(Self { stored, program: Some(Program::Provider(Provider::new(provider)?)) });
        }
        // As in kubectl, any other credential keeps the plugin from running.
        let has_other =
            has_token || stored.authorization.is_some() || stored.certificate_and_key.is_some();
        let plugin = user.exec.as_ref().filter(|_| !has_other).map(Plugin::new).transpose()?;
        if !has_token && stored.authorization.is_none() {
            stored.authorization = fallback.cloned();
        }
        Ok(Self { stored, program: plugin.map(|plugin| Program::Plugin(Box::new(plugin))) })
    }

    pub fn runs_a_program(&self) -> bool {
        self.program.is_some()
    }

    pub fn has_certificate_files(&self) -> bool {
        self.stored.has_certificate_files()
    }

    /// Whether a second [`fetch`](Self::fetch) could give other credentials.
    pub fn can_change(&self) -> bool {
        self.runs_a_program() || self.stored.has_files()
    }

    /// What there is without running a program. It blocks while files are read.
    pub fn at_start(&self) -> Result<Issued, String> {
        self.stored.read().or_else(|problem| match self.stored.authorization {
            Some(_) if self.stored.token_file.is_some() => {
                let inline = Stored { token_file: None, ..self.stored.clone() }.read()?;
                tracing::warn!("{problem}; the kubeconfig's token is used until that is mended");
                Ok(Issued { renew_in: Some(REREAD_INTERVAL), ..inline })
            }
            _ => Err(problem),
        })
    }

    pub async fn fetch(&self, after_refusal: bool) -> Result<Issued, String> {
        let stored = self.stored.clone();
        let read = async move || off_the_workers(move || stored.read()).await;
        match &self.program {
            None => read().await,
            Some(Program::Plugin(plugin)) => plugin.run().await,
            Some(Program::Provider(provider)) => {
                let mut issued = provider.fetch(after_refusal).await?;
                issued.credentials.identity = read().await?.credentials.identity;
                if self.has_certificate_files() {
                    issued.renew_in =
                        Some(issued.renew_in.unwrap_or(REREAD_INTERVAL).min(REREAD_INTERVAL));
                }
                Ok(issued)
            }
        }
    }
}

impl Stored {
    fn has_certificate_files(&self) -> bool {
        matches!(self.certificate_and_key, Some((Pem::File { .. }, _) | (_, Pem::File { .. })))
    }

    fn has_files(&self) -> bool {
        self.token_file.is_some() || self.has_certificate_files()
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

fn exposed(secret: &Option<SecretString>) -> Option<&str> {
    secret.as_ref().map(ExposeSecret::expose_secret)
}

async fn off_the_workers<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|_| "reading the credentials was cut short".to_owned())?
}
