//! The request for a call.

use std::time::SystemTime;

use brimful::broker::without_byte_order_mark;
use brimful::{Context, Failure};
use bytes::Bytes;
use http_body_util::Full;
use hyper::Request;
use hyper::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::value::RawValue;

use crate::settings::HttpRoute;
use crate::targets::call::{Call, Subject};

/// Room for the headers that Brimful adds to a call, so that the map seldom grows.
const USUAL_HEADER_COUNT: usize = 14;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const AGENT: HeaderValue = HeaderValue::from_static(concat!("brimful/", env!("CARGO_PKG_VERSION")));
const ESCAPED_IN_VALUES: &AsciiSet = &CONTROLS.add(b'%');
const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) fn request(route: &HttpRoute, call: &Call<'_>) -> Result<Request<Full<Bytes>>, Failure> {
    let mut request = Request::post(route.url.clone()).body(Full::new(call.body.clone()))?;
    *request.headers_mut() = headers(route, call)?;
    Ok(request)
}

fn headers(route: &HttpRoute, call: &Call<'_>) -> Result<HeaderMap, Failure> {
    let mut headers = HeaderMap::with_capacity(USUAL_HEADER_COUNT);
    headers.insert(USER_AGENT, AGENT);
    let id = encoded(call.subject.id())?;
    let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    if let Some(secret) = &route.secret {
        headers.insert("webhook-signature", secret.sign(id.as_bytes(), timestamp, &call.body).try_into()?);
    }
    headers.insert("webhook-id", id);
    headers.insert("webhook-timestamp", timestamp.into());
    headers.insert("brimful-run", call.run.number.into());
    headers.insert("brimful-deadline", call.run.deadline_in_unix_millis().into());
    if let Subject::Creation { creation, .. } = &call.subject {
        headers.insert("brimful-key", encoded(creation.key)?);
        headers.insert("brimful-fence", creation.fence.into());
        headers.insert(CONTENT_TYPE, content_type_of(&call.body, creation.content_type.clone()));
    } else {
        headers.insert("brimful-queue", encoded(call.name)?);
        headers.insert(CONTENT_TYPE, content_type(call.subject.message()));
    }
    let message = call.subject.message();
    for (name, value) in
        [("brimful-type", call.subject.message_type()), ("brimful-key", message.and_then(Context::key))]
    {
        value.map(encoded).transpose()?.map(|value| headers.insert(name, value));
    }
    for (name, value) in call.subject.trace() {
        headers.insert(HeaderName::try_from(name)?, encoded(&value)?);
    }
    if let Some(cx) = message {
        headers.insert("brimful-attempt", cx.attempt().into());
        for (name, value) in cx.headers() {
            let name = HeaderName::try_from(format!("brimful-header-{}", utf8_percent_encode(name, ESCAPED_IN_NAMES)))?;
            headers.try_append(name, encoded(value)?)?;
        }
    }
    if message.is_none_or(Context::keeps_result) {
        // The reply's body will be read.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    for name in route.headers.keys() {
        headers.remove(name);
    }
    for (name, value) in &route.headers {
        headers.try_append(name, value.clone())?;
    }
    Ok(headers)
}

fn content_type(message: Option<&Context>) -> HeaderValue {
    let declared = message.and_then(|cx| cx.header("content-type").or_else(|| cx.header("contentType")));
    declared
        .and_then(|declared| HeaderValue::try_from(declared).ok())
        .unwrap_or_else(|| message.map_or(JSON, |cx| content_type_of(cx.body(), None)))
}

/// JSON if the body parses, whatever was `declared`, since `curl -d` calls everything a form.
pub fn content_type_of(body: &[u8], declared: Option<HeaderValue>) -> HeaderValue {
    match serde_json::from_slice::<&RawValue>(without_byte_order_mark(body)) {
        Ok(_) => JSON,
        Err(_) => declared.unwrap_or(HeaderValue::from_static("application/octet-stream")),
    }
}

/// Percent-encodes a header's value. Spaces at either end are encoded too, since HTTP would drop them.
fn encoded(text: &str) -> Result<HeaderValue, Failure> {
    let mut encoded = utf8_percent_encode(text, ESCAPED_IN_VALUES).to_string();
    if encoded.starts_with(' ') {
        encoded.replace_range(..1, "%20");
    }
    if encoded.ends_with(' ') {
        encoded.replace_range(encoded.len() - 1.., "%20");
    }
    Ok(encoded.try_into()?)
}
