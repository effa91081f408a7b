//! One connection, with a timeout on every call.

use std::io;
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brimful_broker::{Error, Result};
use futures_util::FutureExt;
use futures_util::future::{join_all, maybe_done};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::uri::{AMQPAuthority, AMQPUri, AMQPUserInfo};
use lapin::{AsyncTcpStream, Channel, ConnectionProperties};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::errors::translate;
use crate::transport;
use crate::url::Url;

/// This is under the engine's timeout, so that the error names RabbitMQ.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// What a connection is made from.
pub(crate) struct Endpoint {
    pub url: Url,
    tls: Option<TlsConnector>,
}

impl Endpoint {
    pub fn new(url: Url) -> Result<Self> {
        Ok(Self { tls: url.has_tls.then(|| transport::tls_connector(&url)).transpose()?, url })
    }

    fn silence(&self) -> Error {
        let url = &self.url;
        Error::unavailable(format!(
            "RabbitMQ at {url} did not answer within {ANSWER_TIMEOUT:?}; check it and the network"
        ))
    }

    fn unreachable(&self, error: io::Error) -> Error {
        let url = &self.url;
        let failure = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => Error::settings(format!(
                "the certificate of RabbitMQ at {url} is refused ({error}); name its authority with `?ca_file=`, and use a \
                 host that it names"
            )),
            _ => Error::unavailable(format!(
                "cannot reach RabbitMQ at {url} ({error}); check that it is running, and the URL's scheme, host and port"
            )),
        };
        failure.with_source(error, &[])
    }
}

pub(crate) struct Connection {
    endpoint: Arc<Endpoint>,
    inner: lapin::Connection,
    socket: std::net::TcpStream,
    is_abandoned: AtomicBool,
}

impl Connection {
    /// RabbitMQ's tools show the `name`.
    pub async fn open(endpoint: &Arc<Endpoint>, name: &str, heartbeat_seconds: u16) -> Result<Self> {
        let url = &endpoint.url;
        let userinfo = AMQPUserInfo { username: url.user.clone(), password: url.password.clone() };
        let authority = AMQPAuthority { userinfo, host: url.host.clone(), port: url.port };
        let mut uri = AMQPUri { authority, vhost: url.vhost.clone(), ..AMQPUri::default() };
        uri.query.heartbeat = Some(heartbeat_seconds);
        let connect = async {
            let dialled = transport::dial(url, endpoint.tls.as_ref()).await;
            let (stream, socket) = dialled.map_err(|error| endpoint.unreachable(error))?;
            let stream = Mutex::new(Some(AsyncTcpStream::Plain(stream)));
            let hand_over =
                async move |_, _| stream.lock().take().ok_or(io::Error::from(io::ErrorKind::NotConnected).into());
            let properties = ConnectionProperties::default().with_connection_name(format!("brimful {name}").into());
            let inner = lapin::Connection::connector(uri, transport::runtime(), hand_over, properties).await;
            let inner = inner.map_err(|error| translate(url, error))?;
            Ok(Self { endpoint: endpoint.clone(), inner, socket, is_abandoned: false.into() })
        };
        timeout(ANSWER_TIMEOUT, connect.boxed()).await.map_err(|_| endpoint.silence())?
    }

    pub fn is_open(&self) -> bool {
        self.inner.status().connected() && !self.is_abandoned.load(Ordering::Relaxed)
    }

    /// Whether RabbitMQ has stopped reading from it, under an alarm.
    pub fn is_blocked(&self) -> bool {
        self.inner.status().blocked()
    }

    pub fn max_frame_bytes(&self) -> usize {
        self.inner.configuration().frame_max() as usize
    }

    pub async fn channel(&self) -> Result<Channel> {
        self.call(self.inner.create_channel()).await
    }

    /// A connection that does not answer in time is abandoned, so that the next call gets a new one.
    pub async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
        match timeout(ANSWER_TIMEOUT, call).await {
            Ok(answer) => answer.map_err(|error| self.translate(error)),
            Err(_) => {
                self.abandon();
                Err(self.endpoint.silence())
            }
        }
    }

    pub fn translate(&self, error: lapin::Error) -> Error {
        translate(&self.endpoint.url, error)
    }

    /// Ends it at once, and sends nothing more.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    pub async fn close(&self) {
        let _ = self.call(self.inner.close(REPLY_SUCCESS, "OK".into())).await;
    }
}

/// A connection that is opened when it is needed, and again after it has failed.
pub(crate) struct Reconnecting {
    endpoint: Arc<Endpoint>,
    name: &'static str,
    current: tokio::sync::Mutex<Option<Arc<Connection>>>,
}

impl Reconnecting {
    /// Often enough that a proxy does not take the connection for idle.
    const HEARTBEAT_SECONDS: u16 = 30;

    pub fn new(endpoint: Arc<Endpoint>, name: &'static str) -> Self {
        Self { endpoint, name, current: None.into() }
    }

    pub async fn get(&self) -> Result<Arc<Connection>> {
        // Callers take turns, and must not each wait out all the others' attempts.
        let mut current = timeout(ANSWER_TIMEOUT, self.current.lock()).await.map_err(|_| self.endpoint.silence())?;
        if let Some(connection) = current.as_ref().filter(|connection| connection.is_open()) {
            return Ok(connection.clone());
        }
        let connection = Connection::open(&self.endpoint, self.name, Self::HEARTBEAT_SECONDS).await?;
        Ok(current.insert(Arc::new(connection)).clone())
    }
}

/// lapin queues a call's frames when it is first polled. This queues them all now, in order, and gives their results later.
pub(crate) fn queue_in_order<F: Future>(calls: impl Iterator<Item = F>) -> impl Future<Output = Vec<F::Output>> {
    let mut calls: Vec<_> = calls.map(|call| Box::pin(maybe_done(call))).collect();
    for call in &mut calls {
        call.as_mut().now_or_never();
    }
    async move {
        join_all(calls.iter_mut()).await;
        calls.iter_mut().filter_map(|call| call.as_mut().take_output()).collect()
    }
}
