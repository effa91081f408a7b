//! Stands in for a user's HTTP service: handlers that record each run, and a creator for `once`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::history::{IdHash, Kind, Recorder, Run};

/// With runs this long, the limits on the rate and on concurrency bind by turns.
const LIMITED_RUN_MILLIS: std::ops::Range<u64> = 100..600;
/// Longer than a lease, and than a cancel may take.
const LONG_RUN: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Behaviour {
    Healthy,
    /// Fails one message in three, and every tick.
    Failing,
    Unavailable,
    /// Never answers one message in fifty.
    Hanging,
}

pub(crate) struct Service {
    pub url: String,
    pub behaviour: Arc<Mutex<Behaviour>>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

impl Service {
    pub async fn start(recorder: Arc<Recorder>) -> Result<Self> {
        let (listener, behaviour) = (TcpListener::bind("127.0.0.1:0").await?, Arc::new(Mutex::new(Behaviour::Healthy)));
        let url = format!("http://{}", listener.local_addr()?);
        let handlers = Handlers { recorder, behaviour: behaviour.clone() };
        let create = async |headers: HeaderMap| {
            tokio::time::sleep(Duration::from_millis(200)).await;
            header(&headers, "brimful-fence").to_owned()
        };
        let router = axum::Router::new().route("/handle", post(handle)).route("/tick", post(tick));
        let router = router.route("/create", post(create)).with_state(handlers);
        Ok(Self {
            url,
            behaviour,
            _task: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())),
        })
    }
}

#[derive(Clone)]
struct Handlers {
    recorder: Arc<Recorder>,
    behaviour: Arc<Mutex<Behaviour>>,
}

/// Records its runs when it is dropped, which is also when the server hangs up.
struct Call {
    recorder: Arc<Recorder>,
    messages: Vec<(usize, IdHash)>,
    server: usize,
    began: Duration,
    has_succeeded: bool,
}

impl Drop for Call {
    fn drop(&mut self) {
        let Self { server, began, has_succeeded, .. } = *self;
        for &(number, id) in &self.messages {
            self.recorder.record_run(number, Run { server, id, span: began..self.recorder.now(), has_succeeded });
        }
    }
}

async fn handle(
    State(Handlers { recorder, behaviour }): State<Handlers>,
    headers: HeaderMap,
    body: Bytes,
) -> StatusCode {
    let (began, body) = (recorder.now(), serde_json::from_slice::<Value>(&body).unwrap_or_default());
    let message = |body: &Value, id| (body.as_u64().expect("every body is a number") as usize, IdHash::of(id));
    let messages: Vec<_> = match body.as_array() {
        Some(items) => items.iter().map(|it| message(&it["body"], it["id"].as_str().unwrap_or_default())).collect(),
        None => vec![message(&body, header(&headers, "webhook-id"))],
    };
    let (first, behaviour) = (messages[0].0, *behaviour.lock());
    let kind = recorder.history.lock().messages[first].kind;
    let server = header(&headers, "x-server").parse().expect("the settings number each server");
    let mut call = Call { recorder, messages, server, began, has_succeeded: false };
    match (behaviour, kind) {
        (Behaviour::Failing, _) if first % 3 == 0 => return StatusCode::INTERNAL_SERVER_ERROR,
        (Behaviour::Unavailable, _) => return StatusCode::SERVICE_UNAVAILABLE,
        (Behaviour::Hanging, _) if first % 50 == 0 => std::future::pending().await,
        (_, Kind::Limited { .. }) => tokio::time::sleep(Duration::from_millis(fastrand::u64(LIMITED_RUN_MILLIS))).await,
        (_, Kind::Long) => tokio::time::sleep(LONG_RUN).await,
        _ => {}
    }
    call.has_succeeded = true;
    drop(call);
    StatusCode::OK
}

async fn tick(State(Handlers { recorder, behaviour }): State<Handlers>, headers: HeaderMap) -> StatusCode {
    if *behaviour.lock() == Behaviour::Failing {
        return StatusCode::INTERNAL_SERVER_ERROR;
    }
    let at = header(&headers, "brimful-header-brimful-scheduled-for").parse::<jiff::Timestamp>();
    let at = at.expect("a tick has its time").as_millisecond();
    recorder.history.lock().ticks.entry(at).or_default().insert(IdHash::of(header(&headers, "webhook-id")));
    StatusCode::OK
}
