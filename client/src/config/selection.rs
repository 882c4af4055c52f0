//! Turns one context of a kubeconfig into kube's `Config`.

use std::collections::HashMap;

use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, AuthProviderConfig, ExecAuthCluster, ExecConfig},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{
    ConfigError, conflicts,
    document::{Cluster, Document, Exec, User},
    field::{self, Pem},
};

/// The extension of a cluster that is passed to a credential plugin.
const PLUGIN_EXTENSION: &str = "client.authentication.k8s.io/exec";

impl Document {
    pub(super) fn select(self, context: Option<&str>, origin: &str) -> Result<Config, ConfigError> {
        let lacks = |what: String| ConfigError::Kubeconfig(format!("{origin} has no {what}"));
        let name = field::given(context).or(self.current_context.0.as_deref());
        let name = name.ok_or_else(|| lacks("current-context".into()))?;
        let context = self.contexts.into_iter().find(|named| named.name.0.as_deref() == Some(name));
        let context = context.and_then(|named| named.context);
        let context = context.ok_or_else(|| lacks(format!("context {name:?}")))?;

        let cluster = self.clusters.into_iter().find(|named| named.name.0 == context.cluster.0);
        let cluster = cluster
            .and_then(|named| named.cluster)
            .ok_or_else(|| lacks(format!("cluster {:?}", context.cluster.0.unwrap_or_default())))?;
        let user = self.users.into_iter().find(|named| named.name.0 == context.user.0);
        if let (None, Some(name)) = (&user, &context.user.0) {
            tracing::warn!("{origin} has no user {name:?}, so requests carry no credentials");
        }

        let mut config = config(cluster, user.and_then(|named| named.user).unwrap_or_default())
            .map_err(|problem| {
                ConfigError::Kubeconfig(format!("{origin} is unusable: {problem}"))
            })?;
        if let Some(namespace) = context.namespace.0 {
            config.default_namespace = namespace;
        }
        Ok(config)
    }
}

fn config(cluster: Cluster, user: User) -> Result<Config, String> {
    let mut config = Config::new(server(cluster.server.0.as_deref())?);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name.0.clone();
    config.proxy_url = cluster.proxy_url.0.as_deref().map(proxy).transpose()?;

    let mut authority = None;
    if config.cluster_url.scheme_str() == Some("https") {
        let (data, path) = (&cluster.certificate_authority_data, &cluster.certificate_authority);
        if data.0.is_some() && path.0.is_some() {
            return Err(conflicts::both("certificate-authority and certificate-authority-data"));
        }
        let pem = Pem::new("certificate-authority", data.0.as_deref(), path.0.as_deref())?;
        authority = pem.map(|pem| pem.read()).transpose()?.map(String::into_bytes);
    }
    config.root_cert = authority
        .as_deref()
        .map(|pem| CertificateDer::pem_slice_iter(pem).flatten().map(|der| der.to_vec()).collect());

    let extension =
        cluster.extensions.into_iter().find(|e| e.name.0.as_deref() == Some(PLUGIN_EXTENSION));
    let for_plugin = ExecAuthCluster {
        server: cluster.server.0,
        insecure_skip_tls_verify: cluster.insecure_skip_tls_verify,
        certificate_authority_data: authority,
        proxy_url: cluster.proxy_url.0,
        tls_server_name: cluster.tls_server_name.0,
        config: extension.map(|named| named.extension),
    };
    config.auth_info = auth_info(user, for_plugin)?;
    conflicts::check(&config)?;
    Ok(config)
}

fn server(text: Option<&str>) -> Result<Uri, String> {
    let text = text.ok_or("its cluster has no server")?;
    let url = text.parse::<Uri>().and_then(|url| match url.scheme() {
        // To kubectl, a bare `host:port` is plain HTTP.
        None => format!("http://{text}").parse(),
        Some(_) => Ok(url),
    });
    url.map_err(|error| format!("server is neither a URL nor host:port ({error})"))
}

fn proxy(text: &str) -> Result<Uri, String> {
    let url = text.parse::<Uri>().ok().filter(|url| url.scheme().is_some());
    url.ok_or_else(|| "proxy-url is not a URL such as http://host:port".into())
}

/// In a form that kube's own client can use too, as a program may pass the `Config` to that.
fn auth_info(user: User, cluster: ExecAuthCluster) -> Result<AuthInfo, String> {
    if let Some(token) = &user.token.0 {
        field::bearer(token, "token")?;
    }
    let groups = user.as_groups.filter(|groups| !groups.is_empty());
    let extra = user.as_user_extra.filter(|extra| !extra.is_empty());
    if user.as_user.0.is_none() && (user.as_uid.0.is_some() || groups.is_some() || extra.is_some())
    {
        return Err("as-uid, as-groups and as-user-extra need a user in as".into());
    }
    let auth_provider = user.auth_provider.map(|provider| {
        let settings = provider.config.into_iter().flatten();
        AuthProviderConfig {
            name: provider.name.0.unwrap_or_default(),
            config: settings.filter_map(|(key, value)| Some((key, value.0?))).collect(),
            other: Default::default(),
        }
    });
    Ok(AuthInfo {
        username: user.username.0,
        password: user.password.filter(|password| !password.is_empty()).map(Into::into),
        token: user.token.0.map(|token| token.trim().into()),
        token_file: user.token_file.0,
        client_certificate: user.client_certificate.0,
        client_certificate_data: user.client_certificate_data.0.as_deref().map(field::unwrapped),
        client_key: user.client_key.0,
        client_key_data: user.client_key_data.0.map(|data| field::unwrapped(&data).into()),
        impersonate: user.as_user.0,
        impersonate_uid: user.as_uid.0,
        impersonate_groups: groups,
        impersonate_user_extra: extra,
        auth_provider,
        exec: user.exec.map(|exec| exec_config(exec, cluster)),
        ..AuthInfo::default()
    })
}

fn exec_config(exec: Exec, cluster: ExecAuthCluster) -> ExecConfig {
    let variables = Vec::from_iter(exec.env.into_iter().filter_map(|variable| {
        let (name, value) = (variable.name.0?, variable.value.unwrap_or_default());
        Some(HashMap::from([("name".into(), name), ("value".into(), value)]))
    }));
    let provide_cluster_info = exec.provide_cluster_info.unwrap_or_default();
    ExecConfig {
        api_version: exec.api_version.0,
        command: exec.command.0,
        args: exec.args.map(|args| args.into_iter().map(Option::unwrap_or_default).collect()),
        env: (!variables.is_empty()).then_some(variables),
        install_hint: exec.install_hint.0,
        interactive_mode: exec.interactive_mode,
        provide_cluster_info,
        cluster: provide_cluster_info.then_some(cluster),
        ..ExecConfig::default()
    }
}
