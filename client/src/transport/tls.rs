//! Which servers are trusted, and the client certificate.

use std::sync::Arc;

use kube::{Config, client::ConfigExt};
use memchr::memmem;
use rustls::{
    ClientConfig, RootCertStore,
    client::Resumption,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};

/// A client certificate's chain, and its key.
#[derive(Clone)]
pub(super) struct Identity(Arc<CertifiedKey>);

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

impl Identity {
    pub fn from_pem(certificate: &str, key: &str) -> Result<Self, String> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(certificate.as_bytes())
            .collect::<Result<_, _>>()
            .unwrap_or_default();
        if chain.is_empty() {
            return Err("the client certificate is not a certificate in PEM".into());
        }
        let labelled = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| {
            let problem =
                if key.contains("ENCRYPTED") { "encrypted" } else { "not a private key in PEM" };
            format!("the client key is {problem}")
        })?;
        // Like Go, trust the key's own structure over its PEM label.
        let der = PrivateKeyDer::try_from(labelled.secret_der());
        let der = der.as_ref().unwrap_or(&labelled).clone_key();
        let key = match CryptoProvider::get_default() {
            Some(installed) => installed.key_provider.load_private_key(der),
            None => ring::sign::any_supported_type(&der),
        };
        let key = key.map_err(|_| {
            "the client key is malformed, or of an unsupported type such as P-521; \
             use RSA (2048 to 4096 bits), P-256, P-384 or Ed25519"
        })?;

        let pair = CertifiedKey::new(chain, key);
        // rustls's `keys_match` refuses an X.509 v1 certificate, but any version embeds the public key as it is.
        let embeds = |public: &[u8]| memmem::find(&pair.cert[0], public).is_some();
        if pair.key.public_key().is_some_and(|public| !embeds(&public)) {
            return Err("the client key does not belong to the client certificate".into());
        }
        Ok(Self(Arc::new(pair)))
    }
}

/// The authorities of `config` that can be parsed. Go skips the others too.
pub(super) fn authorities(config: &Config) -> Option<Vec<Vec<u8>>> {
    let parses = |der: &&Vec<u8>| RootCertStore::empty().add(der.as_slice().into()).is_ok();
    Some(config.root_cert.as_ref()?.iter().filter(parses).cloned().collect())
}

pub(super) fn without_identity(config: &Config) -> Result<ClientConfig, String> {
    // kube would run the credential plugin if it saw the user.
    let mut trust = Config::new(config.cluster_url.clone());
    trust.root_cert = authorities(config);
    trust.root_cert_file = config.root_cert_file.clone();
    trust.accept_invalid_certs = config.accept_invalid_certs;
    let verifies = config.cluster_url.scheme_str() == Some("https") && !trust.accept_invalid_certs;
    let trusts_none = trust.root_cert.as_ref().is_some_and(Vec::is_empty);
    if verifies && trusts_none && trust.root_cert_file.is_none() {
        return Err("certificate-authority holds no certificate in PEM".into());
    }
    (trust.rustls_client_config())
        .map_err(|error| format!("the certificate authorities cannot be loaded: {error}"))
}

pub(super) fn presenting(anonymous: &ClientConfig, identity: Option<&Identity>) -> ClientConfig {
    let mut tls = anonymous.clone();
    // A resumed session would keep the certificate that it began with.
    tls.resumption = Resumption::default();
    if let Some(Identity(pair)) = identity {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair.clone()));
    }
    tls
}
