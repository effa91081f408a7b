//! What each of FCM's errors calls for.

use std::error::Error;
use std::fmt;
use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{StatusCode, Url};
use serde_json::Value;

pub(super) const UNAUTHENTICATED: &str = "UNAUTHENTICATED";
/// What FCM asks for after a 429 that names no time.
const QUOTA_PAUSE: Duration = Duration::from_secs(60);
const FINAL: [&str; 5] =
    ["UNREGISTERED", "INVALID_ARGUMENT", "SENDER_ID_MISMATCH", "THIRD_PARTY_AUTH_ERROR", "APNS_AUTH_ERROR"];

/// Why a push was not taken.
#[derive(Clone, Debug)]
pub(crate) struct Trouble {
    pub code: &'static str,
    pub detail: String,
    pub remedy: Remedy,
}

/// A wait is one that FCM asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    GiveUp,
    /// For this recipient alone.
    Retry(Option<Duration>),
    /// Nothing can be sent to anyone, and this push was not.
    Outage(Option<Duration>),
}

impl Trouble {
    fn new(code: &'static str, detail: &str, remedy: Remedy) -> Self {
        Self { code, detail: detail.chars().filter(|letter| !letter.is_control()).take(500).collect(), remedy }
    }

    pub(super) fn outage(code: &'static str, detail: &str) -> Self {
        Self::new(code, detail, Remedy::Outage(None))
    }

    /// Whether FCM failed, as opposed to refusing the push.
    pub fn is_of_fcm(&self) -> bool {
        matches!(self.code, "INTERNAL" | "UNAVAILABLE" | "UNCONFIRMED")
    }

    pub(super) fn of_connection(error: &reqwest::Error, url: &Url) -> Self {
        let cause = causes(error).skip(1).last().map_or_else(String::new, ToString::to_string);
        let place = url.origin().ascii_serialization();
        if error.is_connect() || was_unseen(error) {
            return Self::outage("UNREACHABLE", &format!("cannot reach {place}: {cause}"));
        }
        Self::new(
            "UNCONFIRMED",
            &format!("no reply came from {place} ({cause}), so it may or may not have been sent"),
            Remedy::Retry(None),
        )
    }

    pub(super) fn of_reply(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let details = body["error"]["details"].as_array().map_or(&[][..], Vec::as_slice);
        let detail = |kind: &str| {
            details.iter().find(|detail| detail["@type"].as_str().is_some_and(|name| name.ends_with(kind)))
        };
        let stated = detail("fcm.v1.FcmError").and_then(|detail| detail["errorCode"].as_str());
        let said = body["error"]["message"].as_str().map_or_else(|| format!("HTTP {status}"), Into::into);
        // The message is often the same for every cause, and only these tell them apart.
        let of_apple = detail("fcm.v1.ApnsError").map(|detail| &detail["reason"]);
        let of_field = detail("rpc.BadRequest").map(|detail| &detail["fieldViolations"][0]["field"]);
        let causes = of_apple.into_iter().chain(of_field).filter_map(Value::as_str);
        let said = causes.fold(said, |said, cause| format!("{said} ({cause})"));
        if let Some(code) = FINAL.into_iter().find(|code| Some(*code) == stated) {
            return Self::new(code, &said, Remedy::GiveUp);
        }
        let wait = retry_after(headers, SystemTime::now());
        let quota = [detail("QuotaFailure"), detail("ErrorInfo")]
            .map(|detail| detail.map(Value::to_string).unwrap_or_default());
        let quota = quota.concat().to_lowercase();
        let is_of_project = ["project", "rate_limit_exceeded"].iter().any(|word| quota.contains(word))
            && !["device", "topic"].iter().any(|word| quota.contains(word));
        let (code, advice, remedy) = match status.as_u16() {
            400 => ("INVALID_ARGUMENT", "", Remedy::GiveUp),
            401 => (UNAUTHENTICATED, "; check the service account's key", Remedy::Outage(None)),
            403 => (
                "PERMISSION_DENIED",
                "; enable the FCM API, and give the account a role that may send",
                Remedy::Outage(None),
            ),
            404 => ("NOT_FOUND", "; check the project and the endpoint", Remedy::GiveUp),
            429 if is_of_project => {
                ("QUOTA_EXCEEDED", "; lower `rate_limit`", Remedy::Outage(wait.or(Some(QUOTA_PAUSE))))
            }
            429 => {
                ("QUOTA_EXCEEDED", "", Remedy::Retry(wait.or(Some(QUOTA_PAUSE.mul_f64(1.0 + fastrand::f64() / 2.0)))))
            }
            500 => ("INTERNAL", "", Remedy::Retry(wait)),
            408 | 501.. => ("UNAVAILABLE", "", Remedy::Retry(wait)),
            _ => ("UNSPECIFIED_ERROR", "", Remedy::GiveUp),
        };
        Self::new(code, &format!("{said}{advice}"), remedy)
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.detail)
    }
}

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &(dyn Error + 'static)), |cause| (*cause).source())
}

