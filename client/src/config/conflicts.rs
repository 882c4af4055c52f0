//! Settings that contradict each other. As kubectl does, we refuse them rather than guess whom to trust or who we are.

use kube::{Config, config::AuthInfo};
use secrecy::{ExposeSecret, SecretString};

use super::field::given;

pub(crate) fn check(config: &Config) -> Result<(), String> {
    let AuthInfo {
        client_certificate, client_certificate_data, client_key, client_key_data, ..
    } = &config.auth_info;
    let AuthInfo { username, password, token, token_file, exec, auth_provider, .. } =
        &config.auth_info;
    let has = |field: &Option<String>| given(field.as_deref()).is_some();
    let has_secret = |field: &Option<SecretString>| {
        given(field.as_ref().map(ExposeSecret::expose_secret)).is_some()
    };
    let has_authority = config.root_cert.is_some() || config.root_cert_file.is_some();
    let conflicts = [
        (
            config.accept_invalid_certs && has_authority,
            "insecure-skip-tls-verify and a certificate authority",
        ),
        (
            has(client_certificate) && has(client_certificate_data),
            "client-certificate and client-certificate-data",
        ),
        (has(client_key) && has_secret(client_key_data), "client-key and client-key-data"),
        (
            (has_secret(token) && (has(username) || has_secret(password)))
                || (has(token_file) && has(username)),
            "a token and a username or password",
        ),
        (exec.is_some() && auth_provider.is_some(), "exec and auth-provider"),
    ];
    conflicts.into_iter().find(|(found, _)| *found).map_or(Ok(()), |(_, pair)| Err(both(pair)))
}

pub(super) fn both(pair: &str) -> String {
    format!("it has both {pair}; remove one")
}
