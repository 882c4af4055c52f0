//! A kubeconfig as it is written.
//!
//! kube has such types too, but they refuse a repeated key and a null entry, which kubectl takes.

use std::{
    collections::{HashMap, HashSet},
    path::{MAIN_SEPARATOR, Path, PathBuf},
};

use kube::config::ExecInteractiveMode;
use serde::{Deserialize, Deserializer};
use serde_saphyr::DuplicateKeyPolicy;

use super::{ConfigError, field};
use crate::text;

/// Where merged documents have the same name, the first entry counts.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Document {
    pub current_context: Text,
    #[serde(deserialize_with = "entries")]
    pub contexts: Vec<NamedContext>,
    #[serde(deserialize_with = "entries")]
    pub clusters: Vec<NamedCluster>,
    #[serde(deserialize_with = "entries")]
    pub users: Vec<NamedUser>,
}

/// A field that counts as absent if it is null or empty.
#[derive(Default, Deserialize)]
#[serde(from = "Option<String>")]
pub(super) struct Text(pub Option<String>);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NamedContext {
    pub name: Text,
    pub context: Option<Context>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Context {
    pub cluster: Text,
    pub user: Text,
    pub namespace: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NamedCluster {
    pub name: Text,
    pub cluster: Option<Cluster>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub server: Text,
    pub insecure_skip_tls_verify: Option<bool>,
    pub certificate_authority: Text,
    pub certificate_authority_data: Text,
    pub proxy_url: Text,
    pub disable_compression: Option<bool>,
    pub tls_server_name: Text,
    #[serde(deserialize_with = "entries")]
    pub extensions: Vec<Extension>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Extension {
    pub name: Text,
    pub extension: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NamedUser {
    pub name: Text,
    pub user: Option<User>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub username: Text,
    pub password: Option<String>,
    pub token: Text,
    #[serde(rename = "tokenFile")]
    pub token_file: Text,
    pub client_certificate: Text,
    pub client_certificate_data: Text,
    pub client_key: Text,
    pub client_key_data: Text,
    #[serde(rename = "as")]
    pub as_user: Text,
    pub as_uid: Text,
    pub as_groups: Option<Vec<String>>,
    pub as_user_extra: Option<HashMap<String, Vec<String>>>,
    pub auth_provider: Option<AuthProvider>,
    pub exec: Option<Exec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AuthProvider {
    pub name: Text,
    pub config: Option<HashMap<String, Text>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    pub api_version: Text,
    pub command: Text,
    pub args: Option<Vec<Option<String>>>,
    #[serde(deserialize_with = "entries")]
    pub env: Vec<Variable>,
    pub install_hint: Text,
    pub interactive_mode: Option<ExecInteractiveMode>,
    pub provide_cluster_info: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Variable {
    pub name: Text,
    pub value: Option<String>,
}

impl From<Option<String>> for Text {
    fn from(text: Option<String>) -> Self {
        Self(text.filter(|text| field::given(Some(text)).is_some()))
    }
}

/// A list that may be null, without its null entries.
fn entries<'de, D: Deserializer<'de>, T: Deserialize<'de>>(list: D) -> Result<Vec<T>, D::Error> {
    Ok(Option::<Vec<Option<T>>>::deserialize(list)?.into_iter().flatten().flatten().collect())
}

impl Document {
    /// Merges the YAML documents in `bytes`. kubectl reads only the first, so a later one may be broken.
    pub fn parse(bytes: &[u8], origin: &str) -> Result<Self, ConfigError> {
        let text = text::decode(bytes)
            .ok_or_else(|| ConfigError::Kubeconfig(format!("{origin} is not UTF-8 text")))?;
        let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
        let (mut merged, mut rest) = (Self::default(), text.as_bytes());
        for (index, document) in serde_saphyr::read_with_options(&mut rest, options).enumerate() {
            let document = document.map_err(|error| {
                let place = error.location().map(|at| format!(" at line {}", at.line()));
                format!("is malformed{}", place.unwrap_or_default())
            });
            match document.and_then(Self::with_distinct_names) {
                Ok(document) => merged.append(document),
                Err(problem) => {
                    let problem = format!("{origin} {problem}");
                    if index == 0 {
                        return Err(ConfigError::Kubeconfig(problem));
                    }
                    tracing::warn!("{problem}; only the YAML documents before that are used");
                    break;
                }
            }
        }
        Ok(merged)
    }

    fn with_distinct_names(self) -> Result<Self, String> {
        let names = (self.contexts.iter().map(|named| ("context", &named.name)))
            .chain(self.clusters.iter().map(|named| ("cluster", &named.name)))
            .chain(self.users.iter().map(|named| ("user", &named.name)));
        let mut seen = HashSet::new();
        let mut names = names.filter_map(|(list, name)| Some((list, name.0.clone()?)));
        match names.find(|entry| !seen.insert(entry.clone())) {
            Some((list, name)) => Err(format!("has the {list} {name:?} twice; remove one")),
            None => Ok(self),
        }
    }

    pub fn append(&mut self, later: Self) {
        self.current_context.0 = self.current_context.0.take().or(later.current_context.0);
        self.contexts.extend(later.contexts);
        self.clusters.extend(later.clusters);
        self.users.extend(later.users);
    }

    /// Makes relative paths start at `folder`, which holds the kubeconfig.
    pub fn resolve_paths(&mut self, folder: &Path) {
        let resolve = |path: &mut String| {
            *path = PathBuf::from_iter(folder.join(&*path).components()).to_string_lossy().into();
        };
        self.files().for_each(|(_, path)| resolve(path));
        let plugins = self.users.iter_mut().filter_map(|named| named.user.as_mut()?.exec.as_mut());
        let commands = plugins.filter_map(|exec| exec.command.0.as_mut());
        // A bare name is looked up in PATH.
        commands.filter(|command| command.contains(MAIN_SEPARATOR)).for_each(resolve);
    }

    /// A field that would run a program or read a file.
    pub fn program_or_file(&mut self) -> Option<&'static str> {
        let mut users = self.users.iter().filter_map(|named| named.user.as_ref());
        let program = users.find_map(|user| {
            (user.exec.as_ref().map(|_| "exec"))
                .or(user.auth_provider.as_ref().map(|_| "auth-provider"))
        });
        program.or_else(|| self.files().next().map(|(field, _)| field))
    }

    /// Each field that names a file, and its path.
    fn files(&mut self) -> impl Iterator<Item = (&'static str, &mut String)> {
        let users = self.users.iter_mut().filter_map(|named| named.user.as_mut());
        let clusters = self.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
        users
            .flat_map(|user| {
                [
                    ("tokenFile", &mut user.token_file),
                    ("client-certificate", &mut user.client_certificate),
                    ("client-key", &mut user.client_key),
                ]
            })
            .chain(clusters.map(|c| ("certificate-authority", &mut c.certificate_authority)))
            .filter_map(|(field, path)| Some((field, path.0.as_mut()?)))
    }
}
