use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::CertificateDer;
use sha2::{Digest, Sha256};

/// The keys of one control plane. The HTTP proxy serves the API server's own certificate.
pub(crate) struct Pki {
    pub(crate) ca: CertificateDer<'static>,
    pub(crate) ca_pem: String,
    pub(crate) server: rcgen::Certificate,
    pub(crate) server_key: KeyPair,
    pub(crate) token_key: KeyPair,
}

impl Pki {
    pub(crate) fn generate() -> Result<Self, rcgen::Error> {
        let (ca_key, server_key) = (KeyPair::generate()?, KeyPair::generate()?);
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "watchkeep-testkit");
        let ca = authority.self_signed(&ca_key)?;
        let server = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?
            .signed_by(&server_key, &Issuer::new(authority, ca_key))?;
        Ok(Self {
            ca: ca.der().clone(),
            ca_pem: ca.pem(),
            server,
            server_key,
            token_key: KeyPair::generate()?,
        })
    }

    /// The superuser's bearer token: as hard to guess as the key it is derived from.
    pub(crate) fn token(&self) -> String {
        URL_SAFE_NO_PAD.encode(Sha256::digest(self.token_key.serialize_der()))
    }
}
