//! The `http` route: a `POST` for each message, batch or run of a creator.

mod clients;
mod hang_ups;
mod request;
mod secrets;

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use brimful::Failure;
use brimful::broker::limits::MAX_RESULT_BYTES;
use brimful::broker::shared::retry_after;
use brimful::broker::shorten;
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::Incoming;
use hyper::header::{CONTENT_ENCODING, HeaderMap, RETRY_AFTER};
use hyper_util::client::legacy;
use tokio::time::timeout;

pub(super) use self::clients::Clients;
use self::clients::{MAX_REPLY_HEAD_KIB, MAX_REPLY_HEADERS};
use self::hang_ups::{HangUp, HangUps, hangs_up_unasked};
pub use self::request::content_type_of;
use self::request::request;
use super::call::{Call, CallError, Cause, EXCERPT_BYTES, MAX_REPLY_BYTES, Subject, reason};
use crate::settings::HttpRoute;

/// The status decides the verdict, so the reply's body is awaited only this long.
const REPLY_BODY_TIMEOUT: Duration = Duration::from_secs(1);
/// A body that is to be kept as a result is awaited for longer.
const RESULT_TIMEOUT: Duration = Duration::from_secs(30);
/// A body up to this size is read even if it is not needed, since that lets the connection be reused.
const MAX_DISCARDED_BYTES: usize = 64 * 1024;

/// A hang-up that the handler had no part in comes within a round trip, which this allows for on a busy machine.
const ROUND_TRIP: Duration = Duration::from_secs(1);
/// A forwarder may try its target for a few seconds before it hangs up. Waiting longer would tie up a serial server.
const LONGEST_FORWARDER_CHECK: Duration = Duration::from_secs(5);
/// Other values of `Content-Encoding` are mistakes such as `utf-8`, which leave the body as it is.
const COMPRESSIONS: [&str; 5] = ["gzip", "deflate", "br", "zstd", "compress"];

/// One route's URL, and what its calls have shown of it.
pub(super) struct Endpoint {
    clients: Arc<Clients>,
    route: HttpRoute,
    hang_ups: HangUps,
    has_warned_of_long_wait: AtomicBool,
}

impl Endpoint {
    pub fn new(clients: Arc<Clients>, route: HttpRoute) -> Self {
        Self { clients, route, hang_ups: HangUps::default(), has_warned_of_long_wait: AtomicBool::new(false) }
    }

    pub async fn call(&self, mut call: Call<'_>) -> Result<Vec<u8>, CallError> {
        let mut response = self.send(&mut call).await?;
        self.hang_ups.record_reply();
        let (status, mut reply) = (response.status(), Vec::new());
        if status.is_success() && call.subject.message().is_none() {
            read_up_to(MAX_REPLY_BYTES + 1, response.body_mut(), &mut reply)
                .await
                .map_err(|error| Failure::retry(self.describe("only part of an answer", &error)))?;
            if matches!(call.subject, Subject::Batch { .. }) && !reply.is_empty() && is_compressed(response.headers()) {
                return Err(Failure::retry("the answer to the batch is compressed; send it as plain text").into());
            }
            return Ok(call.subject.check_reply_size(reply)?);
        }
        if let Some(cx) = call.subject.wants_result().filter(|_| status.is_success()) {
            // The work is done, so a body that breaks off or stalls is kept as far as it came.
            let longest = RESULT_TIMEOUT.min(call.run.time_left() / 2);
            match timeout(longest, read_up_to(MAX_RESULT_BYTES + 1, response.body_mut(), &mut reply)).await {
                Ok(Ok(())) if reply.is_empty() => {}
                Ok(Ok(())) => cx.set_result(reply),
                _ => cx.set_partial_result(reply),
            }
            return Ok(Vec::new());
        }
        let _ = timeout(REPLY_BODY_TIMEOUT, read_up_to(MAX_DISCARDED_BYTES, response.body_mut(), &mut reply)).await;
        if status.is_success() {
            return Ok(Vec::new());
        }
        let text = secrets::masked(&self.route, &String::from_utf8_lossy(&reply));
        let reason = reason(format!("HTTP {status}"), shorten(text, EXCERPT_BYTES).as_bytes());
        Err(match (status.as_u16(), self.requested_wait(call.name, response.headers())) {
            (400 | 422, _) => Cause::Content.of(Failure::permanent(reason)),
            (413, _) => Cause::TooLarge.of(Failure::permanent(reason)),
            (415, _) => Failure::permanent(reason).into(),
            (429, wait) => Cause::Outage.of(Failure::throttled(wait, reason)),
            (502..=504, Some(wait)) => Cause::Outage.of(Failure::unavailable_for(wait, reason)),
            (502..=504, None) => Cause::Outage.of(Failure::unavailable(reason)),
            (_, Some(wait)) => Failure::retry_after(wait, reason).into(),
            (_, None) => Failure::retry(reason).into(),
        })
    }

