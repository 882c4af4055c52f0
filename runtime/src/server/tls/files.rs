//! A certificate that someone else keeps in a folder.

use std::{io, path::PathBuf, time::Duration};

use prometheus::{IntCounter, Registry, register_int_counter_with_registry as counter};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{fs, time::sleep};
use watchkeep_client::text;

use super::certificate::ServingCertificate;
use crate::SetupError;

const BETWEEN_READS: Duration = Duration::from_secs(1);
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct FileMetrics {
    reads: IntCounter,
    errors: IntCounter,
}

impl FileMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {
            reads: counter!(
                "certwatcher_read_certificate_total",
                "Reads of certificate files.",
                registry
            )?,
            errors: counter!(
                "certwatcher_read_certificate_errors_total",
                "Such reads that failed.",
                registry
            )?,
        })
    }
}

pub(crate) struct CertificateFiles {
    folder: PathBuf,
    /// The contents that are being served.
    loaded: Option<(String, String)>,
    metrics: FileMetrics,
    pub certificate: ServingCertificate,
}

impl CertificateFiles {
    pub async fn open(
        flag: &'static str,
        folder: PathBuf,
        metrics: FileMetrics,
    ) -> Result<Self, SetupError> {
        let mut files =
            Self { folder, loaded: None, metrics, certificate: ServingCertificate::default() };
        files.load().await.map_err(|problem| SetupError::Setting { flag, problem })?;
        Ok(files)
    }

    /// Serves each new pair of files. While they are unusable, the last good pair stays.
    pub async fn follow(mut self) {
        let mut logged = None;
        loop {
            sleep(BETWEEN_READS).await;
            let problem = self.load().await.err();
            if let Some(error) = problem.as_ref().filter(|_| problem != logged) {
                tracing::warn!(error, "cannot reload the certificate; serving the last good one");
            }
            self.metrics.errors.inc_by(problem.is_some().into());
            logged = problem;
        }
    }

    async fn load(&mut self) -> Result<(), String> {
        self.metrics.reads.inc();
        let (folder, contents) =
            (&self.folder, (self.read("tls.crt").await?, self.read("tls.key").await?));
        if self.loaded.as_ref() == Some(&contents) {
            return Ok(());
        }
        // The parser's errors can quote the file.
        let chain =
            CertificateDer::pem_slice_iter(contents.0.as_bytes()).collect::<Result<Vec<_>, _>>();
        let chain = (chain.ok().filter(|chain| !chain.is_empty()))
            .ok_or_else(|| format!("tls.crt in {folder:?} is not a certificate in PEM"))?;
        let key = PrivateKeyDer::from_pem_slice(contents.1.as_bytes()).map_err(|_| {
            format!("tls.key in {folder:?} is not an unencrypted private key in PEM")
        })?;
        (self.certificate.set(chain, key)).map_err(|error| {
            format!("tls.crt and tls.key in {folder:?} are no usable pair: {error}")
        })?;
        tracing::info!(?folder, "loaded a certificate");
        self.loaded = Some(contents);
        Ok(())
    }

    async fn read(&self, name: &str) -> Result<String, String> {
        let path = self.folder.join(name);
        let read = async {
            let metadata = fs::metadata(&path).await?;
            if !metadata.is_file() || metadata.len() > LARGEST_FILE {
                return Err(io::Error::other("it is not a regular file of at most 1 MiB"));
            }
            text::decode(&fs::read(&path).await?)
                .map(String::from)
                .ok_or_else(|| io::Error::other("it is not text"))
        };
        read.await.map_err(|error| format!("cannot read {path:?}: {error}"))
    }
}
