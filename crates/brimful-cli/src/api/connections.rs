//! Accepts connections, and bounds what each may cost.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request, Response, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_util::sync::CancellationToken;

use super::problem::Problem;
use super::request::{WasRead, head_bytes};
use super::socket::{Answering, Client, Socket};
use super::waiting;

/// How long a client may take to send a request's head, and how long it may go without reading any of a reply.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// A socket that is closed with input unread is reset, and a client that is still sending would never see its refusal.
/// So the server reads and discards the input for this long before it closes.
const LINGER: Duration = Duration::from_secs(5);
/// Room for a message's 64 headers of 8 KiB, and for a client's own.
const MAX_HEAD_BYTES: usize = 640 * 1024;
const MAX_HEADERS: usize = 100;
/// The wait when there is no room for another connection. Trying again at once would spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

type Stream = Pin<Box<TimeoutStream<TcpStream>>>;
type ServeUpgraded = Box<dyn FnOnce(&mut Stream, CancellationToken) -> BoxFuture<'_, ()> + Send>;

/// In the extensions of a 101 reply: what takes the connection over once that is sent. Its token tells it to close.
#[derive(Clone, Default)]
pub(super) struct Upgrade(Arc<Mutex<Option<ServeUpgraded>>>);

impl Upgrade {
    pub fn new(serve: impl FnOnce(&mut Stream, CancellationToken) -> BoxFuture<'_, ()> + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(Some(Box::new(serve)))))
    }

    fn take(&self) -> Option<ServeUpgraded> {
        self.0.lock().take()
    }
}

/// Serves until `closing` is cancelled, and then returns once the requests under way are answered.
///
/// [`waiting`] limits the connections that have no request under way, and [`super::budget`] the others. So requests
/// that wait for one broker cannot take every connection.
pub async fn serve(listener: TcpListener, router: Router, closing: CancellationToken) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = closing.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(serve_until_evicted(stream, Client::new(), router.clone(), closing.clone()));
                    while !waiting::evict_excess() {
                        sleep(ACCEPT_BACKOFF).await;
                    }
                }
                // Most likely no file descriptor is left.
                Err(_) => {
                    waiting::evict_one();
                    sleep(ACCEPT_BACKOFF).await;
                }
            },
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn serve_until_evicted(stream: TcpStream, client: Arc<Client>, router: Router, closing: CancellationToken) {
    tokio::select! {
        biased;
        () = client.evicted.cancelled() => {}
        () = serve_connection(stream, &client, router, closing) => {}
    }
}

async fn serve_connection(stream: TcpStream, client: &Arc<Client>, router: Router, closing: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let mut stream = Box::pin(TimeoutStream::new(stream));
    stream.as_mut().set_write_timeout_pinned(Some(CLIENT_TIMEOUT));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(CLIENT_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS);
    let mut socket = Socket::new(&mut stream, client);
    let upgrade = Upgrade::default();
    {
        let (caller, upgrade) = (client.clone(), upgrade.clone());
        let service =
            service_fn(move |request| answer(request, router.clone(), caller.clone().begin_answer(), upgrade.clone()));
        let mut connection = pin!(http.serve_connection(TokioIo::new(&mut socket), service));
        if closing.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
    client.forget_buffer();
    if let Some(status) = socket.refusal {
        let _ = stream.write_all(refusal_of_head(status).to_last_reply().as_bytes()).await;
    } else if let Some(serve) = upgrade.take() {
        // It is not idle, and so is not evicted.
        let _answering = client.clone().begin_answer();
        serve(&mut stream, closing.clone()).await;
    }
    let _ = stream.shutdown().await;
    closing.run_until_cancelled(timeout(LINGER, copy(&mut stream, &mut sink()))).await;
}

async fn answer(
    mut request: Request<Incoming>,
    router: Router,
    answering: Answering,
    upgrade: Upgrade,
) -> Result<Response<impl HttpBody<Data = Bytes, Error = axum::Error>>, Infallible> {
    let (has_body, was_read) = (!request.body().is_end_stream(), WasRead::default());
    request.extensions_mut().insert(was_read.clone());
    // hyper lets a larger head pass if it happens to arrive in few reads.
    let mut response = if head_bytes(request.uri(), request.headers()) > MAX_HEAD_BYTES {
        refusal_of_head(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE).into_response()
    } else {
        TowerToHyperService::new(router).call(request).await?
    };
    if let Some(asked) = response.extensions().get::<Upgrade>() {
        *upgrade.0.lock() = asked.take();
    } else if (has_body && !was_read.get()) || !answering.may_keep_alive() {
        // If a request is answered before its body is read, the connection cannot be reused. This tells the client so.
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    // The closure only makes the body own `answering`.
    Ok(response.map(|body| {
        body.map_err(move |error| {
            let _owned = &answering;
            error
        })
    }))
}

fn refusal_of_head(status: StatusCode) -> Problem {
    let detail = match status {
        StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => format!(
            "the request is over the limit of {MAX_HEADERS} headers, or of {} KiB for them all; send fewer or shorter ones",
            MAX_HEAD_BYTES >> 10
        ),
        StatusCode::URI_TOO_LONG => "the path and the query are over the limit of 64 KiB".to_owned(),
        _ => "the request line or a header is malformed; the API speaks HTTP/1.1, without TLS".to_owned(),
    };
    Problem::new(status, detail)
}
