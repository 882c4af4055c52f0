//! `watchkeep new`: writes the files of `template/` under another name.

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
};

use crate::{
    cli::{New, Source},
    failure::Failure,
};

/// The template's own name.
const PLACEHOLDER: &str = "my-operator";
/// The manifest is stored under another name, or cargo would leave the template out of our package.
const FILES: [(&str, &str); 10] = [
    (".dockerignore", "/target\n/.git\n"),
    (".gitignore", "/target\n"),
    ("Cargo.toml", include_str!("../template/Cargo.toml.in")),
    ("Dockerfile", include_str!("../template/Dockerfile")),
    ("README.md", include_str!("../template/README.md")),
    ("src/api.rs", include_str!("../template/src/api.rs")),
    ("src/lib.rs", include_str!("../template/src/lib.rs")),
    ("src/main.rs", include_str!("../template/src/main.rs")),
    ("src/sync.rs", include_str!("../template/src/sync.rs")),
    ("tests/site.rs", include_str!("../template/tests/site.rs")),
];

/// Returns what to tell the user.
pub fn create(New { folder, source }: &New) -> Result<String, Failure> {
    let failed = |error: io::Error| Failure::Usage(format!("{folder:?}: {error}"));
    let name = name_of(&std::path::absolute(folder).map_err(failed)?)?;
    let (runtime, testkit) = (dependency(source, "runtime")?, dependency(source, "testkit")?);
    match fs::read_dir(folder).map(|mut entries| entries.next().is_none()) {
        Ok(false) => return Err(failed(io::Error::other("the folder is not empty"))),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(failed(error)),
        _ => {}
    }
    for (path, template) in FILES {
        let named = template
            .replace(PLACEHOLDER, &name)
            .replace(&PLACEHOLDER.replace('-', "_"), &library(&name));
        let (path, text) = (
            folder.join(path),
            named.replace("@TESTKIT@", &testkit).replace("@RUNTIME@", &runtime),
        );
        let written = fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, text));
        written.map_err(|error| Failure::Other(format!("cannot write {path:?}: {error}")))?;
    }
    Ok(format!(
        "Created {name} in {}. Run `cargo test` there, and read its README.md.\n",
        folder.display()
    ))
}

/// A name that suits a package, a binary, a Service and an API group alike.
fn name_of(folder: &Path) -> Result<String, Failure> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_valid = watchkeep::flags::namespace(&name).is_ok()
        && name.len() <= 50
        && name.starts_with(|c: char| c.is_ascii_lowercase());
    let problem = match &*name {
        _ if !is_valid => {
            "must be at most 50 lower-case letters, digits and '-', begin with a letter and not end in '-'"
        }
        "watchkeep" | "watchkeep-testkit" | "build" | "deps" | "examples" | "incremental" => {
            "is taken by cargo or by watchkeep"
        }
        _ => return Ok(name.into()),
    };
    Err(Failure::Usage(format!("the name {name:?} {problem}")))
}

/// The suffix keeps it from being a keyword, or the name of a dependency.
fn library(name: &str) -> String {
    format!("{}_operator", name.strip_suffix("-operator").unwrap_or(name).replace('-', "_"))
}

/// The source of one of watchkeep's packages, as TOML. A JSON string is a TOML string too.
fn dependency(source: &Source, package: &str) -> Result<String, Failure> {
    let Some(clone) = &source.path else {
        let url = source.git.as_deref().filter(|url| url.contains("://"));
        let url = url.ok_or_else(|| {
            Failure::usage("--git: expected a URL that begins with https://, ssh:// or file://")
        })?;
        return Ok(format!("git = {}", serde_json::json!(url)));
    };
    let manifest = fs::canonicalize(clone.join(package).join("Cargo.toml"));
    let manifest = manifest.map_err(|error| {
        Failure::Usage(format!(
            "--path: {clone:?} is not a clone of watchkeep: {package}/Cargo.toml: {error}"
        ))
    })?;
    let folder = manifest
        .parent()
        .and_then(Path::to_str)
        .ok_or_else(|| Failure::usage("--path: cargo needs a path in UTF-8"))?;
    Ok(format!("path = {}", serde_json::json!(folder)))
}
