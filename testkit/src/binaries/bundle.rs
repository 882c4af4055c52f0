//! The envtest bundle that controller-runtime's users test with.

use std::{
    collections::HashMap,
    env::{
        self,
        consts::{ARCH, OS},
    },
    ffi::OsString,
    fs::{self, File},
    io::{self, Seek, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use http::{Uri, header::LOCATION};
use http_body_util::BodyExt;
use hyper_util::client::proxy::matcher::Matcher;
use kube::client::Body;
use sha2::{Digest, Sha512};
use tokio::time::timeout;

use super::progress::{Progress, Report};
use crate::{DEADLINE, Error, Result, error::IoContext, reply::open_url};

const RELEASE: &str =
    "https://github.com/kubernetes-sigs/controller-tools/releases/download/envtest-v1.34.1";
const CONTENTS: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];
const LARGEST: u64 = 1 << 30;
const REPORT_EVERY: u64 = 10 << 20;
const MOST_REDIRECTS: usize = 5;

pub(super) struct Bundle {
    pub(super) url: String,
    pub(super) sha512: String,
    /// Where the proxy variables are looked up.
    pub(super) environment: HashMap<OsString, OsString>,
}

impl Bundle {
    /// The bundle for this platform. The sums are from `envtest-releases.yaml` in its repository.
    pub(super) fn official() -> Option<Self> {
        let (platform, sha512) = match (OS, ARCH) {
            ("linux", "x86_64") => (
                "linux-amd64",
                "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
            ),
            ("linux", "aarch64") => (
                "linux-arm64",
                "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
            ),
            ("macos", "x86_64") => (
                "darwin-amd64",
                "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
            ),
            ("macos", "aarch64") => (
                "darwin-arm64",
                "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
            ),
            _ => return None,
        };
        Some(Self {
            url: format!("{RELEASE}/envtest-v1.34.1-{platform}.tar.gz"),
            sha512: sha512.to_owned(),
            environment: env::vars_os().collect(),
        })
    }

    pub(super) async fn fetch(&self, into: &Path, report: Report<'_>) -> Result<()> {
        let archive = self.download(report).await?;
        report(Progress::Unpacking);
        // Not on another thread, which would go on writing after a cancelled fetch has let go of the lock.
        unpack(archive, into).doing("unpack the envtest bundle")
    }

    async fn download(&self, report: Report<'_>) -> Result<File> {
        report(Progress::Downloading { bytes: 0 });
        let mut body = self.open().await?;
        let mut archive = tempfile::tempfile().doing("create a temporary file")?;
        let (mut hash, mut bytes) = (Sha512::new(), 0);
        while let Some(frame) = timeout(DEADLINE, body.frame())
            .await
            .map_err(|late| Error::transport(&self.url, late))?
        {
            let data = frame
                .map_err(|error| Error::transport(&self.url, error))?
                .into_data()
                .unwrap_or_default();
            let before = bytes;
            bytes += data.len() as u64;
            if bytes > LARGEST {
                return Err(self.invalid("it is larger than 1 GiB"));
            }
            hash.update(&data);
            archive.write_all(&data).doing("save the envtest bundle")?;
            if before / REPORT_EVERY < bytes / REPORT_EVERY {
                report(Progress::Downloading { bytes });
            }
        }
        let actual = hex::encode(hash.finalize());
        if actual != self.sha512 {
            return Err(self.invalid(&format!("its SHA-512 is {actual}, not {}", self.sha512)));
        }
        Ok(archive)
    }

    async fn open(&self) -> Result<Body> {
        let mut url = self.url.clone();
        for _ in 0..=MOST_REDIRECTS {
            let response = open_url(&url, self.proxy_for(&url)?).await?;
            let status = response.status();
            match response.headers().get(LOCATION).and_then(|location| location.to_str().ok()) {
                Some(location) if status.is_redirection() => url = location.to_owned(),
                _ if status.is_success() => return Ok(response.into_body()),
                _ => return Err(self.invalid(&format!("the server answered {status}"))),
            }
        }
        Err(self.invalid("too many redirects"))
    }

    /// No error quotes the proxy's URL, as that may hold a password.
    fn proxy_for(&self, url: &str) -> Result<Option<Uri>> {
        let url: Uri = url.parse().map_err(|_| self.invalid("it redirects to a malformed URL"))?;
        let name = if url.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
        let Some(proxy) = self.variable(name) else { return Ok(None) };
        let proxy = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
        let parsed = proxy.parse().ok().filter(is_proxy_url).ok_or_else(|| {
            self.invalid(&format!(
                "{name} is not a URL such as http://user:escaped-password@host:port"
            ))
        })?;
        // kube takes the credentials from the URL, which the matcher would return without them.
        let matcher =
            Matcher::builder().all(proxy).no(self.variable("NO_PROXY").unwrap_or_default());
        Ok(matcher.build().intercept(&url).map(|_| parsed))
    }

    fn variable(&self, name: &str) -> Option<String> {
        let values = [name.into(), name.to_lowercase()]
            .map(|name| self.environment.get(&OsString::from(name)));
        values
            .into_iter()
            .flatten()
            .map(|value| value.to_string_lossy().trim().to_owned())
            .find(|value| !value.is_empty())
    }

    fn invalid(&self, cause: &str) -> Error {
        Error::invalid(format_args!("download from {}", self.url), cause)
    }
}

/// The matcher would connect directly, or misread the URL, where this is false.
fn is_proxy_url(url: &Uri) -> bool {
    let authority = url.authority().map_or("", |authority| authority.as_str());
    let host_and_port = authority.split_once('@').map_or(authority, |(_, rest)| rest);
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"))
        && url.path() == "/"
        && url.host().is_some_and(|host| host_and_port == format!("{host}{port}"))
}

/// Takes the binaries by file name, so no path in the archive decides where anything is written.
fn unpack(mut archive: File, into: &Path) -> io::Result<()> {
    archive.rewind()?;
    fs::create_dir_all(into)?;
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(name) = CONTENTS.into_iter().find(|name| path.ends_with(name))
            && entry.header().entry_type().is_file()
        {
            let mut file = File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o755)
                .open(into.join(name))?;
            io::copy(&mut entry, &mut file)?;
        }
    }
    Ok(())
}
