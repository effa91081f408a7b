//! Opens the socket that lapin talks through.
//!
//! lapin could do this itself, but it cannot abandon a connection that has stopped answering, and its TLS is not set up as
//! the other brokers' is.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_compat::Compat;
use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use brimful_broker::shared::certificates::read_certificates;
use brimful_broker::{Error, Result};
use futures_util::Stream;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::frames::Mended;
use crate::url::Url;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(crate) type Socket = Compat<Mended<Box<dyn Duplex>>>;

pub(crate) fn tls_connector(url: &Url) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &url.ca_file {
        Some(path) => read_certificates("ca_file", path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let provider = CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(aws_lc_rs::default_provider()));
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Error::settings(format!("cannot set up TLS: {error}")))?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
}

/// Gives the socket, and a second handle through which it can be shut down.
pub(crate) async fn dial(url: &Url, tls: Option<&TlsConnector>) -> io::Result<(Socket, std::net::TcpStream)> {
    let stream = TcpStream::connect((url.host.as_str(), url.port)).await?.into_std()?;
    stream.set_nodelay(true)?;
    let (handle, stream) = (stream.try_clone()?, TcpStream::from_std(stream)?);
    let socket: Box<dyn Duplex> = match tls {
        Some(tls) => {
            let name = ServerName::try_from(url.host.clone()).map_err(io::Error::other)?;
            Box::new(tls.connect(name, stream).await?)
        }
        None => Box::new(stream),
    };
    Ok((Compat::new(Mended::new(socket)), handle))
}

/// The current Tokio runtime, as lapin needs it to take a [`Socket`].
pub(crate) fn runtime() -> Runtime<RuntimeParts<Tokio, Timers>> {
    Runtime::new(RuntimeParts::new(Tokio::current(), Timers(Tokio::current())))
}

/// A reactor that opens no socket of its own.
#[derive(Clone, Debug)]
pub(crate) struct Timers(Tokio);

impl Reactor for Timers {
    type TcpStream = Socket;
    type Sleep = tokio::time::Sleep;

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl futures_io::AsyncRead + futures_io::AsyncWrite + Send + Unpin + 'static> {
        Err::<Socket, _>(io::ErrorKind::Unsupported.into())
    }

    fn sleep(&self, length: Duration) -> Self::Sleep {
        self.0.sleep(length)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn tcp_connect_addr(&self, _: SocketAddr) -> impl Future<Output = io::Result<Socket>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
