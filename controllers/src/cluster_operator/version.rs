//! Where the release version comes from.

use std::{
    env,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use watchkeep::{Manager, Versions};

use super::{OPERAND, UNKNOWN};
use crate::{BadSetting, gauge::Gauge, typed};

const VARIABLE: &str = "RELEASE_VERSION";
const LARGEST_FILE: usize = 256;
/// Polled, because that also follows the symlink swap of a mounted ConfigMap.
const POLL: Duration = Duration::from_millis(500);

const REFUSED: Gauge = Gauge {
    name: "watchkeep_cluster_operator_version_refused",
    help: "1 while the version file is unusable, and the last good version is reported.",
    labels: &[],
};

/// A filled store. With a file, the manager keeps it current.
pub fn store(manager: &mut Manager, file: Option<&Path>) -> Result<Versions, BadSetting> {
    let (versions, refused) = (Versions::new(), Arc::new(AtomicBool::new(false)));
    let shown = refused.clone();
    REFUSED.export(manager, move |gauge| {
        gauge.with_label_values::<&str>(&[]).set(shown.load(Relaxed).into());
    });
    let Some(path) = file else {
        versions.set(OPERAND, &from_environment()?);
        return Ok(versions);
    };
    versions.set(OPERAND, &first_from_file(path)?);
    manager.add_task(follow(path.into(), versions.clone(), refused));
    Ok(versions)
}

fn from_environment() -> Result<String, BadSetting> {
    let value = env::var_os(VARIABLE).unwrap_or_default();
    let version = typed::variable(VARIABLE, &value, typed::version)?;
    if version.is_empty() {
        tracing::warn!("{VARIABLE} is unset or empty; reporting the version as {UNKNOWN}");
        return Ok(UNKNOWN.into());
    }
    Ok(version)
}

fn first_from_file(path: &Path) -> Result<String, BadSetting> {
    from_file(path).map_err(|error| BadSetting::file("--release-version-file", path, error))
}

async fn follow(path: PathBuf, versions: Versions, refused: Arc<AtomicBool>) {
    let mut reported = None;
    loop {
        tokio::time::sleep(POLL).await;
        let problem = match from_file(&path) {
            Ok(version) if versions.get(OPERAND).as_ref() == Some(&version) => None,
            Ok(version) => {
                tracing::info!(version, "the release version changed");
                versions.set(OPERAND, &version);
                None
            }
            Err(error) => Some(error.to_string()),
        };
        refused.store(problem.is_some(), Relaxed);
        if let Some(error) = problem.as_ref().filter(|_| problem != reported) {
            tracing::warn!(?path, error, "the version file is unusable; keeping the version");
        }
        reported = problem;
    }
}

fn from_file(path: &Path) -> io::Result<String> {
    // Opening a pipe would block.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
    parse(&bytes).map_err(io::Error::other)
}

fn parse(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > LARGEST_FILE {
        return Err("it is over 256 bytes".into());
    }
    match watchkeep::client::text::decode(bytes).ok_or("it is not text")?.trim() {
        "" => Err("it is empty".into()),
        text if text.contains(['\n', '\r']) => Err("it has several lines".into()),
        text if text.contains('\0') => Err("it is not text".into()),
        text => typed::version(text).map(Into::into).map_err(|mistake| mistake.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_read_as_people_save_them() {
        let files: [&[u8]; 4] = [
            b"4.7",
            b"\xef\xbb\xbf 4.7\r\n\r\n",
            b"\xff\xfe4\0.\x007\0\n\0",
            b"\xfe\xff\x004\0.\x007",
        ];
        files.iter().for_each(|file| assert_eq!(parse(file).as_deref(), Ok("4.7"), "{file:?}"));
    }

    #[test]
    fn a_file_that_cannot_be_read_keeps_its_cause() {
        let error =
            first_from_file(&Path::new(env!("CARGO_MANIFEST_DIR")).join("absent")).unwrap_err();
        let cause = std::error::Error::source(&error).and_then(|e| e.downcast_ref::<io::Error>());
        assert_eq!(cause.map(io::Error::kind), Some(io::ErrorKind::NotFound));
    }

    #[test]
    fn each_unusable_file_gets_its_reason() {
        for (file, reason) in [
            (&b" \n"[..], "it is empty"),
            (b"1\n2", "it has several lines"),
            (b"\xc3\x28", "it is not text"),
            (b"1\x002", "it is not text"),
            (&[b'1'; 257], "it is over 256 bytes"),
            (b"RELEASE_VERSION=4.7.0\n", "it has '='; give the value without a name"),
        ] {
            assert_eq!(parse(file), Err(reason.into()));
        }
        assert!(parse(&[b'1'; 256]).is_ok());
    }
}
