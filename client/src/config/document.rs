//! Reads one kubeconfig into kube's types.
//!
//! kube's own reader refuses a repeated key, which two concatenated files have. It also takes an empty field for a
//! value, reads a file of any size, and quotes the file in its errors.

use std::{
    collections::HashSet,
    path::{MAIN_SEPARATOR, Path, PathBuf},
};

use kube::config::Kubeconfig;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error};

use crate::text;

/// Reads the first YAML document, as kubectl does. An error is the rest of a sentence about `origin`.
pub(super) fn parse(bytes: &[u8], origin: &str) -> Result<Kubeconfig, String> {
    let text = text::decode(bytes).ok_or("is not UTF-8 text")?;
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    let mut rest = text.as_bytes();
    let mut documents = serde_saphyr::read_with_options::<_, Value>(&mut rest, options);
    let Some(first) = documents.next() else { return Ok(Kubeconfig::default()) };
    let mut yaml = first.map_err(|error| {
        let place = error.location().map(|at| format!(" at line {}", at.line()));
        // A commit's hash such as 12e4567 is text to kubectl.
        let is_number = matches!(error.without_snippet(), Error::NonFiniteFloat { .. });
        let advice = if is_number { "; put that value in quotes" } else { "" };
        format!("is malformed{}{advice}", place.unwrap_or_default())
    })?;
    if !yaml.is_object() {
        return Err("is malformed: it does not begin with a `key: value` field".into());
    }
    if documents.next().is_some() {
        tracing::warn!("{origin} goes on after its first YAML document; the rest is ignored");
    }
    drop_empty_fields(&mut yaml);
    let file: Kubeconfig = serde_path_to_error::deserialize(yaml).map_err(|error| {
        format!("is malformed at `{}`: a value has the wrong type, or no name", error.path())
    })?;
    let kind = (file.api_version.as_deref().unwrap_or("v1"), file.kind.as_deref());
    if !matches!(kind, ("v1", None | Some("Config"))) {
        return Err("must have the apiVersion v1 and the kind Config".into());
    }

    let mut names = (file.contexts.iter().map(|named| ("context", &named.name)))
        .chain(file.clusters.iter().map(|named| ("cluster", &named.name)))
        .chain(file.auth_infos.iter().map(|named| ("user", &named.name)));
    let mut seen = HashSet::new();
    match names.find(|entry| !seen.insert(*entry)) {
        Some((list, name)) => Err(format!("has the {list} {name:?} twice; remove one")),
        None => Ok(file),
    }
}

/// To kubectl, a null or empty field is an absent one. kube's types need each name, and a context's cluster.
fn drop_empty_fields(yaml: &mut Value) {
    match yaml {
        Value::Object(fields) => {
            fields.retain(|key, value| !value.is_null() && (*value != "" || key == "name"));
            // An extension reaches its plugin as it is written.
            let ours = fields.iter_mut().filter(|(key, _)| *key != "extensions");
            ours.for_each(|(_, value)| drop_empty_fields(value));
            if let Some(Value::Object(context)) = fields.get_mut("context") {
                context.entry("cluster").or_insert("".into());
            }
        }
        // A plugin's arguments must keep their positions.
        Value::Array(entries) if !entries.iter().any(Value::is_string) => {
            entries.retain(|entry| !entry.is_null());
            entries.iter_mut().for_each(drop_empty_fields);
        }
        _ => {}
    }
}

/// Makes relative paths start at `folder`, which holds the kubeconfig.
pub(super) fn resolve_paths(file: &mut Kubeconfig, folder: &Path) {
    let resolve = |path: &mut String| {
        *path = PathBuf::from_iter(folder.join(&*path).components()).to_string_lossy().into();
    };
    paths(file).for_each(|(_, path)| resolve(path));
    let users = file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut());
    let commands = users.filter_map(|user| user.exec.as_mut()?.command.as_mut());
    // A bare name is looked up in PATH.
    commands.filter(|command| command.contains(MAIN_SEPARATOR)).for_each(resolve);
}

/// A field that would run a program or read a file.
pub(super) fn program_or_file(file: &mut Kubeconfig) -> Option<&'static str> {
    let mut users = file.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
    let program = users.find_map(|user| {
        (user.exec.as_ref().map(|_| "exec"))
            .or(user.auth_provider.as_ref().map(|_| "auth-provider"))
    });
    program.or_else(|| paths(file).next().map(|(field, _)| field))
}

/// Each field that names a file, and its path.
fn paths(file: &mut Kubeconfig) -> impl Iterator<Item = (&'static str, &mut String)> {
    let users = file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut());
    let clusters = file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    users
        .flat_map(|user| {
            [
                ("tokenFile", &mut user.token_file),
                ("client-certificate", &mut user.client_certificate),
                ("client-key", &mut user.client_key),
            ]
        })
        .chain(clusters.map(|c| ("certificate-authority", &mut c.certificate_authority)))
        .filter_map(|(field, path)| Some((field, path.as_mut()?)))
}
