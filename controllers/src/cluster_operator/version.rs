//! Where the release version comes from.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use watchkeep::{Manager, Versions};

use crate::{
    gauge::Gauge,
    setting::{self, BadSetting},
};

/// The entry of the version store that is reported.
pub const OPERAND: &str = "operator";
pub const UNKNOWN: &str = "unknown";
const VARIABLE: &str = "RELEASE_VERSION";
const LARGEST_FILE: u64 = 256;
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
    })?;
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
    let version = setting::variable(VARIABLE, &value, setting::version)?;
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
    // Reading a pipe would block, and reading a device might never end.
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > LARGEST_FILE {
        let problem = format!("it is not a regular file of at most {LARGEST_FILE} bytes");
        return Err(io::Error::other(problem));
    }
    let bytes = fs::read(path)?;
    // This follows and drops a byte-order mark, also that of UTF-16.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    match setting::version(&text).map_err(io::Error::other)? {
        "" => Err(io::Error::other("it is empty")),
        version => Ok(version.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(bytes: &[u8]) -> Result<String, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        from_file(file.path()).map_err(|error| error.to_string())
    }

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
            (b"1\n2", r"unexpected '\n'"),
            (b"\xc3\x28", "unexpected '\u{fffd}'"),
            (b"4\0.\x007\0", r"unexpected '\0'"),
            (b"\xff\xfe4\0.\x007", "unexpected '\u{fffd}'"),
            (&[b'1'; 257], "at most 256 bytes"),
            (b"RELEASE_VERSION=4.7.0\n", "unexpected '='"),
        ] {
            let error = parse(file).unwrap_err();
            assert!(error.contains(reason), "{error}");
        }
        assert!(parse(&[b'1'; 256]).is_ok());
    }
}
