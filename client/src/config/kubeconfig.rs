//! Reads kubeconfigs, with errors that never quote their credentials.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use kube::Config;

use super::{ConfigError, document::Document, field};

/// The configuration in `path`, or else in the files of `KUBECONFIG`, `~/.kube/config` or the Pod.
///
/// Cancelling changes nothing.
pub async fn load(path: Option<&Path>, context: Option<&str>) -> Result<Config, ConfigError> {
    match &locate(path, std::env::var_os("KUBECONFIG"), std::env::home_dir())[..] {
        [] => in_cluster(context),
        paths => from_files(paths, context),
    }
}

/// The files to read, given the flag, `KUBECONFIG` and the home folder.
pub(crate) fn locate(
    path: Option<&Path>,
    listed: Option<OsString>,
    home: Option<PathBuf>,
) -> Vec<PathBuf> {
    match (path, listed.filter(|list| !list.is_empty())) {
        (Some(path), _) => vec![path.into()],
        (None, Some(list)) => {
            // As in kubectl, a listed file may be missing, so long as one is there.
            let (present, missing): (Vec<_>, _) =
                std::env::split_paths(&list).partition(|p| p.exists());
            if present.is_empty() { missing } else { present }
        }
        (None, None) => {
            let in_home = home.map(|home| home.join(".kube/config"));
            in_home.into_iter().filter(|path| path.exists()).collect()
        }
    }
}

pub(crate) fn from_files(paths: &[PathBuf], context: Option<&str>) -> Result<Config, ConfigError> {
    let mut merged = Document::default();
    for path in paths {
        let origin = format!("kubeconfig {path:?}");
        let unreadable = |error| ConfigError::Kubeconfig(format!("cannot read {origin}: {error}"));
        let mut document = Document::parse(&field::read(path).map_err(unreadable)?, &origin)?;
        let path = std::path::absolute(path).map_err(unreadable)?;
        document.resolve_paths(path.parent().unwrap_or(&path));
        merged.append(document);
    }
    let names = Vec::from_iter(paths.iter().map(|path| format!("{path:?}"))).join(", ");
    merged.select(context, &format!("kubeconfig {names}"))
}

fn in_cluster(context: Option<&str>) -> Result<Config, ConfigError> {
    if let Some(context) = context {
        return Err(ConfigError::ContextWithoutKubeconfig(context.into()));
    }
    Config::incluster().map_err(|error| {
        ConfigError::Kubeconfig(format!(
            "no kubeconfig: give --kubeconfig, set KUBECONFIG, or run in a Pod ({error})"
        ))
    })
}

/// The configuration in a kubeconfig that someone else wrote, such as one read from a Secret.
///
/// It may not run programs (`exec`, `auth-provider`) or name files, which would let its author use this
/// process's own credentials. Cancelling changes nothing.
pub async fn from_untrusted(bytes: &[u8]) -> Result<Config, ConfigError> {
    let origin = "the kubeconfig";
    let mut document = Document::parse(bytes, origin)?;
    if let Some(field) = document.program_or_file() {
        return Err(ConfigError::Kubeconfig(format!(
            "{origin} uses {field}; it may not run programs or name files"
        )));
    }
    document.select(None, origin)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: k, user: u}}}}]\n\
             clusters: [{{name: k, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}]\n\
             users: [{{name: u, user: {{{user}}}}}]\n"
        )
    }

    #[tokio::test]
    async fn an_untrusted_kubeconfig_may_not_run_programs_or_name_files() {
        for (field, cluster, user) in [
            ("exec", "", "exec: {command: 'true'}"),
            ("auth-provider", "", "auth-provider: {name: oidc}"),
            ("tokenFile", "", "tokenFile: token"),
            ("client-certificate", "", "client-certificate: crt"),
            ("client-key", "", "client-key: key"),
            ("certificate-authority", "certificate-authority: ca", "token: t"),
        ] {
            let error = from_untrusted(kubeconfig(cluster, user).as_bytes()).await.unwrap_err();
            assert!(error.to_string().contains(&format!("uses {field};")), "{error}");
        }
    }

    /// A program may pass the result to kube's own client, which would choose.
    #[test]
    fn a_choice_between_two_credentials_is_refused_when_it_is_loaded() {
        let (ca, skip) = ("certificate-authority-data: YQ==", "insecure-skip-tls-verify: true");
        let second_user = kubeconfig("", "token: a}}, {name: u, user: {token: b");
        for (text, cause) in [
            (kubeconfig(&format!("{ca}, {skip}"), ""), "both insecure-skip-tls-verify and"),
            (kubeconfig(&format!("{ca}, certificate-authority: a"), ""), "both certificate-auth"),
            (kubeconfig("", "client-certificate: a, client-certificate-data: YQ=="), "both client"),
            (kubeconfig("", "client-key: a, client-key-data: YQ=="), "both client-key and"),
            (kubeconfig("", "token: a, username: b"), "both a token and"),
            (kubeconfig("", "token: a, password: b"), "both a token and"),
            (second_user, r#"has the user "u" twice"#),
        ] {
            let loaded =
                Document::parse(text.as_bytes(), "it").and_then(|it| it.select(None, "it"));
            let error = loaded.expect_err(cause).to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[tokio::test]
    async fn a_byte_order_mark_and_crlf_are_accepted() {
        let text = format!("\u{feff}{}", kubeconfig("", "token: t").replace('\n', "\r\n"));
        assert_eq!(from_untrusted(text.as_bytes()).await.unwrap().cluster_url.port_u16(), Some(1));
    }

    #[tokio::test]
    async fn a_parse_error_gives_the_line_and_not_its_text() {
        let error = from_untrusted(b"kind: Config\nusers: hunter2\n").await.unwrap_err();
        assert_eq!(error.to_string(), "the kubeconfig is malformed at line 2");
    }

    #[tokio::test]
    async fn a_repeated_key_or_a_second_document_hides_no_program() {
        for text in [
            kubeconfig("", "exec: null, exec: {command: 'true'}"),
            format!("kind: Config\n---\n{}", kubeconfig("", "exec: {command: 'true'}")),
        ] {
            let error = from_untrusted(text.as_bytes()).await.unwrap_err();
            assert!(error.to_string().contains("uses exec;"), "{error}");
        }
    }

    #[tokio::test]
    async fn a_plugin_that_asks_for_it_is_told_about_the_cluster() {
        let extension =
            "extensions: [{name: client.authentication.k8s.io/exec, extension: {a: 1}}]";
        let text = kubeconfig(extension, "exec: {command: login, provideClusterInfo: true}");
        let config = Document::parse(text.as_bytes(), "it").unwrap().select(None, "it").unwrap();
        assert_eq!(
            serde_json::json!(config.auth_info.exec.unwrap().cluster),
            serde_json::json!({"server": "https://127.0.0.1:1", "config": {"a": 1}})
        );
    }
}