/// Whether HTTP/2 vouches that the server did not act on the request.
pub(super) fn was_unseen(error: &reqwest::Error) -> bool {
    causes(error).any(|cause| {
        let is_turned_away = |error: &h2::Error| match error.reason() {
            Some(h2::Reason::REFUSED_STREAM) => error.is_remote(),
            Some(h2::Reason::NO_ERROR) => error.is_go_away() && error.is_remote(),
            _ => false,
        };
        let never_left = |error: &hyper::Error| error.is_canceled() || error.is_closed();
        cause.downcast_ref().is_some_and(is_turned_away) || cause.downcast_ref().is_some_and(never_left)
    })
}

/// The wait that a reply asks for, in seconds or as a date.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || httpdate::parse_http_date(text).ok().map(|at| at.duration_since(now).unwrap_or_default());
    // With no wait at all, every attempt would be spent in an instant.
    text.parse().ok().map(Duration::from_secs).or_else(until_date).filter(|wait| !wait.is_zero())
}

#[cfg(test)]
mod tests {
    use reqwest::header::HeaderValue;

    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:49:00 GMT").unwrap();
        for (text, seconds) in [
            ("120", Some(120)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", Some(37)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", None),
            ("0", None),
            ("-1", None),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, HeaderValue::from_static(text))]);
            assert_eq!(retry_after(&headers, now), seconds.map(Duration::from_secs), "{text}");
        }
    }

    #[test]
    fn the_reason_has_what_apple_said_and_which_field_is_wrong() {
        for (detail, cause) in [
            (r#""@type": "x/google.firebase.fcm.v1.ApnsError", "reason": "BadDeviceToken""#, "BadDeviceToken"),
            (r#""@type": "x/google.rpc.BadRequest", "fieldViolations": [{"field": "message.token"}]"#, "message.token"),
        ] {
            let body = format!(r#"{{"error": {{"message": "Invalid.", "details": [{{{detail}}}]}}}}"#);
            let trouble = Trouble::of_reply(StatusCode::BAD_REQUEST, &HeaderMap::new(), body.as_bytes());
            assert_eq!(trouble.detail, format!("Invalid. ({cause})"));
        }
    }

    #[test]
    fn a_reply_with_no_code_goes_by_its_status_and_condemns_no_address() {
        for (status, code, remedy) in [
            (404, "NOT_FOUND", Remedy::GiveUp),
            (403, "PERMISSION_DENIED", Remedy::Outage(None)),
            (502, "UNAVAILABLE", Remedy::Retry(None)),
            (302, "UNSPECIFIED_ERROR", Remedy::GiveUp),
        ] {
            let trouble = Trouble::of_reply(status.try_into().unwrap(), &HeaderMap::new(), b"<html>UNREGISTERED");
            assert_eq!((trouble.code, trouble.remedy), (code, remedy));
        }
    }
}
