//! The certificates that this process serves with.

mod authority;
mod certificate;
#[cfg(feature = "webhooks")]
mod der;
mod files;

#[cfg(feature = "webhooks")]
pub(crate) use self::der::self_signed_part;
pub(crate) use self::{
    authority::Authority,
    certificate::ServingCertificate,
    files::{CertificateFiles, FileMetrics},
};
