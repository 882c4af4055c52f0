//! A certificate authority of our own.

use std::time::Duration;

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde::{Deserialize, Serialize};

use super::certificate::ServingCertificate;
use crate::Result;

/// Certificates are backdated by this, for a verifier whose clock is behind.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);
const NAME_PREFIX: &str = "watchkeep-ca-";

/// Its fields are part of a stored format.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Authority {
    /// Its subject's common name, which no other has.
    pub name: String,
    /// As PEM.
    pub certificate: String,
    key: String,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

impl Authority {
    pub fn new(now: Timestamp, lifetime: Duration) -> Result<Self> {
        let key = KeyPair::generate()?;
        let mut authority = Self {
            name: format!("{NAME_PREFIX}{}", uuid::Uuid::new_v4()),
            certificate: String::new(),
            key: key.serialize_pem(),
            created_at: now,
            expires_at: now.checked_add(lifetime)?,
        };
        authority.certificate = authority.own_params()?.self_signed(&key)?.pem();
        Ok(authority)
    }

    /// Serves a new certificate for these DNS names, which expires with the authority. Its key is never stored.
    pub fn issue(&self, names: &[String], into: &ServingCertificate) -> Result<()> {
        let issuer = Issuer::new(self.own_params()?, KeyPair::from_pem(&self.key)?);
        let (mut params, key) = (self.params(names, "watchkeep")?, KeyPair::generate()?);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&key, &issuer)?;
        Ok(into
            .set(vec![certificate.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?)
    }

    /// Whether the certificate is unharmed, and is for this key, name and lifetime, which go into what it issues.
    #[cfg(feature = "webhooks")]
    pub fn is_intact(&self) -> bool {
        let (Some(signed), Ok(key), Ok(start)) = (
            super::der::self_signed_part(&self.certificate),
            KeyPair::from_pem(&self.key),
            self.created_at.checked_sub(CLOCK_SKEW),
        ) else {
            return false;
        };
        // Both of X.509's forms of a time end in these digits.
        let [start, end] = [start, self.expires_at].map(|time| {
            let digits = format!("{time:.0}").replace(['-', 'T', ':'], "");
            digits.as_bytes()[2..].to_vec()
        });
        let name = [&[self.name.len() as u8], self.name.as_bytes()].concat();
        let is_signed = |part: &[u8]| signed.windows(part.len()).any(|window| window == part);
        self.name.starts_with(NAME_PREFIX)
            && [key.public_key_raw(), &name, &start, &end].into_iter().all(is_signed)
    }

    fn own_params(&self) -> Result<CertificateParams> {
        let mut params = self.params(&[], &self.name)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(params)
    }

    fn params(&self, names: &[String], common_name: &str) -> Result<CertificateParams> {
        let date = |time: Timestamp| {
            date_time_ymd(1970, 1, 1) + Duration::from_secs(time.as_second().max(0).unsigned_abs())
        };
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, common_name);
        (params.not_before, params.not_after) =
            (date(self.created_at) - CLOCK_SKEW, date(self.expires_at));
        Ok(params)
    }
}
