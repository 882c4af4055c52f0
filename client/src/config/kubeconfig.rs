//! Reads kubeconfigs, with errors that never quote their credentials.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use kube::{Config, config::Kubeconfig};

use super::{document, field, selection::select};
pub use crate::ConfigError;

/// The configuration in `path`, or else in the files of `KUBECONFIG`, `~/.kube/config` or the Pod.
///
/// Cancelling changes nothing.
pub async fn load(path: Option<&Path>, context: Option<&str>) -> Result<Config, ConfigError> {
    match &locate(path, std::env::var_os("KUBECONFIG"), std::env::home_dir())[..] {
        [] => in_cluster(context),
        paths => from_files(paths, context).map_err(ConfigError::Kubeconfig),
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

pub(crate) fn from_files(paths: &[PathBuf], context: Option<&str>) -> Result<Config, String> {
    let mut merged = Kubeconfig::default();
    for path in paths {
        let origin = format!("kubeconfig {path:?}");
        let unreadable = |error| format!("cannot read {origin}: {error}");
        let mut file = document::parse(&field::read(path).map_err(unreadable)?, &origin)
            .map_err(|problem| format!("{origin} {problem}"))?;
        let path = std::path::absolute(path).map_err(unreadable)?;
        document::resolve_paths(&mut file, path.parent().unwrap_or(&path));
        merged = merged.merge(file).map_err(|error| error.to_string())?;
    }
    let names = Vec::from_iter(paths.iter().map(|path| format!("{path:?}"))).join(", ");
    let origin = format!("kubeconfig {names}");
    select(merged, context, &origin).map_err(|problem| format!("{origin} {problem}"))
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
    let config = document::parse(bytes, origin).and_then(|mut file| {
        if let Some(field) = document::program_or_file(&mut file) {
            return Err(format!("uses {field}; it may not run programs or name files"));
        }
        select(file, None, origin)
    });
    config.map_err(|problem| ConfigError::Kubeconfig(format!("{origin} {problem}")))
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

    fn trusted(text: &str) -> Result<Config, String> {
        select(document::parse(text.as_bytes(), "it")?, None, "it")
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
            let error = trusted(&text).expect_err(cause);
            assert!(error.contains(cause), "{error}");
        }
    }

    #[tokio::test]
    async fn a_byte_order_mark_and_crlf_are_accepted() {
        let text = format!("\u{feff}{}", kubeconfig("", "token: t").replace('\n', "\r\n"));
        assert_eq!(from_untrusted(text.as_bytes()).await.unwrap().cluster_url.port_u16(), Some(1));
    }

    #[test]
    fn a_parse_error_gives_the_place_and_not_its_text() {
        let wrong_type = " at `users[0].user.token`: a value has the wrong type, or no name";
        for (text, cause) in [
            ("kind: Config\nusers: a: hunter2\n", " at line 2"),
            ("aHVudGVyMg==", ": it does not begin with a `key: value` field"),
            (&kubeconfig("", "token: [hunter2]"), wrong_type),
            (&kubeconfig("", "token: 12e4567"), " at line 4; put that value in quotes"),
        ] {
            assert_eq!(trusted(text).unwrap_err(), format!("is malformed{cause}"));
        }
    }

    /// `kubectl config set-context` writes such entries.
    #[test]
    fn a_context_with_an_empty_name_or_no_cluster_spoils_no_other() {
        let more =
            "contexts: [{name: '', context: {cluster: '', user: ''}}, {name: d, context: {}}, ";
        let config = trusted(&kubeconfig("", "").replace("contexts: [", more)).unwrap();
        assert_eq!(config.cluster_url.port_u16(), Some(1));
    }

    #[tokio::test]
    async fn a_repeated_key_or_a_second_document_hides_no_program() {
        let repeated = kubeconfig("", "exec: null, exec: {command: 'true'}");
        let error = from_untrusted(repeated.as_bytes()).await.unwrap_err();
        assert!(error.to_string().contains("uses exec;"), "{error}");
        let second =
            kubeconfig("", "").replace("users: [", "---\nusers: [").replace("{}", "{exec: {}}");
        assert!(from_untrusted(second.as_bytes()).await.unwrap().auth_info.exec.is_none());
    }

    #[test]
    fn a_plugin_that_asks_for_it_is_told_about_the_cluster() {
        let extension =
            "extensions: [{name: client.authentication.k8s.io/exec, extension: {a: 1, b: ''}}]";
        let exec =
            "exec: {apiVersion: client.authentication.k8s.io/v1beta1, provideClusterInfo: true}";
        let config = trusted(&kubeconfig(extension, exec)).unwrap();
        assert_eq!(
            serde_json::json!(config.auth_info.exec.unwrap().cluster),
            serde_json::json!({"server": "https://127.0.0.1:1", "config": {"a": 1, "b": ""}})
        );
    }
}
