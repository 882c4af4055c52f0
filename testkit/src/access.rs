use std::{fmt, net::SocketAddr, path::PathBuf, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::{Client, Config};
use serde_json::json;

use crate::{Error, Result, pki::Pki, random::unique, watchdog::Scratch};

/// An address and credentials: all that a client needs, in whichever form it wants them.
#[derive(Clone)]
pub struct Access {
    pub(crate) addr: SocketAddr,
    pub(crate) token: Option<String>,
    pub(crate) token_file: Option<PathBuf>,
    /// The default of clients. In a Pod it would be the Pod's.
    pub(crate) namespace: Option<String>,
    pub(crate) pki: Arc<Pki>,
    pub(crate) scratch: Arc<Scratch>,
}

impl Access {
    /// The same credentials through a proxy: pass `&proxy`, or an address.
    #[must_use]
    pub fn via(self, proxy: impl Into<SocketAddr>) -> Self {
        Self { addr: proxy.into(), ..self }
    }

    /// The server's URL.
    pub fn url(&self) -> String {
        format!("https://{}", self.addr)
    }

    /// The certificate that the server's is signed with, as PEM.
    pub fn ca_pem(&self) -> &str {
        &self.pki.ca_pem
    }

    /// A configuration for `kube`, with its automatic retries off.
    pub fn config(&self) -> Config {
        let mut config =
            Config::new(self.url().parse().expect("a socket address is a valid authority"));
        config.default_retry = false;
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        config.root_cert = Some(vec![self.pki.ca.to_vec()]);
        config.auth_info.token = self.token.clone().map(Into::into);
        config.auth_info.token_file = self.token_file_text();
        config
    }

    /// A new client, tied to the current tokio runtime.
    pub fn client(&self) -> Result<Client> {
        Client::try_from(self.config())
            .map_err(|error| Error::invalid("client configuration", error))
    }

    /// The text of a kubeconfig with one context, `test`. It is JSON, which is also YAML.
    pub fn kubeconfig(&self) -> String {
        let cluster = json!({"server": self.url(), "certificate-authority-data": STANDARD.encode(self.ca_pem())});
        let user = match self.token_file_text() {
            Some(path) => json!({"tokenFile": path}),
            None => json!({"token": self.token}),
        };
        let mut context = json!({"cluster": "test", "user": "test"});
        if let Some(namespace) = &self.namespace {
            context["namespace"] = json!(namespace);
        }
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": context}],
        });
        format!("{kubeconfig:#}\n")
    }

    /// Writes [`kubeconfig`](Self::kubeconfig) to a new file that lasts as long as the control plane.
    pub fn kubeconfig_file(&self) -> Result<PathBuf> {
        self.scratch.write(&unique("kubeconfig"), &self.kubeconfig())
    }

    pub(crate) fn with_token(self, token: Option<String>) -> Self {
        Self { token, ..self }
    }

    fn token_file_text(&self) -> Option<String> {
        self.token_file.as_ref().map(|path| path.to_string_lossy().into_owned())
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").field("addr", &self.addr).finish_non_exhaustive()
    }
}
