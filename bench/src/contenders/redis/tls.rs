//! A Redis stream over TLS, as managed services offer it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use brimful_bench_common::measure::Sample;
use redis::RedisConnectionInfo;
use redis::aio::MultiplexedConnection;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::bare;
use crate::contenders::ours;

pub async fn run(url: &str, ca_file: &Path, is_bare: bool, messages: usize) -> Result<Sample> {
    if is_bare {
        return bare::stream_on(connect(url, ca_file).await?, messages).await;
    }
    let queue = ours::open(&format!("{url}?ca_file={}", ca_file.display())).await?;
    ours::consume_standard_load(queue.consumer(), messages).await
}

async fn connect(url: &str, ca_file: &Path) -> Result<MultiplexedConnection> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca_file)?)?;
    let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    let connector = TlsConnector::from(Arc::new(config));
    let socket = TcpStream::connect(url.strip_prefix("rediss://").context("the URL is not for TLS")?).await?;
    socket.set_nodelay(true)?;
    let stream = connector.connect("127.0.0.1".try_into()?, socket).await?;
    // The driver borrows this for as long as it runs.
    let login = Box::leak(Box::<RedisConnectionInfo>::default());
    let (connection, driver) = MultiplexedConnection::new(login, stream).await?;
    tokio::spawn(driver);
    Ok(connection)
}
