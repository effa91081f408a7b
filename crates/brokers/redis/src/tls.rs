//! Sets up TLS, and decides which certificates to accept.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use brimful_broker::Result;
use brimful_broker::shared::certificates::read_certificates;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::url::{Node, Url};

pub(crate) struct Tls {
    provider: Arc<CryptoProvider>,
    /// `None` if every certificate is accepted.
    trust: Option<Arc<Trust>>,
}

#[derive(Debug)]
struct Trust {
    roots: RootCertStore,
    /// The certificates of `ca_file`. A server that has one of these itself is the one meant, whatever it names.
    pinned: Vec<CertificateDer<'static>>,
}

impl Tls {
    pub fn new(url: &Url) -> Result<Self> {
        let provider = CryptoProvider::get_default().cloned();
        let provider = provider.unwrap_or_else(|| Arc::new(crypto::aws_lc_rs::default_provider()));
        if url.skips_verification {
            tracing::warn!(
                "the certificate of Redis at {} is not verified, so anyone on the network path can pose as it and read \
                 the password; to verify it, name the certificate with `?ca_file=`",
                url.seeds[0]
            );
            return Ok(Self { provider, trust: None });
        }
        let pinned =
            url.ca_file.as_deref().map(|path| read_certificates("ca_file", path)).transpose()?.unwrap_or_default();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match url.ca_file {
            Some(_) => pinned.clone(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        Ok(Self { provider, trust: Some(Arc::new(Trust { roots, pinned })) })
    }

    pub async fn connect(&self, url: &Url, node: &Node, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let names = accepted_names(url, node);
        let requested = names.first().cloned().ok_or_else(|| io::Error::other("the host's name is not valid"))?;
        let algorithms = self.provider.signature_verification_algorithms;
        let verifier = Arc::new(Verifier { trust: self.trust.clone(), names, algorithms });
        let builder = ClientConfig::builder_with_provider(self.provider.clone()).with_safe_default_protocol_versions();
        let builder = builder.map_err(io::Error::other)?.dangerous().with_custom_certificate_verifier(verifier);
        TlsConnector::from(Arc::new(builder.with_no_client_auth())).connect(requested, stream).await
    }
}

/// The names of which the node's certificate must have one. The first is the one to ask the server for.
///
/// A cluster or a sentinel gives a node's address, which a certificate often lacks. Then the node's hostname will do,
/// or a host of the URL.
fn accepted_names(url: &Url, node: &Node) -> Vec<ServerName<'static>> {
    let is_found_by_address = node.host.parse::<IpAddr>().is_ok() && !url.seeds.contains(node);
    let others = node.hostname.iter().chain(url.seeds.iter().map(|seed| &seed.host)).filter(|_| is_found_by_address);
    others.chain([&node.host]).filter_map(|name| ServerName::try_from(name.clone()).ok()).collect()
}

#[derive(Debug)]
struct Verifier {
    trust: Option<Arc<Trust>>,
    names: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        requested: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let is_pinned = |trust: &Trust| trust.pinned.iter().any(|pinned| **pinned == **certificate);
        if let Some(trust) = self.trust.as_deref().filter(|trust| !is_pinned(trust)) {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, &trust.roots, chain, now, self.algorithms.all)?;
            if !self.names.iter().any(|name| verify_server_name(&certificate, name).is_ok()) {
                // This fails, with an error that lists the certificate's names.
                verify_server_name(&certificate, requested)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    // A signature proves nothing if any certificate will do, and checking it would refuse those of X.509 version 1.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trust {
            Some(_) => crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trust {
            Some(_) => crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
