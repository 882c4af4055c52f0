//! Where the release version comes from.

use std::{
    env::{self, VarError},
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use watchkeep::{Manager, Versions};

use super::{OPERAND, UNKNOWN};
use crate::BadSetting;

const VARIABLE: &str = "RELEASE_VERSION";
const LARGEST_FILE: usize = 256;
/// Polled, because that also follows the symlink swap of a mounted ConfigMap.
const POLL: Duration = Duration::from_millis(500);

/// A filled store. With a file, the manager keeps it current.
pub fn store(manager: &mut Manager, file: Option<&Path>) -> Result<Versions, BadSetting> {
    let versions = Versions::new();
    let Some(path) = file else {
        versions.set(OPERAND, &from_environment()?);
        return Ok(versions);
    };
    versions.set(OPERAND, &first_from_file(path)?);
    manager.add_task(follow(path.into(), versions.clone()));
    Ok(versions)
}

fn from_environment() -> Result<String, BadSetting> {
    match env::var(VARIABLE) {
        Ok(version) if !version.is_empty() => Ok(version),
        Err(VarError::NotUnicode(_)) => Err(BadSetting::new(VARIABLE, "is not UTF-8 text")),
        _ => {
            tracing::warn!("{VARIABLE} is unset or empty; reporting the version as {UNKNOWN}");
            Ok(UNKNOWN.into())
        }
    }
}

fn first_from_file(path: &Path) -> Result<String, BadSetting> {
    from_file(path).map_err(|error| BadSetting::file("--release-version-file", path, error))
}

async fn follow(path: PathBuf, versions: Versions) {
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

fn parse(bytes: &[u8]) -> Result<String, &'static str> {
    if bytes.len() > LARGEST_FILE {
        return Err("it is over 256 bytes");
    }
    let utf16 = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => String::from_utf16(&Vec::from_iter(pairs.iter().copied().map(unit))).ok(),
        _ => None,
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes.into()).ok(),
    };
    match text.ok_or("it is not text")?.trim_start_matches('\u{feff}').trim() {
        "" => Err("it is empty"),
        text if text.contains(['\n', '\r']) => Err("it has several lines"),
        text if text.contains(char::is_control) => Err("it is not text"),
        text => Ok(text.into()),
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
        assert_eq!(parse(b" \n"), Err("it is empty"));
        assert_eq!(parse(b"1\n2"), Err("it has several lines"));
        assert_eq!(parse(b"\xc3\x28"), Err("it is not text"));
        assert_eq!(parse(b"1\x002"), Err("it is not text"));
        assert_eq!(parse(&[b'1'; 257]), Err("it is over 256 bytes"));
        assert!(parse(&[b'1'; 256]).is_ok());
    }
}
