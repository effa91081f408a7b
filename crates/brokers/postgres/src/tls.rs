//! Sets up TLS, and decides how strictly the server's certificate is checked.

use std::sync::Arc;

use brimful_broker::shared::certificates::read_certificates;
use brimful_broker::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;
use webpki::RawPublicKeyEntity;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Trust {
    /// The connection is encrypted, and any certificate is accepted.
    Anyone,
    /// The certificate must come from a CA in this file.
    Authority(String),
    /// The certificate must also name the host. With no file, the system's CAs are trusted.
    AuthorityAndName(Option<String>),
}

pub(crate) fn connector(trust: &Trust) -> Result<MakeRustlsConnect> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder = (ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions())
        .map_err(|error| Error::settings(format!("TLS cannot be set up: {error}")).with_source(error, &[]))?;
    let any_name = |roots| Arc::new(AnyName { roots, algorithms });
    let builder = match trust {
        Trust::Anyone => builder.dangerous().with_custom_certificate_verifier(any_name(None)),
        Trust::Authority(file) => {
            builder.dangerous().with_custom_certificate_verifier(any_name(Some(roots(Some(file))?)))
        }
        Trust::AuthorityAndName(file) => builder.with_root_certificates(roots(file.as_deref())?),
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

fn roots(file: Option<&str>) -> Result<RootCertStore> {
    let certificates = match file {
        None => rustls_native_certs::load_native_certs().certs,
        Some(file) => read_certificates("sslrootcert", file)?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        let origin = file.unwrap_or("the system's store");
        return Err(Error::settings(format!("{origin} holds no certificate; name a PEM file with `sslrootcert=`")));
    }
    Ok(roots)
}

/// Only the parser for CAs' certificates reads X.509 version 1, so the key is taken out with that one.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, rustls::Error> {
    let parsed = webpki::anchor_from_trusted_cert(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(webpki::spki_for_anchor(&parsed))
}

/// A verifier that ignores the host's name, for the modes below `verify-full`. With no roots, it accepts any issuer.
///
/// The server must always prove that it has the certificate's key, since channel binding relies on that.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, chain, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2, one scheme can stand for several algorithms.
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signature.signature()).is_ok()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
