//! Just enough of X.509 to tell whether an authority's certificate is as it was made.
//!
//! rustls takes a trusted certificate on faith, and never checks its own signature.

use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::certificate::provider;

/// What a self-signed certificate has signed, or `None` if `pem` is anything but one of those, intact.
pub(crate) fn self_signed_part(pem: &str) -> Option<Vec<u8>> {
    // Bundles are made by joining these, and Go skips a block whose markers are not alone on their lines.
    let lines = Vec::from_iter(pem.lines());
    let ["-----BEGIN CERTIFICATE-----", body @ .., "-----END CERTIFICATE-----"] = &lines[..] else {
        return None;
    };
    if !pem.ends_with('\n') || body.iter().any(|line| line.contains('-')) {
        return None;
    }
    let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
    let [signed, algorithm, signature] = children(&der)?[..] else { return None };
    let [_version, _serial, signed_algorithm, _issuer, _validity, _subject, key, ..] =
        children(signed)?[..]
    else {
        return None;
    };
    let (key, signature) = (bits(children(key)?.get(1)?)?, bits(signature)?);
    let mut verifiers = provider().signature_verification_algorithms.all.iter();
    let is_signed =
        verifiers.any(|verifier| verifier.verify_signature(key, signed, signature).is_ok());
    (is_signed && algorithm == signed_algorithm).then(|| signed.to_vec())
}

/// The lengths of the first element's header, and of all of it.
fn lengths(der: &[u8]) -> Option<(usize, usize)> {
    let (header, contents) = match *der {
        [_, length @ ..=0x7f, ..] => (2, usize::from(length)),
        [_, 0x81, length, ..] => (3, usize::from(length)),
        [_, 0x82, high, low, ..] => (4, usize::from(u16::from_be_bytes([high, low]))),
        _ => return None,
    };
    Some((header, header + contents))
}

fn contents(element: &[u8], tag: u8) -> Option<&[u8]> {
    let (header, whole) = lengths(element)?;
    (element[0] == tag && whole == element.len()).then(|| &element[header..])
}

fn children(sequence: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut rest, mut children) = (contents(sequence, 0x30)?, Vec::new());
    while !rest.is_empty() {
        children.push(rest.split_off(..lengths(rest)?.1)?);
    }
    Some(children)
}

fn bits(bit_string: &[u8]) -> Option<&[u8]> {
    contents(bit_string, 0x03)?.strip_prefix(&[0])
}