    async fn send(&self, call: &mut Call<'_>) -> Result<Response<Incoming>, CallError> {
        let (began, replies_before) = (Instant::now(), self.hang_ups.replies());
        let client = if call.may_repeat { &self.clients.pooled } else { &self.clients.briefly_pooled };
        let mut sent = client.request(request(&self.route, call)?).await;
        // The server may have closed an idle connection just as the call went out on it.
        if sent.as_ref().is_err_and(is_hang_up)
            && call.may_repeat
            && began.elapsed() < ROUND_TRIP
            && !call.run.time_left().is_zero()
            && !self.hang_ups.has_had_one(call.subject.id())
        {
            call.run.number += 1;
            sent = self.clients.unpooled.request(request(&self.route, call)?).await;
        }
        let error = match sent {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        if is_unreadable(&error) {
            let limits = format!("at most {MAX_REPLY_HEADERS} headers and {MAX_REPLY_HEAD_KIB} KiB of them");
            let problem = self.describe("an unreadable answer", &error);
            return Err(Failure::retry(format!("{problem}; it must be HTTP, with {limits}")).into());
        }
        let reason = self.describe("no answer", &error);
        if error.is_connect() {
            return Err(Cause::Outage.of(Failure::unavailable(reason)));
        }
        if !call.subject.is_one_message() {
            return Err(Cause::Content.of(Failure::unavailable(reason)));
        }
        let wait = (began.elapsed() + ROUND_TRIP).min(LONGEST_FORWARDER_CHECK).min(call.run.time_left() / 2);
        Err(match self.hang_ups.record(call.subject.id(), replies_before) {
            HangUp::First => Failure::unavailable(reason).into(),
            HangUp::Repeated if !hangs_up_unasked(&self.route.url, wait).await => {
                Failure::retry(format!("{reason}; the handler hangs up on this message")).into()
            }
            HangUp::Repeated | HangUp::Widespread => Cause::Outage.of(Failure::unavailable(reason)),
        })
    }

    /// The rest of the URL can hold a secret, so only its origin is named.
    fn describe(&self, what: &str, error: &(dyn Error + 'static)) -> String {
        let (scheme, host) = (self.route.url.scheme_str().unwrap_or_default(), self.route.url.authority());
        let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
        format!("{what} from {scheme}://{}: {cause}", host.map_or("", |host| host.as_str()))
    }

    fn requested_wait(&self, name: &str, headers: &HeaderMap) -> Option<Duration> {
        let wait = retry_after::parse_uncapped(headers.get(RETRY_AFTER)?.to_str().ok()?)?;
        if wait > retry_after::CAP && !self.has_warned_of_long_wait.swap(true, Ordering::Relaxed) {
            let (asked, cap) = (wait.as_secs(), retry_after::CAP.as_secs() / 3600);
            tracing::warn!(queue = name, "a handler's Retry-After asks for {asked}s; waits are capped at {cap} hours");
        }
        Some(wait.min(retry_after::CAP))
    }
}

fn is_unreadable(error: &legacy::Error) -> bool {
    error.source().and_then(|source| source.downcast_ref::<hyper::Error>()).is_some_and(hyper::Error::is_parse)
}

/// Whether the connection was made, and then ended with no reply.
fn is_hang_up(error: &legacy::Error) -> bool {
    !error.is_connect() && !is_unreadable(error)
}

fn is_compressed(headers: &HeaderMap) -> bool {
    let encodings = headers.get_all(CONTENT_ENCODING).iter().filter_map(|value| value.to_str().ok());
    encodings.map(str::to_ascii_lowercase).any(|encoding| COMPRESSIONS.iter().any(|name| encoding.contains(name)))
}

async fn read_up_to(limit: usize, body: &mut Incoming, reply: &mut Vec<u8>) -> hyper::Result<()> {
    while reply.len() < limit
        && let Some(frame) = body.frame().await
    {
        reply.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(())
}
