//! Container images of one layer, as archives in the format of `docker save`.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, bail};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{process::Run, repository};

/// The name in the shipped manifests.
pub const TAG: &str = concat!("watchkeep:", env!("CARGO_PKG_VERSION"));
/// As in the Dockerfile. A number, so that the kubelet can tell that it is not root.
pub const USER: &str = "65532:65532";
/// The entrypoint of an image that holds only a static busybox.
pub const SLEEP: [&str; 3] = ["/bin/busybox", "sleep", "2147483647"];

/// Checks `--tag`. Importers refuse a name that has no tag.
pub fn tag(text: &str) -> Result<String, &'static str> {
    let word = |word: &str, marks: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    match text.rsplit_once(':') {
        Some((name, tag)) if word(name, "._-/:") && word(tag, "._-") => Ok(text.into()),
        _ => Err("expected a name and a tag, such as team/watchkeep:1.2"),
    }
}

/// Writes an operator's image, and returns its unpacked size.
pub fn of_binary(binary: &Path, tag: &str, archive: &Path) -> Result<usize> {
    if !cfg!(target_os = "linux") {
        bail!("the image takes this machine's libraries, so it needs Linux: use deploy/Dockerfile");
    }
    let root = tempfile::tempdir()?;
    Command::new(repository("deploy/make-rootfs")).arg(binary).arg(root.path()).run()?;
    write(root.path(), USER, &["/watchkeep"], tag, archive)
}

/// Writes an image of the files in `root`, and returns its unpacked size. Equal files give equal archives.
pub fn write(
    root: &Path,
    user: &str,
    entrypoint: &[&str],
    tag: &str,
    archive: &Path,
) -> Result<usize> {
    let layer = pack(root)?;
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("cannot name the architecture {other} in an image: use deploy/Dockerfile"),
    };
    let config = serde_json::to_vec(&json!({
        "architecture": architecture,
        "os": "linux",
        "config": {"User": user, "Entrypoint": entrypoint},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", digest(&layer))]},
    }))?;
    let config_name = format!("{}.json", digest(&config));
    let manifest = json!([{"Config": config_name, "RepoTags": [tag], "Layers": ["layer.tar"]}]);
    let manifest = serde_json::to_vec(&manifest)?;
    let files = [("manifest.json", &*manifest), (&config_name, &config), ("layer.tar", &layer)];
    save(archive, &files).with_context(|| format!("cannot write {archive:?}"))?;
    Ok(layer.len())
}

/// A tar of the files in `root`, which says nothing of their times or owners.
pub fn pack(root: &Path) -> Result<Vec<u8>> {
    let mut layer = tar::Builder::new(Vec::new());
    layer.mode(tar::HeaderMode::Deterministic);
    layer.follow_symlinks(false);
    // A linker may leave holes in a binary, and containerd refuses sparse entries.
    layer.sparse(false);
    append_sorted(&mut layer, root, Path::new(""))?;
    Ok(layer.into_inner()?)
}

fn append_sorted(layer: &mut tar::Builder<Vec<u8>>, root: &Path, folder: &Path) -> Result<()> {
    let mut entries = fs::read_dir(root.join(folder))?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let name = folder.join(entry.file_name());
        layer.append_path_with_name(entry.path(), &name)?;
        if entry.file_type()?.is_dir() {
            append_sorted(layer, root, &name)?;
        }
    }
    Ok(())
}

fn save(path: &Path, files: &[(&str, &[u8])]) -> Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let mut archive = tar::Builder::new(File::create(path)?);
    for &(name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, content)?;
    }
    Ok(archive.finish()?)
}

pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_with_holes_is_stored_whole() -> Result<()> {
        let (root, archive) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
        File::create(root.path().join("holes"))?.set_len(1 << 20)?;
        assert!(write(root.path(), USER, &["/holes"], TAG, archive.path())? > 1 << 20);
        Ok(())
    }

    #[test]
    fn a_name_needs_a_tag() {
        for name in [TAG, "localhost:5000/team/watchkeep:v1.2-rc_3"] {
            assert_eq!(tag(name).as_deref(), Ok(name));
        }
        for name in ["", "watchkeep", "watchkeep:", ":1", "localhost:5000/watchkeep", "a b:1"] {
            assert!(tag(name).is_err(), "{name}");
        }
    }
}
