//! Reads the certificates that a broker's URL names. This needs the feature `tls`.

use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use crate::{Error, Result};

/// The certificates in a PEM file, of which there is at least one. Errors name the URL's `option`.
pub fn read_certificates(option: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    // A PEM text in place of a path may hold a private key.
    if path.contains("-----BEGIN") {
        return Err(Error::settings(format!("`{option}` takes the path of a PEM file, and not its text")));
    }
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| Error::settings(format!("cannot read `{option}` {path}: {error}")).with_source(error, &[]))?;
    if certificates.is_empty() {
        return Err(Error::settings(format!("`{option}` {path} holds no certificate; it must be in PEM")));
    }
    Ok(certificates)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pem_text_in_place_of_a_path_is_not_repeated() {
        let error = read_certificates("sslrootcert", "-----BEGIN PRIVATE KEY-----\nsecret").unwrap_err();
        assert_eq!(error.to_string(), "`sslrootcert` takes the path of a PEM file, and not its text");
    }
}
