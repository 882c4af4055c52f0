//! Reads kubeconfigs, with errors that never quote their credentials.

use std::path::{Path, PathBuf};

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::SetupError;

/// The configuration in `path`, or else in the files of `KUBECONFIG`, `~/.kube/config` or the Pod.
///
/// Cancelling changes nothing.
pub async fn load(path: Option<&Path>, context: Option<&str>) -> Result<Config, SetupError> {
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let paths: Vec<PathBuf> = match (path, listed) {
        (Some(path), _) => vec![path.into()],
        (None, Some(list)) => {
            // As in kubectl, a listed file may be missing, so long as one is there.
            let (present, missing): (Vec<_>, _) =
                std::env::split_paths(&list).partition(|p| p.exists());
            if present.is_empty() { missing } else { present }
        }
        (None, None) => {
            let in_home = std::env::home_dir().map(|home| home.join(".kube/config"));
            in_home.into_iter().filter(|path| path.exists()).collect()
        }
    };
    if paths.is_empty() {
        return in_cluster(context);
    }
    let mut merged = Kubeconfig::default();
    for path in &paths {
        merged = Kubeconfig::read_from(path)
            .and_then(|next| merged.merge(next))
            .map_err(|error| unusable(&format!("kubeconfig {path:?}"), &error))?;
    }
    let names = Vec::from_iter(paths.iter().map(|path| format!("{path:?}"))).join(", ");
    select(merged, context, &format!("kubeconfig {names}")).await
}

fn in_cluster(context: Option<&str>) -> Result<Config, SetupError> {
    if let Some(context) = context {
        let problem = format!("there is no kubeconfig to find {context:?} in");
        return Err(SetupError::Setting { flag: "--context", problem });
    }
    Config::incluster().map_err(|error| {
        SetupError::Kubeconfig(format!(
            "no kubeconfig: give --kubeconfig, set KUBECONFIG, or run in a Pod ({error})"
        ))
    })
}

/// The configuration in a kubeconfig that someone else wrote, such as one read from a Secret.
///
/// It may not run programs (`exec`, `auth-provider`) or name files, which would let its author use this
/// process's own credentials. Cancelling changes nothing.
pub async fn from_untrusted(bytes: &[u8]) -> Result<Config, SetupError> {
    let origin = "the kubeconfig";
    let text = str::from_utf8(bytes)
        .map_err(|_| SetupError::Kubeconfig(format!("{origin} is not UTF-8 text")))?;
    let parsed = Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}'));
    let kubeconfig = parsed.map_err(|error| unusable(origin, &error))?;
    let users = kubeconfig.auth_infos.iter().filter_map(|user| user.auth_info.as_ref());
    let clusters = kubeconfig.clusters.iter().filter_map(|cluster| cluster.cluster.as_ref());
    let forbidden = users
        .flat_map(|user| {
            [
                ("exec", user.exec.is_some()),
                ("auth-provider", user.auth_provider.is_some()),
                ("tokenFile", user.token_file.is_some()),
                ("client-certificate", user.client_certificate.is_some()),
                ("client-key", user.client_key.is_some()),
            ]
        })
        .chain(clusters.map(|c| ("certificate-authority", c.certificate_authority.is_some())))
        .find(|(_, used)| *used);
    if let Some((field, _)) = forbidden {
        return Err(SetupError::Kubeconfig(format!(
            "{origin} uses {field}; it may not run programs or name files"
        )));
    }
    select(kubeconfig, None, origin).await
}

async fn select(
    kubeconfig: Kubeconfig,
    context: Option<&str>,
    origin: &str,
) -> Result<Config, SetupError> {
    let options = KubeConfigOptions { context: context.map(Into::into), ..Default::default() };
    let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
    config.map_err(|error| unusable(origin, &error))
}

fn unusable(origin: &str, error: &KubeconfigError) -> SetupError {
    SetupError::Kubeconfig(match error {
        KubeconfigError::Parse(error) => {
            let place = error.location().map(|at| format!(" at line {}", at.line()));
            format!("{origin} is malformed{}", place.unwrap_or_default())
        }
        KubeconfigError::ReadConfig(error, _) => format!("cannot read {origin}: {error}"),
        KubeconfigError::LoadContext(name) => format!("{origin} has no context {name:?}"),
        KubeconfigError::CurrentContextNotSet => format!("{origin} has no current-context"),
        KubeconfigError::ParseCertificates(_) => format!("{origin} has a malformed certificate"),
        other => format!("{origin} is unusable: {other}"),
    })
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
}
