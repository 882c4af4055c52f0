//! Turns one context of a kubeconfig into kube's `Config`.
//!
//! kube's own conversion lets `NO_PROXY` cancel a `proxy-url`, and fails if that variable ends in a comma.

use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, Cluster, ExecConfig, Kubeconfig},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use secrecy::ExposeSecret;

use super::{
    conflicts,
    field::{self, Pem},
};

/// An error is the rest of a sentence about `origin`.
pub(super) fn select(
    file: Kubeconfig,
    context: Option<&str>,
    origin: &str,
) -> Result<Config, String> {
    let name = field::given(context).or(file.current_context.as_deref());
    let name = name.ok_or("has no current-context")?;
    let context = file.contexts.into_iter().find(|named| named.name == name);
    let context = context.and_then(|named| named.context);
    let context = context.ok_or_else(|| format!("has no context {name:?}"))?;

    let cluster = file.clusters.into_iter().find(|named| named.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster);
    let cluster = cluster.ok_or_else(|| format!("has no cluster {:?}", context.cluster))?;
    let name = context.user.unwrap_or_default();
    let user = file.auth_infos.into_iter().find(|named| named.name == name);
    if user.is_none() && !name.is_empty() {
        tracing::warn!("{origin} has no user {name:?}, so requests carry no credentials");
    }

    let user = user.and_then(|named| named.auth_info).unwrap_or_default();
    let mut config = config(cluster, user).map_err(|problem| format!("is unusable: {problem}"))?;
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    Ok(config)
}

fn config(mut cluster: Cluster, user: AuthInfo) -> Result<Config, String> {
    let mut config = Config::new(server(cluster.server.as_deref())?);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name.clone();
    config.proxy_url = cluster.proxy_url.as_deref().map(proxy).transpose()?;

    let (data, path) = (&mut cluster.certificate_authority_data, &cluster.certificate_authority);
    if data.is_some() && path.is_some() {
        return Err(conflicts::both("certificate-authority and certificate-authority-data"));
    }
    *data = data.as_deref().map(field::unwrapped);
    if config.cluster_url.scheme_str() == Some("https")
        && let Some(pem) = Pem::new("certificate-authority", data.as_deref(), path.as_deref())?
    {
        let pem = pem.read()?;
        let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten();
        config.root_cert = Some(certificates.map(|der| der.to_vec()).collect());
    }

    config.auth_info = auth_info(user, &cluster)?;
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
fn auth_info(mut user: AuthInfo, cluster: &Cluster) -> Result<AuthInfo, String> {
    if let Some(token) = &mut user.token {
        field::bearer(token.expose_secret(), "token")?;
        *token = token.expose_secret().trim().into();
    }
    user.client_certificate_data = user.client_certificate_data.as_deref().map(field::unwrapped);
    user.client_key_data =
        user.client_key_data.map(|key| field::unwrapped(key.expose_secret()).into());
    // `Debug` would show a credential under a misspelt key.
    user.other.clear();

    let has_attributes = user.impersonate_uid.is_some()
        || user.impersonate_groups.as_ref().is_some_and(|groups| !groups.is_empty())
        || user.impersonate_user_extra.as_ref().is_some_and(|extra| !extra.is_empty());
    if has_attributes && user.impersonate.is_none() {
        return Err("as-uid, as-groups and as-user-extra need a user in as".into());
    }
    user.exec = user.exec.map(|exec| plugin(exec, cluster)).transpose()?;
    Ok(user)
}

fn plugin(mut exec: ExecConfig, cluster: &Cluster) -> Result<ExecConfig, String> {
    const GROUP: &str = "client.authentication.k8s.io/";
    match exec.api_version.as_deref().and_then(|version| version.strip_prefix(GROUP)) {
        Some("v1") if exec.interactive_mode.is_none() => {
            return Err("exec needs an interactiveMode, such as IfAvailable".into());
        }
        Some("v1" | "v1beta1") => {}
        _ => return Err(format!("exec needs the apiVersion {GROUP}v1 or {GROUP}v1beta1")),
    }
    for variable in exec.env.iter_mut().flatten() {
        variable.entry("value".into()).or_default();
    }
    if exec.provide_cluster_info {
        let info = cluster.try_into().map_err(|_| "certificate-authority cannot be read")?;
        exec.cluster = Some(info);
    }
    Ok(exec)
}
